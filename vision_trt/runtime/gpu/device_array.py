"""An array in GPU memory."""

from __future__ import annotations

import weakref
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from vision_trt.arrays import Array, Shape
from vision_trt.errors import DeviceError
from vision_trt.runtime.gpu.cuda import Gpu
from vision_trt.runtime.gpu.memory import DeviceBlock, byte_count


@dataclass(frozen=True, eq=False)
class DeviceArray:
    """Contiguous. `torch.as_tensor(x, device="cuda")` and `cupy.asarray(x)` take it without a copy."""

    pointer: int
    shape: Shape
    dtype: np.dtype[Any]
    stream: int | None = field(repr=False)  # whose queued work comes before ours; None once it is ready
    owner: Any = field(repr=False)  # keeps the memory alive

    @classmethod
    def empty(cls, gpu: Gpu, shape: Shape, dtype: np.dtype[Any]) -> DeviceArray:
        """Freed when the last array that refers to it is gone."""
        owner = _Allocation(gpu, byte_count(shape, dtype))
        return cls(owner.pointer, shape, dtype, None, owner)

    @property
    def nbytes(self) -> int:
        return byte_count(self.shape, self.dtype)

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        return {
            "version": 3,
            "shape": self.shape,
            "typestr": self.dtype.str,
            "data": (self.pointer if self.nbytes else 0, False),
            "strides": None,
            "stream": self.stream,
        }

    def to_host(self, gpu: Gpu | None = None) -> Array:
        """A NumPy copy. An array that another library made needs its `gpu`."""
        gpu = gpu or self.owner.gpu
        array = np.empty(self.shape, self.dtype)
        with gpu.current():
            if self.stream is not None:
                gpu.call("cuStreamSynchronize", self.stream)
            if self.nbytes:
                gpu.call("cuMemcpyDtoH", array.ctypes.data, self.pointer, self.nbytes)
        return array

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: slice) -> DeviceArray:
        """A view of consecutive rows."""
        start, stop, step = rows.indices(len(self))
        if step != 1:
            raise IndexError("A DeviceArray is contiguous, so it takes no step.")
        offset = start * byte_count(self.shape[1:], self.dtype)
        return replace(self, pointer=self.pointer + offset, shape=(max(stop - start, 0), *self.shape[1:]))


class _Allocation:
    def __init__(self, gpu: Gpu, size: int) -> None:
        self.gpu = gpu
        block = DeviceBlock(gpu)
        with gpu.current():
            self.pointer = block.reserve(size)
        # At exit the context may be gone already, and the driver frees all.
        weakref.finalize(self, _free, gpu, block).atexit = False


def _free(gpu: Gpu, block: DeviceBlock) -> None:
    with suppress(DeviceError), gpu.current():
        block.free()
