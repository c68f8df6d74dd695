"""Stands in for `cuda.bindings.driver`. Device pointers are real host addresses."""

import ctypes
import enum
import itertools
import threading
from collections import Counter, deque
from dataclasses import dataclass

import numpy as np

POISON = 0xFF  # NaN as a float, -1 as an integer
LEGACY_STREAM = 1


class CUresult(enum.IntEnum):
    CUDA_SUCCESS = 0
    CUDA_ERROR_OUT_OF_MEMORY = 2
    CUDA_ERROR_NO_DEVICE = 100
    CUDA_ERROR_ILLEGAL_ADDRESS = 700
    CUDA_ERROR_STREAM_CAPTURE_INVALIDATED = 901


class CUstream_flags(enum.IntEnum):
    CU_STREAM_NON_BLOCKING = 1


class CUevent_flags(enum.IntEnum):
    CU_EVENT_DISABLE_TIMING = 2


class CUstreamCaptureMode(enum.IntEnum):
    CU_STREAM_CAPTURE_MODE_THREAD_LOCAL = 1


class CUdevice_attribute(enum.IntEnum):
    CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR = 75
    CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR = 76


class CUpointer_attribute(enum.IntEnum):
    CU_POINTER_ATTRIBUTE_CONTEXT = 1
    CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL = 9


ENUMS = (
    CUresult,
    CUstream_flags,
    CUevent_flags,
    CUstreamCaptureMode,
    CUdevice_attribute,
    CUpointer_attribute,
)


@dataclass
class Block:
    pointer: int
    data: np.ndarray
    kind: str
    context: int


class FakeStream:
    def __init__(self, context):
        self.context = context
        self.queue = deque()
        self.capture = None
        self.lock = threading.RLock()

    def add(self, work):
        (self.queue if self.capture is None else self.capture).append(work)

    def drain(self):
        with self.lock:
            while self.queue:
                self.queue.popleft()()


def returns_status(function):
    """Counts the call, fails it on request, and wraps its value as the bindings do."""

    def call(self, *arguments):
        self.calls[function.__name__] += 1
        if function.__name__ in self.failures:
            return self.failures[function.__name__], None
        value = function(self, *arguments)
        return (CUresult.CUDA_SUCCESS,) if value is None else (CUresult.CUDA_SUCCESS, value)

    call.__wrapped__ = function
    return call


