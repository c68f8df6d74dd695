"""Where an image lies on a network's canvas, and the way back."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Literal, TypeAlias

import numpy as np

from vision_trt.arrays import Array
from vision_trt.frames import Picture

Fit: TypeAlias = Literal["centre", "corner", "stretch"]
PAD_VALUE = 114


@dataclass(frozen=True)
class Letterbox:
    """Every pair is (x, y), in pixels."""

    source: tuple[int, int]
    canvas: tuple[int, int]
    scaled: tuple[int, int]
    offset: tuple[int, int]
    gain: tuple[float, float]

    @property
    def window(self) -> tuple[int, int, int, int]:
        """Left, top, width and height of the image on the canvas."""
        return *self.offset, *self.scaled

    def paint(self, picture: Picture, canvas: Array) -> None:
        """Fill `canvas`, (height, width, channels)."""
        left, top, width, height = self.window
        band = canvas[top : top + height]
        if height < self.canvas[1]:
            canvas[:top] = canvas[top + height :] = PAD_VALUE
        if width < self.canvas[0]:
            band[:, :left] = band[:, left + width :] = PAD_VALUE
        window = band[:, left : left + width]
        picture.resize_into(window if canvas.shape[2] == 3 else window[..., 0])

    def to_source(self, coordinates: Array) -> Array:
        """Points (..., 2) or boxes (..., 4) of the canvas, in the source image and clipped to it."""
        offset, gain, limit = self._inverse[:, : coordinates.shape[-1]]
        return np.minimum(np.maximum((coordinates - offset) / gain, 0), limit)  # type: ignore[no-any-return]

    @cached_property
    def _inverse(self) -> Array:
        return np.array([self.offset * 2, self.gain * 2, self.source * 2], np.float32)


@lru_cache(maxsize=256)
def letterbox(fit: Fit, source: tuple[int, int], canvas: tuple[int, int], stride: int = 0) -> Letterbox:
    """Each rounds as its reference does. With `stride`, the canvas shrinks to the multiple that fits."""
    (width, height), (full_width, full_height) = source, canvas
    ratio = min(full_width / width, full_height / height)
    if fit == "stretch":
        return Letterbox(source, canvas, canvas, (0, 0), (full_width / width, full_height / height))
    if fit == "corner":
        return Letterbox(
            source, canvas, (int(width * ratio) or 1, int(height * ratio) or 1), (0, 0), (ratio, ratio)
        )
    scaled = round(width * ratio) or 1, round(height * ratio) or 1
    if stride:
        canvas = scaled[0] + -scaled[0] % stride, scaled[1] + -scaled[1] % stride
    offset = (canvas[0] - scaled[0]) // 2, (canvas[1] - scaled[1]) // 2
    return Letterbox(source, canvas, scaled, offset, (scaled[0] / width, scaled[1] / height))
