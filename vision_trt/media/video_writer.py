"""Writes video that plays in a browser, keeps its source's timing and sound, and survives a kill."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from vision_trt.arrays import Array, PathLike
from vision_trt.errors import OutputError
from vision_trt.frames import Feed, Frame


@dataclass(frozen=True)
class _Format:
    muxer: str
    options: dict[str, str]
    encoders: tuple[str, ...] = ("h264_nvenc", "libx264")  # the first that opens is used
    audio_codec: str = "aac"


# Written in pieces of a second that each stand alone. Closing turns an MP4 into an ordinary one.
_FRAGMENTS = {"movflags": "hybrid_fragmented+delay_moov", "frag_duration": "1000000", "use_editlist": "1"}
_CLUSTERS = {"cluster_time_limit": "1000"}
_FORMATS = {
    ".mp4": _Format("mp4", _FRAGMENTS),
    ".mov": _Format("mov", _FRAGMENTS),
    ".mkv": _Format("matroska", _CLUSTERS),
    ".webm": _Format("webm", _CLUSTERS, ("libvpx-vp9",), "libopus"),
}
VIDEO_SUFFIXES = tuple(_FORMATS)
DEFAULT_FRAME_RATE = 25  # of stills and arrays

# No B-frames, so that packets come in display order and each can be given its exact duration.
_ENCODER_OPTIONS = {
    "h264_nvenc": {"preset": "p2", "rc": "vbr", "cq": "25", "bf": "0"},
    # With these two tools back on, it is about 1 dB behind "superfast" and a third quicker.
    "libx264": {"preset": "ultrafast", "crf": "23", "bf": "0", "x264-params": "cabac=1:deblock=0,0"},
    "libvpx-vp9": {"deadline": "realtime", "cpu-used": "8", "row-mt": "1", "crf": "32", "lag-in-frames": "0"},
}
# Where frames come slowly, those that an encoder holds back would be many seconds lost in a kill.
_PROMPT_OPTIONS = {"h264_nvenc": {"delay": "0"}, "libx264": {"tune": "zerolatency"}}
_TICKS = 120_000  # a second; whole for 24, 25, 30, 50 and 60 frames, and for their 1000/1001 variants
# OpenCV's fast conversion is limited-range BT.601. Numbers are FFmpeg's; sRGB shares BT.709's primaries.
_COLOUR_TAGS = {"colorspace": 6, "color_range": 1, "color_primaries": 1, "color_trc": 1}


class VideoWriter:
    """Encodes the frames of `feed`, in order, to `path`, which is replaced when the first one comes.

    >>> with VideoWriter("out.mp4", feed) as writer:
    ...     writer.write(frame.image, frame)
    """

    def __init__(self, path: PathLike, feed: Feed) -> None:
        self.path = Path(path)
        if self.path.suffix.lower() not in _FORMATS:
            raise OutputError(
                f"Cannot write video to {path}; give a name that ends in {', '.join(_FORMATS)}."
            )
        self._format = _FORMATS[self.path.suffix.lower()]
        self._feed = feed
        self._resources = ExitStack()
        self._stream: Any = None
        self._sound: Any = None
        self._held: Any = None  # the latest packet, whose duration the next one tells
        self._pts = -1
        self._closed = False

    def write(self, image: Array, frame: Frame) -> None:
        """Add `image`, BGR, at the time of `frame`. Another size than the first is fitted with black bars."""
        import av

        if self._closed:
            raise OutputError(f"{self.path} is closed; write before closing.")
        with self._reporting():
            if self._stream is None:
                self._open(image, frame)
            codec = self._stream.codec_context
            planes: Array = cv2.cvtColor(_fitted(image, codec.width, codec.height), cv2.COLOR_BGR2YUV_I420)
            picture = av.VideoFrame.from_ndarray(planes, "yuv420p")
            self._last_seconds = frame.time_seconds
            picture.pts = self._pts = self._stamp(frame)
            picture.time_base = Fraction(1, _TICKS)
            self._mux(self._stream.encode(picture))

    def close(self) -> None:
        if self._closed:
            return
        with self._reporting():
            if self._stream is not None:
                self._mux(self._stream.encode(None))
                self._release(self._pts + self._last_ticks())
                if self._sound:
                    self._sound.finish()
            self._resources.close()
            self._closed = True

    def __enter__(self) -> "VideoWriter":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    @contextmanager
    def _reporting(self) -> Iterator[None]:
        import av

        try:
            yield
        except (OSError, av.FFmpegError) as error:
            self._closed = True
            with suppress(OSError, av.FFmpegError):
                self._resources.close()
            raise OutputError(
                f"Cannot write {self.path}: {error.strerror}. Check the folder and its free space."
            ) from error

    def _open(self, image: Array, frame: Frame) -> None:
        import av

        from vision_trt.media.audio import Soundtrack

        self._rate = Fraction(self._feed.frame_rate or DEFAULT_FRAME_RATE).limit_denominator(100_100)
        self._first_seconds = frame.time_seconds or 0.0
        self._recording = getattr(self._feed, "recording", None)
        encoder, settings = self._choose_encoder(image)
        options = self._format.options | {"flush_packets": "1", "max_interleave_delta": "1000000"}
        self._output = av.open(f"file:{self.path}", "w", self._format.muxer, container_options=options)
        self._resources.enter_context(self._output)
        stream = self._output.add_stream(encoder, self._rate, **settings)
        if self._recording:
            zero_seconds = self._recording.origin_seconds + self._first_seconds
            self._sound = Soundtrack.of(
                self._recording.source, self._output, self._format.audio_codec, zero_seconds
            )
            if self._sound:
                self._resources.callback(self._sound.close)
        self._output.start_encoding()
        self._stream = stream

    def _choose_encoder(self, image: Array) -> tuple[str, dict[str, Any]]:
        import av

        height, width = (side + side % 2 for side in image.shape[:2])  # browsers play only 4:2:0
        prompt = self._feed.kind != "video" or self._rate < 10
        for name in self._format.encoders:
            settings: dict[str, Any] = _COLOUR_TAGS | {
                "width": width,
                "height": height,
                "pix_fmt": "yuv420p",
                "time_base": Fraction(1, _TICKS),
                "gop_size": max(round(2 * self._rate), 10),
                "thread_type": "SLICE" if prompt else "FRAME",
                "options": _ENCODER_OPTIONS[name] | (_PROMPT_OPTIONS.get(name, {}) if prompt else {}),
            }
            # A stream cannot be taken out of a container again, so each is tried in one that is thrown away.
            with suppress(av.FFmpegError, ValueError), av.open("", "w", "null") as trial:
                trial.add_stream(name, self._rate, **settings).codec_context.open()
                return name, settings
        raise OutputError(
            f"Cannot encode {self.path} at {width}x{height}; give smaller frames, or save images."
        )

    def _stamp(self, frame: Frame) -> int:
        if frame.time_seconds is None:
            return 0 if self._pts < 0 else self._pts + round(_TICKS / self._rate)
        ticks = round((frame.time_seconds - self._first_seconds) * _TICKS)
        return ticks if ticks > self._pts else self._pts + _TICKS // 1000

    def _last_ticks(self) -> int:
        """How long the last frame stays: to the end of what was selected, if the feed was read that far."""
        recording = self._recording
        if recording and recording.last_seconds == self._last_seconds:
            return max(round((recording.end_seconds - recording.last_seconds) * _TICKS), 1)
        return round(_TICKS / self._rate)

    def _mux(self, packets: list[Any]) -> None:
        for packet in packets:
            self._release(packet.pts)
            self._held = packet

    def _release(self, end: int) -> None:
        if self._held is not None:
            packet, self._held = self._held, None
            packet.duration = end - packet.pts
            self._output.mux(packet)
            if self._sound:
                self._sound.write_until(end / _TICKS)


def _fitted(image: Array, width: int, height: int) -> Array:
    spare_y, spare_x = height - image.shape[0], width - image.shape[1]
    if not spare_x and not spare_y:
        return image
    if 0 <= spare_x <= 1 and 0 <= spare_y <= 1:
        return cv2.copyMakeBorder(image, 0, spare_y, 0, spare_x, cv2.BORDER_REPLICATE)
    scale = min(width / image.shape[1], height / image.shape[0])
    h, w = (max(round(side * scale), 1) for side in image.shape[:2])
    top, left = (height - h) // 2, (width - w) // 2
    canvas = np.zeros((height, width, 3), np.uint8)
    cv2.resize(image, (w, h), canvas[top : top + h, left : left + w], interpolation=cv2.INTER_AREA)
    return canvas
