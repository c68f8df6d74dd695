"""Gives each packet of a video file its frame's number and time, without decoding it."""

import heapq
import math
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, dropwhile, islice
from typing import Any

import av
from av.container import InputContainer

from vision_trt.media.container import demux, describe, has_flag, video_stream
from vision_trt.media.damage import Holes

_REORDER_PACKETS = 32  # twice the furthest that a codec moves a frame
_PROGRESSIVE = 1  # FFmpeg's number for that field order
_JUMP_SECONDS = 10  # forward, in a format whose clock may be reset: the same as FFmpeg's own threshold


@dataclass(eq=False, slots=True)
class Coded:
    """A packet, and the place of its frame in the file."""

    packet: Any
    index: int = -1  # in display order; stays -1 for a frame that is never shown
    seconds: float = 0.0
    duration_seconds: float = 0.0
    wanted: bool = False
    is_entry: bool = False  # decoding can begin here


class Timeline:
    """The packets of a container's video, in decoding order."""

    def __init__(self, container: InputContainer) -> None:
        self._container = container
        self.stream = stream = video_stream(container)
        rates = (stream.guessed_rate, stream.average_rate)
        self.frame_rate = next((float(rate) for rate in rates if rate and rate <= 1000), 25.0)
        self._tick = stream.time_base or 1
        self._step = float(1 / self._tick) / self.frame_rate
        self.reached_seconds = 0.0  # the end of the last frame numbered
        self.shortfall: str | None = None  # why the packets ended before the file's did

        # A recording may begin between keyframes, with packets that nothing can decode.
        # That is no damage, unless the file's index says that a keyframe was there.
        listed = [entry.pos for entry in islice(stream.index_entries, 1) if entry.is_keyframe]
        self._rest = dropwhile(lambda packet: not (packet.is_keyframe or packet.pos in listed), self._demux())
        self._head = list(islice(self._rest, _REORDER_PACKETS))
        stamps: list[Any] = [packet.pts for packet in self._head]
        codec = stream.codec_context
        # AVI, raw streams and MP4s made from them stamp B-frames in decoding order, or not at all.
        self.stamps_give_order = not codec.has_b_frames or (None not in stamps and stamps != sorted(stamps))
        # Interlaced H.264 may spend a packet on each field, and VP8 some on frames that it never shows.
        is_progressive = getattr(codec, "field_order", None) == _PROGRESSIVE  # PyAV 17 does not say
        first_frames = self._trial(self._head[:2]) if codec.name == "h264" and not is_progressive else []
        split = codec.name == "vp8" or any(frame.interlaced_frame for frame in first_frames)
        self.numbers_are_final = self.stamps_give_order and not split
        self._origin = self._first_stamp()
        self.origin_seconds = float(self._origin * self._tick)

    def read(self, start_seconds: float, choose: Callable[[Coded], bool]) -> Iterator[Coded]:
        """From a keyframe before `start_seconds` on. Each packet's `pts` becomes its index.

        `choose` sees the frames in display order, and says which are wanted.
        """
        first, packets = self._seek(self._origin, start_seconds) or (0, chain(self._head, self._rest))
        self._head = []
        yield from self._numbered(packets, first, self._origin, choose)

    def _demux(self) -> Iterator[Any]:
        holes = Holes(self._container, self.stream, self._step)
        try:
            for packet in demux(self._container):
                if packet.size:
                    holes.mark(packet)
                    if packet.stream is self.stream:
                        yield packet
        except av.FFmpegError as error:
            self.shortfall = describe(error)
        else:
            self.shortfall = holes.shortfall()

    def _first_stamp(self) -> int:
        """Of the first frame that is shown."""
        shown = [p.dts or 0 if p.pts is None else p.pts for p in self._head if not p.is_discard]
        if not shown:  # an edit list that hides more than the head
            return self.stream.start_time or 0
        if shown[0] == min(shown) or self._head[0].is_discard or not self.stamps_give_order:
            return int(min(shown))
        # Frames that are shown before the first keyframe may lean on a part that was cut off.
        return int(
            min([shown[0], *(frame.pts for frame in self._trial(self._head) if frame.pts is not None)])
        )

    def _trial(self, packets: list[Any]) -> list[av.VideoFrame]:
        """Decode a few packets, and leave the decoder as it was."""
        codec, frames = self.stream.codec_context, []
        for packet in (*packets, None):
            with suppress(av.FFmpegError):
                frames += codec.decode(packet)
        codec.flush_buffers()
        return frames

    def _seek(self, origin: int, seconds: float) -> tuple[int, Iterator[Any]] | None:
        """Jump where the file lists every frame, so that those passed over can be counted: in MP4 and MOV."""
        entries = self.stream.index_entries
        target = origin + math.floor(seconds / self._tick)
        listed = "mp4" in self._container.format.name and len(entries) == self.stream.frames
        if not (seconds and listed and self.numbers_are_final):
            return None
        # The list is in decoding order, so leave room for reordering.
        entry = entries.search_timestamp(target, any_frame=True) - _REORDER_PACKETS
        entry = entries.search_timestamp(entries[entry].timestamp) if entry > 0 else 0
        if entry <= _REORDER_PACKETS:
            return None
        try:
            self._container.seek(entries[entry].timestamp, stream=self.stream)
        except av.FFmpegError:  # a pipe, or a server without ranges
            return None
        packets = self._demux()
        landed = list(islice(packets, 1))
        position = landed[0].pos if landed else None
        number = -sum(p.pts < origin and not p.is_discard for p in self._head)
        for passed in entries:
            if passed.pos == position:
                break
            number += not passed.is_discard
        return number, chain(landed, packets)

    def _numbered(
        self, packets: Iterable[Any], index: int, origin: int, choose: Callable[[Coded], bool]
    ) -> Iterator[Coded]:
        """A frame's number is the rank of its stamp, which is certain a few packets later."""
        held: deque[Coded] = deque()
        unranked: list[tuple[float, int, Coded]] = []
        top, bottom = self._tick.numerator, self._tick.denominator

        def rank(keep: int) -> Iterator[Coded]:
            nonlocal index
            while len(unranked) > keep:
                stamp, _, coded = heapq.heappop(unranked)
                ticks = unranked[0][0] - stamp if unranked else coded.packet.duration or self._step
                coded.seconds, coded.duration_seconds = (stamp - origin) * top / bottom, ticks * top / bottom
                self.reached_seconds = coded.seconds + coded.duration_seconds
                coded.index = coded.packet.pts = index
                coded.wanted = choose(coded)
                index += 1
            while held and held[0].packet.pts is not None:
                yield held.popleft()

        for serial, (packet, stamp) in enumerate(self._stamped(packets, origin)):
            held.append(Coded(packet))
            packet.pts = -1 if packet.is_discard or stamp < origin else None
            if packet.pts is None:
                heapq.heappush(unranked, (stamp, serial, held[-1]))
            # A wild stamp would never come up, and hold back the rest of the file.
            yield from rank(_REORDER_PACKETS if len(held) < 8 * _REORDER_PACKETS else 0)
        yield from rank(0)

    def _stamped(self, packets: Iterable[Any], origin: int) -> Iterator[tuple[Any, float]]:
        """Fill in missing stamps, and carry time on where joined recordings set the clock anew."""
        may_be_joined, jump = has_flag(self._container, "ts_discont"), _JUMP_SECONDS / self._tick
        latest, offset = origin - self._step, 0.0
        for packet in packets:
            if packet.pts is not None:
                stamp = packet.pts + offset
                if packet.is_keyframe and may_be_joined and not latest - self._step < stamp < latest + jump:
                    offset += latest + self._step - stamp
                    stamp = packet.pts + offset
            else:
                stamp = max(latest + self._step, -math.inf if packet.dts is None else packet.dts + offset)
            latest = max(latest, stamp)
            yield packet, stamp
