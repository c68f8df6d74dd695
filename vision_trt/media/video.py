"""A video file as a feed."""

import logging
import math
import threading
from collections import deque
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass
from itertools import count
from pathlib import Path

from av import VideoFrame
from av.container import InputContainer
from av.video.codeccontext import VideoCodecContext

from vision_trt.arrays import PathLike
from vision_trt.errors import SourceError
from vision_trt.frames import Feed, Frame, Picture
from vision_trt.media import decoders
from vision_trt.media.container import open_container, video_stream
from vision_trt.media.damage import is_cut_short
from vision_trt.media.gpu_decoder import GpuDecoder, suits_nvdec
from vision_trt.media.matching import matched
from vision_trt.media.nv12_picture import Nv12Picture
from vision_trt.media.runs import Bundle, EntryPoints, bundled, needed
from vision_trt.media.selection import Picker, Selection
from vision_trt.media.timeline import Coded, Timeline
from vision_trt.media.video_picture import Presentation, VideoPicture
from vision_trt.runtime.cpu import core_count
from vision_trt.runtime.gpu.nvdec import Nvdec

_log = logging.getLogger(__name__)
_SOUND_FRAMES = 50  # in a row end a damaged stretch, which is reported once


@dataclass(repr=False)  # the address may hold a password
class Recording:
    """What a writer needs to keep a video's sound and length. It is filled in as the feed is read."""

    source: Path | str
    origin_seconds: float  # of the first frame, by the container's clock
    last_seconds: float = 0.0  # the time of the last frame selected so far
    end_seconds: float = 0.0  # and the end of the frames after it that `every` passes over


class ClockedFeed(Feed):
    """A feed whose frames have times. `frame_rate` is that of the frames it yields, after `every`."""

    selection: Selection
    threads: int | None = None  # to decode on; by default, one a core
    nvdec: Nvdec | None = None
    recording: Recording | None = None


class VideoFeed(ClockedFeed):
    """One video file."""

    kind = "video"

    def __init__(
        self,
        path: PathLike,
        selection: Selection | None = None,
        threads: int | None = None,
        nvdec: Nvdec | None = None,
    ) -> None:
        self.paths = [Path(path)]
        self.name = str(self.paths[0])
        self.selection = selection or Selection()
        self.threads = threads
        self.nvdec = nvdec

    def frames(self, stop: threading.Event) -> Generator[Frame | SourceError, None, None]:
        try:
            container = open_container(self.paths[0])
        except SourceError as error:
            yield error
            return
        with container:
            yield from Reading(self, self.paths[0], container).frames(stop)


