"""The contexts, buffers and CUDA graph of one profile on one stream."""

import logging
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from vision_trt.arrays import Array, Shape
from vision_trt.errors import InputError
from vision_trt.runtime.gpu.allocator import output_allocator
from vision_trt.runtime.gpu.cuda import Gpu
from vision_trt.runtime.gpu.device_array import DeviceArray
from vision_trt.runtime.gpu.memory import ALIGNMENT, DeviceBlock, PinnedBlock, byte_count
from vision_trt.runtime.gpu.plan import Plan
from vision_trt.runtime.gpu.stream import Stream

_log = logging.getLogger(__name__)


class _Work(NamedTuple):
    """All that a captured graph freezes, apart from the shapes. A copy is `Stream.copy`'s arguments."""

    copies_in: list[tuple[str, int, int, int]]
    addresses: dict[str, int]
    copies_out: list[tuple[str, int, int, int]]


class GpuBinding:
    """The first run of some work is queued plainly; if the next is the same, it is captured and replayed.

    A graph is dropped before its contexts change, so there is one at most.
    """

    def __init__(self, gpu: Gpu, stream: Stream, plans: Sequence[Plan], profile: int) -> None:
        self._gpu, self._stream, self._plans, self._profile = gpu, stream, plans, profile
        self._specs = {name: spec for plan in plans for name, spec in (plan.inputs | plan.outputs).items()}
        self._contexts: list[Any] = []
        self._scratch = DeviceBlock(gpu)  # the contexts run one after another, so they share it
        self._device: defaultdict[str, DeviceBlock] = defaultdict(lambda: DeviceBlock(gpu))
        self._pinned: defaultdict[str, PinnedBlock] = defaultdict(lambda: PinnedBlock(gpu))
        self._allocators: dict[str, Any] = {}
        self._bound: Mapping[str, Shape] | None = None
        self._outputs: dict[str, Array] = {}
        self._host_work = _Work([], {}, [])
        self._last_work: _Work | None = None
        self._graph: Any = None
        self._is_capturable = all(plan.is_capturable for plan in plans)
        self.inputs: dict[str, Array] = {}
        self.output_shapes: dict[str, Shape] = {}

    def reshape(self, shapes: Mapping[str, Shape]) -> None:
        if shapes == self._bound:
            return
        with self._gpu.current():
            self._bound = None
            self._forget_work()
            if not self._contexts:
                self._create_contexts()
            known = self._set_shapes(shapes)
            for name, shape in known.items():
                if name not in self._allocators:
                    self._device[name].reserve(byte_count(shape, self._specs[name].dtype))
            self.output_shapes = {name: known[name] for name in self._plans[-1].outputs}
            self.inputs = {name: self._host_array(name, shape) for name, shape in shapes.items()}
            self._outputs = {n: self._host_array(n, s) for n, s in self.output_shapes.items() if -1 not in s}
        self._host_work = self._work({}, {})
        self._bound = dict(shapes)

    def device_input(self, name: str) -> DeviceArray:
        host = self.inputs[name]
        return DeviceArray(self._device[name].pointer, host.shape, host.dtype, None, self)

    def run(self, sources: Mapping[str, DeviceArray], targets: Mapping[str, DeviceArray]) -> dict[str, Array]:
        work = self._work(sources, targets) if sources or targets else self._host_work
        outputs = {name: array for name, array in self._outputs.items() if name not in targets}
        with self._gpu.current():
            try:
                for producer in {array.stream for array in (*sources.values(), *targets.values())}:
                    if producer is not None:
                        self._stream.wait_for(producer)
                self._launch(work)
                for name, allocator in self._allocators.items():
                    array = outputs[name] = self._host_array(name, allocator.shape)
                    self._stream.copy(
                        "DtoH", self._pinned[name].pointer, self._device[name].pointer, array.nbytes
                    )
            finally:  # after an error too: the buffers must be at rest before anyone reuses them
                self._stream.synchronize()
        return outputs

    def close(self) -> None:
        """With the GPU's context current."""
        self._forget_work()
        self._contexts.clear()
        for block in (self._scratch, *self._device.values(), *self._pinned.values()):
            block.free()

    def _create_contexts(self) -> None:
        size = max(plan.scratch_size(self._profile) for plan in self._plans)
        contexts = [plan.create_context() for plan in self._plans]
        for plan, context in zip(self._plans, contexts, strict=True):
            if self._profile:
                chosen = context.set_optimization_profile_async(self._profile, self._stream.handle)
                plan.check(chosen, f"select profile {self._profile}")
            context.set_device_memory(self._scratch.reserve(size), size)
        self._contexts = contexts

    def _set_shapes(self, shapes: Mapping[str, Shape]) -> dict[str, Shape]:
        """Returns the shape of every tensor of the chain."""
        known = dict(shapes)
        for plan, context in zip(self._plans, self._contexts, strict=True):
            accepted = all(context.set_input_shape(name, known[name]) for name in plan.inputs)
            if not accepted or not context.all_binding_shapes_specified or not _resolve(context, plan, known):
                raise InputError(f"{plan.name} refuses the shapes {dict(shapes)}: {plan.trt.take_errors()}")
            for name in plan.outputs:
                if -1 in known[name] and name not in self._allocators:
                    self._allocators[name] = output_allocator(plan.trt.api, self._device[name])
                    self._is_capturable = False
                    plan.check(
                        context.set_output_allocator(name, self._allocators[name]), f"allocate {name!r}"
                    )
        return known

    def _host_array(self, name: str, shape: Shape) -> Array:
        return self._pinned[name].array(shape, self._specs[name].dtype)

    def _work(self, sources: Mapping[str, DeviceArray], targets: Mapping[str, DeviceArray]) -> _Work:
        work = _Work(
            [], {n: block.pointer for n, block in self._device.items() if n not in self._allocators}, []
        )
        for name, host in (self.inputs | self._outputs).items():
            is_input, own = name in self.inputs, work.addresses[name]
            theirs = (sources if is_input else targets).get(name)
            if theirs is None:
                direction, other, size = (
                    "HtoD" if is_input else "DtoH",
                    self._pinned[name].pointer,
                    host.nbytes,
                )
            elif theirs.nbytes == host.nbytes > 0 and theirs.pointer % ALIGNMENT == 0:
                work.addresses[name] = theirs.pointer
                continue
            else:  # part of a padded batch, or an address that TensorRT would not take
                direction, other, size = "DtoD", theirs.pointer, theirs.nbytes
                if is_input and size < host.nbytes:
                    work.copies_in.append(
                        ("HtoD", own + size, self._pinned[name].pointer + size, host.nbytes - size)
                    )
            if other == own:  # filled in place
                continue
            if is_input:
                work.copies_in.append((direction, own, other, size))
            else:
                work.copies_out.append((direction, other, own, size))
        return work

    def _launch(self, work: _Work) -> None:
        if work != self._last_work:
            self._forget_work()
            for plan, context in zip(self._plans, self._contexts, strict=True):
                for name in (plan.inputs.keys() | plan.outputs.keys()) & work.addresses.keys():
                    plan.check(context.set_tensor_address(name, work.addresses[name]), f"bind {name!r}")
        elif self._graph is None and self._is_capturable:
            self._capture(work)
        if self._graph is None:
            self._enqueue(work)
        else:
            self._stream.launch(self._graph)
        self._last_work = work

    def _capture(self, work: _Work) -> None:
        trt = self._plans[0].trt
        if not trt.is_rtx or all(
            context.is_stream_capturable(self._stream.handle) for context in self._contexts
        ):
            self._graph = self._stream.capture(lambda: self._enqueue(work))
        if self._graph is None:
            self._is_capturable = False
            _log.info(f"{self._plans[0].name} cannot run as a CUDA graph, so each run is queued anew.")

    def _enqueue(self, work: _Work) -> None:
        for copy in work.copies_in:
            self._stream.copy(*copy)
        for plan, context in zip(self._plans, self._contexts, strict=True):
            plan.check(context.execute_async_v3(self._stream.handle), "run")
        for copy in work.copies_out:
            self._stream.copy(*copy)

    def _forget_work(self) -> None:
        graph, self._graph, self._last_work = self._graph, None, None
        if graph is not None:
            self._gpu.call("cuGraphExecDestroy", graph)


def _resolve(context: Any, plan: Plan, known: dict[str, Shape]) -> bool:
    """Add the outputs' shapes to `known`. TensorRT gives no axes if the inputs do not fit together."""
    try:
        known |= {name: tuple(context.get_tensor_shape(name)) for name in plan.outputs}
    except ValueError:  # its count of axes is -1
        return False
    return all(len(known[name]) == len(spec.shape) for name, spec in plan.outputs.items())
