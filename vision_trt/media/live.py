"""Cameras and streams: read in a thread of their own, newest frame first, and reconnected when lost."""

import logging
import threading
import time
from collections.abc import Generator
from contextlib import closing
from typing import Literal

from vision_trt.errors import SourceError
from vision_trt.frames import Frame
from vision_trt.media.addresses import printable
from vision_trt.media.connections import FiniteSource, connect
from vision_trt.media.selection import Picker, Selection
from vision_trt.media.video import ClockedFeed, Reading

log = logging.getLogger(__name__)

_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.25, 5.0
_STOP_CHECK_SECONDS = 0.05
_JUMP_SECONDS = 10  # a stamp this far ahead of the wall clock is a reset


class LiveFeed(ClockedFeed):
    """A camera, by number or device, or a stream, by address.

    A source that cannot be opened the first time is an error. One that is lost later is tried again for
    `reconnect_seconds`. An address that turns out to be a file is read in full, and `kind` becomes "video".
    """

    kind: Literal["live", "video"] = "live"

    def __init__(
        self, source: int | str, selection: Selection, timeout_seconds: float, reconnect_seconds: float
    ) -> None:
        self.name = f"camera {source}" if isinstance(source, int) else printable(source)
        self.selection = selection
        self._source = source
        self._timeout_seconds = timeout_seconds
        self._reconnect_seconds = reconnect_seconds

    def frames(self, stop: threading.Event) -> Generator[Frame | SourceError, None, None]:
        box = _Mailbox()
        reader = threading.Thread(target=self._read, args=(box,), name="vision-trt-live", daemon=True)
        reader.start()
        try:
            while not stop.is_set():
                item = box.take()
                if isinstance(item, Frame):
                    yield item
                elif isinstance(item, FiniteSource):
                    self.kind = "video"
                    with item.container:
                        yield from Reading(self, str(self._source), item.container).frames(stop)
                    return
                elif isinstance(item, SourceError):
                    yield item
                    return
                elif isinstance(item, StopIteration):
                    return
                elif item:
                    raise item
        finally:
            box.abandoned.set()
            reader.join(
                0.3
            )  # frees a camera for its next user; a stalled stream's thread ends at its timeout

    def _read(self, box: "_Mailbox") -> None:
        try:
            self._keep_connected(box)
        except Exception as ending:  # handed to the thread that reads the feed
            box.end(ending)
        else:
            box.end(StopIteration())

    def _keep_connected(self, box: "_Mailbox") -> None:
        picker, clock, pause = Picker(self.selection), _Clock(), _FIRST_PAUSE_SECONDS
        while True:
            problem = f"{self.name} sent no more frames."
            try:
                with closing(connect(self._source, self.name, self._timeout_seconds)) as arrivals:
                    for picture, stamp, rate in arrivals:
                        if picture:
                            pause = _FIRST_PAUSE_SECONDS
                            self.frame_rate = rate / self.selection.every if rate else None
                            clock.tick(stamp)
                            if picker.wants(clock.index, clock.seconds):
                                frame = Frame(self.name, clock.index, clock.seconds, picture, self)
                                self.dropped += box.put(frame)
                        if picker.finished or box.abandoned.is_set():
                            return
            except SourceError as error:
                problem = str(error)
            except FiniteSource as finite:
                if clock.index < 0:
                    raise
                finite.container.close()
                return  # the broadcast is over, and this is its recording
            if clock.index < 0:
                raise SourceError(problem)
            if time.monotonic() - clock.last_arrival >= self._reconnect_seconds:
                raise SourceError(
                    f"Lost {self.name} after frame {clock.index}, and it did not come back within "
                    f"{self._reconnect_seconds:g} s. {problem}"
                )
            if pause == _FIRST_PAUSE_SECONDS:
                log.warning("%s Reconnecting.", problem)
            if box.abandoned.wait(pause):
                return
            clock.offset, pause = None, min(2 * pause, _LONGEST_PAUSE_SECONDS)


class _Clock:
    """Numbers and times frames across connections.

    A source's stamps are steadier than arrival times, but start anew with each connection and may jump.
    """

    def __init__(self) -> None:
        self.index = -1
        self.seconds = -1.0
        self.offset: float | None = None  # from the stamps to `seconds`
        self.last_arrival = self._first_arrival = 0.0

    def tick(self, stamp: float | None) -> None:
        self.index += 1
        self.last_arrival = time.monotonic()
        self._first_arrival = self._first_arrival or self.last_arrival
        elapsed = self.last_arrival - self._first_arrival
        stamp = elapsed if stamp is None else stamp
        if (
            self.offset is None
            or not self.seconds < stamp + self.offset < max(self.seconds, elapsed) + _JUMP_SECONDS
        ):
            self.offset = max(elapsed, self.seconds + 1e-3) - stamp
        self.seconds = stamp + self.offset


class _Mailbox:
    """Holds the newest frame, and after it the reason why no more will come."""

    def __init__(self) -> None:
        self.abandoned = threading.Event()
        self._changed = threading.Condition()
        self._frame: Frame | None = None
        self._ending: Exception | None = None

    def put(self, frame: Frame) -> bool:
        """Whether it took the place of a frame that nobody had read."""
        with self._changed:
            unread, self._frame = self._frame, frame
            self._changed.notify()
        return unread is not None

    def end(self, ending: Exception) -> None:
        with self._changed:
            self._ending = ending
            self._changed.notify()

    def take(self) -> Frame | Exception | None:
        with self._changed:
            self._changed.wait_for(lambda: self._frame or self._ending, _STOP_CHECK_SECONDS)
            frame, self._frame = self._frame, None
            return frame or self._ending
