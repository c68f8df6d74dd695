"""Blocks of device and pinned host memory."""

import ctypes
import math
from typing import Any

import numpy as np

from vision_trt.arrays import Array, Shape
from vision_trt.runtime.gpu.cuda import Gpu

ALIGNMENT = 256  # of every tensor address that TensorRT is given


def byte_count(shape: Shape, dtype: np.dtype[Any]) -> int:
    return math.prod(shape) * dtype.itemsize


class DeviceBlock:
    """Memory that only grows. Use it with the GPU's context current."""

    _ALLOCATE, _FREE = "cuMemAlloc", "cuMemFree"

    def __init__(self, gpu: Gpu) -> None:
        self._gpu = gpu
        self.pointer = 0
        self.size = 0

    def reserve(self, size: int) -> int:
        """The address of at least `size` bytes. Growing loses the content."""
        if size > self.size or not self.pointer:  # an empty tensor needs an address too
            self.free()
            size = max(size, ALIGNMENT)
            self.pointer, self.size = int(self._gpu.call(self._ALLOCATE, size)), size
            self._clear()
        return self.pointer

    def free(self) -> None:
        pointer, self.pointer, self.size = self.pointer, 0, 0
        if pointer:
            self._gpu.call(self._FREE, pointer)

    def _clear(self) -> None:
        """Device memory is always written before it is read."""


class PinnedBlock(DeviceBlock):
    _ALLOCATE, _FREE = "cuMemAllocHost", "cuMemFreeHost"

    def array(self, shape: Shape, dtype: np.dtype[Any]) -> Array:
        size = byte_count(shape, dtype)
        memory = memoryview((ctypes.c_byte * size).from_address(self.reserve(size)))
        return np.frombuffer(memory, dtype).reshape(shape)

    def _clear(self) -> None:
        """The rows that pad a batch are never filled, and must hold valid values."""
        ctypes.memset(self.pointer, 0, self.size)
