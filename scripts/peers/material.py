"""Every row's input, made from one video, and the rates of bare decoding and encoding."""

import itertools
import os
from collections.abc import Generator, Iterable, Iterator
from fractions import Fraction
from functools import cached_property
from pathlib import Path
from typing import Any

import av
import cv2
import numpy as np

import vision_trt as vt
from vision_trt.arrays import Array

_JPEG_SIZES = ((640, 480), (1280, 720), (500, 375), (1920, 1080), (480, 640), (1024, 768), (2592, 1944))
_DISTINCT_JPEGS = 140  # the rest are links to these


class Material:
    def __init__(self, video: Path, folder: Path, is_large: bool) -> None:
        self.video, self.folder = video, folder
        self._frame_count = 1500 if is_large else 600

    def frames(self, count: int, size: tuple[int, int] | None = None, step: int = 1) -> Iterator[Array]:
        def again_and_again() -> Iterator[Array]:
            while True:
                yield from (frame.image for frame in vt.Pipeline().run(self.video, every=step))

        images = itertools.islice(again_and_again(), count)
        return (cv2.resize(image, size, interpolation=cv2.INTER_CUBIC) if size else image for image in images)

    @cached_property
    def image(self) -> Array:
        return next(self.frames(1, (1920, 1080)))

    @cached_property
    def crowd(self) -> Array:
        """Four frames in one 1080p image, for more objects."""
        a, b, c, d = self.frames(4, (960, 540), step=50)
        return np.vstack([np.hstack([a, b]), np.hstack([c, d])])

    @cached_property
    def clip(self) -> Path:
        """1080p H.264 with B-frames and a keyframe a second."""
        images = (
            av.VideoFrame.from_ndarray(image, "bgr24")
            for image in self.frames(self._frame_count, (1920, 1080))
        )
        for _ in _encode(images, self.folder / "clip.mp4", {"preset": "veryfast", "g": "30"}):
            pass
        return self.folder / "clip.mp4"

    @cached_property
    def clips(self) -> list[Path]:
        copies = [self.folder / f"copy{number}.mp4" for number in range(16)]
        for copy in copies:
            os.link(self.clip, copy)
        return copies

    @cached_property
    def jpegs(self) -> Path:
        folder = self.folder / "jpegs"
        folder.mkdir()
        for number, (image, size) in enumerate(
            zip(self.frames(_DISTINCT_JPEGS), itertools.cycle(_JPEG_SIZES))
        ):
            cv2.imwrite(
                str(folder / f"{number:04}.jpg"), cv2.resize(image, size), (cv2.IMWRITE_JPEG_QUALITY, 90)
            )
        for number in range(_DISTINCT_JPEGS, 5000):
            os.link(folder / f"{number % _DISTINCT_JPEGS:04}.jpg", folder / f"{number:04}.jpg")
        return folder

    def decode(self) -> Generator[av.VideoFrame, None, None]:
        """The clip through FFmpeg on all cores, with no conversion."""
        with av.open(str(self.clip)) as container:
            container.streams.video[0].thread_type = "AUTO"
            yield from container.decode(video=0)

    def encode(self) -> Generator[Any, None, None]:
        """Decoded frames through x264 at its fastest."""
        return _encode(itertools.cycle(self._decoded), self.folder / "encoded.mp4", {"preset": "ultrafast"})

    @cached_property
    def _decoded(self) -> list[av.VideoFrame]:
        return list(itertools.islice(self.decode(), 60))


def _encode(
    frames: Iterable[av.VideoFrame], path: Path, options: dict[str, str]
) -> Generator[Any, None, None]:
    with av.open(str(path), "w") as container:
        stream = container.add_stream("libx264", 30, options, width=1920, height=1080, thread_type="AUTO")
        for number, frame in enumerate(frames):
            frame.pts, frame.time_base, frame.pict_type = number, Fraction(1, 30), 0
            container.mux(stream.encode(frame))
            yield frame
        container.mux(stream.encode(None))
