"""Signs that a video file is damaged or cut short. FFmpeg passes over most of them in silence."""

import os
from pathlib import Path
from typing import Any, BinaryIO

from av.container import InputContainer
from av.video.stream import VideoStream

_MATROSKA_SEGMENT = b"\x18\x53\x80\x67"
_MOST_FRAMING_BYTES = 256  # between two packets of a whole Matroska file


class Holes:
    """Finds where the demuxer stepped over lost packets.

    That shows as a gap in time together with one in the bytes (Matroska) or the counters (MPEG-TS). Either
    alone is innocent: a variable frame rate, a block of tags, or two recordings joined.
    """

    def __init__(self, container: InputContainer, stream: VideoStream, frame_ticks: float) -> None:
        self._container = container
        self._stream = stream
        self._format = container.format.name.partition(",")[0]
        self._frame_ticks = frame_ticks
        self._end_byte = 0  # of the latest packet of any stream; 0 if not known
        self._end_seconds = 0.0
        self._latest: int | None = None  # stamp of the video
        self._suspect_for = 0  # this many more video packets

    def mark(self, packet: Any) -> None:
        """Shown every packet in turn, it leaves `is_corrupt` set on the first video packet after a hole."""
        if self._format == "matroska" and packet.pts is not None:
            start = max(packet.pos or 0, self._end_byte)  # laced audio packets share one position
            if self._end_byte and start - self._end_byte > _MOST_FRAMING_BYTES:
                self._suspect_for = 1
            self._end_byte = 0 if packet.has_sidedata("matroska_block_additional") else start + packet.size
            end = (packet.pts + (packet.duration or 0)) * float(packet.time_base)
            self._end_seconds = max(self._end_seconds, end)
        stamp = packet.pts if self._format == "matroska" else packet.dts
        if stamp is None or packet.stream is not self._stream:
            return
        if self._format in ("matroska", "mpegts"):
            if packet.is_corrupt:
                self._suspect_for = 4  # the flag comes a little before the gap
            late = self._latest is not None and stamp - self._latest > 1.5 * self._frame_ticks
            packet.is_corrupt = late and self._suspect_for > 0
            self._suspect_for = max(self._suspect_for - 1, 0)
        # Matroska has only display times, which go back and forth.
        self._latest = max(stamp, self._latest or 0) if self._format == "matroska" else stamp

    def shortfall(self) -> str | None:
        """Asked after the last packet: what shows that there should have been more."""
        entries = self._stream.index_entries
        if (
            self._format == "avi"
            and len(entries)
            and (self._latest or 0) < entries[len(entries) - 1].timestamp
        ):
            # AVI has no stamps, only a count of packets.
            return "frames that its index lists are missing, so those after them are timed too early"
        if self._end_byte and (self._container.size or 0) - self._end_byte > _MOST_FRAMING_BYTES:
            seconds = (self._container.duration or 0) / 1e6
            if seconds > self._end_seconds + 0.5 + 2 * self._frame_ticks * float(self._stream.time_base or 0):
                return f"the rest of its {seconds:.2f} s is damaged"
        return None


def is_cut_short(path: Path, format_name: str) -> bool:
    """Whether the file is smaller than it says. Only some formats say."""
    declared_size = _DECLARED_SIZES.get(format_name.partition(",")[0])
    if declared_size is None or not path.is_file():
        return False
    with path.open("rb") as file:
        return declared_size(file) > path.stat().st_size


def _mp4_size(file: BinaryIO) -> int:
    end = 0
    while (box := file.read(16))[4:8] in (
        b"ftyp",
        b"moov",
        b"moof",
        b"mdat",
        b"free",
        b"wide",
        b"sidx",
        b"uuid",
    ):
        size = int.from_bytes(box[:4], "big")
        size = int.from_bytes(box[8:], "big") if size == 1 else size
        end += size
        if not 8 <= size < 2**48:
            break
        file.seek(end)
    return end


def _avi_size(file: BinaryIO) -> int:
    end = 0
    while (chunk := file.read(8))[:4] == b"RIFF" and chunk[4:] != b"\xff" * 4:  # all ones: not known
        end = file.seek(end + 8 + int.from_bytes(chunk[4:], "little"))
    return end


def _matroska_size(file: BinaryIO) -> int:
    before, found, after = file.read(256).partition(_MATROSKA_SEGMENT)
    if not after:
        return 0
    length = 9 - after[0].bit_length()  # told by its leading zeros
    unknown = (1 << 7 * length) - 1
    size = int.from_bytes(after[:length], "big") & unknown
    return 0 if size == unknown else len(before + found) + length + size


def _transport_size(file: BinaryIO) -> int:
    size = file.seek(0, os.SEEK_END)
    return size + min(-size % packet_bytes for packet_bytes in (188, 192, 204))


_DECLARED_SIZES = {"mpegts": _transport_size, "mov": _mp4_size, "avi": _avi_size, "matroska": _matroska_size}
