"""Other libraries' GPU arrays, as the double's memory behind each protocol."""

import numpy as np

from tests.double.driver import LEGACY_STREAM


class InterfaceArray:
    """As PyCUDA's GPUArray. Its content arrives through work queued on `stream`, so a reader must wait."""

    def __init__(self, driver, array, stream=LEGACY_STREAM, device=0):
        driver.stack.append(driver.stack[-1] if driver.stack else 1000 + device)
        self.pointer = driver.cuMemAlloc(array.nbytes)[1]
        self._driver, self._context, self._stream = driver, driver.stack.pop(), stream
        self.host = host = (
            driver.memory(self.pointer, array.nbytes, "device").view(array.dtype).reshape(array.shape)
        )
        self.shape = array.shape
        driver.streams[stream].add(lambda: np.copyto(host, array))

    def viewed(self, view):
        """Becomes `view` of itself, such as a crop."""
        self.host = view(self.host)
        self.shape = self.host.shape
        return self

    def overwrite(self, array):
        self._driver.streams[self._stream].add(lambda: np.copyto(self.host, array))

    @property
    def __cuda_array_interface__(self):
        return self.host.__array_interface__ | {"stream": None}

    def __del__(self):
        self._driver.blocks.pop(self.pointer, None)


class DLPackArray(InterfaceArray):
    """As PyTorch's tensor: its stream is known only through DLPack."""

    def __dlpack_device__(self):
        return 2, 0

    def __dlpack__(self, stream=None):
        if stream != self._stream:
            self._driver.streams[stream].add(self._driver.streams[self._stream].drain)
        return self.host.__dlpack__()
