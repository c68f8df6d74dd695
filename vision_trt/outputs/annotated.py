"""Video and images with the results drawn on them."""

from pathlib import Path
from typing import Any

import cv2

from vision_trt.arrays import Array
from vision_trt.errors import OutputError
from vision_trt.frames import Feed, Frame
from vision_trt.outputs.inputs import Input
from vision_trt.outputs.names import Origin
from vision_trt.outputs.separate import FeedSink, FrameSink

IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png", ".webp", ".bmp", ".tif", ".tiff")


def annotate(frame: Frame) -> Array:
    from vision_trt.drawing import draw  # brings Pillow, which text outputs never need

    return draw(frame.image, *frame.results.values())


def encoded_image(image: Array, suffix: str, name: str) -> bytes:
    try:
        is_encoded, encoded = cv2.imencode(suffix, image)
    except cv2.error:  # OpenCV 4 raises where OpenCV 5 returns false
        is_encoded = False
    if not is_encoded:
        raise OutputError(f"{name} is {image.shape[1]}x{image.shape[0]}, too large for {suffix}; use .png.")
    return encoded.tobytes()


class VideoSink(FeedSink):
    title = "video"
    usual_suffix = ".mp4"
    is_slow = True
    backlog = 8

    def open_writer(self, path: Path, feed: Feed) -> Any:
        from vision_trt.media.video_writer import VideoWriter

        return VideoWriter(path, feed)

    def render(self, frame: Frame, item: Input) -> tuple[Array, Frame]:
        return annotate(frame), frame

    def store(self, item: Input, rendered: tuple[Array, Frame]) -> None:
        self.writer(item).write(*rendered)

    def flush(self) -> None:
        """The writer flushes each fragment itself."""


class ImageSink(FrameSink):
    title = "image"
    is_slow = True
    backlog = 8

    def file_suffix(self, asked: str, origin: Origin) -> str:
        return asked or (origin.suffix if origin.suffix.lower() in IMAGE_SUFFIXES else ".jpg")

    def content(self, frame: Frame, suffix: str) -> bytes:
        return encoded_image(annotate(frame), suffix, frame.source)
