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
        picker = Picker(self.selection)
        index, seconds, pause = 0, -1.0, _FIRST_PAUSE_SECONDS
        first_arrival = last_arrival = None
        while True:
            offset, problem = None, f"{self.name} sent no more frames."
            try:
                with closing(connect(self._source, self.name, self._timeout_seconds)) as arrivals:
                    for picture, stamp, rate in arrivals:
                        if box.abandoned.is_set():
                            return
                        if picture is None:
                            continue
                        last_arrival, pause = time.monotonic(), _FIRST_PAUSE_SECONDS
                        first_arrival = first_arrival or last_arrival
                        elapsed = last_arrival - first_arrival
                        # The source's clock is steadier than ours, but starts anew with each connection.
                        stamp = elapsed if stamp is None else stamp
                        if offset is None or not seconds < stamp + offset < max(seconds, elapsed) + 10:
                            offset = max(elapsed, seconds + 1e-3) - stamp
                        seconds = stamp + offset
                        self.frame_rate = rate / self.selection.every if rate else None
                        if picker.wants(index, seconds):
                            self.dropped += box.put(Frame(self.name, index, seconds, picture, self))
                        if picker.finished:
                            return
                        index += 1
            except SourceError as error:
                problem = str(error)
            if last_arrival is None:
                raise SourceError(problem)
            if time.monotonic() - last_arrival >= self._reconnect_seconds:
                raise SourceError(
                    f"Lost {self.name} after frame {index - 1}, and it did not come back within "
                    f"{self._reconnect_seconds:g} s. {problem}"
                )
            if pause == _FIRST_PAUSE_SECONDS:
                log.warning("%s Reconnecting.", problem)
            if box.abandoned.wait(pause):
                return
            pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)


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