class FakeDriver:
    CUcontext = int

    def __init__(self, names=("Double GPU", "Double GPU")):
        vars(self).update({kind.__name__: kind for kind in ENUMS})
        self.names = list(names)
        self.calls = Counter()
        self.failures = {}  # function name -> the CUresult that it returns
        self.blocks, self.events, self.graphs = {}, {}, {}
        self.streams = {LEGACY_STREAM: FakeStream(None)}
        self.devices = {1000 + index: index for index in range(len(names))}  # by context
        self._handles = itertools.count(2000)
        self._thread = threading.local()
        self._freed = deque(maxlen=64)  # so that a stale view reads poison, not unmapped memory

    @property
    def stack(self):
        return vars(self._thread).setdefault("stack", [])

    @property
    def context(self):
        assert self.stack, "no CUDA context is current on this thread"
        assert self.stack[-1] in self.devices, "the context was destroyed"
        return self.stack[-1]

    def leaks(self):
        held = {"blocks": self.blocks, "events": self.events, "graphs": self.graphs}
        held["streams"] = self.streams.keys() - {LEGACY_STREAM}
        return {kind: len(items) for kind, items in held.items() if items}

    def make_own_context(self, device=0):
        """As `pycuda.autoinit` does: not the primary one, and current on this thread alone."""
        context = next(self._handles)
        self.devices[context] = device
        self.stack.append(context)
        return context

    def block_at(self, pointer, size=0):
        for block in list(self.blocks.values()):
            if block.pointer <= pointer and pointer + size <= block.pointer + len(block.data):
                return block
        raise AssertionError(f"{size} bytes at {pointer:#x} are not in live memory")

    def memory(self, pointer, size, kind, context=None):
        block = self.block_at(pointer, size)
        assert block.kind == kind, f"{block.kind} memory used as {kind} memory"
        assert context in (None, block.context), "memory of another context"
        return block.data[pointer - block.pointer :][:size]

    def stream(self, handle):
        stream = self.streams[int(handle)]
        assert stream.context in (None, self.context), "a stream of another context"
        return stream

    def _allocate(self, size, kind):
        assert size > 0
        raw = np.full(size + 256, POISON, np.uint8)
        data = raw[-raw.ctypes.data % 256 :][:size]
        self.blocks[data.ctypes.data] = Block(data.ctypes.data, data, kind, self.context)
        return data.ctypes.data

    def _free(self, pointer, kind):
        block = self.blocks.pop(pointer)
        assert (block.kind, block.context) == (kind, self.context)
        block.data[:] = POISON
        self._freed.append(block)

    def _copy(self, target, source, size, stream, kinds):
        context = self.context

        def copy():
            self.memory(target, size, kinds[0], context)[:] = self.memory(source, size, kinds[1], context)

        self.stream(stream).add(copy)

    def _new(self, table, value):
        handle = next(self._handles)
        table[handle] = value
        return handle

    @returns_status
    def cuInit(self, flags):
        assert flags == 0

    @returns_status
    def cuDriverGetVersion(self):
        return 13000

    @returns_status
    def cuDeviceGetCount(self):
        return len(self.names)

    @returns_status
    def cuDeviceGet(self, ordinal):
        return range(len(self.names))[ordinal]

    @returns_status
    def cuDeviceGetName(self, length, device):
        return self.names[device].encode().ljust(length, b"\0")

    @returns_status
    def cuDeviceGetAttribute(self, attribute, device):
        return {75: 8, 76: 9}[attribute]

    @returns_status
    def cuDevicePrimaryCtxRetain(self, device):
        return 1000 + device

    @returns_status
    def cuCtxGetCurrent(self):
        return self.stack[-1] if self.stack else 0

    @returns_status
    def cuCtxGetDevice(self):
        return self.devices[self.context]

    @returns_status
    def cuCtxPushCurrent(self, context):
        self.stack.append(context)

    @returns_status
    def cuCtxPopCurrent(self):
        return self.stack.pop()

    @returns_status
    def cuMemGetInfo(self):
        return 2**34 - sum(len(block.data) for block in list(self.blocks.values()) if block.kind == "device")

    @returns_status
    def cuMemAlloc(self, size):
        return self._allocate(size, "device")

    @returns_status
    def cuMemAllocHost(self, size):
        return self._allocate(size, "pinned")

    @returns_status
    def cuMemFree(self, pointer):
        self._free(pointer, "device")

    @returns_status
    def cuMemFreeHost(self, pointer):
        self._free(pointer, "pinned")

    @returns_status
    def cuPointerGetAttribute(self, attribute, pointer):
        context = self.block_at(pointer).context
        return (
            context
            if attribute is CUpointer_attribute.CU_POINTER_ATTRIBUTE_CONTEXT
            else self.devices[context]
        )

    @returns_status
    def cuMemcpyHtoDAsync(self, target, source, size, stream):
        self._copy(target, source, size, stream, ("device", "pinned"))

    @returns_status
    def cuMemcpyDtoHAsync(self, target, source, size, stream):
        self._copy(target, source, size, stream, ("pinned", "device"))

    @returns_status
    def cuMemcpyDtoDAsync(self, target, source, size, stream):
        self._copy(target, source, size, stream, ("device", "device"))

    @returns_status
    def cuMemcpyHtoD(self, target, source, size):
        ctypes.memmove(self.memory(target, size, "device", self.context).ctypes.data, source, size)

    @returns_status
    def cuMemcpyDtoH(self, target, source, size):
        ctypes.memmove(target, self.memory(source, size, "device", self.context).ctypes.data, size)

    @returns_status
    def cuStreamCreate(self, flags):
        assert flags == CUstream_flags.CU_STREAM_NON_BLOCKING
        return self._new(self.streams, FakeStream(self.context))

    @returns_status
    def cuStreamDestroy(self, stream):
        assert not self.stream(stream).queue, "a stream was destroyed with work that nobody waited for"
        del self.streams[stream]

    @returns_status
    def cuStreamSynchronize(self, stream):
        assert self.stream(stream).capture is None, "synchronising during a capture"
        self.stream(stream).drain()

    @returns_status
    def cuEventCreate(self, flags):
        return self._new(self.events, None)

    @returns_status
    def cuEventDestroy(self, event):
        del self.events[event]

    @returns_status
    def cuEventRecord(self, event, stream):
        self.events[event] = self.stream(stream)

    @returns_status
    def cuStreamWaitEvent(self, stream, event, flags):
        assert self.stream(stream).capture is None, "a capture cannot wait for work outside it"
        self.stream(stream).add(self.events[event].drain)

    @returns_status
    def cuStreamBeginCapture(self, stream, mode):
        assert stream != LEGACY_STREAM and mode is CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_THREAD_LOCAL
        self.stream(stream).capture = []

    @returns_status
    def cuStreamEndCapture(self, stream):
        captured, self.stream(stream).capture = self.stream(stream).capture, None
        return self._new(self.graphs, captured)

    @returns_status
    def cuGraphInstantiate(self, graph, flags):
        return self._new(self.graphs, tuple(self.graphs[graph]))

    @returns_status
    def cuGraphDestroy(self, graph):
        assert isinstance(self.graphs.pop(graph), list)

    @returns_status
    def cuGraphExecDestroy(self, graph):
        assert isinstance(self.graphs.pop(graph), tuple)

    @returns_status
    def cuGraphLaunch(self, graph, stream):
        assert isinstance(self.graphs[graph], tuple)
        for work in self.graphs[graph]:
            self.stream(stream).add(work)
