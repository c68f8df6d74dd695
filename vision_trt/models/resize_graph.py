"""The graph that resizes a picture on a GPU, and the tables that steer it.

It knows nothing of layouts. It reads a picture's bytes through tables that give, for each row and each column
of the canvas, a few samples (taps) and their weights. So one engine serves every size, every stride and
rotation, and both BGR and NV12.
"""

from __future__ import annotations

from functools import lru_cache
from itertools import product
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from vision_trt.arrays import Array, Shape
from vision_trt.media.gpu_picture import Axis, Storage

if TYPE_CHECKING:
    import onnx

Window: TypeAlias = tuple[int, int, int, int]  # left, top, width, height

BYTES, CANVAS = "bytes", "canvas"
BILINEAR_TAPS, AREA_TAPS = 2, 4


def resize_graph(channels: int, taps: int, pad: int) -> onnx.ModelProto:
    """Each sample is converted before it is weighed, as if the whole picture had been."""
    from vision_trt.graph.builder import Graph

    g = Graph()
    # TensorRT cannot gather uint8. Halves hold every level exactly.
    levels = g.input(BYTES, np.uint8, ("size",)).cast(np.float16)
    rows = g.input("row_offsets", np.int32, (taps, 3, "height")).unsqueeze(3)
    columns = g.input("column_offsets", np.int32, (taps, 3, "width")).unsqueeze(2)
    row_weights = g.input("row_weights", np.float32, (taps, "height")).unsqueeze(2, 3)
    column_weights = g.input("column_weights", np.float32, (taps, "width")).unsqueeze(2)
    matrix = g.input("colours", np.float32, (4, channels))
    canvas: Any = pad + 0.5
    for y, x in product(range(taps), repeat=2):
        offsets = (rows[y, component] + columns[x, component] for component in range(3))
        a, b, c = (levels.take(offset, 0).cast(np.float32).unsqueeze(2) for offset in offsets)
        colour = (a * matrix[0] + b * matrix[1] + c * matrix[2] + matrix[3] + 0.5).op("Floor")
        canvas += (colour.op("Clip", 0.0, 255.0) - pad) * row_weights[y] * column_weights[x]
    g.output(CANVAS, canvas.op("Floor").cast(np.uint8), ("height", "width", channels))
    *_, to_bytes, renaming = nodes = g.model().graph.node
    to_bytes.output[0] = CANVAS  # TensorRT allows no step after a cast to uint8
    nodes.remove(renaming)
    return g.model()


def input_shapes(size: int, height: int, width: int, channels: int, taps: int) -> dict[str, Shape]:
    return {
        BYTES: (size,),
        "row_offsets": (taps, 3, height),
        "column_offsets": (taps, 3, width),
        "row_weights": (taps, height),
        "column_weights": (taps, width),
        "colours": (4, channels),
    }


@lru_cache(maxsize=64)
def tables(
    storage: Storage, height: int, width: int, channels: int, taps: int, window: Window
) -> dict[str, Array]:
    """Every input but the picture's bytes."""
    row_offsets, row_weights = _sampling(storage.rows, height, window[1], window[3], taps)
    column_offsets, column_weights = _sampling(storage.columns, width, window[0], window[2], taps)
    return {
        "row_offsets": row_offsets + np.array(storage.origins, np.int32)[:, None],
        "column_offsets": column_offsets,
        "row_weights": row_weights,
        "column_weights": column_weights,
        "colours": np.array(storage.to_bgr if channels == 3 else storage.to_gray, np.float32).T,
    }


def _sampling(axis: Axis, side: int, start: int, count: int, taps: int) -> tuple[Array, Array]:
    """Offsets in bytes, (taps, 3, side), and weights, (taps, side), which are 0 outside the window.

    A weight is the share of a box that a pixel covers. Bilinear sampling is that for a box one pixel wide.
    """
    places, shrink = np.arange(side) - start, axis.length / count
    box = 1 if taps == BILINEAR_TAPS else shrink
    begins = ((places + 0.5) * shrink - box / 2).clip(0, axis.length - box)
    pixels = begins.astype(int) + np.arange(taps)[:, None]
    covered = (np.minimum(pixels + 1, begins + box) - np.maximum(pixels, begins)).clip(0)
    weights = covered / box * ((places >= 0) & (places < count))
    pixels = np.minimum(pixels, axis.length - 1)[:, None]
    samples = (axis.length - 1 - pixels if axis.is_mirrored else pixels) // np.array(axis.sharing)[:, None]
    return (samples * np.array(axis.step_bytes)[:, None]).astype(np.int32), weights.astype(np.float32)
