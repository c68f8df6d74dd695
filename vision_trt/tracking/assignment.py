"""Pair two sets of boxes by overlap."""

import lap
import numpy as np

from vision_trt.arrays import Array


def box_iou(first: Array, second: Array) -> Array:
    """(N, M) from (N, 4) and (M, 4) corners."""
    a, b = np.ascontiguousarray(first.T)[:, :, None], np.ascontiguousarray(second.T, float)[:, None]
    sides = np.maximum(np.minimum(a[2:], b[2:]) - np.maximum(a[:2], b[:2]), 0)
    shared, a_sides, b_sides = sides[0] * sides[1], a[2:] - a[:2], b[2:] - b[:2]
    iou: Array = shared / np.maximum(a_sides[0] * a_sides[1] + b_sides[0] * b_sides[1] - shared, 1e-9)
    return iou


def best_pairs(overlap: Array, least: float, rows: Array, columns: Array) -> tuple[Array, Array]:
    """Among the rows and columns flagged, the pairs whose overlaps exceed `least` by the most in all."""
    rows, columns = rows.nonzero()[0], columns.nonzero()[0]
    if not (len(rows) and len(columns)):
        return rows[:0], columns[:0]
    # A pair below the bar costs what no pair does, so the solver needs no extra rows for leaving one out.
    cost = np.minimum(least - overlap.take(rows, axis=0).take(columns, axis=1), 0)
    chosen = lap.lapjv(cost, extend_cost=True, return_cost=False)[0]
    is_paired = (chosen >= 0) & (cost[np.arange(len(rows)), chosen] < 0)
    return rows[is_paired], columns[chosen[is_paired]]
