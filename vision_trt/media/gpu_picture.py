"""Pictures whose pixels are on a GPU, and where in its memory each pixel lies."""

from __future__ import annotations

import threading
from abc import abstractmethod
from dataclasses import replace
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from vision_trt.arrays import Array, Shape
from vision_trt.frames import Picture
from vision_trt.media.pixels import ArrayPicture, check_image, plain_pixels
from vision_trt.runtime.gpu.cuda import Gpu
from vision_trt.runtime.gpu.device_array import DeviceArray
from vision_trt.runtime.gpu.interop import LEGACY_STREAM, borrow_strided
from vision_trt.runtime.gpu.pool import DevicePool

Matrix: TypeAlias = tuple[tuple[float, ...], ...]  # a row for each channel: three weights and an offset

_SAME_COLOURS = ((1, 0, 0, 0), (0, 1, 0, 0), (0, 0, 1, 0))
_BGR_TO_GRAY = ((3735 / 2**15, 19235 / 2**15, 9798 / 2**15, 0),)  # BT.601, rounded as OpenCV rounds it


class Axis(NamedTuple):
    """The rows or the columns of the upright picture, in each of its three components."""

    length: int  # as stored
    step_bytes: tuple[int, ...]  # from one sample to the next
    sharing: tuple[int, ...] = (1, 1, 1)  # pixels to a sample
    is_mirrored: bool = False


class Storage(NamedTuple):
    """How to read a picture from its bytes."""

    origins: tuple[int, ...]  # the first sample of each component
    rows: Axis
    columns: Axis
    to_bgr: Matrix
    to_gray: Matrix


class GpuPicture(Picture):
    """A model on its GPU reads `memory`. Any other reader gets a download, which is made once."""

    def __init__(self, gpu: Gpu, memory: DeviceArray, storage: Storage, width: int, height: int) -> None:
        self.gpu, self.memory, self.storage = gpu, memory, storage
        self.width, self.height = width, height
        self._host: Picture | None = None
        self._lock = threading.Lock()

    def bgr(self) -> Array:
        return self._downloaded().bgr()

    def gray(self) -> Array:
        return self._downloaded().gray()

    def resize_into(self, out: Array) -> None:
        self._downloaded().resize_into(out)

    @abstractmethod
    def _from_bytes(self, data: Array) -> Picture:
        """The same picture on the host, from a copy of `memory`."""

    def _downloaded(self) -> Picture:
        with self._lock:
            if self._host is None:
                self._host = self._from_bytes(self.memory.to_host(self.gpu))
            return self._host


class GpuArrayPicture(GpuPicture):
    """A gray, BGR or BGRA uint8 array with any strides, whose first value is `origin` bytes into `memory`."""

    def __init__(self, gpu: Gpu, memory: DeviceArray, origin: int, shape: Shape, strides: Shape) -> None:
        self._view = origin, shape, strides
        channel_step = strides[2] if len(shape) == 3 and shape[2] > 1 else 0
        origins = origin, origin + channel_step, origin + 2 * channel_step
        rows, columns = (Axis(shape[axis], (strides[axis],) * 3) for axis in (0, 1))
        storage = Storage(origins, rows, columns, _SAME_COLOURS, _BGR_TO_GRAY)
        super().__init__(gpu, memory, storage, shape[1], shape[0])

    def copied(self, pool: DevicePool) -> GpuArrayPicture:
        memory = pool.copy(self.memory.pointer, self.memory.nbytes, self.memory.stream or LEGACY_STREAM)
        return GpuArrayPicture(self.gpu, memory, *self._view)

    def _from_bytes(self, data: Array) -> Picture:
        return _host_picture(data, data.dtype, *self._view)


def gpu_picture(image: Any) -> Picture:
    """A picture over another library's GPU array. Call it in the thread whose stream made the array."""
    return _picture(*borrow_strided(image, "The image"))


def gpu_stack(images: Any) -> list[Picture] | None:
    """As `gpu_picture` for each image of a GPU array with four axes; None for any other."""
    array, strides = borrow_strided(images, "The image")
    if len(array.shape) != 4:
        return None
    return [
        _picture(replace(array, pointer=array.pointer + row * strides[0], shape=array.shape[1:]), strides[1:])
        for row in range(len(array))
    ]


def _picture(array: DeviceArray, strides: Shape) -> Picture:
    check_image(array.shape, array.dtype)
    reaches = [(side - 1) * stride for side, stride in zip(array.shape, strides, strict=True)]
    origin = -sum(reach for reach in reaches if reach < 0)
    size = sum(map(abs, reaches)) + array.dtype.itemsize
    memory = DeviceArray(array.pointer - origin, (size,), np.dtype(np.uint8), array.stream, array.owner)
    gpu = Gpu.holding(array.pointer)
    if array.dtype != np.uint8:  # the scale of 16 bits depends on the values
        return _host_picture(memory.to_host(gpu), array.dtype, origin, array.shape, strides)
    return GpuArrayPicture(gpu, memory, origin, array.shape, strides)


def _host_picture(data: Array, dtype: np.dtype[Any], origin: int, shape: Shape, strides: Shape) -> Picture:
    return ArrayPicture(plain_pixels(np.ascontiguousarray(np.ndarray(shape, dtype, data, origin, strides))))
