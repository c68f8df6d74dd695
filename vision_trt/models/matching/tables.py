"""The two ends of a matcher's graph: padded points in, and each point's best partner out."""

import numpy as np

from vision_trt.graph.builder import Graph, Tensor
from vision_trt.models.matching.matcher import BACKWARD, FORWARD, SCORES


def both_sides(
    g: Graph, name: str, *tail: int, counts: tuple[str, str] = ("rows", "columns")
) -> list[Tensor]:
    return [
        g.input(f"{name}{side}", np.float32, ("batch", count, *tail)) for side, count in enumerate(counts)
    ]


def add_partners(table: Tensor, scores: Tensor, forward: Tensor, columns: str = "columns") -> None:
    """From `table` (B, N, M), and its rows' `scores` and best columns, (B, N)."""
    g = table.graph
    _, backward = table.transpose(0, 2, 1).topk(1, axis=2)  # ArgMax down the columns is far slower
    g.output(SCORES, scores, ("batch", "rows"))
    g.output(FORWARD, forward.cast(np.int32), ("batch", "rows"))
    g.output(BACKWARD, backward.squeeze(2).cast(np.int32), ("batch", columns))
