"""Signs that a video file is damaged or cut short. FFmpeg passes over most of them in silence."""

from pathlib import Path
from typing import Any, BinaryIO

_MATROSKA_SEGMENT = b"\x18\x53\x80\x67"
_MOST_FRAMING_BYTES = 256  # between two packets of a whole Matroska file


class Holes:
    """Finds where the demuxer stepped over lost packets.

    That shows as a gap in time together with one in the bytes (Matroska) or the counters (MPEG-TS). Either
    alone is innocent: a variable frame rate, a block of tags, or two recordings joined.
    """

    def __init__(self, format_name: str, frame_ticks: float) -> None:
        self._by_bytes = "matroska" in format_name
        self._by_counters = format_name == "mpegts"
        self._frame_ticks = frame_ticks
        self._end: int | None = None
        self._latest: int | None = None
        self._suspect_for = 0  # this many more video packets

    def mark(self, packet: Any, is_video: bool) -> None:
        """Shown every packet in turn, it leaves `is_corrupt` set on the first video packet after a hole."""
        if self._by_bytes and packet.pos is not None:
            start = max(packet.pos, self._end or 0)  # laced audio packets share one position
            if self._end and start - self._end > _MOST_FRAMING_BYTES:
                self._suspect_for = 1
            self._end = start + packet.size
        stamp = packet.pts if self._by_bytes else packet.dts if self._by_counters else None
        if stamp is None or not is_video:
            return
        if packet.is_corrupt:
            self._suspect_for = 4  # the flag comes a little before the gap
        late = self._latest is not None and stamp - self._latest > 1.5 * self._frame_ticks
        # Matroska has only display times, which leap at B-frames; but it resumes at a keyframe.
        packet.is_corrupt = bool(self._suspect_for and late and (self._by_counters or packet.is_keyframe))
        self._latest = max(stamp, self._latest or 0) if self._by_bytes else stamp
        self._suspect_for = max(self._suspect_for - 1, 0)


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


_DECLARED_SIZES = {"mov": _mp4_size, "avi": _avi_size, "matroska": _matroska_size}
