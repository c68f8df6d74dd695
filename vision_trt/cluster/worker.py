"""The actor: one pipeline, one job at a time. It writes separate files, and hands the rest to the driver."""

import logging
import os
import pickle
import socket
import time
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, closing
from dataclasses import dataclass, field
from logging.handlers import QueueHandler
from pathlib import Path
from queue import SimpleQueue
from typing import Any, TypeAlias

import cv2

from vision_trt.cluster.jobs import Job
from vision_trt.errors import InputError, SourceError
from vision_trt.outputs.inputs import Input
from vision_trt.outputs.lane import Lane, running
from vision_trt.outputs.outputs import Outputs, with_only
from vision_trt.outputs.shared import SharedSink
from vision_trt.outputs.sink import Sink
from vision_trt.pipeline.pipeline import Pipeline
from vision_trt.stages import Tracker
from vision_trt.tracking.points import PointFilter

PipelineFactory: TypeAlias = Callable[[], Pipeline | AbstractContextManager[Pipeline]]
Event: TypeAlias = SourceError | tuple[int, dict[int, Any]]  # a frame: its item, and its records by sink

_REPORT_SECONDS = 0.2
_REPORT_BYTES = 2**22


@dataclass(frozen=True)
class Plan:
    """What every worker is sent, once and in one pickle, since sinks know inputs by identity."""

    open_pipeline: PipelineFactory
    sinks: Sequence[Sink]
    inputs: Sequence[Sequence[Input]]  # of each feed


@dataclass
class Report:
    """A job's progress since the report before."""

    events: bytearray = field(default_factory=bytearray)  # pickles, which the driver spools unread
    frames: int = 0
    expected_frames: int | None = None
    is_last: bool = False
    warnings: list[str] = field(default_factory=list)

    def add(self, event: Event) -> None:
        self.events += pickle.dumps(event, pickle.HIGHEST_PROTOCOL)


class Worker:
    """The driver pulls each report, so a worker is never more than one ahead of it."""

    def __init__(self, threads: int, has_gpu: bool) -> None:
        self._threads = threads
        os.environ["VISION_TRT_THREADS"] = str(threads)
        cv2.setNumThreads(threads)
        if not has_gpu:  # the node's GPUs were not given to it
            os.environ["CUDA_VISIBLE_DEVICES"] = ""
        self._warnings: SimpleQueue[logging.LogRecord] = SimpleQueue()
        logging.getLogger("vision_trt").addHandler(QueueHandler(self._warnings))
        self._resources = ExitStack()
        self._reports: Generator[Report, None, None] | None = None

    def load(self, folder: Path, shared_paths: Sequence[Path], plan: bytes) -> bool:
        """Open the pipeline in the driver's `folder`. Returns whether a frame depends on those before."""
        for path in (folder, *shared_paths):
            if not (folder / path).exists():
                raise InputError(
                    f"The Ray node {socket.gethostname()} does not see {folder / path}. Put the working "
                    "folder, inputs and outputs on storage that every node mounts at the same path."
                )
        os.chdir(folder)
        self._plan: Plan = pickle.loads(plan)
        opened = self._plan.open_pipeline()
        if isinstance(opened, AbstractContextManager):
            opened = self._resources.enter_context(opened)
        if not isinstance(opened, Pipeline):
            raise InputError(f"open_pipeline returned a {type(opened).__name__}; return a vt.Pipeline.")
        self._pipeline = opened
        self._pool = self._resources.enter_context(ThreadPoolExecutor(self._threads, "vision-trt drawing"))
        return any(isinstance(s, Tracker) and type(s) is not PointFilter for s in opened.stages.values())

    def begin(self, job: Job) -> None:
        """Reads nothing: a worker that was already dead fails here, and the job is not blamed."""
        self._reports = self._run(job)

    def advance(self) -> Report:
        assert self._reports is not None
        report = next(self._reports)
        report.warnings = [self._warnings.get().getMessage() for _ in range(self._warnings.qsize())]
        return report

    def close(self) -> None:
        with self._resources:
            if self._reports:
                self._reports.close()

    def _run(self, job: Job) -> Generator[Report, None, None]:
        items = self._plan.inputs[job.feed]
        numbers = {items[number].source: number for number in job.items}
        original = items[0].feed
        feed: Any = with_only(original, [items[n] for n in job.items]) if items[0].is_still else original
        feed.threads = self._threads
        sinks = () if job.is_trial else self._plan.sinks
        shared = {number: sink for number, sink in enumerate(sinks) if isinstance(sink, SharedSink)}
        lanes = [Lane(sink, self._pool, is_delegate=True) for sink in sinks if sink not in shared.values()]
        report, due, is_started = Report(), 0.0, False
        frames = self._pipeline.run_into(Outputs((), [feed]), lambda error: report.add(error))
        with running(lanes), closing(frames):
            for frame in frames:
                item = items[number := numbers[frame.source]]
                writes = [(lane, lane.render(frame, item)) for lane in lanes if lane.wants(item)]
                report.add(
                    (number, {n: s.render(frame, item) for n, s in shared.items() if item in s.wanted})
                )
                report.frames += 1
                if time.monotonic() >= due or len(report.events) >= _REPORT_BYTES:
                    report.expected_frames = feed.frame_count
                    yield report  # the first is always due: on it, the driver clears the way for our files
                    report, due = Report(), time.monotonic() + _REPORT_SECONDS
                for lane in () if is_started else lanes:
                    lane.start()
                is_started = True
                for lane, write in writes:
                    lane.put(write)
            for lane in lanes:
                lane.finish(original)
        report.is_last = True
        yield report
