"""Signs that a video file is damaged or cut short. FFmpeg passes over most of them in silence."""

from pathlib import Path
from typing import Any, BinaryIO

_MATROSKA_SEGMENT = b"\x18\x53\x80\x67"
_MOST_FRAMING_BYTES = 256  # between two packets of a whole Matroska file


class SkippedBytes:
    """Matroska's demuxer skips to the next sound cluster, which shows as a gap in both bytes and time."""

    def __init__(self, format_name: str, frame_ticks: float) -> None:
        self._applies = "matroska" in format_name
        self._frame_ticks = frame_ticks
        self._end: int | None = None
        self._latest: int | None = None
        self._skipped = False

    def before(self, packet: Any, is_video: bool) -> bool:
        if not self._applies or packet.pos is None or packet.pts is None:
            return False
        # Laced audio packets share one position.
        start = packet.pos if self._end is None else max(packet.pos, self._end)
        self._skipped |= self._end is not None and start - self._end > _MOST_FRAMING_BYTES
        self._end = start + packet.size
        if not is_video:
            return False
        late = self._latest is not None and packet.pts - self._latest > 1.5 * self._frame_ticks
        found = self._skipped and late and packet.is_keyframe
        self._latest, self._skipped = max(packet.pts, self._latest or 0), False
        return bool(found)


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
