"""One connection to a camera or stream, from opening to loss."""

import time
from collections.abc import Generator
from contextlib import suppress
from typing import NamedTuple

import av
import cv2
from av.container import InputContainer

from vision_trt.errors import SourceError
from vision_trt.frames import Picture
from vision_trt.media.addresses import scheme
from vision_trt.media.container import demux, describe, has_flag, open_container, video_stream
from vision_trt.media.pixels import ArrayPicture, plain_pixels
from vision_trt.media.video_picture import Presentation, VideoPicture

_SEGMENTED = ("hls", "dash")


class Arrival(NamedTuple):
    picture: Picture | None  # None: something came, but no sound frame
    stamp_seconds: float | None = None  # by the source's clock, if it has one
    frame_rate: float | None = None


class FiniteSource(Exception):
    """The address is that of a file. Whoever catches this owns the open container."""

    def __init__(self, container: InputContainer) -> None:
        self.container = container


def connect(source: int | str, name: str, timeout_seconds: float) -> Generator[Arrival, None, None]:
    if isinstance(source, str) and scheme(source):
        return _stream(source, name, timeout_seconds)
    return _camera(source, name)


def _camera(source: int | str, name: str) -> Generator[Arrival, None, None]:
    """Through OpenCV, which knows each system's camera interface."""
    camera = cv2.VideoCapture(source, cv2.CAP_V4L2 if isinstance(source, str) else cv2.CAP_ANY)
    try:
        if not camera.isOpened():
            raise SourceError(f"Cannot open {name}. Check that it is plugged in, allowed and not in use.")
        rate = camera.get(cv2.CAP_PROP_FPS)
        while (read := camera.read())[0]:
            yield Arrival(ArrayPicture(plain_pixels(read[1])), None, rate if rate > 0 else None)
    finally:
        camera.release()


def _stream(address: str, name: str, timeout_seconds: float) -> Generator[Arrival, None, None]:
    container = open_container(address, timeout_seconds)
    if _is_finite(container):
        raise FiniteSource(container)
    with av.logging.Capture() as log, container:  # should FFmpeg's log be on, it would repeat the address
        try:
            last_frame = time.monotonic()
            for arrival in _arrivals(container):
                log.clear()
                yield arrival
                if arrival.picture:
                    last_frame = time.monotonic()
                elif time.monotonic() - last_frame > 3 * timeout_seconds:  # room for a distant keyframe
                    problem = "it sends nothing that can be decoded"
                    break
            else:
                return
        except av.FFmpegError as error:
            problem = describe(error)
    raise SourceError(f"Cannot read {name}: {problem}.")


def _arrivals(container: InputContainer) -> Generator[Arrival, None, None]:
    stream = video_stream(container)
    codec = stream.codec_context
    codec.thread_type = av.codec.context.ThreadType.SLICE  # frame threads would each hold a frame back
    # For bare streams, such as motion JPEG, FFmpeg makes up stamps and a rate.
    has_clock = not has_flag(container, "no_timestamps")
    rate = (
        float(stream.guessed_rate)
        if has_clock and stream.guessed_rate and stream.guessed_rate <= 1000
        else None
    )
    presentation, previous, due = None, None, time.monotonic()
    for packet in demux(container):  # all streams, so that sound alone does not pass for a working camera
        frames = []
        if packet.stream is stream:
            with suppress(av.FFmpegError):
                frames = [frame for frame in codec.decode(packet) if not frame.is_corrupt]
        if not frames:
            yield Arrival(None)
        for frame in frames:
            stamp = frame.time if has_clock else None
            if container.format.name in _SEGMENTED and stamp is not None:
                # Seconds of video come at once, and all but their last frame would be dropped.
                due = max(due + min(max(stamp - (previous or stamp), 0), 1), time.monotonic() - 0.1)
                previous = stamp
                time.sleep(max(due - time.monotonic(), 0))
            presentation = presentation or Presentation(frame, stream.sample_aspect_ratio)
            yield Arrival(VideoPicture(frame, presentation), stamp, rate)


def _is_finite(container: InputContainer) -> bool:
    if container.format.name in (*_SEGMENTED, "rtsp"):
        return bool(container.duration)
    # Some cameras claim a huge length for their motion JPEG.
    return container.format.name != "mpjpeg" and (
        (container.size or 0) > 0 or video_stream(container).frames > 0
    )
