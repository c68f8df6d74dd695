"""Packets to frames, on the CPU: with one decoder, or with several that each take whole groups of pictures.

Both give frames in display order, each with its packet's `pts`, and None where a packet could not be decoded.
"""

import math
import threading
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass
from itertools import chain, islice, pairwise
from typing import Any, TypeAlias

import av
from av import VideoFrame
from av.video.codeccontext import VideoCodecContext

from vision_trt.media.read_ahead import read_ahead
from vision_trt.media.runs import Bundle

Decoded: TypeAlias = VideoFrame | None

_MOST_CODEC_THREADS = 16  # FFmpeg's own ceiling
# FFmpeg's threads wait on each other's frames, and gain less and less beyond a few. Separate decoders do not.
_LANES_FROM_THREADS = 8
_LANE_BYTES = 2**30  # of the frames that all lanes together have decoded ahead
_FEWEST_PACKETS = 16  # of one lane's job
_SKIPS_CHEAPLY = ("h264", "hevc", "mpeg4")


def use_threads(codec: VideoCodecContext, threads: int) -> VideoCodecContext:
    codec.thread_type = av.codec.context.ThreadType.AUTO
    codec.thread_count = min(threads, _MOST_CODEC_THREADS)
    return codec


def decode(codec: VideoCodecContext, bundles: Iterable[Bundle]) -> Generator[Decoded, None, None]:
    keyframe = None  # the latest since the last drain
    for bundle in chain(bundles, [[]]):
        for coded in bundle:
            if keyframe is None or coded.packet.is_keyframe:
                keyframe = coded.packet
            yield from _send(codec, coded.packet)
        if keyframe is not None and not bundle:
            yield from _drain(codec, keyframe)
            keyframe = None


def _send(codec: VideoCodecContext, packet: Any) -> list[VideoFrame] | list[None]:
    try:
        return codec.decode(packet)
    except av.FFmpegError:
        return [None]


def _drain(codec: VideoCodecContext, keyframe: Any) -> Iterator[Decoded]:
    if codec.name in _SKIPS_CHEAPLY:
        # PyAV abandons a drain at a damaged packet, and with it the good frames that other threads hold. So
        # those are pushed out first, one at a time, by packets that the decoder is told to skip.
        filler = av.Packet(bytes(keyframe))
        filler.pts = -1
        codec.skip_frame = "ALL"
        for _ in range(codec.thread_count - 1):
            yield from _send(codec, filler)
        codec.skip_frame = "DEFAULT"
    yield from _send(codec, None)
    codec.flush_buffers()


def suits_lanes(codec: VideoCodecContext, threads: int) -> bool:
    return threads >= _LANES_FROM_THREADS and codec.name in ("h264", "hevc")


def decode_in_lanes(
    codec: VideoCodecContext,
    new_codec: Callable[[], VideoCodecContext],
    bundles: Iterable[Bundle],
    threads: int,
) -> Generator[Decoded, None, None]:
    """As `decode`. Groups too long for two lanes' frames to fit in memory are left to `codec` alone."""
    bits = codec.format.padded_bits_per_pixel if codec.format else 24
    room = _LANE_BYTES * 8 // max(codec.width * codec.height * bits, 1)  # in frames
    bundles = iter(bundles)
    head = list(islice(bundles, min(room // 2, 600)))
    cuts = [0, *(i for i, bundle in enumerate(head) if not bundle or bundle[0].is_entry), len(head)]
    job_frames = _FEWEST_PACKETS + max(end - start for start, end in pairwise(cuts))
    lanes = min(threads // 2, room // job_frames - 1)
    if lanes < 2 or len(head) < job_frames:
        yield from decode(codec, chain(head, bundles))
        return

    jobs = _Jobs(chain(head, bundles), room // (lanes + 1))
    del head
    local = threading.local()

    def work(job: _Job) -> list[Decoded]:
        if not hasattr(local, "codec"):
            local.codec = use_threads(new_codec(), threads // lanes)
        frames = list(job.own(decode(local.codec, job.bundles)))
        if job.is_short_of(frames):  # a damaged keyframe: a plain decode would make do with what came before
            frames = list(job.own(decode(local.codec, job.before + job.bundles)))
        return frames

    with closing(read_ahead(work, jobs, lanes, lambda: lanes)) as results:
        for frames in results:
            frames.reverse()
            while frames:  # let go of each frame as it is handed on
                yield frames.pop()
    yield from jobs.last.own(decode(codec, jobs.left_over))


@dataclass
class _Job:
    bundles: list[Bundle]
    before: list[Bundle]  # those of the job before
    first_index: int  # of the frames that are its own
    end_index: float = math.inf

    def own(self, frames: Iterable[Decoded]) -> Iterator[Decoded]:
        return (f for f in frames if f is None or self.first_index <= (f.pts or 0) < self.end_index)

    def is_short_of(self, frames: list[Decoded]) -> bool:
        given = {frame.pts for frame in frames if frame}
        indices = (coded.index for bundle in self.bundles for coded in bundle if coded.wanted)
        return any(self.first_index <= index < self.end_index and index not in given for index in indices)


class _Jobs:
    """Cuts at entry points. From a group that is too long on, the bundles are left over."""

    def __init__(self, bundles: Iterator[Bundle], most_frames: int) -> None:
        self._bundles = bundles
        self._most_frames = most_frames
        self.last = _Job([], [], 0)
        self.left_over: Iterable[Bundle] = ()

    def __iter__(self) -> Iterator[_Job]:
        for bundle in self._bundles:
            job = self.last
            if len(job.bundles) >= _FEWEST_PACKETS and bundle and bundle[0].is_entry and bundle[0].index >= 0:
                # Frames shown before the entry point need both groups, so this job takes them too.
                overlap = [bundle] if len(bundle) > 1 else []
                yield _Job(job.bundles + overlap, job.before, job.first_index, bundle[0].index)
                self.last = _Job([], job.bundles, bundle[0].index)
            self.last.bundles.append(bundle)
            if len(self.last.bundles) > self._most_frames:
                self.left_over = chain(self.last.bundles, self._bundles)
                return
        yield self.last
