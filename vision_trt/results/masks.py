"""Instance masks, stored as one bit per pixel inside each box."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, overload

import numpy as np

from vision_trt.arrays import Array
from vision_trt.results.rows import row_numbers


@dataclass(frozen=True, eq=False, slots=True)
class MaskCrop:
    """One mask's pixels inside a rectangle; it is empty outside."""

    left: int
    top: int
    width: int
    bits: Array  # (height, ceil(width / 8)) uint8

    @classmethod
    def pack(cls, left: int, top: int, pixels: Array) -> MaskCrop:
        return cls(left, top, pixels.shape[1], np.packbits(pixels, axis=1))

    @property
    def pixels(self) -> Array:
        """(height, width) bool."""
        return np.unpackbits(self.bits, axis=1, count=self.width).view(bool)

    @property
    def window(self) -> tuple[slice, slice]:
        """Where `pixels` lies in the image: `image[crop.window]`."""
        return slice(self.top, self.top + len(self.bits)), slice(self.left, self.left + self.width)


@dataclass(frozen=True, eq=False, repr=False)
class Masks:
    """The masks of one image.

    `masks[i]` is a full-size boolean image and `np.asarray(masks)` is all of them, (N, height, width).
    `masks.crops[i]` gives the same pixels without that memory.
    """

    crops: tuple[MaskCrop, ...]
    image_size: tuple[int, int]  # width, height

    @classmethod
    def from_arrays(cls, masks: Iterable[Array], image_size: tuple[int, int]) -> Masks:
        """From full-size boolean images."""
        crops = []
        for mask in masks:
            rows, columns = np.flatnonzero(mask.any(axis=1)), np.flatnonzero(mask.any(axis=0))
            top, bottom, left, right = (*rows[[0, -1]], *columns[[0, -1]]) if len(rows) else (0, 0, 0, 0)
            crops.append(MaskCrop.pack(int(left), int(top), mask[top : bottom + 1, left : right + 1] != 0))
        return cls(tuple(crops), image_size)

    @property
    def shape(self) -> tuple[int, int, int]:
        return len(self), self.image_size[1], self.image_size[0]

    def rle(self, index: int) -> dict[str, Any]:
        """One mask in COCO's compressed run-length form."""
        crop, (width, height) = self.crops[index], self.image_size
        columns = np.pad(crop.pixels.T, ((0, 0), (1, 1)))
        x, y = np.divmod(np.flatnonzero(columns[:, 1:] != columns[:, :-1]), columns.shape[1] - 1)
        # A run that leaves the bottom of one column and enters the top of the next has no edge there.
        edges, repeats = np.unique((x + crop.left) * height + y + crop.top, return_counts=True)
        edges = edges[(repeats == 1) & (edges < width * height)]
        runs = np.diff(edges, prepend=0, append=width * height)
        return {"size": [height, width], "counts": _run_text(runs)}

    def __len__(self) -> int:
        return len(self.crops)

    def __iter__(self) -> Iterator[Array]:
        return (self[index] for index in range(len(self)))

    @overload
    def __getitem__(self, index: int) -> Array: ...
    @overload
    def __getitem__(self, index: slice | Array | list[int]) -> Masks: ...
    def __getitem__(self, index: Any) -> Array | Masks:
        if not isinstance(index, int | np.integer):
            return Masks(tuple(self.crops[row] for row in row_numbers(index, len(self))), self.image_size)
        mask = np.zeros(self.shape[1:], bool)
        mask[self.crops[index].window] = self.crops[index].pixels
        return mask

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        masks = np.zeros(self.shape, dtype or bool)
        for mask, crop in zip(masks, self.crops, strict=True):
            mask[crop.window] = crop.pixels
        return masks

    def __repr__(self) -> str:
        return f"Masks({len(self)} of {self.image_size[0]}x{self.image_size[1]})"


def _run_text(runs: Array) -> str:
    """COCO's text: each run less the one two before it, in signed groups of 5 bits, low group first."""
    deltas = runs.copy()
    deltas[3:] -= runs[1:-2]
    shifted = deltas[:, None] >> np.arange(0, 35, 5)
    continues = (shifted < -16) | (shifted > 15)
    written = np.ones_like(continues)
    written[:, 1:] = continues[:, :-1]
    characters = (shifted & 31) + 32 * continues + 48
    return str(characters[written].astype(np.uint8).tobytes().decode("ascii"))
