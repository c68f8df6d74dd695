"""Masks from prototypes and coefficients, computed only inside each box."""

from functools import lru_cache

import numpy as np

from vision_trt.arrays import Array
from vision_trt.models.yolo.letterbox import Letterbox
from vision_trt.results.masks import MaskCrop, Masks


def box_masks(prototypes: Array, coefficients: Array, boxes_xyxy: Array, box: Letterbox) -> Masks:
    """`prototypes` (M, h, w) cover the canvas; `coefficients` are (N, M), and the boxes in source pixels."""
    across, down = _enlargements(box, (prototypes.shape[2], prototypes.shape[1]))
    crops = []
    for weights, (left, top, right, bottom) in zip(
        coefficients, np.ceil(boxes_xyxy).astype(int).tolist(), strict=True
    ):
        (rows, to_rows), (columns, to_columns) = _window(down, top, bottom), _window(across, left, right)
        logits = np.einsum("m,mhw->hw", weights, prototypes[:, rows, columns])
        crops.append(MaskCrop.pack(left, top, to_rows @ logits @ to_columns.T > 0))
    return Masks(tuple(crops), box.source)


def _window(enlargement: Array, start: int, stop: int) -> tuple[slice, Array]:
    """The cells that the pixels from `start` to `stop` draw on, and their weights."""
    if stop <= start:
        return slice(0, 0), enlargement[:0, :0]
    cells = slice(enlargement[start].nonzero()[0][0], enlargement[stop - 1].nonzero()[0][-1] + 1)
    return cells, enlargement[start:stop, cells]


@lru_cache(maxsize=16)
def _enlargements(box: Letterbox, cells: tuple[int, int]) -> list[Array]:
    """For x and y, the (source pixels, cells) matrix that cuts the padding off and enlarges bilinearly.

    As in the reference, the cells are first divided just finely enough for the cut to fall between them.
    """
    edges = [np.array([0, box.scaled[i]]) + box.offset[i] for i in (0, 1)]
    factor = next(
        (f for f in (1, 2) if not any((edges[i] * cells[i] * f % box.canvas[i]).any() for i in (0, 1))), 4
    )
    matrices = []
    for i in (0, 1):
        start, stop = np.rint(edges[i] * cells[i] * factor / box.canvas[i]).astype(int)
        fine = _resample(np.eye(cells[i], dtype=np.float32), cells[i] * factor)
        matrices.append(_resample(fine[min(start, len(fine) - 1) : max(stop, start + 1)], box.source[i]))
    return matrices


def _resample(rows: Array, count: int) -> Array:
    position = np.clip((np.arange(count) + 0.5) * len(rows) / count - 0.5, 0, len(rows) - 1)
    low = position.astype(int)
    share = (position - low).astype(np.float32)[:, None]
    return rows[low] * (1 - share) + rows[np.minimum(low + 1, len(rows) - 1)] * share  # type: ignore[no-any-return]
