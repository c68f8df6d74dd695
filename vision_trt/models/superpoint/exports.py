"""Understand someone's export of SuperPoint from its answers to one image."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

import cv2
import numpy as np

from vision_trt.arrays import Array
from vision_trt.errors import ModelError
from vision_trt.models.superpoint.description import CELL
from vision_trt.runtime.engine import Engine


@dataclass(frozen=True)
class Dense:
    scores: str
    kind: Literal["logits", "cells", "pixels"]  # (B, 65, h, w); the same after softmax; (B, [1,] H, W)
    descriptors: str
    width: int


@dataclass(frozen=True)
class Sparse:
    outputs: tuple[str, str, str]  # keypoints, scores, descriptors
    descriptors_first: bool
    width: int
    count: int | None  # None where it depends on the image


def study(engine: Engine, name: str, usual: tuple[int, ...]) -> Dense | Sparse:
    """`usual` is the height and width to try, where they are free."""
    (input_name, spec), *others = engine.inputs.items()
    if others or len(spec.shape) != 4 or spec.shape[1] not in (1, 3, -1) or spec.dtype.kind != "f":
        raise ModelError(
            f"{name} is {engine}; a SuperPoint takes one float input, (batch, 1, height, width)."
        )
    _, channels, height, width = (a if a > 0 else b for a, b in zip(spec.shape, (1, 1, *usual), strict=True))
    tiles = np.random.default_rng(0).random((height // 12 + 1, width // 12 + 1))
    gray = cv2.resize(tiles, (width, height), interpolation=cv2.INTER_NEAREST)  # full of corners
    images = np.tile(gray.astype(spec.dtype), (max(spec.shape[0], 1), channels, 1, 1))
    outputs = {key: array[0] for key, array in engine({input_name: images}).items() if array.ndim > 1}
    found = _sparse(outputs, engine, name, height, width) or _dense(outputs, height // CELL, width // CELL)
    if found is None:
        raise ModelError(
            f"{name} is {engine}, not a SuperPoint. That gives logits (B, 65, H/8, W/8) or scores (B, H, W) "
            "with descriptors (B, D, H/8, W/8); or keypoints (B, K, 2), scores (B, K) and "
            "descriptors (B, K, D)."
        )
    return found


def _one(names: list[str], *hints: str) -> str | None:
    """Where shapes leave several outputs open, their names decide."""
    if len(names) > 1:
        names = [name for name in names if any(hint in name.lower() for hint in hints)]
    return names[0] if len(names) == 1 else None


def _dense(outputs: Mapping[str, Array], rows: int, columns: int) -> Dense | None:
    kinds: dict[str, Literal["logits", "cells", "pixels"]] = {}
    grids = [name for name, x in outputs.items() if x.shape[1:] == (rows, columns)]
    for name, x in outputs.items():
        are_chances = x.size and x.min() >= 0 and x.max() <= 1
        if name in grids and len(x) in (64, 65) and are_chances:
            kinds[name] = "cells"
        elif name in grids and len(x) == 65:
            kinds[name] = "logits"
        elif x.shape[-2:] == (rows * CELL, columns * CELL) and x.shape[:-2] in ((), (1,)):
            # Some exports mark their border with -1.
            kinds |= {name: "pixels"} if x.min() >= -1 and x.max() <= 1 else {}
    scores = _one(list(kinds), "score", "semi", "prob", "heat", "logit")
    descriptors = _one([name for name in grids if name != scores], "desc")
    if scores is None or descriptors is None:
        return None
    return Dense(scores, kinds[scores], descriptors, len(outputs[descriptors]))


def _sparse(
    outputs: Mapping[str, Array], engine: Engine, name: str, height: int, width: int
) -> Sparse | None:
    points = _one([key for key, x in outputs.items() if x.shape[1:] == (2,)], "point", "kpt")
    if points is None:
        return None
    xy = outputs[points]
    floats = {key: x for key, x in outputs.items() if x.dtype.kind == "f" and key != points}
    scores = _one([key for key, x in floats.items() if x.shape == (len(xy),)], "score")
    descriptors = _one([key for key, x in floats.items() if x.ndim == 2 and len(xy) in x.shape], "desc")
    if scores is None or descriptors is None:
        return None
    if len(xy) and (xy.max() <= 1 or (xy > (width, height)).any()):
        raise ModelError(
            f"The keypoints of {name} are not x, y in pixels. Export them so, or give its weights."
        )
    table = floats[descriptors].astype(np.float32)
    is_first = len(table) != len(xy)
    if table.shape[0] == table.shape[1]:  # descriptors have length 1
        is_first = bool(np.linalg.norm(table, axis=0).std() < np.linalg.norm(table, axis=1).std())
    count = engine.outputs[points].shape[1]
    return Sparse(
        (points, scores, descriptors),
        is_first,
        table.shape[0 if is_first else 1],
        count if count > 0 else None,
    )
