"""Run any network by tensor name."""

from __future__ import annotations

import atexit
import weakref
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np

from vision_trt.arrays import Array, PathLike, Shape
from vision_trt.errors import InputError, ModelError
from vision_trt.limits import MAX_STREAMS, check_count
from vision_trt.runtime.backend import Backend, Binding, Profile
from vision_trt.runtime.cpu import CpuBackend
from vision_trt.runtime.devices import gpu_indices, resolve_device
from vision_trt.runtime.gpu.backend import GpuBackend
from vision_trt.runtime.gpu.binding import GpuBinding
from vision_trt.runtime.gpu.cuda import Gpu
from vision_trt.runtime.gpu.device_array import DeviceArray
from vision_trt.runtime.inputs import checked_device_array, checked_inputs
from vision_trt.runtime.network import Network, read_network
from vision_trt.runtime.profiles import Fit, ProfileLike, as_profiles, fit, has_batch_axis
from vision_trt.runtime.slots import SlotPool

PRECISIONS = ("fp16", "fp32")


class Run:
    """One run's input buffers, lent by `Engine.lease`. On a GPU they are pinned."""

    def __init__(self, binding: Binding, fitted: Fit) -> None:
        self._binding, self._rows = binding, fitted.rows
        self.inputs = self._unpadded(binding.inputs)
        self.output_shapes = binding.output_shapes

    def device_input(self, name: str) -> DeviceArray:
        """On a GPU, the buffer that the network reads. Fill it there, then give it to `execute`."""
        if not isinstance(self._binding, GpuBinding):
            raise InputError(f"Input {name!r} is not on a GPU; fill run.inputs[{name!r}] instead.")
        return self._binding.device_input(name)[: self._rows]

    def execute(
        self,
        sources: Mapping[str, DeviceArray] | None = None,
        targets: Mapping[str, DeviceArray] | None = None,
    ) -> dict[str, Array]:
        """Run and wait. The outputs are lent too: copy what must outlive the lease.

        Inputs in `sources` and outputs in `targets` stay on the GPU.
        """
        return self._unpadded(self._binding.run(sources or {}, targets or {}))

    def _unpadded(self, arrays: dict[str, Array]) -> dict[str, Array]:
        return arrays if self._rows is None else {name: array[: self._rows] for name, array in arrays.items()}


