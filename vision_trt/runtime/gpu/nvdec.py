"""NVIDIA's video decoder, through PyNvVideoCodec."""

import re
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from vision_trt.errors import DeviceError, InputError, import_extra
from vision_trt.runtime.gpu.cuda import Driver, Gpu
from vision_trt.runtime.gpu.device_array import DeviceArray
from vision_trt.runtime.gpu.pool import DevicePool
from vision_trt.runtime.gpu.stream import Stream


class Nvdec(NamedTuple):
    """One GPU's decoder."""

    api: Any
    gpu: Gpu


def find_nvdec(decoder: str) -> Nvdec | None:
    """What `cpu`, `nvdec` or `nvdec:N` names, checked to be there."""
    if decoder == "cpu":
        return None
    if not isinstance(decoder, str) or not re.fullmatch(r"nvdec(:\d+)?", decoder):
        raise InputError(f"decoder is {decoder!r}; give cpu, nvdec, or nvdec:N for GPU number N.")
    try:
        api = import_extra("PyNvVideoCodec", "nvdec", "Decoding with NVDEC")
    except RuntimeError as error:
        reason = str(error).partition("\n")[0]
        raise DeviceError(
            f"NVDEC cannot be loaded ({reason}). Install or update the NVIDIA driver, give a container "
            "NVIDIA_DRIVER_CAPABILITIES=compute,utility,video, or use the decoder cpu."
        ) from error
    driver = Driver()
    index = int(decoder.partition(":")[2] or driver.current_device() or 0)
    driver.check_has(index)
    return Nvdec(api, Gpu(index))


class Surface(NamedTuple):
    """An NV12 frame in the decoder's memory, which its next call writes over."""

    stamp: int
    pointer: int
    width: int
    height: int


class Session:
    """One stream being decoded. Its library's errors share no base narrower than `Exception`."""

    def __init__(self, nvdec: Nvdec, codec: str) -> None:
        self._api, self.gpu = nvdec
        self._codec = getattr(self._api.cudaVideoCodec, codec)
        self._pool = DevicePool(self.gpu)
        self._decoder: Any = None
        with self.gpu.current():
            self._stream = Stream(self.gpu)

    def decode(self, data: bytes, stamp: int = 0) -> list[Surface]:
        """The frames that are ready after this packet, in display order. Without data, all that are left."""
        packet = self._api.PacketData()
        if data:
            packet.bsl_data, packet.bsl, packet.pts = (
                np.frombuffer(data, np.uint8).ctypes.data,
                len(data),
                stamp,
            )
        with self.gpu.current():
            if self._decoder is None:
                self._decoder = self._api.CreateDecoder(
                    gpuid=self.gpu.index,
                    codec=self._codec,
                    cudacontext=self.gpu.handle,
                    cudastream=self._stream.handle,
                    usedevicememory=True,
                )
            return [self._surface(frame) for frame in self._decoder.Decode(packet)]

    def keep(self, surface: Surface) -> DeviceArray:
        """A copy that is the caller's: the rows of luma, then half as many of U and V by turns."""
        return self._pool.copy(surface.pointer, surface.width * surface.height * 3 // 2, self._stream.handle)

    def close(self) -> None:
        with suppress(DeviceError), self.gpu.current():  # a GPU that has failed must not stop the CPU
            self._stream.synchronize()
            self._decoder = None
            self._stream.close()

    def _surface(self, frame: Any) -> Surface:
        if frame.format != self._api.Pixel_Format.NV12:
            raise DeviceError(f"it gave {frame.format} frames")
        luma, chroma = frame.cuda()
        height, width = luma.shape[:2]
        if luma.stride[0] != width or chroma.dataptr != luma.dataptr + width * height:
            raise DeviceError("it gave frames with padded rows")
        return Surface(frame.getPTS(), luma.dataptr, width, height)
