"""ONNX Runtime on the CPU."""

import os
import threading
from collections.abc import Mapping, Sequence
from functools import cache, partial
from typing import Any

import numpy as np

from vision_trt.arrays import Array, Shape
from vision_trt.errors import ModelError
from vision_trt.limits import check_count
from vision_trt.runtime.backend import Profile, TensorSpec
from vision_trt.runtime.gpu.device_array import DeviceArray
from vision_trt.runtime.network import Network
from vision_trt.runtime.profiles import complete

_NUMPY_NAMES = {"float": "float32", "double": "float64"}


def core_count() -> int:
    """The cores that this process may use."""
    if text := os.environ.get("VISION_TRT_THREADS"):
        return check_count("VISION_TRT_THREADS", int(text) if text.isdecimal() else text, 1, 1024)
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class CpuBackend:
    """A run that is alone gets every core. Runs that overlap share them out, which gets more done."""

    def __init__(self, network: Network, profiles: Sequence[Profile] = (), streams: int = 1) -> None:
        self._name, cores = network.name, core_count()
        self._open = cache(partial(_open_session, network))
        # Each run's own thread works too, beside the session's pool.
        self._threads = cores, max(1, cores - streams + 1)
        self._running = 0
        self._lock = threading.Lock()
        session = self._open(cores)
        self.inputs = {value.name: self._spec(value) for value in session.get_inputs()}
        self.outputs = {value.name: self._spec(value) for value in session.get_outputs()}
        self.profiles = [complete(profile, self.inputs, bounded=False) for profile in profiles or [{}]]

    def open_slot(self) -> "_Slot":
        return _Slot(self)

    def run(self, inputs: Mapping[str, Array]) -> dict[str, Array]:
        with self._lock:
            session = self._open(self._threads[self._running > 0])
            self._running += 1
        try:
            return dict(zip(self.outputs, session.run(None, inputs), strict=True))
        except Exception as error:  # its errors share no narrower base
            shapes = {name: array.shape for name, array in inputs.items()}
            raise ModelError(f"{self._name} failed on inputs of shape {shapes}: {error}") from error
        finally:
            with self._lock:
                self._running -= 1

    def close(self) -> None:
        self._open.cache_clear()

    def _spec(self, value: Any) -> TensorSpec:
        kind = value.type.removeprefix("tensor(").removesuffix(")")
        try:
            dtype = np.dtype(_NUMPY_NAMES.get(kind, kind))
        except TypeError:
            raise ModelError(
                f"Tensor {value.name!r} of {self._name} is a {value.type}, not numbers."
            ) from None
        return TensorSpec(dtype, tuple(side if isinstance(side, int) else -1 for side in value.shape))


class _Slot:
    """Its own binding: ONNX Runtime needs nothing but the input arrays."""

    def __init__(self, backend: CpuBackend) -> None:
        self._backend = backend
        self.inputs: dict[str, Array] = {}
        self.output_shapes = {name: spec.shape for name, spec in backend.outputs.items()}

    def bind(self, profile: int, shapes: Mapping[str, Shape]) -> "_Slot":
        for name, shape in shapes.items():
            if name not in self.inputs or self.inputs[name].shape != shape:
                self.inputs[name] = np.zeros(shape, self._backend.inputs[name].dtype)
        return self

    def run(self, sources: Mapping[str, DeviceArray], targets: Mapping[str, DeviceArray]) -> dict[str, Array]:
        return self._backend.run(self.inputs)

    def close(self) -> None:
        self.inputs.clear()


def _open_session(network: Network, threads: int) -> Any:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # read when the library loads
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4  # its errors reach us as exceptions
    options.intra_op_num_threads = threads
    # Threads that spin between runs take the cores that decoding needs.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    try:
        return onnxruntime.InferenceSession(network.data, options, providers=["CPUExecutionProvider"])
    except Exception as error:
        from vision_trt.graph.loading import parse_model

        parse_model(network.data, network.name)  # names a truncated file as such
        raise ModelError(f"ONNX Runtime cannot load {network.name}: {error}") from error