class Engine:
    """An ONNX file or serialized engine, on TensorRT where there is a GPU and on ONNX Runtime otherwise.

    Safe from many threads; `streams` runs are in flight at once on each device, over one set of weights.
    `profiles` gives the range of each input with free sizes, `{"x": (min, opt, max)}`, or is a list of such.

        with vt.Engine("model.onnx", precision="fp16", streams=2) as engine:
            outputs = engine({"images": x})
    """

    def __init__(
        self,
        model: PathLike | Network | Sequence[Network],
        *,
        device: str = "auto",
        precision: str = "fp32",
        streams: int = 1,
        profiles: ProfileLike | Sequence[ProfileLike] | None = None,
    ) -> None:
        if precision not in PRECISIONS:
            raise InputError(f"precision is {precision!r}; give fp16 or fp32.")
        check_count("streams", streams, 1, MAX_STREAMS)
        # Several networks are a chain: each takes the outputs of those before it, by name.
        if isinstance(model, list | tuple):
            chain = list(model)
        else:
            chain = [model if isinstance(model, Network) else read_network(model)]  # type: ignore[arg-type]
        self.device = resolve_device(device)
        backends = _open_backends(chain, self.device, precision, as_profiles(profiles), streams)
        self._first = backends[0]
        self.inputs, self.outputs, self.profiles = (
            self._first.inputs,
            self._first.outputs,
            self._first.profiles,
        )
        self.streams = streams * len(backends)
        self._batched = has_batch_axis(self.inputs, self.outputs)
        self._last_fit: tuple[dict[str, Shape], Fit] | None = None
        self._pool = SlotPool(backends, streams)
        self._executor = ThreadPoolExecutor(self.streams, thread_name_prefix="vt-engine")
        self._free = weakref.finalize(self, self._pool.close)
        # Registered now, it runs before the handler that destroys a context made earlier by PyCUDA.
        atexit.register(self._free)

    def __call__(
        self,
        inputs: Mapping[str, Any],
        *,
        on_device: bool = False,
        out: Mapping[str, Any] | None = None,
        stream: Any = None,
    ) -> dict[str, Any]:
        """Run and wait. The outputs are new arrays that the caller owns.

        Inputs may be on the GPU (PyTorch, CuPy, PyCUDA); work queued on `stream` finishes before they are
        read. Outputs go into the GPU arrays in `out`; with `on_device`, the rest stay on the GPU too.
        """
        return self._run(*self._checked(inputs, out, stream, on_device), on_device)

    def submit(
        self,
        inputs: Mapping[str, Any],
        *,
        on_device: bool = False,
        out: Mapping[str, Any] | None = None,
        stream: Any = None,
    ) -> Future[dict[str, Any]]:
        """As a call, but returns at once. Host inputs are copied, so the caller may reuse them."""
        arrays, targets = self._checked(inputs, out, stream, on_device)
        copies = {name: x.copy() if isinstance(x, np.ndarray) else x for name, x in arrays.items()}
        return self._executor.submit(self._run, copies, targets, on_device)

    @contextmanager
    def lease(self, shapes: Mapping[str, Shape]) -> Iterator[Run]:
        """Borrow a stream and its buffers, to fill inputs and read outputs in place.

        A short batch is padded; a long one is cut to `len(run.inputs[name])`.
        """
        fitted = self._fit(shapes)
        slot = self._pool.take()
        try:
            yield Run(slot.bind(fitted.profile, fitted.shapes), fitted)
        finally:
            self._pool.give_back(slot)

    @property
    def gpu(self) -> Gpu:
        """The one GPU that this engine runs on, for arrays that stay there."""
        if not isinstance(self._first, GpuBackend) or "," in self.device:
            raise InputError(f"Arrays on a GPU need an engine on that one GPU; this one is on {self.device}.")
        return self._first.gpu

    def close(self) -> None:
        """Finish what was submitted, then free the device."""
        self._executor.shutdown()
        self._free()
        atexit.unregister(self._free)

    def __enter__(self) -> Engine:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        inputs, outputs = (
            ", ".join(f"{n}: {s}" for n, s in side.items()) for side in (self.inputs, self.outputs)
        )
        return f"Engine({inputs} -> {outputs}; {self.device})"

    def _fit(self, shapes: Mapping[str, Shape]) -> Fit:
        last = self._last_fit
        if last is None or last[0] != shapes:
            last = self._last_fit = dict(shapes), fit(shapes, self.profiles, self._batched)
        return last[1]

    def _checked(
        self, inputs: Mapping[str, Any], out: Mapping[str, Any] | None, stream: Any, on_device: bool
    ) -> tuple[dict[str, Any], dict[str, DeviceArray]]:
        if not self._free.alive:
            raise InputError("This engine is closed; make a new one.")
        out = out or {}
        if unknown := out.keys() - self.outputs.keys():
            raise InputError(f"out names {sorted(unknown)}, but the outputs are {list(self.outputs)}.")
        arrays = checked_inputs(inputs, self.inputs, stream)
        targets = {name: checked_device_array(name, x, self.outputs[name], stream) for name, x in out.items()}
        for name, array in (*arrays.items(), *targets.items()):
            if isinstance(array, DeviceArray):
                self.gpu.check_holds(array.pointer, f"Tensor {name!r}")
        return arrays, targets

    def _run(
        self, arrays: dict[str, Any], targets: dict[str, DeviceArray], on_device: bool
    ) -> dict[str, Any]:
        rows = self._fit({name: array.shape for name, array in arrays.items()}).rows
        total = None if rows is None else len(next(iter(arrays.values())))
        windows = [slice(None)] if rows is None else [slice(i, i + rows) for i in range(0, total or 0, rows)]
        pieces = [self._run_window(arrays, targets, on_device, window, total) for window in windows]
        joined = (
            pieces[0] if len(pieces) == 1 else {n: np.concatenate([p[n] for p in pieces]) for n in pieces[0]}
        )
        return {name: targets[name] if name in targets else joined[name] for name in self.outputs}

    def _run_window(
        self,
        arrays: dict[str, Any],
        targets: dict[str, DeviceArray],
        on_device: bool,
        window: slice,
        total: int | None,
    ) -> dict[str, Array]:
        """Some rows of a batch of `total`, or with None the whole request. Adds to `targets`."""
        if total is not None:
            arrays = {name: array[window] for name, array in arrays.items()}
        with self.lease({name: array.shape for name, array in arrays.items()}) as run:
            for name, shape in run.output_shapes.items():
                if on_device or name in targets:
                    self._provide_target(targets, name, shape if total is None else (total, *shape[1:]))
            sources = {name: array for name, array in arrays.items() if isinstance(array, DeviceArray)}
            for name in arrays.keys() - sources.keys():
                run.inputs[name][...] = arrays[name]
            outputs = run.execute(
                sources, targets if total is None else {n: t[window] for n, t in targets.items()}
            )
            rows = len(next(iter(arrays.values()))) if total is not None else None
            if rows is not None and any(len(output) != rows for output in outputs.values()):
                raise InputError(
                    f"This model's outputs have no row per input, so a batch of {total} cannot be split."
                )
            return {name: output.copy() for name, output in outputs.items()}

    def _provide_target(self, targets: dict[str, DeviceArray], name: str, shape: Shape) -> None:
        gpu = self.gpu
        if -1 in shape:
            raise InputError(
                f"The size of output {name!r} depends on the data, so it cannot stay on the GPU."
            )
        if name not in targets:
            targets[name] = DeviceArray.empty(gpu, shape, self.outputs[name].dtype)
        if targets[name].shape != shape:
            raise InputError(f"out[{name!r}] has shape {targets[name].shape}; the output has {shape}.")


def _open_backends(
    chain: list[Network], device: str, precision: str, profiles: list[Profile], streams: int
) -> list[Backend]:
    if device == "cpu":
        if plan := next((network for network in chain if network.kind == "plan"), None):
            raise ModelError(
                f"{plan.name} is not ONNX, and a TensorRT engine needs a GPU (see `vision-trt doctor`). "
                "On the CPU, give the ONNX file."
            )
        (network,) = chain
        return [CpuBackend(network, profiles, streams)]
    with ExitStack() as opened:
        backends: list[Backend] = []
        for index in gpu_indices(device):
            backends.append(GpuBackend(chain, index, precision, profiles))
            opened.callback(backends[-1].close)
        opened.pop_all()
        return backends
