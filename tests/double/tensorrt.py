"""Stands in for `tensorrt` or `tensorrt_rtx`. Its public names are checked against the real ones."""

import enum
import math
import weakref
from types import SimpleNamespace

import numpy as np
import onnx

from tests.double.networks import HalfAwareSession, read_plan, write_plan

DataType = enum.Enum("DataType", "FLOAT HALF INT8 INT32 INT64 UINT8 BOOL BF16")
TensorIOMode = enum.Enum("TensorIOMode", "INPUT OUTPUT")
TensorLocation = enum.Enum("TensorLocation", "DEVICE HOST")
TensorFormat = enum.Enum("TensorFormat", "LINEAR")
BuilderFlag = enum.Enum("BuilderFlag", "TF32 REQUIRE_USER_ALLOCATION")
NetworkDefinitionCreationFlag = enum.IntEnum("NetworkDefinitionCreationFlag", "STRONGLY_TYPED")
ExecutionContextAllocationStrategy = enum.Enum("ExecutionContextAllocationStrategy", "STATIC USER_MANAGED")
ComputeCapability = enum.Enum("ComputeCapability", "CURRENT")
CudaGraphStrategy = enum.Enum("CudaGraphStrategy", "DISABLED WHOLE_GRAPH_CAPTURE")
DynamicShapesKernelSpecializationStrategy = enum.Enum(
    "DynamicShapesKernelSpecializationStrategy", "LAZY EAGER"
)

_TYPES = dict(zip(map(np.dtype, ("f4", "f2", "i1", "i4", "i8", "u1", "?")), DataType, strict=False))
_SCRATCH_BYTES = 4096
RTX_ONLY = {
    *("ComputeCapability", "CudaGraphStrategy", "DynamicShapesKernelSpecializationStrategy"),
    *("IRuntimeConfig", "IRuntimeCache", "create_runtime_config", "is_stream_capturable"),
    *("num_compute_capabilities", "set_compute_capability", "REQUIRE_USER_ALLOCATION"),
}


class _Strict:
    """As a binding's object: no attribute can be invented, and classic TensorRT lacks RTX's."""

    def __setattr__(self, name, value):
        assert name.startswith("_") or hasattr(self, name), f"{type(self).__name__} has no {name}"
        object.__setattr__(self, name, value)

    def __getattribute__(self, name):
        if name in RTX_ONLY and not self._world.is_rtx:
            raise AttributeError(name)
        return object.__getattribute__(self, name)


class ILogger:
    Severity = enum.IntEnum("Severity", "INTERNAL_ERROR ERROR WARNING INFO VERBOSE", start=0)


class IProgressMonitor:
    pass


class IOutputAllocator:
    pass


class ITimingCache(_Strict):
    def __init__(self, data):
        self._data = bytes(data)

    def serialize(self):
        return memoryview(self._data + b"t")


class IRuntimeCache(_Strict):
    def __init__(self, world):
        self._world, self._data = world, b""

    def deserialize(self, blob):
        self._data = bytes(blob)
        self._world.caches_loaded.append(self._data)
        return True

    def serialize(self):
        return memoryview(self._data + b"k")


class IOptimizationProfile(_Strict):
    def __init__(self):
        self._shapes = {}

    def set_shape(self, input, min, opt, max):
        self._shapes[input] = min, opt, max


class IBuilderConfig(_Strict):
    progress_monitor = None
    num_compute_capabilities = 0

    def __init__(self, world):
        self._world, self._flags, self._profiles, self._capability = world, {BuilderFlag.TF32}, [], None

    def set_flag(self, flag):
        assert self._world.is_rtx or flag.name not in RTX_ONLY
        self._flags.add(flag)

    def clear_flag(self, flag):
        self._flags.discard(flag)

    def set_compute_capability(self, compute_capability, index):
        self._capability = compute_capability
        return index < self.num_compute_capabilities

    def add_optimization_profile(self, profile):
        self._profiles.append(profile._shapes)
        return len(self._profiles) - 1

    def create_timing_cache(self, serialized_timing_cache):
        return ITimingCache(serialized_timing_cache)

    def set_timing_cache(self, cache, ignore_mismatch):
        self._world.caches_loaded += [cache._data] if cache._data else []
        return True


class INetworkDefinition(_Strict):
    num_inputs = 0

    def get_input(self, index):
        value = self._model.graph.input[index]
        kind = value.type.tensor_type
        dtype = _TYPES[onnx.helper.tensor_dtype_to_np_dtype(kind.elem_type)]
        return SimpleNamespace(
            name=value.name, dtype=dtype, shape=[d.dim_value or -1 for d in kind.shape.dim]
        )


