"""A JPEG's size. Pillow's reader refuses a 200-megapixel photograph unless a process-wide guard is lifted."""

import struct
from typing import BinaryIO

_SEGMENTS = {*range(0xC0, 0xD0), *range(0xDA, 0xFF)}  # the markers that have a length
_FRAME_STARTS = {*range(0xC0, 0xD0)} - {0xC4, 0xC8, 0xCC}
_SCAN_START = 0xDA


def jpeg_size(file: BinaryIO) -> tuple[int, int]:
    """Width and height. It leaves the file where the pixels begin, past any thumbnail."""
    size, last = None, b""
    while byte := file.read(1):
        if last == b"\xff" and byte[0] in _SEGMENTS:
            if byte[0] == _SCAN_START and size:
                return size
            (length,) = struct.unpack(">H", file.read(2))
            body = file.read(max(length - 2, 0))
            if byte[0] in _FRAME_STARTS and size is None:
                height, width = struct.unpack_from(">HH", body, 1)
                size = width, height
        last = byte
    raise EOFError("no picture follows the header")
