"""Borrow other libraries' GPU arrays and streams, through DLPack or the CUDA array interface."""

import ctypes
from typing import Any

import numpy as np

from vision_trt.arrays import Shape
from vision_trt.errors import InputError
from vision_trt.runtime.gpu.device_array import DeviceArray
from vision_trt.runtime.gpu.memory import byte_count

LEGACY_STREAM = 1  # CUDA's default stream, by the number that both protocols and the driver give it
_DLPACK_GPUS = (2, 13)  # CUDA and CUDA managed memory
_DLPACK_KINDS = {0: "i", 1: "u", 2: "f", 6: "b"}
_STREAM_ATTRIBUTES = ("handle", "cuda_stream", "ptr")  # PyCUDA, PyTorch, CuPy


class _DLTensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_size_t),
        ("device", ctypes.c_int32 * 2),
        ("ndim", ctypes.c_int32),
        ("kind", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


def is_on_gpu(value: Any) -> bool:
    if isinstance(value, np.ndarray):
        return False
    if hasattr(value, "__dlpack_device__"):
        return value.__dlpack_device__()[0] in _DLPACK_GPUS
    return hasattr(value, "__cuda_array_interface__")


def borrow_device_array(value: Any, what: str, stream: Any = None) -> DeviceArray:
    """A view of `value` that keeps it alive, and names the stream to wait for: `stream`, if given."""
    array, strides = borrow_strided(value, what, stream)
    steps = zip(array.shape, strides, _row_major_strides(array), strict=True)
    if array.nbytes and any(side > 1 and stride != expected for side, stride, expected in steps):
        raise InputError(f"{what} is strided on the GPU; make it contiguous first.")
    return array


def borrow_strided(value: Any, what: str, stream: Any = None) -> tuple[DeviceArray, Shape]:
    """As `borrow_device_array` for any layout: the array is to be read by these strides, in bytes."""
    if not is_on_gpu(value):
        raise InputError(f"{what} is a {type(value).__name__}; give an array on the GPU.")
    handle = None if stream is None else _stream_handle(stream)
    if isinstance(value, DeviceArray) and handle is None:
        return value, _row_major_strides(value)
    if hasattr(value, "__dlpack__"):
        array, strides = _from_dlpack(value, what, handle or LEGACY_STREAM)
    else:
        interface = value.__cuda_array_interface__
        shape, dtype = tuple(map(int, interface["shape"])), np.dtype(interface["typestr"])
        # A producer that names no stream, as PyCUDA, may still have work on the default one.
        producer = handle or interface.get("stream") or LEGACY_STREAM
        array = DeviceArray(int(interface["data"][0]), shape, dtype, producer, value)
        strides = interface.get("strides")
    return array, _row_major_strides(array) if strides is None else tuple(map(int, strides))


def _from_dlpack(value: Any, what: str, stream: int) -> tuple[DeviceArray, Shape | None]:
    try:
        capsule = value.__dlpack__(stream=stream)  # the producer makes `stream` wait for its own work
    except (BufferError, RuntimeError, TypeError) as error:
        raise InputError(f"{what} cannot be shared: {error}") from error
    prototype = ctypes.PYFUNCTYPE(ctypes.c_size_t, ctypes.py_object, ctypes.c_char_p)
    tensor = _DLTensor.from_address(
        prototype(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor")
    )
    if tensor.kind not in _DLPACK_KINDS or tensor.lanes != 1:
        raise InputError(f"{what} has a type that NumPy lacks, such as bfloat16; convert it.")
    dtype = np.dtype(f"{_DLPACK_KINDS[tensor.kind]}{tensor.bits // 8}")
    shape = tuple(tensor.shape[: tensor.ndim])
    strides = (
        tuple(step * dtype.itemsize for step in tensor.strides[: tensor.ndim]) if tensor.strides else None
    )
    return DeviceArray(tensor.data + tensor.byte_offset, shape, dtype, stream, (capsule, value)), strides


def _row_major_strides(array: DeviceArray) -> Shape:
    return tuple(byte_count(array.shape[axis + 1 :], array.dtype) for axis in range(len(array.shape)))


def _stream_handle(stream: Any) -> int:
    handle = next((getattr(stream, name) for name in _STREAM_ATTRIBUTES if hasattr(stream, name)), stream)
    try:
        return int(handle) or LEGACY_STREAM
    except (TypeError, ValueError):
        raise InputError(
            f"stream is {stream!r}; give a PyCUDA, PyTorch or CuPy stream, or a handle."
        ) from None