class OnnxParser(_Strict):
    num_errors = 0

    def __init__(self, network, logger):
        self._network = network

    def parse(self, model):
        self._network._model = parsed = onnx.load_model_from_string(model)
        self._network.num_inputs = len(parsed.graph.input)
        self._errors = [node.op_type for node in parsed.graph.node if not onnx.defs.has(node.op_type)]
        self.num_errors = len(self._errors)
        return not self._errors

    def get_error(self, index):
        return SimpleNamespace(desc=lambda: f"Plugin not found: {self._errors[index]}")


class Builder(_Strict):
    def __init__(self, logger):
        self._world = logger._world

    def create_network(self, flags):
        assert flags == 1 << NetworkDefinitionCreationFlag.STRONGLY_TYPED
        return INetworkDefinition()

    def create_builder_config(self):
        return IBuilderConfig(self._world)

    def create_optimization_profile(self):
        return IOptimizationProfile()

    def build_serialized_network(self, network, config):
        world = self._world
        assert BuilderFlag.TF32 not in config._flags
        if world.is_rtx:
            assert config._capability is ComputeCapability.CURRENT
            assert BuilderFlag.REQUIRE_USER_ALLOCATION in config._flags
        config.progress_monitor.phase_start("Timing", None, 1)
        assert config.progress_monitor.step_complete("Timing", 0)
        config.progress_monitor.phase_finish("Timing")
        graph = network._model.SerializeToString()
        world.builds.append((graph, config._profiles))
        return memoryview(write_plan(graph, config._profiles, world.version, world.gpu_name))


class Runtime(_Strict):
    def __init__(self, logger):
        self._world = logger._world

    def deserialize_cuda_engine(self, serialized_engine):
        world, plan = self._world, read_plan(bytes(serialized_engine))
        if plan is None or (plan[0]["version"], plan[0]["gpu"]) != (world.version, world.gpu_name):
            return world.refuse("Serialization assertion failed", None)
        return ICudaEngine(world, HalfAwareSession(plan[1]), plan[0]["profiles"])


class IRuntimeConfig(_Strict):
    cuda_graph_strategy = CudaGraphStrategy.DISABLED
    dynamic_shapes_kernel_specialization_strategy = DynamicShapesKernelSpecializationStrategy.LAZY

    def __init__(self, world):
        self._world, self._strategy = world, ExecutionContextAllocationStrategy.STATIC

    def set_execution_context_allocation_strategy(self, strategy):
        self._strategy = strategy

    def create_runtime_cache(self):
        return IRuntimeCache(self._world)

    def set_runtime_cache(self, cache):
        return True


class ICudaEngine(_Strict):
    num_io_tensors = num_optimization_profiles = 0

    def __init__(self, world, session, profiles):
        self._world, self._session, self._profiles = world, session, profiles or [{}]
        self._context = world.driver.context
        # TensorRT does not keep the file's order.
        self._shapes = dict(reversed(session.outputs.items())) | session.inputs
        self.num_io_tensors, self.num_optimization_profiles = len(self._shapes), len(self._profiles)
        world.alive.add(self)

    def get_tensor_name(self, index):
        return list(self._shapes)[index]

    def get_tensor_mode(self, name):
        return TensorIOMode.INPUT if name in self._session.inputs else TensorIOMode.OUTPUT

    def get_tensor_location(self, name):
        return TensorLocation.DEVICE

    def get_tensor_format(self, name):
        return TensorFormat.LINEAR

    def get_tensor_dtype(self, name):
        return _TYPES[self._session.dtypes[name]]

    def get_tensor_shape(self, name):
        return list(self._shapes[name])

    def get_tensor_profile_shape(self, name, profile_index):
        return self._profiles[profile_index][name]

    def get_device_memory_size_for_profile_v2(self, profile_index):
        return _SCRATCH_BYTES * (profile_index + 1)

    def create_runtime_config(self):
        return IRuntimeConfig(self._world)

    def create_execution_context(self, strategy):
        assert self._world.driver.context == self._context
        config = strategy if isinstance(strategy, IRuntimeConfig) else None
        assert (config._strategy if config else strategy) is ExecutionContextAllocationStrategy.USER_MANAGED
        return IExecutionContext(self, config)


