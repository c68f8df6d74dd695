"""The host's part: an image into its canvas, and an engine's rows into `Features`."""

from collections.abc import Mapping
from typing import Any

import cv2
import numpy as np

from vision_trt.arrays import Array
from vision_trt.errors import InputError
from vision_trt.frames import Picture
from vision_trt.media.images import as_picture
from vision_trt.models.superpoint.description import Description
from vision_trt.results.features import Features


def as_mask(mask: Any) -> Array:
    """(height, width) uint8, not 0 where points may lie."""
    pixels = mask if isinstance(mask, np.ndarray) else as_picture(mask).gray()
    if pixels.ndim == 3 and pixels.shape[2] in (1, 3):
        pixels = pixels.max(axis=2)
    if pixels.ndim != 2 or pixels.dtype.kind not in "biuf":
        raise InputError(f"The mask is {pixels.dtype} {pixels.shape}; give (height, width), 0 where to skip.")
    return np.asarray(pixels != 0).view(np.uint8)


def check_mask(mask: Array, picture: Picture) -> None:
    if mask.shape != (picture.height, picture.width):
        raise InputError(
            f"The mask is {mask.shape[1]}x{mask.shape[0]} and the image {picture.width}x{picture.height}; "
            "give a mask of the image's size."
        )


def paint(pixels: Array, canvas: Array, shrinking: int = cv2.INTER_AREA) -> None:
    """Areas are averaged by default, since aliasing makes false corners."""
    if pixels.shape == canvas.shape:
        canvas[...] = pixels
    else:
        method = shrinking if canvas.size < pixels.size else cv2.INTER_LINEAR
        cv2.resize(pixels, canvas.shape[::-1], dst=canvas, interpolation=method)


def no_points(picture: Picture, d: Description) -> Features:
    empty = np.empty((0, d.descriptor_width))
    return Features(empty[:, :2], empty[:, 0], empty, (picture.width, picture.height))


def finish(
    outputs: Mapping[str, Array],
    row: int,
    canvas: tuple[int, int],
    picture: Picture,
    d: Description,
    threshold: float,
    count: int,
    mask: Array | None,
) -> Features:
    xy, scores, descriptors = (outputs[name][row] for name in d.outputs)
    size = picture.width, picture.height
    is_resized = canvas[::-1] != size
    if is_resized:
        xy = ((xy + 0.5) * np.divide(size, canvas[::-1]) - 0.5).clip(0, np.subtract(size, 1))
    rows: Any = slice(min(count, np.count_nonzero(scores > 0)))
    # Our graph has chosen already, but for the edges of a resized mask.
    if d.sampling is None or (is_resized and mask is not None):
        kept = scores > threshold
        if mask is not None:
            x, y = np.rint(xy).astype(int).clip(0, np.subtract(size, 1)).T
            kept &= mask[y, x] > 0
        rows = np.flatnonzero(kept)
        rows = (rows if d.sampling else rows[np.argsort(-scores[rows], kind="stable")])[:count]
    descriptors = descriptors.T if d.descriptors_first else descriptors
    xy, scores, descriptors = (x[rows].astype(np.float32, order="C") for x in (xy, scores, descriptors))
    return Features(xy, scores, descriptors, size)
