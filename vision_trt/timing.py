"""Time per stage, with the same stages as NVTX ranges where the `nvtx` package is installed."""

import threading
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from importlib.util import find_spec
from time import perf_counter


class StageClock:
    """Adds up wall time by stage, over all threads: `with clock("fit"): ...`."""

    def __init__(self) -> None:
        self._seconds: defaultdict[str, float] = defaultdict(float)
        self._lock = threading.Lock()
        self._nvtx = import_module("nvtx") if find_spec("nvtx") else None

    @contextmanager
    def __call__(self, stage: str) -> Iterator[None]:
        if self._nvtx:
            self._nvtx.push_range(stage, domain="vision_trt")
        start = perf_counter()
        try:
            yield
        finally:
            with self._lock:
                self._seconds[stage] += perf_counter() - start
            if self._nvtx:
                self._nvtx.pop_range(domain="vision_trt")

    def take_seconds(self) -> dict[str, float]:
        """The seconds spent in each stage since the last call."""
        with self._lock:
            seconds, self._seconds = self._seconds, defaultdict(float)
        return dict(seconds)
