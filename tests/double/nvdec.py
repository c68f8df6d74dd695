"""Stands in for `PyNvVideoCodec`. It decodes with FFmpeg, from start codes alone, into the double's memory.

As the real one, it gives frames four packets late, writes them by work queued on the caller's stream, uses
its surfaces again at the next call, and scales a stream that changes size to the size it began with.
"""

import ctypes
import enum
from collections import deque
from contextlib import suppress
from dataclasses import dataclass
from types import SimpleNamespace

import av
import numpy as np

from tests.double.driver import POISON

cudaVideoCodec = enum.Enum("cudaVideoCodec", "H264 HEVC")
Pixel_Format = enum.Enum("Pixel_Format", "NV12")
_DELAY = 4


class PyNvVCException(Exception):
    pass


@dataclass(slots=True)
class PacketData:
    bsl_data: int = 0
    bsl: int = 0
    pts: int = 0


@dataclass(slots=True)
class CAIMemoryView:
    shape: list
    stride: list
    dataptr: int


class DecodedFrame:
    format = Pixel_Format.NV12

    def __init__(self, pointer, width, height, stamp):
        self._stamp = stamp
        self._views = [
            CAIMemoryView([height, width, 1], [width, 1, 1], pointer),
            CAIMemoryView([height // 2, width // 2, 2], [width, 2, 1], pointer + width * height),
        ]

    def getPTS(self):
        return self._stamp

    def cuda(self):
        return self._views


class PyNvDecoder:
    def __init__(self, library, codec, context, stream):
        self._library, self._driver, self._context = library, library.driver, context
        self._stream = library.driver.stream(stream)
        self._codec = av.CodecContext.create(codec.name.lower(), "r")
        self._codec.thread_count = 1
        self._ready, self._surfaces, self._size = deque(), [], None

    def Decode(self, packet):
        assert self._driver.context == self._context and packet.pts >= 0
        for pointer in self._surfaces:
            self._stream.add(lambda pointer=pointer: self._driver.blocks[pointer].data.fill(POISON))
        coded = av.Packet(ctypes.string_at(packet.bsl_data, packet.bsl)) if packet.bsl else None
        if coded is not None:
            assert bytes(coded).startswith((b"\0\0\1", b"\0\0\0\1"))
            coded.pts = packet.pts
        with suppress(av.FFmpegError):
            self._ready += self._codec.decode(coded)
        if coded is None:
            self._codec.flush_buffers()
        frames = [self._ready.popleft() for _ in range(len(self._ready) - (_DELAY if packet.bsl else 0))]
        kept = [frame for frame in frames if not self._library.meets("drop", frame.pts)]
        return [self._shown(frame, slot) for slot, frame in enumerate(kept)]

    def _shown(self, frame, slot):
        if self._library.meets("raise", frame.pts):
            raise PyNvVCException("cuvidDecodePicture returned error 700")
        self._size = width, height = self._size or (frame.width, frame.height)
        planes = frame.reformat(width, height).to_ndarray().ravel()
        luma, chroma = np.split(planes, [width * height])
        data = np.concatenate([luma, chroma.reshape(2, -1).T.ravel()])
        data[-1] ^= self._library.meets("spoil", frame.pts)
        if slot == len(self._surfaces):
            self._surfaces.append(self._driver._allocate(data.size, "device"))
        surface = self._driver.blocks[self._surfaces[slot]].data
        self._stream.add(lambda: np.copyto(surface, data))
        stamp = frame.pts - 1 if self._library.meets("repeat", frame.pts) else frame.pts
        return DecodedFrame(self._surfaces[slot], width, height, stamp)

    def __del__(self):
        for pointer in self._surfaces:
            self._driver.blocks.pop(pointer).data.fill(POISON)


CLASSES = cudaVideoCodec, Pixel_Format, PyNvVCException, PacketData, CAIMemoryView, DecodedFrame, PyNvDecoder


class Library:
    """One installation. `fault` is "open", or ("drop" | "raise" | "spoil" | "repeat", a frame's index)."""

    def __init__(self, driver):
        self.driver, self.fault = driver, None

    def meets(self, kind, stamp):
        return self.fault == (kind, stamp - 1)

    def CreateDecoder(self, gpuid, codec, cudacontext, cudastream, usedevicememory):
        assert usedevicememory and self.driver.devices[cudacontext] == gpuid
        if self.fault == "open":
            raise PyNvVCException("Codec not supported on this GPU")
        return PyNvDecoder(self, codec, cudacontext, cudastream)

    def module(self):
        return SimpleNamespace(CreateDecoder=self.CreateDecoder, **{kind.__name__: kind for kind in CLASSES})
