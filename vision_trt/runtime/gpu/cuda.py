"""The CUDA driver, with every return code checked."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import cached_property
from typing import Any

from vision_trt.errors import DeviceError, InputError, import_extra

_REMEDIES = {
    "CUDA_ERROR_OUT_OF_MEMORY": "Use a smaller batch or size, or fewer streams.",
    "CUDA_ERROR_NO_DEVICE": "Check `nvidia-smi`, CUDA_VISIBLE_DEVICES and a container's `--gpus all`.",
    "CUDA_ERROR_SYSTEM_DRIVER_MISMATCH": "The driver was updated; restart the machine.",
}


class Driver:
    """`driver.call("cuMemAlloc", size)` returns the call's value, or raises."""

    def __init__(self) -> None:
        self.api = import_extra("cuda.bindings.driver", "tensorrt", "Running on a GPU")
        try:
            self.call("cuInit", 0)
        except (RuntimeError, OSError) as error:  # without a driver there is no code to return
            raise DeviceError(
                "The NVIDIA driver cannot be loaded. Install it, or start the container with `--gpus all`."
            ) from error

    def call(self, function: str, *arguments: Any) -> Any:
        status, *values = getattr(self.api, function)(*arguments)
        if status != self.api.CUresult.CUDA_SUCCESS:
            raise DeviceError(
                f"{function} failed with {status.name}. {_REMEDIES.get(status.name, '')}".strip()
            )
        return values[0] if values else None

    def device_count(self) -> int:
        return int(self.call("cuDeviceGetCount"))

    def check_has(self, index: int) -> None:
        if index >= (count := self.device_count()):
            raise DeviceError(f"There is no cuda:{index}; this process sees {count} GPU(s), from cuda:0.")

    def program_context(self) -> Any:
        """This thread's context, or else the one that `pycuda.autoinit` made in another, or None."""
        if int(context := self.call("cuCtxGetCurrent")):
            return context
        made = getattr(sys.modules.get("pycuda.autoinit"), "context", None)
        return made and self.api.CUcontext(made.handle)

    def current_device(self) -> int | None:
        """The GPU of the program's context, if it has made one."""
        if (context := self.program_context()) is None:
            return None
        with self.pushed(context):
            return int(self.call("cuCtxGetDevice"))

    @contextmanager
    def pushed(self, context: Any) -> Iterator[None]:
        """Make `context` this thread's, and leave the thread as it was."""
        self.call("cuCtxPushCurrent", context)
        try:
            yield
        finally:
            self.call("cuCtxPopCurrent")

    def pointer_attribute(self, name: str, pointer: int) -> Any:
        attribute = getattr(self.api.CUpointer_attribute, f"CU_POINTER_ATTRIBUTE_{name}")
        return self.call("cuPointerGetAttribute", attribute, pointer)

    def describe(self, index: int) -> str:
        """The card's name and compute capability: what an engine is tied to."""
        device, attributes = self.call("cuDeviceGet", index), self.api.CUdevice_attribute
        name = self.call("cuDeviceGetName", 256, device).split(b"\0")[0].decode().strip()
        major = self.call(
            "cuDeviceGetAttribute", attributes.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, device
        )
        minor = self.call(
            "cuDeviceGetAttribute", attributes.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, device
        )
        return f"{name} (compute capability {major}.{minor})"


class Gpu(Driver):
    """One GPU's context: the program's own where it has one, as with PyCUDA, else the primary.

    The primary context is shared by the whole process and kept until exit, as in every CUDA library:
    arrays that outlive an engine, and TensorRT's own state, live in it.
    """

    def __init__(self, index: int, context: Any = None) -> None:
        super().__init__()
        self.index = index
        if context is not None:
            self.context = context
        elif self.current_device() == index:
            self.context = self.program_context()
        else:
            self.context = self.call("cuDevicePrimaryCtxRetain", self.call("cuDeviceGet", index))
        self.handle = int(self.context)

    @classmethod
    def holding(cls, pointer: int) -> Gpu:
        """The GPU and context of another library's memory."""
        driver = Driver()
        context = driver.pointer_attribute("CONTEXT", pointer)  # memory from a stream's pool has none
        return cls(
            int(driver.pointer_attribute("DEVICE_ORDINAL", pointer)), context if int(context) else None
        )

    @cached_property
    def name(self) -> str:
        return self.describe(self.index)

    def current(self) -> AbstractContextManager[None]:
        return self.pushed(self.context)

    def check_holds(self, pointer: int, what: str) -> None:
        with self.current():
            index = int(self.pointer_attribute("DEVICE_ORDINAL", pointer)) if pointer else self.index
        if index != self.index:
            raise InputError(f"{what} is on cuda:{index}; move it to cuda:{self.index}.")
