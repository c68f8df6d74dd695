"""Build an engine from ONNX, by the one path that TensorRT 10, 11 and RTX share: a strongly typed graph."""

import platform
from collections.abc import Sequence
from typing import Any

import numpy as np

from vision_trt.errors import ModelError
from vision_trt.runtime.backend import Profile, TensorSpec
from vision_trt.runtime.cache import CacheEntry, code_digest
from vision_trt.runtime.gpu.library import TensorRT
from vision_trt.runtime.network import Network
from vision_trt.runtime.profiles import complete

_DTYPES = {
    "FLOAT": "f4",
    "HALF": "f2",
    "INT8": "i1",
    "INT32": "i4",
    "INT64": "i8",
    "UINT8": "u1",
    "BOOL": "?",
}


def tensor_spec(name: str, dtype: Any, shape: Any) -> TensorSpec:
    if dtype.name not in _DTYPES:
        raise ModelError(
            f"Tensor {name!r} is {dtype.name}, which NumPy lacks. Export it as float32 or float16."
        )
    return TensorSpec(np.dtype(_DTYPES[dtype.name]), tuple(shape))


def target_name(trt: TensorRT, gpu_name: str | None) -> str:
    """All that an engine is tied to."""
    return f"{trt.name} on {gpu_name or 'any RTX card'}, {platform.system()} {platform.machine()}"


class Build:
    """One engine's recipe. Run it with the GPU's context current; RTX also builds with no GPU (None)."""

    def __init__(
        self,
        trt: TensorRT,
        gpu_name: str | None,
        network: Network,
        precision: str,
        profiles: Sequence[Profile],
    ) -> None:
        self._trt, self._gpu_name, self._network = trt, gpu_name, network
        self._precision, self._profiles = precision, profiles
        self._target = target_name(trt, gpu_name)
        retyping = code_digest("graph") if precision == "fp16" else None
        self.entry = CacheEntry(
            network.name, "plan", network.digest, precision, retyping, profiles, self._target
        )

    def fetch(self) -> Network:
        """The plan, from the cache if it is there."""
        return self.entry.fetch(self._build)

    def _build(self) -> Network:
        from vision_trt.runtime.gpu.progress import build_monitor

        trt, name = self._trt, self._network.name
        builder = self._check(trt.api.Builder(trt.logger), "start")
        flags = 1 << int(trt.api.NetworkDefinitionCreationFlag.STRONGLY_TYPED)
        definition = self._check(builder.create_network(flags), "start")
        parser, graph = trt.api.OnnxParser(definition, trt.logger), self._graph()  # both hold the weights
        if not parser.parse(graph):
            errors = (parser.get_error(i).desc() for i in range(min(parser.num_errors, 3)))
            raise ModelError(
                f"{trt.name} cannot read {name}: {'; '.join(errors)} ({trt.take_errors()}). "
                "It may still run with device='cpu'."
            )
        config = self._configure(builder, definition)
        timings = CacheEntry("the timing cache", "timings", self._target)
        timing_cache = None if trt.is_rtx else self._load_timings(config, timings)
        with build_monitor(
            trt.api, f"Building an engine for {name} ({self._precision}); it is kept."
        ) as monitor:
            config.progress_monitor = monitor
            plan = self._check(builder.build_serialized_network(definition, config), "build")
        if timing_cache is not None:
            timings.write(Network("timings", "cache", bytes(timing_cache.serialize())))
        return Network(name, "plan", bytes(plan), {"built_for": self._target, "precision": self._precision})

    def _graph(self) -> bytes:
        from vision_trt.graph.loading import parse_model
        from vision_trt.graph.precision import to_fp16

        model = parse_model(self._network.data, self._network.name)
        return bytes((to_fp16(model) if self._precision == "fp16" else model).SerializeToString())

    def _configure(self, builder: Any, definition: Any) -> Any:
        api = self._trt.api
        config = self._check(builder.create_builder_config(), "configure")
        config.clear_flag(api.BuilderFlag.TF32)  # it has fp16's 10 bits, and float32 is asked for by name
        if self._trt.is_rtx:
            config.set_flag(api.BuilderFlag.REQUIRE_USER_ALLOCATION)  # or it cannot be captured
            if self._gpu_name is not None:
                config.num_compute_capabilities = 1
                self._check(
                    config.set_compute_capability(api.ComputeCapability.CURRENT, 0), "target this GPU for"
                )
        tensors = [definition.get_input(i) for i in range(definition.num_inputs)]
        inputs = {tensor.name: tensor_spec(tensor.name, tensor.dtype, tensor.shape) for tensor in tensors}
        free = [name for name, spec in inputs.items() if -1 in spec.shape]
        for wanted in [complete(profile, inputs, bounded=True) for profile in self._profiles or [{}]]:
            if free:
                profile = builder.create_optimization_profile()
                for name in free:
                    profile.set_shape(name, *wanted[name])
                self._check(config.add_optimization_profile(profile) >= 0, "use the profile of")
        return config

    def _load_timings(self, config: Any, entry: CacheEntry) -> Any:
        stored = entry.read()
        for data in (stored.data if stored else b"", b""):  # a refused cache gives way to an empty one
            timing_cache = config.create_timing_cache(data)
            if timing_cache is not None and config.set_timing_cache(timing_cache, False):
                return timing_cache
        return None

    def _check(self, result: Any, action: str) -> Any:
        if result is None or result is False:
            raise ModelError(
                f"{self._trt.name} failed to {action} {self._network.name}: {self._trt.take_errors()}"
            )
        return result
