"""A chain of TensorRT engines on one GPU."""

from collections.abc import Mapping, Sequence

from vision_trt.arrays import Shape
from vision_trt.errors import ModelError
from vision_trt.runtime.backend import Profile
from vision_trt.runtime.gpu.binding import GpuBinding
from vision_trt.runtime.gpu.build import Build
from vision_trt.runtime.gpu.cuda import Gpu
from vision_trt.runtime.gpu.library import load_tensorrt
from vision_trt.runtime.gpu.plan import Plan
from vision_trt.runtime.gpu.stream import Stream
from vision_trt.runtime.network import Network
from vision_trt.runtime.profiles import as_profiles


class GpuBackend:
    """Each engine takes the outputs of those before it by name, and all run the same profile number.

    The inputs are the first engine's and the outputs the last one's. An ONNX link of a chain carries its
    own `profiles` in its metadata.
    """

    def __init__(
        self, chain: Sequence[Network], index: int, precision: str, profiles: Sequence[Profile]
    ) -> None:
        self.gpu = Gpu(index)
        self._plans: list[Plan] = []
        try:
            with self.gpu.current():
                for network in chain:
                    own = as_profiles(network.metadata.get("profiles")) or profiles
                    self._plans.append(self._load(network, precision, own))
        except BaseException:
            self.close()
            raise
        self.inputs, self.outputs = self._plans[0].inputs, self._plans[-1].outputs
        self.profiles = self._plans[0].profiles

    def open_slot(self) -> "_Slot":
        return _Slot(self.gpu, self._plans)

    def close(self) -> None:
        with self.gpu.current():
            while self._plans:
                self._plans.pop().close()

    def _load(self, network: Network, precision: str, profiles: Sequence[Profile]) -> Plan:
        trt = load_tensorrt()
        if network.kind == "plan":
            return Plan(trt, self.gpu.name, network)
        build = Build(trt, self.gpu.name, network, precision, profiles)
        was_cached = build.entry.exists()
        plan = build.fetch()
        try:
            return Plan(trt, self.gpu.name, plan)
        except ModelError:
            if not was_cached:
                raise
        build.entry.discard()  # whole, but refused: the system has changed under it
        return Plan(trt, self.gpu.name, build.fetch())


class _Slot:
    """A stream, with one binding for each profile that it has run."""

    def __init__(self, gpu: Gpu, plans: Sequence[Plan]) -> None:
        self._gpu, self._plans = gpu, plans
        self._bindings: dict[int, GpuBinding] = {}
        with gpu.current():
            self._stream = Stream(gpu)

    def bind(self, profile: int, shapes: Mapping[str, Shape]) -> GpuBinding:
        if profile not in self._bindings:
            self._bindings[profile] = GpuBinding(self._gpu, self._stream, self._plans, profile)
        self._bindings[profile].reshape(shapes)
        return self._bindings[profile]

    def close(self) -> None:
        with self._gpu.current():
            while self._bindings:
                self._bindings.popitem()[1].close()
            self._stream.close()
