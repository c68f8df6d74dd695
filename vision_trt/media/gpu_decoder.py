"""Packets to frames on a GPU, for as long as that gives what the CPU's decoder would."""

import logging
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import ExitStack, closing
from itertools import chain
from typing import SupportsFloat

import numpy as np
from av.video.codeccontext import VideoCodecContext

from vision_trt.errors import DeviceError
from vision_trt.media.decoders import Decoded, decode
from vision_trt.media.nv12_picture import Nv12Format, Nv12Picture
from vision_trt.media.runs import Bundle
from vision_trt.media.timeline import Coded
from vision_trt.media.units import START_CODE, Framing
from vision_trt.media.video_picture import Presentation, coding_of
from vision_trt.runtime.gpu.device_array import DeviceArray
from vision_trt.runtime.gpu.nvdec import Nvdec, Session, Surface

_log = logging.getLogger(__name__)
# By NVDEC's names. It also has VP9 and AV1, but they may change size at any frame, and it would hide that.
_CODECS = {"h264": "H264", "hevc": "HEVC"}
_MOST_HISTORY_BYTES = 2**28
_MOST_PACKETS_LATE = 64  # from a packet going in to its frame coming out, with room to spare


def suits_nvdec(codec: VideoCodecContext) -> bool:
    is_even = codec.width % 2 == codec.height % 2 == 0
    return codec.name in _CODECS and codec.pix_fmt in ("yuv420p", "yuvj420p") and is_even


class _UnsuitedError(Exception):
    """The stream has something that is left to the CPU. Nothing has failed."""


class GpuDecoder:
    """One pass. It keeps the packets since the last entry point, so the CPU can take over at any frame."""

    def __init__(
        self,
        nvdec: Nvdec,
        name: str,
        codec: VideoCodecContext,
        new_codec: Callable[[], VideoCodecContext],
        pixel_aspect: SupportsFloat | None,
    ) -> None:
        self._nvdec, self._name, self._codec_name = nvdec, name, _CODECS[codec.name]
        self._new_codec, self._pixel_aspect = new_codec, pixel_aspect
        self._framing = Framing(codec.name, codec.extradata)
        self._header = self._framing.header_units()
        self._is_fresh = True  # the decoder has had no packet since it began or was drained
        self._history: list[Bundle] = []
        self._history_bytes = 0
        self._pending: dict[int, Coded] = {}  # sent, and not yet out
        self._last = -1  # the index of the latest frame out
        self._format: Nv12Format | None = None

    def decode(
        self,
        bundles: Iterable[Bundle],
        on_cpu: Callable[[Iterable[Bundle]], Generator[Decoded, None, None]],
    ) -> Generator[Nv12Picture | Decoded, None, None]:
        """The wanted frames in display order, each once, whichever decoder gives them."""
        bundles, session = iter(bundles), None
        with ExitStack() as opened:
            for bundle in chain(bundles, [[]]):
                self._history.append(bundle)
                try:
                    session = session or opened.enter_context(closing(Session(self._nvdec, self._codec_name)))
                    yield from self._pictures(session, bundle)
                except Exception as error:
                    level = logging.INFO if isinstance(error, _UnsuitedError) else logging.WARNING
                    place = f"from frame {self._last + 1} of {self._name}"
                    _log.log(level, f"The CPU decodes in NVDEC's place {place}: {error}.")
                    break
            else:
                return
        with closing(on_cpu(chain(self._history, bundles))) as frames:
            yield from (frame for frame in frames if frame is None or (frame.pts or 0) > self._last)

    def _pictures(self, session: Session, bundle: Bundle) -> Iterator[Nv12Picture]:
        for coded in bundle:
            # NVDEC takes no negative stamps, and a frame that is never shown has the index -1.
            yield from self._accepted(session, session.decode(self._sent(coded), coded.index + 1))
        if not bundle and not self._is_fresh:
            yield from self._accepted(session, session.decode(b""))
            self._pass_over(list(self._pending))
            self._is_fresh = True

    def _sent(self, coded: Coded) -> bytes:
        """The packet as NVDEC takes it, with start codes."""
        packet = coded.packet
        self._history_bytes += packet.size
        units = list(self._framing.units(bytes(packet)))
        # Given a new size, NVDEC would scale the frames to the old one.
        is_new = any(self._framing.is_sequence_header(unit) and unit not in self._header for unit in units)
        if is_new or packet.has_sidedata("new_extradata"):
            raise _UnsuitedError("the stream's parameters change")
        if packet.is_corrupt or not units:
            raise _UnsuitedError("the file is damaged")
        if coded.index < 0 <= self._last:  # NVDEC sorts stamps, and would give this one's to another frame
            raise _UnsuitedError("the file hides frames")
        if self._history_bytes > _MOST_HISTORY_BYTES:
            raise _UnsuitedError("the keyframes are too far apart")
        if coded.index >= 0:
            self._pending[coded.index] = coded
        header, self._is_fresh = self._header if self._is_fresh else [], False
        return START_CODE.join([b"\0", *header, *units])

    def _accepted(self, session: Session, surfaces: list[Surface]) -> Iterator[Nv12Picture]:
        for surface in surfaces:
            if (index := surface.stamp - 1) < 0:
                continue
            if index not in self._pending:
                raise DeviceError(f"it gave frame {index} out of turn")
            self._pass_over([earlier for earlier in self._pending if earlier < index])
            if self._pending.pop(index).wanted:
                memory = session.keep(surface)
                shared = self._format = self._format or self._verified_format(index, memory)
                if (surface.width, surface.height) != shared.stored_size:
                    raise DeviceError(f"it gave a frame of {surface.width}x{surface.height}")
                yield Nv12Picture(session.gpu, memory, shared, index)
            self._last = index
            self._forget_history(index)

    def _pass_over(self, indices: list[int]) -> None:
        for index in indices:
            if self._pending.pop(index).wanted:
                raise DeviceError(f"it did not give frame {index}")

    def _forget_history(self, index: int) -> None:
        """Once an entry point is out, no later frame needs what came before it."""
        for position, bundle in enumerate(reversed(self._history[-_MOST_PACKETS_LATE:]), 1):
            if bundle and bundle[0].is_entry and bundle[0].index == index:
                del self._history[:-position]
                self._history_bytes = sum(coded.packet.size for kept in self._history for coded in kept)
                return

    def _verified_format(self, index: int, memory: DeviceArray) -> Nv12Format:
        """Both standards fix every decoded bit, so the first frame must equal FFmpeg's."""
        frames = decode(self._new_codec(), self._history)
        sample = next((frame for frame in frames if frame is not None and frame.pts == index), None)
        if sample is None or sample.is_corrupt:
            raise _UnsuitedError("the file is damaged")
        if sample.interlaced_frame or (coding := coding_of(sample)) is None:
            raise _UnsuitedError("the stream is interlaced, or has a rare colour matrix")
        shared, expected = (
            Nv12Format(sample, Presentation(sample, self._pixel_aspect), coding),
            sample.to_ndarray(),
        )
        if memory.nbytes != expected.size or not np.array_equal(shared.planar(memory.to_host()), expected):
            raise DeviceError("its first frame differs from FFmpeg's")
        return shared
