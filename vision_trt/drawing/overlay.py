"""Draw results over a copy of their image."""

from collections.abc import Callable
from typing import Any

import cv2
import numpy as np

from vision_trt.arrays import Array
from vision_trt.drawing.objects import draw_detections
from vision_trt.drawing.points import draw_features
from vision_trt.drawing.strokes import GREEN, RED, draw_dots, draw_lines, line_width
from vision_trt.errors import InputError
from vision_trt.results.detections import Detections
from vision_trt.results.features import Features, Matches

# Bottom layer first, so that points never hide a label.
_PAINTERS: dict[type, Callable[[Array, Any], None]] = {Features: draw_features, Detections: draw_detections}
_TO_BGR = {1: cv2.COLOR_GRAY2BGR, 4: cv2.COLOR_BGRA2BGR}


def draw(image: Array, *results: Any) -> Array:
    """A BGR copy of `image` with its `Detections` and `Features` drawn. Other results are passed over.

    `cv2.imwrite("out.jpg", vt.draw(image, detector(image)))`
    """
    canvas = _bgr_copy(image)
    for kind, paint in _PAINTERS.items():
        for result in results:
            if isinstance(result, kind):
                paint(canvas, result)
    return canvas


def draw_matches(
    image0: Array, image1: Array, f0: Features, f1: Features, matches: Matches, inliers: Array | None = None
) -> Array:
    """Two images side by side with a green line for each match, or a red one where `inliers` is false.

    `cv2.imwrite("out.jpg", vt.draw_matches(a, b, f0, f1, matches))`
    """
    good = np.ones(len(matches), bool) if inliers is None else np.ravel(inliers).astype(bool)
    if len(good) != len(matches):
        raise InputError(f"inliers has {len(good)} values for {len(matches)} matches; give one for each.")
    left, right = _bgr_copy(image0), _bgr_copy(image1)
    height, offset = max(len(left), len(right)), left.shape[1]
    canvas = np.zeros((height, offset + right.shape[1], 3), np.uint8)
    canvas[: len(left), :offset], canvas[: len(right), offset:] = left, right
    points0, points1 = f0.keypoints, f1.keypoints + np.array([offset, 0])
    lines = np.stack([points0[matches.indices[:, 0]], points1[matches.indices[:, 1]]], axis=1)
    width = max(1, line_width(canvas) // 3)
    draw_dots(canvas, np.concatenate([points0, points1]), (255, 200, 0), width)
    for chosen, color in ((~good, RED), (good, GREEN)):
        draw_lines(canvas, lines[chosen], color, width)
        draw_dots(canvas, lines[chosen].reshape(-1, 2), color, width + 1)
    return canvas


def _bgr_copy(image: Array) -> Array:
    if not isinstance(image, np.ndarray):
        raise InputError(f"Cannot draw on a {type(image).__name__}; give a uint8 array, as cv2.imread does.")
    pixels = np.atleast_3d(image)
    if pixels.shape[2:] not in ((1,), (3,), (4,)) or pixels.dtype != np.uint8 or not pixels.size:
        raise InputError(f"Cannot draw on {pixels.dtype} {np.shape(image)}; give uint8 gray, BGR or BGRA.")
    return pixels.copy() if pixels.shape[2] == 3 else cv2.cvtColor(pixels, _TO_BGR[pixels.shape[2]])