class IExecutionContext(_Strict):
    def __init__(self, engine, config):
        self._world, self._engine, self._session, self._config = (
            engine._world,
            engine,
            engine._session,
            config,
        )
        self._shapes = {name: shape for name, shape in self._session.inputs.items() if -1 not in shape}
        self._addresses, self._allocators = {}, {}
        self._profile, self._scratch, self._stream = 0, None, None
        self._state = 0  # counts changes, which a captured graph must not see
        self._ran_in_state = None
        self._world.alive.add(self)

    @property
    def all_binding_shapes_specified(self):
        return self._shapes.keys() == self._session.inputs.keys()

    def set_optimization_profile_async(self, profile_index, stream_handle):
        self._profile = profile_index
        return profile_index < self._engine.num_optimization_profiles

    def set_device_memory(self, memory, size):
        self._scratch = memory, size

    def set_input_shape(self, name, shape):
        low, _, high = self._engine._profiles[self._profile].get(name, [self._session.inputs[name]] * 3)
        if len(shape) != len(low) or not all(a <= b <= c for a, b, c in zip(low, shape, high, strict=True)):
            return self._world.refuse(f"{name} does not satisfy the profile")
        self._shapes[name] = tuple(shape)
        self._state += 1
        return True

    def get_tensor_shape(self, name):
        try:
            return list(self._session.output_shapes(self._shapes)[name])
        except Exception as error:
            return self._world.refuse(str(error), [])

    def set_tensor_address(self, name, memory):
        assert isinstance(memory, int) and memory % 256 == 0 and name in self._engine._shapes
        self._addresses[name] = memory
        self._state += 1
        return True

    def set_output_allocator(self, name, output_allocator):
        self._allocators[name] = output_allocator
        return True

    def is_stream_capturable(self, stream):
        return not self._allocators

    def execute_async_v3(self, stream_handle):
        world, driver = self._world, self._world.driver
        stream = driver.stream(stream_handle)
        assert driver.context == self._engine._context
        assert self._stream in (None, stream), "one context on two streams"
        self._stream = stream
        if stream.capture is not None:
            assert self._ran_in_state == self._state and not self._allocators, "captured before a plain run"
            if self._config:
                lazy = DynamicShapesKernelSpecializationStrategy.LAZY
                assert self._config.dynamic_shapes_kernel_specialization_strategy is not lazy
        if world.refuses == "run" or (world.refuses == "capture" and stream.capture is not None):
            return world.refuse("enqueueV3: Error Code 1: Myelin")
        if self._addresses.keys() | self._allocators.keys() != self._engine._shapes.keys():
            return world.refuse("an address is not set")
        self._ran_in_state = state = self._state
        stream.add(lambda: self._run(state))
        if self._allocators:  # TensorRT waits, to learn the sizes
            stream.drain()
        return True

    def _run(self, state):
        assert state == self._state, "the context changed under queued or captured work"
        assert self._scratch[1] >= self._engine.get_device_memory_size_for_profile_v2(self._profile)
        self._world.driver.memory(*self._scratch, "device", self._engine._context)
        inputs = {
            name: self._tensor(name, self._addresses[name], shape) for name, shape in self._shapes.items()
        }
        for name, array in self._session.run(inputs).items():
            address = self._addresses.get(name)
            if allocator := self._allocators.get(name):
                address = allocator.reallocate_output_async(name, 0, array.nbytes, 256, 0)
                allocator.notify_shape(name, array.shape)
            self._tensor(name, address, array.shape)[...] = array
        self._world.runs.append(dict(self._shapes))

    def _tensor(self, name, address, shape):
        dtype = self._session.dtypes[name]
        memory = self._world.driver.memory(
            address, math.prod(shape) * dtype.itemsize, "device", self._engine._context
        )
        return memory.view(dtype).reshape(shape)


API = {name: value for name, value in list(globals().items()) if isinstance(value, type) and name[0] != "_"}
del API["SimpleNamespace"], API["HalfAwareSession"]


class World:
    """One installation of TensorRT on one driver, and what a test can see and set there."""

    def __init__(self, driver, is_rtx):
        self.driver, self.is_rtx = driver, is_rtx
        self.version = "1.7.0" if is_rtx else "10.3.0"
        self.builds = []  # (graph, profiles)
        self.runs = []  # input shapes
        self.caches_loaded = []
        self.refuses = None  # "run" or "capture"
        self.alive = weakref.WeakSet()
        self._logger = None

    @property
    def gpu_name(self):
        return self.driver.names[self.driver.devices[self.driver.context]]

    def module(self):
        names = {name: value for name, value in API.items() if self.is_rtx or name not in RTX_ONLY}
        return SimpleNamespace(__version__=self.version, init_libnvinfer_plugins=self._adopt, **names)

    def plan(self, model, profiles=()):
        """A prebuilt engine of an ONNX model, as `trtexec` would save it on the first GPU."""
        return write_plan(model.SerializeToString(), list(profiles), self.version, self.driver.names[0])

    def refuse(self, message, result=False):
        self._logger.log(ILogger.Severity.ERROR, message)
        return result

    def _adopt(self, logger, namespace):
        logger._world, self._logger = self, logger
        return True
