"""The threads of one run: readers that decode, and workers that run the models in batches."""

import threading
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing, suppress
from typing import Any

from vision_trt.errors import InputError, SourceError
from vision_trt.frames import Feed, Frame
from vision_trt.limits import MAX_FILES_AT_ONCE
from vision_trt.pipeline.conveyor import Conveyor, Entry
from vision_trt.stages import BatchModel

_ITERABLE_GRACE_SECONDS = 1.0  # a user's iterable may block for ever, and cannot be interrupted


class Flow:
    """Starts at once. `take()` gives the entries in order, and `close()` stops every thread."""

    def __init__(self, feeds: Sequence[Feed], models: Mapping[str, BatchModel]) -> None:
        self._models = models
        batch = max((model.batch for model in models.values()), default=1)
        workers = max((model.streams for model in models.values()), default=1)
        files = deque(feed for feed in feeds if feed.kind in ("images", "video"))
        queues = [files] * min(len(files), MAX_FILES_AT_ONCE)
        queues += [deque([feed]) for feed in feeds if feed.kind in ("live", "arrays")]
        self._conveyor = Conveyor(batch, batch * (workers + 2), len(queues))
        self.take = self._conveyor.take
        self._threads: dict[threading.Thread, float | None] = {}
        for queue, grace in [(q, _ITERABLE_GRACE_SECONDS if q[0].kind == "arrays" else None) for q in queues]:
            self._start("vt-reader", grace, self._read, queue)
        for _ in range(workers):
            self._start("vt-worker", None, self._work)

    def close(self) -> None:
        self._conveyor.close()
        for thread, grace in self._threads.items():
            if thread is not threading.current_thread():  # the garbage collector may close us from there
                thread.join(grace)

    def _start(self, name: str, grace: float | None, target: Callable[..., None], *arguments: Any) -> None:
        thread = threading.Thread(target=target, args=arguments, name=name, daemon=True)
        thread.start()
        self._threads[thread] = grace

    def _read(self, feeds: deque[Feed]) -> None:
        with suppress(IndexError):  # another reader took the last
            while not self._conveyor.stop.is_set():
                self._read_feed(feeds.popleft())
        self._conveyor.reader_ended()

    def _read_feed(self, feed: Feed) -> None:
        conveyor = self._conveyor
        try:
            with closing(feed.frames(conveyor.stop)) as items:
                while conveyor.wait_for_room(feed) and (item := next(items, None)) is not None:
                    conveyor.put(Entry(feed, item) if isinstance(item, Frame) else Entry(feed, error=item))
            conveyor.put(Entry(feed))
        except BaseException as error:  # raised again in the consumer's thread
            conveyor.put(Entry(feed, error=error))

    def _work(self) -> None:
        while entries := self._conveyor.take_batch():
            self._predict(entries)
            self._conveyor.mark_done(entries)

    def _predict(self, entries: list[Entry]) -> None:
        frames = [entry.frame for entry in entries if entry.frame is not None]
        try:
            for name, model in self._models.items():
                for frame, result in zip(frames, model.predict([f.picture for f in frames]), strict=True):
                    frame.results[name] = result
        except InputError as error:  # one picture that a model refuses must not cost its batch mates
            if len(entries) == 1:
                entries[0].error = SourceError(
                    f"Cannot use {frames[0].source} (frame {frames[0].index}). {error}"
                )
            for entry in entries if len(entries) > 1 else ():
                self._predict([entry])
        except BaseException as error:
            entries[0].error = error
