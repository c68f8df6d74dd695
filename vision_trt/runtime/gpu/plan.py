"""A loaded engine: its weights, its tensors, and execution contexts over them."""

import threading
from typing import Any

from vision_trt.errors import DeviceError, ModelError
from vision_trt.runtime.backend import Profile, ShapeRange, TensorSpec
from vision_trt.runtime.cache import CacheEntry
from vision_trt.runtime.gpu.build import target_name, tensor_spec
from vision_trt.runtime.gpu.library import TensorRT
from vision_trt.runtime.network import Network


class Plan:
    """Make, use and close it with the GPU's context current."""

    def __init__(self, trt: TensorRT, gpu_name: str, network: Network) -> None:
        self.trt, self.name = trt, network.name
        target = target_name(trt, gpu_name)
        self._runtime = trt.api.Runtime(trt.logger)
        self._engine = self._runtime.deserialize_cuda_engine(network.data)
        if self._engine is None:
            built_for = network.metadata.get("built_for")
            cause = (
                f"was built for {built_for}"
                if built_for
                else "is truncated, or is for another GPU or version"
            )
            raise ModelError(
                f"{self.name} {cause}; this is {target}. Give the ONNX file, or rebuild the engine here with "
                f"`vision-trt build`. TensorRT said: {trt.take_errors()}"
            )
        self.inputs: dict[str, TensorSpec] = {}
        self.outputs: dict[str, TensorSpec] = {}
        for index in range(self._engine.num_io_tensors):
            self._add_tensor(self._engine.get_tensor_name(index))
        self.profiles = [self._profile(index) for index in range(self._engine.num_optimization_profiles)]
        # RTX compiles kernels for each new shape. Waiting for that suits a few batch sizes; with free image
        # sizes it must run ahead on general kernels, which our capture would freeze, so it captures itself.
        self.is_capturable = not trt.is_rtx or all(-1 not in spec.shape[1:] for spec in self.inputs.values())
        self._kernels = (
            CacheEntry("the runtime cache", "kernels", network.digest, target) if trt.is_rtx else None
        )
        self._rtx_config: Any = None
        self._rtx_cache: Any = None
        self._lock = threading.Lock()

    def create_context(self) -> Any:
        """It has no scratch memory: give it `scratch_size` bytes."""
        with self._lock:
            strategy = self.trt.api.ExecutionContextAllocationStrategy.USER_MANAGED
            if self._kernels is not None and self._rtx_config is None:
                self._configure_rtx(strategy, self._kernels.read())
            context = self._engine.create_execution_context(self._rtx_config or strategy)
        self.check(context is not None, "create a context")
        return context

    def scratch_size(self, profile: int) -> int:
        return int(self._engine.get_device_memory_size_for_profile_v2(profile))

    def check(self, succeeded: bool, action: str) -> None:
        if not succeeded:
            raise DeviceError(f"{self.trt.name} failed to {action} for {self.name}: {self.trt.take_errors()}")

    def close(self) -> None:
        """After its contexts are gone."""
        if self._kernels is not None and self._rtx_cache is not None:
            kernels = self._rtx_cache.serialize()
            if kernels is not None:
                self._kernels.write(Network("kernels", "cache", bytes(kernels)))
        self._rtx_config = self._rtx_cache = self._engine = self._runtime = None

    def _add_tensor(self, name: str) -> None:
        api, engine = self.trt.api, self._engine
        if engine.get_tensor_location(name) != api.TensorLocation.DEVICE:
            raise ModelError(
                f"Tensor {name!r} of {self.name} sets a shape at run time. Export it as a constant."
            )
        if engine.get_tensor_format(name) != api.TensorFormat.LINEAR:
            raise ModelError(
                f"Tensor {name!r} of {self.name} is not row-major. Rebuild it with linear formats."
            )
        tensors = self.inputs if engine.get_tensor_mode(name) == api.TensorIOMode.INPUT else self.outputs
        tensors[name] = tensor_spec(name, engine.get_tensor_dtype(name), engine.get_tensor_shape(name))

    def _profile(self, index: int) -> Profile:
        return {
            name: ShapeRange(*map(tuple, self._engine.get_tensor_profile_shape(name, index)))
            if -1 in spec.shape
            else ShapeRange(spec.shape, spec.shape, spec.shape)
            for name, spec in self.inputs.items()
        }

    def _configure_rtx(self, strategy: Any, kernels: Network | None) -> None:
        api, config = self.trt.api, self._engine.create_runtime_config()
        self.check(config is not None, "configure the runtime")
        config.set_execution_context_allocation_strategy(strategy)
        if self.is_capturable:
            config.dynamic_shapes_kernel_specialization_strategy = (
                api.DynamicShapesKernelSpecializationStrategy.EAGER
            )
        else:
            config.cuda_graph_strategy = api.CudaGraphStrategy.WHOLE_GRAPH_CAPTURE
        cache = config.create_runtime_cache()
        self.check(cache is not None, "create the runtime cache")
        if kernels is not None and not cache.deserialize(kernels.data):
            self.trt.take_errors()  # from another driver; it stays empty and is filled again
        self.check(config.set_runtime_cache(cache), "set the runtime cache")
        self._rtx_config, self._rtx_cache = config, cache
