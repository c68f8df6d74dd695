"""What a detector's file shows of itself: the evidence from which its layout is told."""

import ast
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from vision_trt.arrays import Array

_PYRAMIDS = ((8, 16, 32), (8, 16, 32, 64), (4, 8, 16, 32), (16, 32))


@dataclass(frozen=True)
class Signature:
    """`outputs` are the network's answers to one image of noise, each with a batch axis of 1."""

    size: tuple[int, int]  # height, width
    outputs: Mapping[str, Array]
    metadata: Mapping[str, Any]
    class_count: int | None  # where the file or the user names the classes
    operators: frozenset[str] | None  # None for an engine

    def named(self, rank: int) -> list[str]:
        """The outputs with this many axes."""
        return [name for name, array in self.outputs.items() if array.ndim == rank]

    @property
    def head(self) -> str | None:
        """The one output with three axes. Others beside it are prototypes or raw levels."""
        names = self.named(3)
        return names[0] if len(names) == 1 and not self.named(2) else None

    @property
    def prototypes(self) -> str | None:
        cells = self.size[0] // 4, self.size[1] // 4
        return next((name for name in self.named(4) if self.outputs[name].shape[2:] == cells), None)

    @property
    def mask_count(self) -> int:
        return 0 if self.prototypes is None else int(self.outputs[self.prototypes].shape[1])

    def strides(self, anchors: int, per_cell: int = 1) -> tuple[int, ...] | None:
        """Of the feature pyramid that has this many anchors."""
        height, width = self.size
        counts = {strides: sum((height // s) * (width // s) for s in strides) for strides in _PYRAMIDS}
        return next((strides for strides, cells in counts.items() if cells * per_cell == anchors), None)


def parsed_metadata(metadata: Mapping[str, Any]) -> dict[str, Any]:
    """Ultralytics stores Python literals as text in ONNX files, and JSON in engines."""

    def literal(value: Any) -> Any:
        try:
            return ast.literal_eval(value) if isinstance(value, str) else value
        except (ValueError, SyntaxError, TypeError, RecursionError):
            return value

    return {key: literal(value) for key, value in metadata.items()}


def are_scores(values: Array) -> bool:
    return bool(values.size and values.min() > -1e-3 and values.max() < 1 + 1e-3)  # sigmoids are approximate


def are_corners(boxes: Array) -> bool:
    """Whether (..., 4) boxes from all over the image are corners. Half of all widths are below their x."""
    return bool(np.mean((boxes[..., 2] >= boxes[..., 0]) & (boxes[..., 3] >= boxes[..., 1])) > 0.9)
