"""The one queue between readers, model workers and the consumer."""

import threading
import time
from collections import deque
from dataclasses import dataclass

from vision_trt.frames import Feed, Frame

_MAX_PIXELS_IN_FLIGHT = 2**29  # so that huge images do not fill every place
_PATIENCE_SECONDS = 0.05  # that a file's frame waits for its batch to fill


@dataclass(slots=True)
class Entry:
    """A frame, an error in its place, or with neither the end of the feed."""

    feed: Feed
    frame: Frame | None = None
    error: BaseException | None = None
    is_done: bool = False
    due: float = 0.0  # when it must start, in a full batch or not


class Conveyor:
    """Entries leave in the order in which they came, once a worker is done with them.

    A frame enters only when it is decoded, so a stalled feed holds up no other.
    """

    def __init__(self, batch: int, capacity: int, readers: int) -> None:
        self.stop = threading.Event()
        self._batch, self._capacity, self._readers = batch, capacity, readers
        self._entries: deque[Entry] = deque()
        self._waiting: deque[Entry] = deque()  # for a worker
        self._live: set[Feed] = set()  # with a frame on the way
        self._pixels = 0
        lock = threading.Lock()
        self._room, self._live_room, self._work, self._result = (threading.Condition(lock) for _ in range(4))

    def wait_for_room(self, feed: Feed) -> bool:
        """Before a feed is pulled; false once stopped.

        A live feed has one frame on the way, so the next that it gives is its newest.
        """
        with self._room:
            if feed.kind == "live":
                self._live_room.wait_for(lambda: self.stop.is_set() or feed not in self._live)
            else:
                self._room.wait_for(lambda: self.stop.is_set() or self._has_room())
            return not self.stop.is_set()

    def put(self, entry: Entry) -> None:
        with self._room:
            self._entries.append(entry)
            if entry.frame is None:
                entry.is_done = True
                self._result.notify()
                return
            self._pixels += entry.frame.width * entry.frame.height
            if entry.feed.kind == "live":
                self._live.add(entry.feed)
            elif entry.feed.kind != "arrays" or entry.feed.frame_count:  # a generator may be a camera
                entry.due = time.monotonic() + _PATIENCE_SECONDS
            self._waiting.append(entry)
            if not entry.due:
                self._waiting[0].due = 0.0
            if not entry.due or len(self._waiting) == 1 or len(self._waiting) >= self._batch:
                self._work.notify()

    def reader_ended(self) -> None:
        with self._room:
            self._readers -= 1
            self._work.notify_all()
            self._result.notify()

    def take_batch(self) -> list[Entry]:
        """Empty once no more will come."""
        with self._work:
            while not self.stop.is_set() and self._readers and len(self._waiting) < self._batch:
                patience = self._waiting[0].due - time.monotonic() if self._waiting else None
                if patience is not None and patience <= 0:
                    break
                self._work.wait(patience)
            count = 0 if self.stop.is_set() else min(len(self._waiting), self._batch)
            if len(self._waiting) > count:
                self._work.notify()
            return [self._waiting.popleft() for _ in range(count)]

    def mark_done(self, entries: list[Entry]) -> None:
        with self._result:
            for entry in entries:
                entry.is_done = True
            self._result.notify()

    def take(self) -> Entry | None:
        """The next entry, or None at the end."""
        with self._result:
            self._result.wait_for(lambda: self._entries[0].is_done if self._entries else not self._readers)
            if not self._entries:
                return None
            entry = self._entries.popleft()
            if entry.frame is not None:
                self._pixels -= entry.frame.width * entry.frame.height
            if entry.feed in self._live:
                self._live.remove(entry.feed)
                self._live_room.notify_all()
            # Readers are woken for a batch's worth of room: each wake-up costs more than a frame's Python.
            if len(self._entries) - len(self._live) <= self._capacity - self._batch:
                self._room.notify_all()
            return entry

    def close(self) -> None:
        with self._room:
            self.stop.set()
            for condition in (self._room, self._live_room, self._work):
                condition.notify_all()

    def _has_room(self) -> bool:
        return len(self._entries) - len(self._live) < self._capacity and self._pixels < _MAX_PIXELS_IN_FLIGHT
