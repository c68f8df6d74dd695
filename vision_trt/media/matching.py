"""Pairs decoded frames with their places in the file, and notices those that are missing or spoilt."""

import heapq
from collections import deque
from collections.abc import Iterable, Iterator
from typing import Protocol, TypeVar

from vision_trt.media.timeline import Coded, Timeline

_MOST_EARLY_FRAMES = 16
_FRAME_FOR_EVERY_PACKET = ("h264", "hevc")  # in other codecs a packet may just repeat the frame before


class _Stamped(Protocol):
    @property
    def pts(self) -> int | None: ...
    @property
    def key_frame(self) -> bool: ...
    @property
    def is_corrupt(self) -> bool: ...


Decoded = TypeVar("Decoded", bound=_Stamped)


def matched(
    frames: Iterable[Decoded | None], awaited: deque[Coded], timeline: Timeline
) -> Iterator[tuple[Coded, Decoded] | None]:
    """Each awaited frame in order, and None for each sign of damage. `awaited` fills as `frames` is read."""
    by_stamp = timeline.stamps_give_order
    losses_show = timeline.numbers_are_final and timeline.stream.codec_context.name in _FRAME_FOR_EVERY_PACKET
    for frame in _in_order(frames, awaited) if by_stamp else frames:
        if frame is None:
            yield None
            continue
        index = _index(frame)
        # Without stamps to go by, only a keyframe shows that frames were lost.
        while awaited and awaited[0].index < index and (by_stamp or frame.key_frame):
            if awaited.popleft().packet.is_corrupt or losses_show:
                yield None
        is_due = awaited and (awaited[0].index == index or (index >= 0 and not by_stamp))
        if frame.is_corrupt or (is_due and awaited[0].packet.is_corrupt):
            yield None
        if is_due:
            yield awaited.popleft(), frame
    if awaited and losses_show:
        yield None


def _in_order(frames: Iterable[Decoded | None], awaited: deque[Coded]) -> Iterator[Decoded | None]:
    """Damage can make a decoder give frames early. They wait a while for those before them."""
    early: list[tuple[int, int, Decoded]] = []
    for serial, frame in enumerate(frames):
        if frame is None:
            yield None
            continue
        heapq.heappush(early, (_index(frame), serial, frame))
        while early and (not awaited or early[0][0] <= awaited[0].index or len(early) > _MOST_EARLY_FRAMES):
            yield heapq.heappop(early)[2]
    yield from (frame for _, _, frame in sorted(early))


def _index(frame: _Stamped) -> int:
    return -1 if frame.pts is None else frame.pts
