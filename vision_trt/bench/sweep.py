"""Measure one model over a range of batch sizes and streams."""

import itertools
import platform
import threading
from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from dataclasses import dataclass

import cv2
import numpy as np

from vision_trt.bench.timers import bare_rate, bare_seconds, call_seconds, item_rate
from vision_trt.errors import SourceError, import_extra
from vision_trt.frames import Frame, Picture
from vision_trt.media.images import as_picture
from vision_trt.media.sources import open_feeds
from vision_trt.models.catalog import LocalModel
from vision_trt.pipeline.pipeline import Pipeline
from vision_trt.runtime.cpu import core_count
from vision_trt.runtime.devices import gpu_indices
from vision_trt.runtime.gpu.cuda import Gpu
from vision_trt.runtime.gpu.library import load_tensorrt


@dataclass(frozen=True)
class Latency:
    """Of one image in memory, to its result."""

    median_ms: float
    p99_ms: float
    bare_engine_ms: float
    stage_ms: dict[str, float]


@dataclass(frozen=True)
class Setting:
    batch: int
    streams: int
    images_per_second: float
    bare_engine_images_per_second: float
    host_memory_mb: float  # the process's resident memory
    device_memory_mb: float | None  # taken from the GPU's free memory


@dataclass(frozen=True)
class Benchmark:
    model: str
    source: str
    hardware: str
    latency: Latency
    decoding_images_per_second: float | None
    settings: list[Setting]

    @property
    def best(self) -> Setting:
        """The leanest within 3% of the fastest, which is about the noise."""
        fastest = max(setting.images_per_second for setting in self.settings)
        close = [setting for setting in self.settings if setting.images_per_second >= 0.97 * fastest]
        return min(close, key=lambda setting: setting.batch * setting.streams)


def describe_hardware(device: str) -> str:
    cores = f"{core_count()} {platform.machine()} cores"
    gpus = [Gpu(index).name for index in gpu_indices(device)]
    return f"{', '.join(gpus)}, {load_tensorrt().name}, {cores}" if gpus else f"ONNX Runtime on {cores}"


def run_benchmark(
    open_model: Callable[[int, int], LocalModel],
    device: str,
    source: str | None,
    settings: Sequence[tuple[int, int]],
    seconds: float,
) -> Benchmark:
    """`open_model(batch, streams)` for each of `settings`. The default source is a 1080p image."""
    process = import_extra("psutil", "bench", "Benchmarking").Process()
    picture = _generated_picture() if source is None else _first_picture(source)
    free_before = _free_device_bytes(device)
    results: list[Setting] = []
    for batch, streams in settings:
        with open_model(batch, streams) as model:
            if not results:
                name, latency = repr(model), _latency(model, picture, seconds)
            engine, shapes = model.workload(picture, model.batch)
            ceiling = bare_rate(engine, shapes, seconds / 2) * next(iter(shapes.values()))[0]
            rate = item_rate(_frames(Pipeline(result=model), source, picture), seconds)
            used = None if device == "cpu" else (free_before - _free_device_bytes(device)) / 1e6
            results.append(
                Setting(model.batch, streams, rate, ceiling, process.memory_info().rss / 1e6, used)
            )
    decoding = None if source is None else item_rate(_frames(Pipeline(), source, picture), seconds)
    shown = (
        f"{open_feeds(source)[0].name if source else 'an image in memory'}, {picture.width}x{picture.height}"
    )
    return Benchmark(name, shown, describe_hardware(device), latency, decoding, results)


def _latency(model: LocalModel, picture: Picture, seconds: float) -> Latency:
    image = picture.bgr()
    bare = bare_seconds(*model.workload(picture, 1), seconds / 2)
    times = np.array(call_seconds(lambda: model(image), seconds)) * 1e3
    stages = model.clock.take_seconds()
    shares = {stage: spent / sum(stages.values()) for stage, spent in stages.items()}
    median, p99 = np.percentile(times, [50, 99]).tolist()
    return Latency(
        median, p99, float(np.median(bare)) * 1e3, {s: share * median for s, share in shares.items()}
    )


def _frames(pipeline: Pipeline, source: str | None, picture: Picture) -> Generator[Frame, None, None]:
    """Without end: a short source is read again."""
    while True:
        yield from pipeline.run(source or _Repeated(picture))


class _Repeated:
    """It has a length, so the pipeline waits for full batches, as it does for files."""

    def __init__(self, picture: Picture) -> None:
        self._picture = picture

    def __len__(self) -> int:
        return 10**9

    def __iter__(self) -> "itertools.repeat[Picture]":
        return itertools.repeat(self._picture, len(self))


def _first_picture(source: str) -> Picture:
    with closing(open_feeds(source)[0].frames(threading.Event())) as frames:
        first = next(frames, SourceError("The source has no frames."))
    if isinstance(first, SourceError):
        raise first
    return first.picture


def _generated_picture() -> Picture:
    patches = np.random.default_rng(0).integers(0, 256, (54, 96, 3), np.uint8)
    return as_picture(cv2.resize(patches, (1920, 1080), interpolation=cv2.INTER_NEAREST))


def _free_device_bytes(device: str) -> int:
    free = 0
    for gpu in map(Gpu, gpu_indices(device)):
        with gpu.current():
            free += int(gpu.call("cuMemGetInfo"))
    return free
