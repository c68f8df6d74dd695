"""A model's `config.pbtxt`."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from vision_trt.errors import InputError
from vision_trt.limits import MAX_BATCH, MAX_PIXELS, MAX_STREAMS, check_count, check_range
from vision_trt.runtime.devices import gpu_indices, has_nvidia_card

Tensors: TypeAlias = Mapping[str, tuple[str, Sequence[int]]]  # type and shape, without the batch axis
PRIORITY_LEVELS = 3  # 1 is served first, and 2 is the default


@dataclass(frozen=True)
class Scheduling:
    """How Triton queues and batches a model's requests."""

    batch: int = 8
    instances: int | None = None  # on each device
    max_delay_ms: float = 0  # under load, batches form without any wait
    max_queue: int = 256
    timeout_seconds: float = 30
    max_pixels: int = 2**26

    def __post_init__(self) -> None:
        check_count("batch", self.batch, 1, MAX_BATCH)
        if self.instances is not None:
            check_count("instances", self.instances, 1, MAX_STREAMS)
        check_range("max_delay_ms", self.max_delay_ms, 0, 60_000)
        check_count("max_queue", self.max_queue, 1, 1_000_000)
        check_range("timeout_seconds", self.timeout_seconds, 0.001, 86_400)
        check_count("max_pixels", self.max_pixels, 1, MAX_PIXELS)
        if self.max_delay_ms >= 1000 * self.timeout_seconds:
            raise InputError(
                f"max_delay_ms is {self.max_delay_ms}; keep it below the timeout, or every request fails."
            )


def config_text(
    backend: str,
    inputs: Tensors,
    outputs: Tensors,
    scheduling: Scheduling,
    device: str,
    batch: int,
    profiles: int = 0,
) -> str:
    """It names no model and no path, so the folder can be moved. A `batch` of 0 turns batching off."""
    # Our model takes either of two inputs, and pictures of any mix of sizes in one batch.
    lenient = " optional: true allow_ragged_batch: true" if backend == "python" else ""
    # On a GPU one decodes while the other runs the network. On the CPU, one uses every core already.
    is_on_cpu = device == "cpu" or (device == "auto" and not has_nvidia_card())
    instances = scheduling.instances or (1 if is_on_cpu else 2)
    group = [f"count: {instances}", f"kind: {_KINDS[device.partition(':')[0]]}"]
    group += [f"gpus: {index}" for index in gpu_indices(device)] + [
        f'profile: "{i}"' for i in range(profiles)
    ]
    lines = [f'backend: "{backend}"', f"max_batch_size: {batch}"]
    for side, tensors, more in (("input", inputs, lenient), ("output", outputs, "")):
        lines += [
            f"{side} {{ name: {json.dumps(name)} data_type: TYPE_{kind} dims: {list(shape)}{more} }}"
            for name, (kind, shape) in tensors.items()
        ]
    lines.append(f"instance_group {{ {' '.join(group)} }}")
    if batch:
        lines.append(
            f"""dynamic_batching {{
  max_queue_delay_microseconds: {round(scheduling.max_delay_ms * 1e3)}
  priority_levels: {PRIORITY_LEVELS}
  default_priority_level: 2
  default_queue_policy {{
    max_queue_size: {scheduling.max_queue}
    default_timeout_microseconds: {round(scheduling.timeout_seconds * 1e6)}
    allow_timeout_override: true
    timeout_action: REJECT
  }}
}}"""
        )
    return "\n".join(lines) + "\n"


_KINDS = {"auto": "KIND_AUTO", "cpu": "KIND_CPU", "cuda": "KIND_GPU"}
