"""A CUDA stream, and graphs captured on it. Use both with the GPU's context current."""

from collections.abc import Callable
from typing import Any

from vision_trt.errors import DeviceError
from vision_trt.runtime.gpu.cuda import Gpu


class Stream:
    """Non-blocking: it waits for no other stream unless told to."""

    def __init__(self, gpu: Gpu) -> None:
        self._gpu = gpu
        self._stream = gpu.call("cuStreamCreate", int(gpu.api.CUstream_flags.CU_STREAM_NON_BLOCKING.value))
        self._event = gpu.call("cuEventCreate", int(gpu.api.CUevent_flags.CU_EVENT_DISABLE_TIMING.value))
        self.handle = int(self._stream)

    def copy(self, direction: str, target: int, source: int, size: int) -> None:
        """`direction` is HtoD, DtoH or DtoD."""
        if size:
            self._gpu.call(f"cuMemcpy{direction}Async", target, source, size, self._stream)

    def wait_for(self, other: int) -> None:
        """What is queued here from now on comes after what `other` holds now."""
        self._gpu.call("cuEventRecord", self._event, other)
        self._gpu.call("cuStreamWaitEvent", self._stream, self._event, 0)

    def synchronize(self) -> None:
        self._gpu.call("cuStreamSynchronize", self._stream)

    def capture(self, enqueue: Callable[[], None]) -> Any:
        """What `enqueue` queues, as a graph to launch, or None if it cannot be captured. Nothing runs."""
        gpu = self._gpu
        gpu.call(
            "cuStreamBeginCapture",
            self._stream,
            gpu.api.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_THREAD_LOCAL,
        )
        graph = None
        try:
            try:
                enqueue()
            finally:
                graph = gpu.call("cuStreamEndCapture", self._stream)
            return gpu.call("cuGraphInstantiate", graph, 0)
        except DeviceError:
            return None  # a refused enqueue records nothing, and replaying that would return stale outputs
        finally:
            if graph is not None:
                gpu.call("cuGraphDestroy", graph)

    def launch(self, graph: Any) -> None:
        self._gpu.call("cuGraphLaunch", graph, self._stream)

    def close(self) -> None:
        self._gpu.call("cuEventDestroy", self._event)
        self._gpu.call("cuStreamDestroy", self._stream)
