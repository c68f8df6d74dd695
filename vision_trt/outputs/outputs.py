"""Write one run's frames to all of its outputs."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from typing import Any

from vision_trt.arrays import PathLike
from vision_trt.errors import OutputError
from vision_trt.frames import Feed, Frame
from vision_trt.media.stills import ImageFeed
from vision_trt.outputs.checks import check_existing, check_places
from vision_trt.outputs.formats import plan_sinks
from vision_trt.outputs.inputs import Input, feed_paths, list_inputs
from vision_trt.outputs.journal import Settings
from vision_trt.outputs.lane import Lane, running
from vision_trt.outputs.preview import Preview
from vision_trt.outputs.shared import SharedSink
from vision_trt.outputs.sink import Sink
from vision_trt.runtime.cpu import core_count

_MAX_DRAWING_THREADS = 4


class Outputs:
    """Checks every path when it is made, and changes nothing on disk before the first frame.

    with Outputs(["out.mp4", "out.jsonl"], feeds) as outputs:
        for feed in outputs.feeds:  # with `resume`, only what remains
            for frame in results_of(feed):
                outputs.write(frame)
            outputs.finish(feed)
    """

    def __init__(
        self,
        targets: PathLike | Iterable[PathLike],
        feeds: Sequence[Feed],
        *,
        overwrite: bool = False,
        resume: bool = False,
        show: bool = False,
        settings: Settings | None = None,
    ) -> None:
        """`settings` go into journals, so that `resume` can refuse to mix the results of others."""
        targets = [targets] if isinstance(targets, str | os.PathLike) else list(targets)
        inputs_by_feed = {feed: list_inputs(feed) for feed in feeds}
        self._inputs = [item for items in inputs_by_feed.values() for item in items]
        self._may_replace = overwrite or resume
        if resume:
            _check_resumable(targets, self._inputs, overwrite)
        try:
            self.sinks: list[Sink] = [sink for target in targets for sink in plan_sinks(target, self._inputs)]
            check_places(self.sinks)
            check_existing(self.sinks, self._inputs, may_replace=self._may_replace)
            for sink in self.sinks:
                if isinstance(sink, SharedSink):
                    sink.settings = settings or {}
                if resume:
                    sink.resume()
        except OSError as error:
            name = error.filename or ", ".join(map(str, targets))
            raise OutputError(
                f"Cannot use {name}: {error.strerror or error}. Choose another output."
            ) from error
        self._preview = Preview() if show else None
        self._pool = ThreadPoolExecutor(min(_MAX_DRAWING_THREADS, core_count()), "vision-trt drawing")
        self._lanes = [Lane(sink, self._pool) for sink in self.sinks]
        self._is_started = False
        self._ended: list[Feed] = []
        self._unfinished: dict[Feed, dict[str, Input]] = {}
        for feed, items in inputs_by_feed.items():
            wanted = [item for item in items if not resume or any(lane.wants(item) for lane in self._lanes)]
            if wanted or not resume:
                rest = feed if len(wanted) == len(items) else with_only(feed, wanted)
                self._unfinished[rest] = {item.source: item for item in wanted}
        self.feeds = list(self._unfinished)

    @property
    def stopped(self) -> bool:
        """Whether the user quit the preview."""
        return self._preview is not None and self._preview.stopped

    def write(self, frame: Frame) -> None:
        """Frames come in order within a feed. Waits while an output is behind."""
        items = self._unfinished[frame.feed]
        item = items.get(frame.source) or items[frame.feed.name]
        # All are rendered before any is stored, so a format that does not suit the results replaces nothing.
        jobs = [(lane, lane.render(frame, item)) for lane in self._lanes if lane.wants(item)]
        self._start()
        for lane, job in jobs:
            lane.put(job)
        if self._preview:
            self._preview.show(frame)

    def inputs_of(self, feed: Feed) -> list[Input]:
        """What this run reads of one of `feeds`."""
        return list(self._unfinished[feed].values())

    def open(self) -> None:
        """Open every output now, so that other processes may write the files of separate sinks."""
        self._start()
        for lane in self._lanes:
            lane.wait_until_open()

    def store(self, item: Input, rendered: Mapping[int, Any]) -> None:
        """As `write`, for what another process rendered of a frame, by position in `sinks`."""
        for number, content in rendered.items():
            self._lanes[number].put(partial(self.sinks[number].store, item, content))

    def finish(self, feed: Feed) -> None:
        """The feed has been read to its end, so `resume` will not read it again."""
        first = next(iter(self._unfinished.pop(feed).values()), None)
        self._ended.append(first.feed if first else feed)
        if self._is_started:
            self._start()
        if self._preview:
            self._preview.finish(feed)

    def __enter__(self) -> Outputs:
        return self

    def __exit__(self, kind: type[BaseException] | None, *details: object) -> None:
        with ExitStack() as stack:  # in reverse, and each whatever the others raise
            if self._preview:
                stack.callback(self._preview.close)
                if kind is None:
                    stack.callback(self._preview.hold)
            stack.callback(self._pool.shutdown, cancel_futures=True)
            stack.enter_context(running(self._lanes))
            is_resumed = not self.feeds or any(sink.finished for sink in self.sinks)
            if kind is None and is_resumed and not self._unfinished:
                self._start()  # no frame was left to write, but a kill may have left a journal behind

    def _start(self) -> None:
        """Open the outputs if they are not open, and tell them of the feeds that have ended."""
        if not self._is_started:
            # Building an engine can take minutes, in which another run may have taken the name.
            if not self._may_replace:
                check_existing(self.sinks, self._inputs, may_replace=False)
            self._is_started = True
            for lane in self._lanes:
                lane.start()
        while self._ended:
            feed = self._ended.pop()
            for lane in self._lanes:
                lane.finish(feed)


def _check_resumable(targets: Sequence[PathLike], inputs: Sequence[Input], overwrite: bool) -> None:
    if overwrite:
        raise OutputError("--overwrite starts again and --resume continues; give one of them.")
    if not targets:
        raise OutputError("--resume continues an output; name it with -o.")
    for item in inputs:
        if not item.is_file:
            raise OutputError(f"Cannot resume {item.source}, which is not a file; write it to a new output.")


def with_only(feed: Feed, items: Sequence[Input]) -> Feed:
    paths = feed_paths(feed)
    return ImageFeed([paths[item.position] for item in items], feed.name)
