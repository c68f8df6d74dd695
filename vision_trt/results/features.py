"""The keypoints of one image, and the matches between two."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from vision_trt.arrays import Array
from vision_trt.errors import InputError
from vision_trt.results.rows import row_numbers, set_rows, take
from vision_trt.results.table import html_table


@dataclass(frozen=True, eq=False, repr=False)
class Features:
    """Parallel arrays with one row per point, in pixels of the upright source image.

    Build one by hand to match another extractor's points:
    `Features(keypoints=xy, scores=scores, descriptors=descriptors, image_size=(width, height))`.
    """

    keypoints: Array  # (N, 2) float32: x, y
    scores: Array  # (N,) float32
    descriptors: Array  # (N, D) float32
    image_size: tuple[int, int]  # width, height
    tracker_id: Array | None = None  # (N,) int64
    trails: Array | None = None  # (N, T, 2) float32: the last T positions, oldest first; NaN before birth

    def __post_init__(self) -> None:
        set_rows(self, "keypoints", np.float32, (None, 2))
        count = len(self.keypoints)
        set_rows(self, "scores", np.float32, (count,))
        set_rows(self, "descriptors", np.float32, (count, None))
        set_rows(self, "tracker_id", np.int64, (count,))
        set_rows(self, "trails", np.float32, (count, None, 2))
        try:
            width, height = map(int, self.image_size)
        except (TypeError, ValueError, OverflowError):
            width = height = 0
        if min(width, height) < 1:
            raise InputError(f"Features.image_size is {self.image_size!r}; give (width, height) in pixels.")
        object.__setattr__(self, "image_size", (width, height))

    def outside(self, boxes_xyxy: Array) -> Features:
        """The points that lie in none of the (N, 4) boxes: `features.outside(found.xyxy)`."""
        x, y = self.keypoints.T
        inside = np.zeros(len(self), bool)
        for left, top, right, bottom in np.reshape(boxes_xyxy, (-1, 4)):
            inside |= (x >= left) & (x <= right) & (y >= top) & (y <= bottom)
        return self[~inside]

    def __len__(self) -> int:
        return len(self.keypoints)

    def __getitem__(self, index: Any) -> Features:
        rows = row_numbers(index, len(self))
        return Features(
            self.keypoints[rows],
            self.scores[rows],
            self.descriptors[rows],
            self.image_size,
            take(self.tracker_id, rows),
            take(self.trails, rows),
        )

    def __repr__(self) -> str:
        return f"Features({len(self)} points in {self.image_size[0]}x{self.image_size[1]})"

    def _repr_html_(self) -> str:
        return html_table(
            repr(self), keypoints=self.keypoints, scores=self.scores, tracker_id=self.tracker_id
        )


@dataclass(frozen=True, eq=False, repr=False)
class Matches:
    """Pairs of rows of two `Features`: `f0.keypoints[matches.indices[:, 0]]` are the points of the first."""

    indices: Array  # (M, 2) int64
    scores: Array  # (M,) float32, higher is better

    def __post_init__(self) -> None:
        set_rows(self, "indices", np.int64, (None, 2))
        set_rows(self, "scores", np.float32, (len(self.indices),))

    def points(self, first: Features, second: Features) -> tuple[Array, Array]:
        """The matched keypoints of each image, (M, 2), row for row."""
        if len(self) and (self.indices.max(axis=0) >= (len(first), len(second))).any():
            raise InputError(f"These matches are not of {first} and {second}; give those, in their order.")
        return first.keypoints[self.indices[:, 0]], second.keypoints[self.indices[:, 1]]

    def __len__(self) -> int:
        return len(self.indices)

    def __getitem__(self, index: Any) -> Matches:
        rows = row_numbers(index, len(self))
        return Matches(self.indices[rows], self.scores[rows])

    def __repr__(self) -> str:
        return f"Matches({len(self)} pairs)"

    def _repr_html_(self) -> str:
        return html_table(repr(self), indices=self.indices, scores=self.scores)
