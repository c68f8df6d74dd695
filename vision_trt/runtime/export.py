"""Build an engine to keep in a file."""

from collections.abc import Sequence
from dataclasses import replace

from vision_trt.errors import DeviceError
from vision_trt.runtime.backend import Profile
from vision_trt.runtime.devices import gpu_indices, resolve_device
from vision_trt.runtime.gpu.build import Build
from vision_trt.runtime.gpu.cuda import Gpu
from vision_trt.runtime.gpu.library import load_tensorrt
from vision_trt.runtime.network import Network


def build_plan(
    network: Network, profiles: Sequence[Profile], precision: str, device: str = "auto"
) -> Network:
    """An engine with the graph's metadata: `.pack()` is our file, and `.data` the bare plan.

    With no GPU, TensorRT-RTX builds one for every card that it supports.
    """
    trt, indices = load_tensorrt(), gpu_indices(resolve_device(device))
    if indices:
        gpu = Gpu(indices[0])
        with gpu.current():
            plan = Build(trt, gpu.name, network, precision, profiles).fetch()
    elif trt.is_rtx:
        plan = Build(trt, None, network, precision, profiles).fetch()
    else:
        raise DeviceError(f"{trt.name} builds on the GPU that will run the engine; see `vision-trt doctor`.")
    return replace(plan, metadata=network.metadata | plan.metadata)