class Reading:
    """One pass over a file, on disk or behind an address."""

    def __init__(self, feed: ClockedFeed, source: Path | str, container: InputContainer) -> None:
        self._feed = feed
        self._container = container
        self._file = source if isinstance(source, Path) and source.is_file() else None
        self._threads = feed.threads or core_count()
        decoders.use_threads(video_stream(container).codec_context, self._threads)
        self._timeline = Timeline(container)
        self._recording = feed.recording = Recording(source, self._timeline.origin_seconds)
        self._picker = Picker(feed.selection)
        self._awaited: deque[Coded] = deque()  # wanted, and not yet decoded
        self._presentation: Presentation | None = None
        self._unsent = 0  # wanted, and still held by the timeline
        feed.frame_rate = self._timeline.frame_rate / feed.selection.every
        feed.frame_count = self._expected_count()

    def frames(self, stop: threading.Event) -> Generator[Frame | SourceError, None, None]:
        feed, timeline = self._feed, self._timeline
        counter = count()
        place, next_report = "at its start", -1
        with closing(self._decoded(stop)) as decoded:
            index = -1
            for match in matched(decoded, self._awaited, timeline):
                if stop.is_set():
                    return
                if match is None:
                    if index >= next_report:
                        yield SourceError(
                            f"{feed.name} is damaged {place}; frames there are spoilt or missing."
                        )
                    next_report = index + _SOUND_FRAMES
                    continue
                coded, frame = match
                if not timeline.numbers_are_final:
                    coded.index = next(counter)
                    if not self._select(coded):
                        if self._picker.finished:
                            break
                        continue
                index, place = coded.index, f"after frame {coded.index} ({coded.seconds:.2f} s)"
                yield Frame(feed.name, index, coded.seconds, self._picture(frame), feed)
        if not stop.is_set() and (
            problem := self._problem_at_end(place, anything=max(index, next_report) >= 0)
        ):
            yield SourceError(f"{feed.name} {problem}.")

    def _picture(self, frame: VideoFrame | Nv12Picture) -> Picture:
        if isinstance(frame, Nv12Picture):
            return frame
        if self._presentation is None:
            self._presentation = Presentation(frame, self._timeline.stream.sample_aspect_ratio)
        return VideoPicture(frame, self._presentation)

    def _decoded(self, stop: threading.Event) -> Generator[decoders.Decoded | Nv12Picture, None, None]:
        stream, name, nvdec = self._timeline.stream, self._feed.name, self._feed.nvdec
        codec = stream.codec_context
        if nvdec and not (self._file and self._timeline.numbers_are_final and suits_nvdec(codec)):
            _log.info(
                f"The CPU decodes {name}: NVDEC takes 8-bit 4:2:0 progressive H.264 and HEVC with times."
            )
            nvdec = None
        if not self._timeline.numbers_are_final:  # every frame must be decoded to be counted
            return decoders.decode(codec, ([coded] for coded in self._packets(stop)))
        bundles = needed(bundled(self._packets(stop), EntryPoints(codec.name, codec.extradata)))
        if nvdec:
            decoder = GpuDecoder(nvdec, name, codec, self._new_codec, stream.sample_aspect_ratio)
            return decoder.decode(bundles, self._decoded_on_cpu)
        return self._decoded_on_cpu(bundles)

    def _decoded_on_cpu(self, bundles: Iterable[Bundle]) -> Generator[decoders.Decoded, None, None]:
        codec = self._timeline.stream.codec_context
        if self._file and decoders.suits_lanes(codec, self._threads):
            return decoders.decode_in_lanes(codec, self._new_codec, bundles, self._threads)
        return decoders.decode(codec, bundles)

    def _new_codec(self) -> VideoCodecContext:
        """From the file again: only so does it get all of the stream's parameters, colour tags included."""
        with open_container(self._recording.source) as container:
            return video_stream(container).codec_context

    def _packets(self, stop: threading.Event) -> Iterator[Coded]:
        """Up to the last that can matter."""
        for coded in self._timeline.read(self._feed.selection.start, self._await):
            self._unsent -= coded.wanted
            yield coded
            if stop.is_set() or (self._picker.finished and not self._unsent):
                return

    def _await(self, coded: Coded) -> bool:
        wanted = not self._timeline.numbers_are_final or self._select(coded)
        if wanted:
            self._awaited.append(coded)
            self._unsent += 1
        return wanted

    def _select(self, coded: Coded) -> bool:
        wanted = self._picker.wants(coded.index, coded.seconds)
        if wanted:
            self._recording.last_seconds = coded.seconds
        if not self._picker.finished:
            self._recording.end_seconds = coded.seconds + coded.duration_seconds
        return wanted

    def _problem_at_end(self, place: str, anything: bool) -> str | None:
        timeline = self._timeline
        if not self._picker.finished:
            if self._file and is_cut_short(self._file, self._container.format.name):
                return f"is cut short {place}. Copy or download it again"
            if timeline.shortfall:
                return f"ends early, {place}: {timeline.shortfall}"
        if anything:
            return None
        if not timeline.reached_seconds:
            return "has no frame that can be decoded"
        length = "" if self._picker.finished else f"; it lasts {timeline.reached_seconds:.2f} s"
        return f"has no frame between start ({self._feed.selection.start:g} s) and end{length}"

    def _expected_count(self) -> int | None:
        stream, selection, rate = self._timeline.stream, self._feed.selection, self._timeline.frame_rate
        seconds = (self._container.duration or 0) / 1e6
        if stream.duration and stream.time_base:
            seconds = float(stream.duration * stream.time_base)
        if seconds <= 0:
            return None
        # A fragmented file's header counts only its first part.
        total = (
            stream.frames if stream.frames >= len(stream.index_entries) and stream.frames else seconds * rate
        )
        share = max(min(selection.end, seconds) - selection.start, 0) / seconds
        return math.ceil(round(total * share) / selection.every)
