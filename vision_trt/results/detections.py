"""The objects found in one image."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from vision_trt.arrays import Array
from vision_trt.errors import InputError
from vision_trt.results.masks import Masks
from vision_trt.results.rows import row_numbers, set_rows, take
from vision_trt.results.table import html_table


@dataclass(frozen=True, eq=False, repr=False)
class Detections:
    """Parallel arrays with one row per object, in pixels of the upright source image.

    Index it as an array: `found[found.confidence > 0.5]`.
    """

    xyxy: Array  # (N, 4) float32: left, top, right, bottom
    confidence: Array  # (N,) float32
    class_id: Array  # (N,) int64
    names: Sequence[str] = ()  # the model's classes, by id
    masks: Masks | None = None
    keypoints: Array | None = None  # (N, K, 3) float32: x, y, score
    tracker_id: Array | None = None  # (N,) int64

    def __post_init__(self) -> None:
        set_rows(self, "xyxy", np.float32, (None, 4))
        count = len(self.xyxy)
        set_rows(self, "confidence", np.float32, (count,))
        set_rows(self, "class_id", np.int64, (count,))
        set_rows(self, "keypoints", np.float32, (count, None, 3))
        set_rows(self, "tracker_id", np.int64, (count,))
        if self.masks is not None and len(self.masks) != count:
            raise InputError(f"Detections has {len(self.masks)} masks for {count} boxes; give one for each.")

    @property
    def labels(self) -> list[str]:
        """Each object's class name, or its class id as text where the model has no name for it."""
        return [self.names[i] if 0 <= i < len(self.names) else str(i) for i in self.class_id.tolist()]

    def __len__(self) -> int:
        return len(self.xyxy)

    def __iter__(self) -> Iterator[Detections]:
        return (self[row] for row in range(len(self)))

    def __getitem__(self, index: Any) -> Detections:
        rows = row_numbers(index, len(self))
        return Detections(
            self.xyxy[rows],
            self.confidence[rows],
            self.class_id[rows],
            self.names,
            take(self.masks, rows),
            take(self.keypoints, rows),
            take(self.tracker_id, rows),
        )

    def __repr__(self) -> str:
        counts = ", ".join(f"{count} {label}" for label, count in Counter(self.labels).most_common())
        extras = [name for name in ("masks", "keypoints", "tracker_id") if getattr(self, name) is not None]
        return f"Detections({counts or 'none'}{'; with ' if extras else ''}{', '.join(extras)})"

    def _repr_html_(self) -> str:
        columns = {"label": self.labels, "confidence": self.confidence, "xyxy": self.xyxy}
        return html_table(repr(self), **columns, tracker_id=self.tracker_id)
