"""A thread for each sink: the caller never waits on a disk or encoder, and Ctrl-C never cuts a write."""

import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, Future
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from queue import Empty, SimpleQueue
from typing import Any

from vision_trt.errors import OutputError
from vision_trt.frames import Feed, Frame
from vision_trt.outputs.inputs import Input
from vision_trt.outputs.shared import STANDARD_OUTPUT
from vision_trt.outputs.sink import Sink

# Sleeping on an empty queue lets frames gather; waking for each would cost more than writing it.
_GATHER_SECONDS = 0.002


class Lane:
    """Feeds one sink through a bounded queue. An error in it is raised by the next call."""

    def __init__(self, sink: Sink, pool: Executor, *, is_delegate: bool = False) -> None:
        """A delegate writes a part of a sink that another process has opened."""
        self.sink, self._pool, self._is_delegate = sink, pool, is_delegate
        self._opened = threading.Event()
        self._jobs: SimpleQueue[Callable[[], None] | None] = SimpleQueue()
        self._room = threading.Semaphore(sink.backlog)
        self._error: BaseException | None = None
        # A daemon, so that a second Ctrl-C ends the process even while a reader has stalled the pipe.
        self._thread = threading.Thread(target=self._run, name=f"vision-trt output {sink.path}", daemon=True)

    def wants(self, item: Input) -> bool:
        return item in self.sink.wanted

    def render(self, frame: Frame, item: Input) -> Callable[[], None]:
        """The job that stores the frame."""
        if self.sink.is_slow:
            return partial(self._store_when_ready, item, self._pool.submit(self.sink.render, frame, item))
        return partial(self.sink.store, item, self.sink.render(frame, item))

    def start(self) -> None:
        self._thread.start()

    def wait_until_open(self) -> None:
        self._opened.wait()
        self._raise_error()

    def put(self, job: Callable[[], None]) -> None:
        self._raise_error()
        self._room.acquire()
        self._jobs.put(job)

    def finish(self, feed: Feed) -> None:
        self.put(partial(self.sink.finish, feed))

    def stop(self) -> None:
        self._jobs.put(None)

    def wait(self) -> None:
        if self._thread.is_alive():
            self._thread.join()
        self._raise_error()

    def _store_when_ready(self, item: Input, rendered: Future[Any]) -> None:
        self.sink.store(item, rendered.result())

    def _run(self) -> None:
        try:
            if not self._is_delegate:
                self.sink.open()
            self._opened.set()
            with closing(self.sink):
                self._work()
        except BaseException as error:
            self._error = error
            self._room.release()  # the caller may be waiting for room
            self._opened.set()

    def _work(self) -> None:
        flush_at: float | None = 0.0  # None while all is flushed
        while True:
            if flush_at is not None and time.monotonic() >= flush_at:
                self.sink.flush()
                flush_at = None
            if self._jobs.empty():
                time.sleep(_GATHER_SECONDS)
            try:
                job = self._jobs.get(timeout=flush_at and max(flush_at - time.monotonic(), 0))
            except Empty:
                continue
            if job is None:
                self.sink.flush()
                return self.sink.conclude()
            job()
            self._room.release()
            flush_at = flush_at or time.monotonic() + self.sink.flush_seconds

    def _raise_error(self) -> None:
        if self._error is None:
            return
        if not isinstance(self._error, OSError):
            raise self._error
        name = "standard output" if self.sink.path == STANDARD_OUTPUT else self.sink.path
        if isinstance(self._error, BrokenPipeError):
            raise OutputError(f"Cannot write {name}: its reader closed the pipe.") from self._error
        reason = self._error.strerror or self._error
        raise OutputError(
            f"Cannot write {name}: {reason}. Check the folder and its free space."
        ) from self._error


@contextmanager
def running(lanes: Sequence[Lane]) -> Iterator[None]:
    """On leaving, each lane writes what it holds and closes its sink, whatever the others raise."""
    with ExitStack() as stack:
        for lane in lanes:
            stack.callback(lane.wait)
        for lane in lanes:
            stack.callback(lane.stop)
        yield
