"""Carries a source's sound into a video that is being written, in step with its frames."""

from collections.abc import Iterator
from contextlib import suppress
from fractions import Fraction
from pathlib import Path
from typing import Any, cast

import av
import numpy as np
from av.container import InputContainer, OutputContainer

from vision_trt.media.container import demux, open_container

_SAMPLE_RATE = 48000
_TIMEOUT_SECONDS = 10


class Soundtrack:
    """The sound from `zero_seconds` of the source's clock on: copied if it is in `codec`, encoded if not."""

    def __init__(
        self, source: InputContainer, output: OutputContainer, codec: str, zero_seconds: float
    ) -> None:
        self._source = source
        self._output = output
        self._input = cast(Any, source.streams.best("audio"))
        self._zero_seconds = zero_seconds
        self._copying = self._input.codec_context.name == codec == "aac" and bool(
            self._input.codec_context.extradata
        )
        if self._copying:
            self._stream: Any = output.add_stream_from_template(self._input)
        else:
            layout = "mono" if self._input.codec_context.layout.nb_channels == 1 else "stereo"
            self._stream = output.add_stream(codec, rate=_SAMPLE_RATE, layout=layout, bit_rate=128_000)
            self._resampler: Any = None
            self._setup: tuple[Any, ...] = ()
            self._samples = 0  # given to the encoder so far
        self._packets = self._from_zero()
        self._next = next(self._packets, None)

    @classmethod
    def of(
        cls, source: Path | str, output: OutputContainer, codec: str, zero_seconds: float
    ) -> "Soundtrack | None":
        """None if there is no sound, or the source is a pipe that cannot be read twice."""
        if isinstance(source, Path) and not source.is_file():
            return None
        container = open_container(source, _TIMEOUT_SECONDS)
        audio: Any = container.streams.best("audio")
        if audio and audio.codec_context and audio.codec_context.sample_rate:
            return cls(container, output, codec, zero_seconds)
        container.close()
        return None

    def write_until(self, seconds: float) -> None:
        while self._next and self._next[0] < seconds:
            start, packet = self._next
            if self._copying:
                packet.pts = packet.dts = round(start / packet.time_base)
                packet.stream = self._stream
                self._output.mux(packet)
            else:
                self._encode(start, packet)
            self._next = next(self._packets, None)

    def finish(self) -> None:
        if not self._copying:
            self._output.mux(self._stream.encode(None))

    def close(self) -> None:
        self._source.close()

    def _from_zero(self) -> Iterator[tuple[float, Any]]:
        """Each packet with its time in the output. Damage is the feed's to report."""
        if self._zero_seconds - (self._source.start_time or 0) / av.time_base > 10:
            with suppress(av.FFmpegError):
                self._source.seek(int((self._zero_seconds - 5) * av.time_base))
        offset, previous, end = -self._zero_seconds, None, None
        with suppress(av.FFmpegError):
            for packet in demux(self._source, self._input):
                if packet.pts is None or not packet.size:
                    continue
                start = float(packet.pts * packet.time_base) + offset
                if previous is not None and end is not None and start <= previous:  # joined recordings
                    offset, start = offset + end - start, end
                previous, end = start, start + float((packet.duration or 1) * packet.time_base)
                if end > 0:
                    yield start, packet

    def _encode(self, start: float, packet: Any) -> None:
        try:
            frames = packet.decode()
        except av.FFmpegError:
            return
        for frame in frames:
            if (setup := (frame.format.name, frame.layout.name, frame.sample_rate)) != self._setup:
                self._setup = setup
                self._resampler = av.AudioResampler("flt", self._stream.codec_context.layout, _SAMPLE_RATE)
            frame.pts = None
            for part in self._resampler.resample(frame):
                self._place(part.to_ndarray().reshape(part.samples, -1), round(start * _SAMPLE_RATE))
                start += part.samples / _SAMPLE_RATE

    def _place(self, samples: Any, position: int) -> None:
        """Encoders count samples and ignore stamps, so gaps are filled and overlaps cut."""
        gap = position - self._samples
        if self._samples and abs(gap) < _SAMPLE_RATE // 50:  # rounding in the stamps
            gap = 0
        for done in range(0, gap, _SAMPLE_RATE):
            self._send(np.zeros((min(gap - done, _SAMPLE_RATE), samples.shape[1]), np.float32))
        if len(samples := samples[max(-gap, 0) :]):
            self._send(samples)

    def _send(self, samples: Any) -> None:
        frame = av.AudioFrame.from_ndarray(
            samples.reshape(1, -1), "flt", self._stream.codec_context.layout.name
        )
        frame.sample_rate, frame.time_base, frame.pts = _SAMPLE_RATE, Fraction(1, _SAMPLE_RATE), self._samples
        self._samples += len(samples)
        self._output.mux(self._stream.encode(frame))
