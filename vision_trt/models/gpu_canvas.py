"""Fit pictures that are on a GPU to a network's canvas, without a visit to the host."""

from __future__ import annotations

from collections.abc import Sequence
from typing import cast

from vision_trt.frames import Picture
from vision_trt.media.gpu_picture import GpuPicture
from vision_trt.models.base import Placement, cached_graph
from vision_trt.models.engines import Engines
from vision_trt.models.resize_graph import (
    AREA_TAPS,
    BILINEAR_TAPS,
    BYTES,
    CANVAS,
    Window,
    input_shapes,
    resize_graph,
    tables,
)
from vision_trt.runtime.engine import Engine, Run
from vision_trt.runtime.gpu.cuda import Gpu
from vision_trt.runtime.gpu.device_array import DeviceArray

# A profile for each, so that working memory follows the pictures that come: BGR of 1080p, 4K and 8K.
_MOST_BYTES = (2**23, 2**25, 2**27)


class GpuCanvas:
    """Canvases of up to `largest` (height, width), with 1 or 3 `channels`. Its engine is built on first use.

    Each comes within one level of `cv2.resize` of the picture's BGR or gray image: bilinear, or with
    `averages` by areas where it shrinks.
    """

    def __init__(
        self,
        placement: Placement,
        largest: tuple[int, int],
        channels: int,
        pad: int = 0,
        averages: bool = False,
    ) -> None:
        self._streams, self._largest, self._channels = placement.streams, largest, channels
        self._pad, self._averages = pad, averages
        self._is_on_one_gpu = placement.device != "cpu" and "," not in placement.device
        self._engines: Engines[tuple[int, int]] = Engines()  # by context and taps

    def takes(self, picture: Picture, engine: Engine, size: tuple[int, int]) -> bool:
        """Whether `engine` can have this picture at `size`, (width, height), without a download."""
        return (
            self._is_on_one_gpu
            and isinstance(picture, GpuPicture)
            and picture.gpu.handle == engine.gpu.handle
            and picture.memory.nbytes <= _MOST_BYTES[-1]
            and self._taps(picture, *size) > 0
        )

    def paint(
        self, run: Run, name: str, pictures: Sequence[Picture], windows: Sequence[Window] | None = None
    ) -> dict[str, DeviceArray]:
        """Fill input `name` with pictures that it `takes`, and return the `sources` of `run.execute`.

        Each fills its window, by default the whole canvas.
        """
        canvases = run.device_input(name)
        height, width = canvases.shape[1:3]
        for row, picture in enumerate(cast(Sequence[GpuPicture], pictures)):
            window = windows[row] if windows else (0, 0, width, height)
            taps = self._taps(picture, *window[2:])
            shapes = input_shapes(picture.memory.nbytes, height, width, self._channels, taps)
            with self.engine_for(picture.gpu, taps).lease(shapes) as painting:
                for table, values in tables(
                    picture.storage, height, width, self._channels, taps, window
                ).items():
                    painting.inputs[table][...] = values
                painting.execute({BYTES: picture.memory}, {CANVAS: canvases[row : row + 1]})
        return {name: canvases}

    def engine_for(self, gpu: Gpu, taps: int) -> Engine:
        return self._engines.get((gpu.handle, taps), lambda _: self._open(gpu, taps))

    def close(self) -> None:
        self._engines.close()

    def _taps(self, picture: GpuPicture, width: int, height: int) -> int:
        """0 if an area has more pixels than the graph reads, or one side grows while the other shrinks."""
        if not self._averages or width * height >= picture.width * picture.height:
            return BILINEAR_TAPS
        shrinks = picture.storage.columns.length / width, picture.storage.rows.length / height
        return AREA_TAPS if all(1 <= shrink <= AREA_TAPS - 1 for shrink in shrinks) else 0

    def _open(self, gpu: Gpu, taps: int) -> Engine:
        options = self._channels, taps, self._pad
        network = cached_graph("the resize graph", options, lambda: (resize_graph(*options), {}))
        profiles = []
        for most in _MOST_BYTES:
            sizes = (1, 1, 1), (most * 3 // 4, *self._largest), (most, *self._largest)
            ranges = [input_shapes(*size, self._channels, taps) for size in sizes]
            profiles.append({name: [shapes[name] for shapes in ranges] for name in ranges[0]})
        with gpu.current():  # an engine lives in the context that it finds
            return Engine(network, device=f"cuda:{gpu.index}", streams=self._streams, profiles=profiles)
