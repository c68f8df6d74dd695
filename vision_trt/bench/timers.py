"""Time a call, a stream of items, or an engine with nothing around it."""

import time
from collections.abc import Callable, Generator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from typing import Any

from vision_trt.arrays import Shape
from vision_trt.runtime.engine import Engine
from vision_trt.runtime.gpu.device_array import DeviceArray

_WARM_UP_CALLS = 3  # the second captures a CUDA graph, and the third replays it
_FEWEST_CALLS = 5


def call_seconds(call: Callable[[], object], seconds: float) -> list[float]:
    """The time of each call, for about `seconds` after warming up."""
    for _ in range(_WARM_UP_CALLS):
        call()
    times: list[float] = []
    end = time.perf_counter() + seconds
    while (start := time.perf_counter()) < end or len(times) < _FEWEST_CALLS:
        call()
        times.append(time.perf_counter() - start)
    return times


def item_rate(items: Generator[Any, None, None], seconds: float) -> float:
    """Items a second, over all of them or the first `seconds`. Starting and closing count."""
    start, count = time.perf_counter(), 0
    with closing(items):
        for count, _ in enumerate(items, 1):
            if time.perf_counter() - start > seconds and count >= _FEWEST_CALLS:
                break
    return count / (time.perf_counter() - start)


def bare_seconds(engine: Engine, shapes: Mapping[str, Shape], seconds: float) -> list[float]:
    """The time of each run with no preparing, no finishing and, on a GPU, no copies."""
    with engine.lease(shapes) as run:
        if not engine.device.startswith("cuda") or "," in engine.device:
            return call_seconds(run.execute, seconds)
        sources, targets = (
            {name: DeviceArray.empty(engine.gpu, shape, specs[name].dtype) for name, shape in side.items()}
            for specs, side in ((engine.inputs, shapes), (engine.outputs, run.output_shapes))
        )
        return call_seconds(lambda: run.execute(sources, targets), seconds)


def bare_rate(engine: Engine, shapes: Mapping[str, Shape], seconds: float) -> float:
    """Runs a second with every stream busy."""
    with ThreadPoolExecutor(engine.streams) as threads:
        streams = threads.map(lambda _: bare_seconds(engine, shapes, seconds), range(engine.streams))
        return sum(len(times) / sum(times) for times in streams)
