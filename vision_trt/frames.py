"""What flows through a pipeline: feeds give frames, and a frame holds a picture and its results."""

from __future__ import annotations

import threading
from abc import ABC, abstractmethod
from base64 import b64encode
from collections.abc import Generator
from dataclasses import dataclass, field
from html import escape
from typing import Any, Literal

import cv2

from vision_trt.arrays import Array
from vision_trt.errors import SourceError

_PREVIEW_SIDE = 1280


class Picture(ABC):
    """An upright image that is converted only as far as its reader needs. Safe to read from any thread."""

    width: int
    height: int

    @abstractmethod
    def bgr(self) -> Array:
        """(height, width, 3) uint8. The same array on every call."""

    def gray(self) -> Array:
        """(height, width) uint8."""
        return cv2.cvtColor(self.bgr(), cv2.COLOR_BGR2GRAY)

    def resize_into(self, out: Array) -> None:
        """Fill `out`, (h, w, 3) BGR or (h, w) gray, bilinearly. It may be a window of a larger array."""
        image = self.bgr() if out.ndim == 3 else self.gray()
        cv2.resize(image, (out.shape[1], out.shape[0]), dst=out, interpolation=cv2.INTER_LINEAR)


class Feed(ABC):
    """One ordered run of frames: a video, a camera, the images of a folder, or an iterable of arrays.

    Trackers keep one state per feed. Making a feed is cheap; it is opened by `frames`.
    """

    name: str  # safe to print: holds no password
    kind: Literal["images", "video", "live", "arrays"]
    frame_rate: float | None = None  # nominal; known by the first frame
    frame_count: int | None = None  # the expected number, for progress
    dropped: int = 0  # live frames passed over because a newer one had come

    @abstractmethod
    def frames(self, stop: threading.Event) -> Generator[Frame | SourceError, None, None]:
        """Yield the frames in order, and an error in the place of whatever could not be read.

        Ends soon after `stop` is set, even while it waits for a stream. Closing it frees everything.
        """


@dataclass(frozen=True, eq=False, repr=False)
class Frame:
    """One image or video frame, with each stage's result by name: `frame["objects"]`."""

    source: str  # the image's or video's path, or the stream's address
    index: int  # its number in a video or stream; 0 for a still image
    time_seconds: float | None  # from the source's first frame; None for a still image
    picture: Picture
    feed: Feed
    results: dict[str, Any] = field(default_factory=dict)

    @property
    def image(self) -> Array:
        """(height, width, 3) BGR. A video frame is converted on first use."""
        return self.picture.bgr()

    @property
    def width(self) -> int:
        return self.picture.width

    @property
    def height(self) -> int:
        return self.picture.height

    def __getitem__(self, stage: str) -> Any:
        return self.results[stage]

    def __repr__(self) -> str:
        return f"Frame({self.source!r}, index={self.index}, {self.width}x{self.height}, {self.results})"

    def _repr_html_(self) -> str:
        picture = f'<img src="data:image/jpeg;base64,{b64encode(preview_jpeg(self.image)).decode()}">'
        results = (
            f"<p>{escape(name)}: {x._repr_html_() if hasattr(x, '_repr_html_') else escape(repr(x))}</p>"
            for name, x in self.results.items()
        )
        return f"<p><b>{escape(self.source)}, frame {self.index}</b></p>{picture}{''.join(results)}"


def preview_jpeg(image: Array) -> bytes:
    """Small enough to keep in a notebook."""
    shrink = max(1, max(image.shape[:2]) / _PREVIEW_SIDE)
    size = [max(1, round(side / shrink)) for side in image.shape[1::-1]]
    return cv2.imencode(".jpg", cv2.resize(image, size, interpolation=cv2.INTER_AREA))[1].tobytes()
