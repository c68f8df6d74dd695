"""From SuperPoint's dense maps to its best K points, as graph nodes with no data-dependent shape."""

import numpy as np

from vision_trt.graph.builder import Tensor
from vision_trt.models.superpoint.description import CELL, DESCRIPTORS, KEYPOINTS, SCORES, Description

_RADIUS = _BORDER = 4
_BLOCK = 4  # points that survive suppression lie further apart, so a block of this side holds one at most
_TOPK_LIMIT = 3840  # TensorRT's
_SPREAD_LEVELS = 5  # of the quadtree: squares of 8 to 128 pixels


def score_map(cells: Tensor, *, are_logits: bool) -> Tensor:
    """(B, 64 or 65, h, w) to (B, 1, 8h, 8w). The 65th channel stands for no point."""
    chances = cells.op("Softmax", axis=1) if are_logits else cells
    return chances[:, : CELL * CELL].op("DepthToSpace", blocksize=CELL)


def add_points(scores: Tensor, dense: Tensor, allowed: Tensor, threshold: Tensor, d: Description) -> None:
    """Add the outputs: rows in falling order of merit, and then rows of score 0 where points run out.

    `scores` is (B, 1, H, W), `dense` (B, D, H/8, W/8), `allowed` (B, >=H, >=W) and `threshold` (B, 1).
    """
    g, count = scores.graph, d.max_keypoints
    height, width = scores.size(2), scores.size(3)
    inner = allowed.unsqueeze(1).op(
        "Slice", [_BORDER] * 2, g.sizes(height - _BORDER, width - _BORDER), [2, 3]
    )
    usable = inner.op("Pad", [0, 0, _BORDER, _BORDER] * 2) > 0
    peaks = g.where(_suppressed(scores) & usable & (scores > threshold.unsqueeze(2, 3)), scores, 0)

    blocks = _pooled(peaks, _BLOCK)
    merits, block = _best((_spread(blocks) if d.spread else blocks).reshape(0, -1), count)
    across = width / _BLOCK
    corner = block / across * (width * _BLOCK) + _remainder(block, across) * _BLOCK
    down, right = np.divmod(np.arange(_BLOCK * _BLOCK), _BLOCK)
    pixels = corner.unsqueeze(2) + (width * down + right).unsqueeze(0, 1)  # (B, K, 16)
    values = peaks.reshape(0, -1).take_along(pixels.reshape(0, -1), 1).reshape(0, count, _BLOCK * _BLOCK)
    pixel = pixels.take_along(values.argmax(2, keepdims=True), 2)  # (B, K, 1)
    xy = g.concat([_remainder(pixel, width), pixel / width], 2).cast(np.float32)

    batch = d.batch or "batch"
    g.output(KEYPOINTS, xy, (batch, count, 2))
    g.output(SCORES, g.where(merits > 0, values.max(2), 0) if d.spread else merits, (batch, count))
    g.output(DESCRIPTORS, _sampled(dense, xy, d.sampling), (batch, count, d.descriptor_width))


def unit(vectors: Tensor, axis: int) -> Tensor:
    """In float32: SuperPoint's sums of squares reach 9e6, and fp16 ends at 65504."""
    return vectors * _inverse_length(vectors, axis)


def _inverse_length(vectors: Tensor, axis: int) -> Tensor:
    squares = vectors.reduce("ReduceSumSquare", [axis], keepdims=True)
    return (squares + 1e-24).op("Sqrt").op("Reciprocal")


def _suppressed(scores: Tensor) -> Tensor:
    """Where the local maxima are, and twice more those of what lies clear of them."""
    kept = scores.equals(_nearby_max(scores))
    for _ in range(2):
        taken = _nearby_max(kept.cast(np.float32)) > 0
        rest = scores.graph.where(taken, 0, scores)
        kept = kept | (rest.equals(_nearby_max(rest)) & ~taken)
    return kept


def _nearby_max(x: Tensor) -> Tensor:
    side = 2 * _RADIUS + 1
    x = x.op("MaxPool", kernel_shape=[1, side], pads=[0, _RADIUS] * 2)
    return x.op("MaxPool", kernel_shape=[side, 1], pads=[_RADIUS, 0] * 2)


def _pooled(x: Tensor, side: int) -> Tensor:
    return x.op("MaxPool", kernel_shape=[side] * 2, strides=[side] * 2)


def _spread(blocks: Tensor) -> Tensor:
    """A point's score plus the number of quadtree squares that it leads, so large squares come first."""
    g, merits = blocks.graph, blocks
    largest = 2**_SPREAD_LEVELS
    # So that part squares count. ONNX Runtime 1.23 would fold a padding of zeros into the pool, and fail.
    best = blocks.op("Pad", [0] * 6 + [largest - 1] * 2, -1.0)
    for level in range(1, _SPREAD_LEVELS + 1):
        best = _pooled(best, 2)
        enlarged = best.op("Resize", None, [1.0, 1.0, 2.0**level, 2.0**level], mode="nearest")
        leaders = enlarged.op("Slice", [0, 0], g.sizes(blocks.size(2), blocks.size(3)), [2, 3])
        merits = merits + blocks.equals(leaders).cast(np.float32)
    return g.where(blocks > 0, merits, 0)


def _best(merits: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """TopK of (B, N) for any count, even past N: rows that do not exist have merit 0."""
    g, last = merits.graph, merits.size(1) - 1
    merits = merits.op("Pad", [0, 0, 0, count])
    passes: list[tuple[Tensor, Tensor]] = []
    for done in range(0, count, _TOPK_LIMIT):
        if passes:
            values, indices = passes[-1]
            merits = merits.op("ScatterElements", indices, values * 0 - 1, axis=1)
        passes.append(merits.topk(min(count - done, _TOPK_LIMIT), axis=1))
    values, indices = (g.concat(parts, 1) for parts in zip(*passes, strict=True))
    return values, indices.op("Min", last)


def _sampled(dense: Tensor, xy: Tensor, sampling: str | None) -> Tensor:
    """Bilinear samples of the unit descriptors. Only the four cells around each point are normalised."""
    g = dense.graph
    cells = g.sizes(dense.size(3), dense.size(2)).cast(np.float32)
    centre = (CELL - 1) / 2
    per_pixel = 1 / CELL if sampling == "centres" else (cells - 1) / (cells * CELL - centre - 1)
    position = ((xy - centre) * per_pixel).unsqueeze(2)  # (B, K, 1, 2), in cells
    # The border keeps every point inside the grid; the bounds are for the rows that hold none.
    first = position.op("Floor").op("Min", cells - 2).op("Max", 0.0)
    around = first + [[0, 0], [1, 0], [0, 1], [1, 1]]  # noqa: RUF005 (a sum)
    weights = (1 - (around - position).op("Abs")).reduce("ReduceProd", [3], keepdims=True)
    index = around.cast(np.int64)
    rows = dense.reshape(0, 0, -1).transpose(0, 2, 1)
    corners = rows.op(
        "GatherND", index[..., 1:] * dense.size(3) + index[..., :1], batch_dims=1
    )  # (B, K, 4, D)
    mixture = (weights * _inverse_length(corners, 3)).transpose(0, 1, 3, 2) @ corners
    return unit(mixture.squeeze(2), 2)


def _remainder(x: Tensor, divisor: Tensor) -> Tensor:
    return x - x / divisor * divisor
