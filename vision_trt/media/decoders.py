"""Packets to frames, on the CPU: with one decoder, or with several that each take whole groups of pictures.

Both give frames in display order, each with its packet's `pts`, and None where a packet could not be decoded.
"""

import math
import threading
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing
from itertools import chain, islice, pairwise
from typing import Any, TypeAlias

import av
from av import VideoFrame
from av.video.codeccontext import VideoCodecContext

from vision_trt.media.read_ahead import read_ahead
from vision_trt.media.runs import Bundle

Decoded: TypeAlias = VideoFrame | None

MOST_CODEC_THREADS = 16  # FFmpeg's own ceiling
# FFmpeg's threads wait on each other's frames, and gain less and less beyond a few. Separate decoders do not.
LANES_FROM_THREADS = 6
_LANE_BYTES = 2**30  # of the frames that all lanes together have decoded ahead
_FEWEST_PACKETS = 16  # of one lane's job
_SKIPS_CHEAPLY = ("h264", "hevc", "mpeg4")


def use_threads(codec: VideoCodecContext, threads: int) -> VideoCodecContext:
    codec.thread_type = av.codec.context.ThreadType.AUTO
    codec.thread_count = min(threads, MOST_CODEC_THREADS)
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

    def work(job: tuple[list[Bundle], int, float]) -> list[Decoded]:
        if not hasattr(local, "codec"):
            local.codec = use_threads(new_codec(), threads // lanes)
        return list(_between(decode(local.codec, job[0]), *job[1:]))

    with closing(read_ahead(work, jobs, lanes, lambda: lanes)) as results:
        for frames in results:
            frames.reverse()
            while frames:  # let go of each frame as it is handed on
                yield frames.pop()
    yield from _between(decode(codec, jobs.left_over), jobs.first_index, math.inf)


def _between(frames: Iterable[Decoded], first: int, end: float) -> Iterator[Decoded]:
    return (frame for frame in frames if frame is None or first <= (frame.pts or 0) < end)


class _Jobs:
    """Cuts at entry points, until a group is too long. A job is bundles and the range of frames it owns."""

    def __init__(self, bundles: Iterator[Bundle], most_frames: int) -> None:
        self._bundles = bundles
        self._most_frames = most_frames
        self.first_index = 0
        self.left_over: Iterable[Bundle] = ()

    def __iter__(self) -> Iterator[tuple[list[Bundle], int, float]]:
        job: list[Bundle] = []
        for bundle in self._bundles:
            if len(job) >= _FEWEST_PACKETS and bundle and bundle[0].is_entry and bundle[0].index >= 0:
                # Frames shown before the entry point need both groups, so this job takes them too.
                yield [*job, bundle] if len(bundle) > 1 else job, self.first_index, bundle[0].index
                job, self.first_index = [], bundle[0].index
            job.append(bundle)
            if len(job) > self._most_frames:
                self.left_over = chain(job, self._bundles)
                return
        yield job, self.first_index, math.inf
