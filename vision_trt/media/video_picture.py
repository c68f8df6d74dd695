"""A decoded video frame as a picture: upright, with square pixels, and converted no further than needed."""

import re
import threading
from functools import cache
from typing import Any, SupportsFloat

import cv2
import numpy as np
from av import VideoFrame
from av.video.reformatter import VideoReformatter

from vision_trt.arrays import Array
from vision_trt.frames import Picture

_PLANAR_YUV = re.compile(r"yuvj?4[0-4][0-4]p(?:(\d+)le)?")
# The red and blue weights of luma, by FFmpeg's number for the matrix. Like FFmpeg and OpenCV, we take an
# untagged stream (2) for BT.601.
_LUMA_WEIGHTS = {1: (0.2126, 0.0722), 9: (0.2627, 0.0593)} | dict.fromkeys((2, 5, 6), (0.299, 0.114))
_FULL_RANGE = 2
_MOST_STRETCH = 4  # a pixel shape beyond this is a fault in the header


class Presentation:
    """How one stream's stored frames are shown, and the converters that its pictures share."""

    def __init__(self, first: VideoFrame, pixel_aspect: SupportsFloat | None) -> None:
        stretch = float(pixel_aspect or 1)
        self.stretch = stretch if 1 / _MOST_STRETCH <= stretch <= _MOST_STRETCH else 1.0
        matrix = first.side_data.get("DISPLAYMATRIX")
        a, b, _, c, d = np.frombuffer(bytes(matrix), np.int32)[:5].tolist() if matrix else (1, 0, 0, 0, 1)
        self.transposed = abs(b) > abs(a)
        self.mirrors = (c < 0, b < 0) if self.transposed else (a < 0, d < 0)  # in x and in y, after that
        self._flip = {(True, False): 1, (False, True): 0, (True, True): -1}.get(self.mirrors)
        self._threads = threading.local()

    def size(self, frame: VideoFrame) -> tuple[int, int]:
        """The width and height that it is shown at."""
        width = max(round(frame.width * self.stretch), 1)
        return (frame.height, width) if self.transposed else (width, frame.height)

    def upright(self, image: Array) -> Array:
        image = cv2.transpose(image) if self.transposed else image
        return image if self._flip is None else cv2.flip(image, self._flip)

    def to_bgr(self, frame: VideoFrame) -> Array:
        if not hasattr(self._threads, "converter"):  # costly to make, and not safe to share
            self._threads.converter = VideoReformatter()
        return np.ascontiguousarray(
            self._threads.converter.reformat(frame, format="bgr24", threads=1).to_ndarray()
        )


class VideoPicture(Picture):
    def __init__(self, frame: VideoFrame, presentation: Presentation) -> None:
        self._frame = frame
        self._presentation = presentation
        self.width, self.height = presentation.size(frame)
        self._bgr: Array | None = None
        self._lock = threading.Lock()
        # Read now, because PyAV changes a frame's tags while it converts it.
        self._coding = coding_of(frame)

    def bgr(self) -> Array:
        with self._lock:
            if self._bgr is None:
                self._bgr = self._shown(self._presentation.to_bgr(self._frame))
            return self._bgr

    def gray(self) -> Array:
        if self._coding is None:
            return super().gray()
        gain, black = self._coding.luma_gain, self._coding.black
        luma = self._plane(0, self._coding)
        # Unlike convertScaleAbs, this clips what is darker than black.
        scaled = cv2.addWeighted(luma, gain / self._coding.step, luma, 0, -black * gain, dtype=cv2.CV_8U)
        return self._shown(scaled)

    def resize_into(self, out: Array) -> None:
        """From a shrink of 2x on, shrink the planes and convert the small image, which is far less work."""
        height, width = out.shape[:2]
        coding = self._coding
        if coding is None or out.ndim == 2 or self.width < 2 * width or self.height < 2 * height:
            super().resize_into(out)
            return
        size = (height, width) if self._presentation.transposed else (width, height)
        # At an odd whole ratio, such as 1080p to 640, every bilinear sample falls on one pixel's centre.
        on_centres = self._frame.width / size[0] % 2 == 1 and self._frame.height / size[1] % 2 == 1
        method = cv2.INTER_NEAREST_EXACT if on_centres else cv2.INTER_LINEAR
        small = cv2.merge([cv2.resize(self._plane(i, coding), size, interpolation=method) for i in range(3)])
        if coding.step > 1:
            small = cv2.convertScaleAbs(small, alpha=1 / coding.step)
        cv2.transform(self._presentation.upright(small), coding.to_bgr, dst=out)

    def _plane(self, index: int, coding: "Coding") -> Array:
        plane: Any = self._frame.planes[index]
        dtype = np.dtype(np.uint8 if coding.step == 1 else "<u2")
        rows: Array = np.frombuffer(plane, dtype).reshape(plane.height, -1)[:, : plane.width]
        return rows if plane.line_size > 0 else rows[::-1]

    def _shown(self, stored: Array) -> Array:
        size = (self.height, self.width) if self._presentation.transposed else (self.width, self.height)
        return self._presentation.upright(stored if stored.shape[1] == size[0] else cv2.resize(stored, size))


class Coding:
    """What the numbers in planar YUV mean."""

    def __init__(self, bits: int, red: float, blue: float, full_range: bool) -> None:
        self.step = 1 << (bits - 8)  # stored levels to one 8-bit level
        self.black, self.luma_gain, chroma_gain = (0, 1.0, 1.0) if full_range else (16, 255 / 219, 255 / 224)
        u, v, green = 2 * (1 - blue) * chroma_gain, 2 * (1 - red) * chroma_gain, 1 - red - blue
        y = self.luma_gain
        matrix = np.array([[y, u, 0], [y, -u * blue / green, -v * red / green], [y, 0, v]])
        self.to_bgr = np.column_stack([matrix, -matrix @ (self.black, 128, 128)]).astype(np.float32)


def coding_of(frame: VideoFrame) -> Coding | None:
    """None for the rarer formats, which are left to FFmpeg's converter."""
    return _coding(frame.format.name, frame.colorspace, frame.color_range)


@cache
def _coding(pixel_format: str, matrix: int, color_range: int) -> Coding | None:
    planar = _PLANAR_YUV.fullmatch(pixel_format)
    if not planar or matrix not in _LUMA_WEIGHTS:
        return None
    full_range = color_range == _FULL_RANGE or pixel_format.startswith("yuvj")
    return Coding(int(planar[1] or 8), *_LUMA_WEIGHTS[matrix], full_range)
