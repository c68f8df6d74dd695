"""The units that H.264 and HEVC packets are made of."""

import io
from collections.abc import Iterator

START_CODE = b"\0\0\1"


class Framing:
    """MP4 and Matroska put a length before each unit; other formats, a start code."""

    def __init__(self, codec_name: str, extradata: bytes | None) -> None:
        self._is_h264 = codec_name == "h264"
        self._header = extradata or b""
        length_at = 4 if self._is_h264 else 21
        has_lengths = self._header[:1] == b"\1" and len(self._header) > length_at
        self._length_bytes = (self._header[length_at] & 3) + 1 if has_lengths else 0

    def units(self, data: bytes) -> Iterator[bytes]:
        if not self._length_bytes:
            # No unit ends in 0, but a start code may have more zeros before it.
            yield from filter(None, (unit.rstrip(b"\0") for unit in data.split(START_CODE)))
            return
        end = 0
        while (start := end + self._length_bytes) < len(data):
            end = start + int.from_bytes(data[end:start], "big")
            if end > start:
                yield data[start:end]

    def header_units(self) -> list[bytes]:
        """The parameter sets in the file's header."""
        if not self._length_bytes:
            return list(self.units(self._header))
        header = io.BytesIO(self._header[5 if self._is_h264 else 22 :])

        def number(size: int) -> int:
            return int.from_bytes(header.read(size), "big")

        # Lazy, as each list's count lies after the list before it. HEVC's has a byte for the kind in front.
        counts = (
            (number(1) & mask for mask in (31, 255))
            if self._is_h264
            else (number(3) & 0xFFFF for _ in range(number(1)))
        )
        return [unit for count in counts for _ in range(count) if (unit := header.read(number(2)))]

    def is_sequence_header(self, unit: bytes) -> bool:
        """The parameter set that gives the size, the depth and the colour tags."""
        return unit[0] & 31 == 7 if self._is_h264 else unit[0] >> 1 & 63 == 33
