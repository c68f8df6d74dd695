"""A JPEG's size. Pillow's reader refuses a 200-megapixel photograph unless a process-wide guard is lifted."""

import re
import struct

_SEGMENT = re.compile(rb"\xff[\xc0-\xcf\xda-\xfe]")  # the markers that have a length
_FRAME_STARTS = {*range(0xC0, 0xD0)} - {0xC4, 0xC8, 0xCC}
_SCAN_START = 0xDA


def jpeg_header(data: bytes) -> tuple[tuple[int, int], int]:
    """Width and height, and where the pixels begin, past any thumbnail."""
    position, size = 0, None
    while segment := _SEGMENT.search(data, position):
        marker, position = segment[0][1], segment.end()
        if marker in _FRAME_STARTS and size is None:
            height, width = struct.unpack_from(">HH", data, position + 3)
            size = width, height
        elif marker == _SCAN_START and size:
            return size, position
        position += struct.unpack_from(">H", data, position)[0]
    raise EOFError("no picture follows the header")
