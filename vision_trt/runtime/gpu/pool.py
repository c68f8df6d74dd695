"""Device memory for arrays that come and go with every frame."""

import weakref
from collections import deque

import numpy as np

from vision_trt.runtime.gpu.cuda import Gpu
from vision_trt.runtime.gpu.device_array import DeviceArray

_MOST_IDLE = 64


class DevicePool:
    """Allocating stalls the whole GPU, so a block is used again once nothing refers to its array.

    One thread takes from it. Its arrays may outlive it, and are then freed as they go.
    """

    def __init__(self, gpu: Gpu) -> None:
        self.gpu = gpu
        self._idle: deque[DeviceArray] = deque(maxlen=_MOST_IDLE)

    def copy(self, pointer: int, size: int, stream: int) -> DeviceArray:
        """The bytes at `pointer` as `stream` leaves them. It waits, so their owner may then change them."""
        gpu = self.gpu
        block = self._idle.pop() if self._idle else None
        if block is None or block.nbytes < size:
            block = DeviceArray.empty(gpu, (size,), np.dtype(np.uint8))
        with gpu.current():
            gpu.call("cuMemcpyDtoDAsync", block.pointer, pointer, size, stream)
            gpu.call("cuStreamSynchronize", stream)
        loan = _Loan(gpu)
        weakref.finalize(loan, _give_back, weakref.ref(self._idle), block).atexit = False
        return DeviceArray(block.pointer, (size,), block.dtype, None, loan)


class _Loan:
    def __init__(self, gpu: Gpu) -> None:
        self.gpu = gpu


def _give_back(pool: "weakref.ref[deque[DeviceArray]]", block: DeviceArray) -> None:
    if (idle := pool()) is not None:
        idle.append(block)
