"""A video frame that was decoded on a GPU and is still there."""

import numpy as np
from av import VideoFrame

from vision_trt.arrays import Array
from vision_trt.frames import Picture
from vision_trt.media.gpu_picture import Axis, GpuPicture, Storage
from vision_trt.media.video_picture import Coding, Presentation, VideoPicture
from vision_trt.runtime.gpu.cuda import Gpu
from vision_trt.runtime.gpu.device_array import DeviceArray


class Nv12Format:
    """What a stream's frames share. NVDEC gives only their bytes, so it is taken from one of FFmpeg's."""

    def __init__(self, sample: VideoFrame, presentation: Presentation, coding: Coding) -> None:
        self._tags, self._presentation = (sample.colorspace, sample.color_range), presentation
        self._name = sample.format.name
        self.stored_size = width, height = sample.width, sample.height
        self.shown_size = presentation.size(sample)
        # Each chroma sample colours its four pixels, as in FFmpeg's conversion.
        down, across = Axis(height, (width,) * 3, (1, 2, 2)), Axis(width, (1, 2, 2), (1, 2, 2))
        rows, columns = (across, down) if presentation.transposed else (down, across)
        self.storage = Storage(
            (0, width * height, width * height + 1),
            rows._replace(is_mirrored=presentation.mirrors[1]),
            columns._replace(is_mirrored=presentation.mirrors[0]),
            tuple(map(tuple, coding.to_bgr.tolist())),
            ((coding.luma_gain, 0, 0, -coding.black * coding.luma_gain),),
        )

    def planar(self, data: Array) -> Array:
        """NV12 bytes as PyAV lays out a 4:2:0 frame: all of Y, of U and of V."""
        width, height = self.stored_size
        luma, chroma = np.split(data, [width * height])
        return np.concatenate([luma, chroma[::2], chroma[1::2]]).reshape(-1, width)

    def host_picture(self, data: Array) -> Picture:
        frame = VideoFrame.from_ndarray(self.planar(data), self._name)
        frame.colorspace, frame.color_range = self._tags
        return VideoPicture(frame, self._presentation)


class Nv12Picture(GpuPicture):
    """On the host it is the very picture that the CPU's decoder gives."""

    # With `pts`, all that is asked of a decoded frame. NVDEC does not tell of damage.
    key_frame = is_corrupt = False

    def __init__(self, gpu: Gpu, memory: DeviceArray, shared: Nv12Format, index: int) -> None:
        super().__init__(gpu, memory, shared.storage, *shared.shown_size)
        self.pts = index
        self._shared = shared

    def _from_bytes(self, data: Array) -> Picture:
        return self._shared.host_picture(data)
