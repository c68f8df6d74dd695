"""A video file as a feed."""

import heapq
import math
import threading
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
from vision_trt.frames import Feed, Frame
from vision_trt.media import decoders
from vision_trt.media.container import open_container, video_stream
from vision_trt.media.damage import is_cut_short
from vision_trt.media.read_ahead import core_count
from vision_trt.media.runs import EntryPoints, bundled, needed
from vision_trt.media.selection import Picker, Selection
from vision_trt.media.timeline import Coded, Timeline
from vision_trt.media.video_picture import Presentation, VideoPicture

_FRAME_FOR_EVERY_PACKET = ("h264", "hevc")  # in other codecs a packet may just repeat the frame before
_SOUND_FRAMES = 50  # in a row end a damaged stretch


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
    recording: Recording | None = None


class VideoFeed(ClockedFeed):
    """One video file."""

    kind = "video"

    def __init__(
        self, path: PathLike, selection: Selection | None = None, threads: int | None = None
    ) -> None:
        self.paths = [Path(path)]
        self.name = str(self.paths[0])
        self.selection = selection or Selection()
        self.threads = threads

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
        self._unsent = 0  # frames chosen whose packets the timeline still holds
        self._picker = Picker(feed.selection)
        self._awaited: list[tuple[int, Coded]] = []  # a heap of the packets whose frames have yet to come
        self._sound_frames = math.inf  # since the last sign of damage
        self._place = "at its start"
        feed.frame_rate = self._timeline.frame_rate / feed.selection.every
        feed.frame_count = self._expected_count()

    def frames(self, stop: threading.Event) -> Generator[Frame | SourceError, None, None]:
        presentation, anything = None, False
        with closing(self._decoded(stop)) as decoded:
            for item in self._matched(decoded):
                if stop.is_set():
                    return
                anything = True
                if isinstance(item, SourceError):
                    yield item
                    continue
                coded, frame = item
                presentation = presentation or Presentation(frame, self._timeline.stream.sample_aspect_ratio)
                yield Frame(
                    self._feed.name, coded.index, coded.seconds, VideoPicture(frame, presentation), self._feed
                )
        if not stop.is_set() and (problem := self._problem_at_end(anything)):
            yield SourceError(f"{self._feed.name} {problem}.")

    def _decoded(self, stop: threading.Event) -> Generator[decoders.Decoded, None, None]:
        codec = self._timeline.stream.codec_context
        if not self._timeline.numbers_are_final:
            return decoders.decode(codec, ([coded] for coded in self._packets(stop)))
        bundles = needed(bundled(self._packets(stop), EntryPoints(codec.name, codec.extradata)))
        if (
            self._file
            and self._threads >= decoders.LANES_FROM_THREADS
            and codec.name in _FRAME_FOR_EVERY_PACKET
        ):
            return decoders.decode_in_lanes(codec, self._new_codec, bundles, self._threads)
        return decoders.decode(codec, bundles)

    def _new_codec(self) -> VideoCodecContext:
        """From the file again: only so does it get all of the stream's parameters, colour tags included."""
        with open_container(self._recording.source) as container:
            return video_stream(container).codec_context

    def _packets(self, stop: threading.Event) -> Iterator[Coded]:
        """Marked as wanted or not, up to the last that can matter."""
        choose = self._choose if self._timeline.numbers_are_final else lambda _: True
        for coded in self._timeline.read(self._feed.selection.start, choose):
            if coded.wanted:
                self._unsent -= 1
                heapq.heappush(self._awaited, (coded.index, coded))
            yield coded
            if stop.is_set() or (self._picker.finished and not self._unsent):
                return

    def _choose(self, coded: Coded) -> bool:
        wanted = self._picker.wants(coded.index, coded.seconds)
        if wanted:
            self._unsent += 1
            self._recording.last_seconds = coded.seconds
        if not self._picker.finished:
            self._recording.end_seconds = coded.seconds + coded.duration_seconds
        return wanted

    def _matched(
        self, decoded: Iterable[decoders.Decoded]
    ) -> Iterator[tuple[Coded, VideoFrame] | SourceError]:
        """Pair each wanted frame with its place in the file, and report what is missing or spoilt."""
        timeline, awaited, counter = self._timeline, self._awaited, count()
        losses_show = (
            timeline.numbers_are_final and timeline.stream.codec_context.name in _FRAME_FOR_EVERY_PACKET
        )
        for frame in decoded:
            if frame is None:
                yield from self._damaged()
                continue
            index = -1 if frame.pts is None else frame.pts
            while awaited and awaited[0][0] < index and (timeline.stamps_give_order or frame.key_frame):
                heapq.heappop(awaited)
                if losses_show:
                    yield from self._damaged()
            due = awaited and (awaited[0][0] == index or (index >= 0 and not timeline.stamps_give_order))
            coded = heapq.heappop(awaited)[1] if due else None
            if frame.is_corrupt or (coded and coded.packet.is_corrupt):
                yield from self._damaged()
            else:
                self._sound_frames += 1
            if coded and not timeline.numbers_are_final:
                coded.index = next(counter)
                coded = coded if self._choose(coded) else None
                if self._picker.finished:
                    return
            if coded:
                self._place = f"after frame {coded.index} ({coded.seconds:.2f} s)"
                yield coded, frame
        if awaited and losses_show:
            yield from self._damaged()

    def _damaged(self) -> Iterator[SourceError]:
        """One error for each spoilt stretch."""
        is_new, self._sound_frames = self._sound_frames >= _SOUND_FRAMES, 0
        if is_new:
            yield SourceError(
                f"{self._feed.name} is damaged {self._place}; frames there are spoilt or missing."
            )

    def _problem_at_end(self, anything: bool) -> str | None:
        timeline = self._timeline
        if not self._picker.finished:
            if timeline.broken_off:
                return f"broke off {self._place}: {timeline.broken_off}"
            if self._file and is_cut_short(self._file, self._container.format.name):
                return f"is cut short {self._place}. Copy or download it again"
            if timeline.lacks_frames:
                return (
                    "is damaged: frames that its index lists are missing, so later ones are timed too early"
                )
        if anything:
            return None
        if not timeline.reached_seconds:
            return "has no frame that can be decoded"
        length = "" if self._picker.finished else f"; it lasts {timeline.reached_seconds:.2f} s"
        return (
            f"has no frame in the range that start ({self._feed.selection.start:g} s) and end select{length}"
        )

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
