"""Colours, and dots and lines drawn many at a time."""

import math
from typing import TypeAlias

import cv2
import numpy as np

from vision_trt.arrays import Array

Color: TypeAlias = tuple[int, int, int]  # BGR

GREEN: Color = (60, 230, 60)
RED: Color = (50, 50, 240)
# Neighbours differ in hue, because neighbouring ids tend to be in one picture.
PALETTE: tuple[Color, ...] = (
    (235, 110, 20),
    (0, 165, 255),
    (80, 215, 60),
    (170, 40, 230),
    (230, 220, 30),
    (45, 45, 225),
    (0, 235, 245),
    (230, 70, 140),
    (150, 235, 170),
    (190, 160, 255),
    (130, 130, 0),
    (30, 90, 165),
    (255, 200, 160),
)
_FRACTION_BITS = 4
_FAR_PIXELS = 2**20  # beyond any image, and within OpenCV's fixed-point range


def line_width(image: Array) -> int:
    """2 for VGA, 3 for 1080p and 6 for 4K."""
    return max(1, round(math.hypot(*image.shape[:2]) / 900 + 0.7))


def whole_pixels(points: Array, fraction_bits: int = 0) -> Array:
    """Finite coordinates as OpenCV's drawing takes them."""
    return np.asarray(np.rint(points.clip(-_FAR_PIXELS, _FAR_PIXELS) * 2**fraction_bits), np.int32)


def draw_lines(image: Array, lines: Array, color: Color, width: int) -> None:
    """`lines` is (N, T, 2): N paths of T points. A path with a NaN is left out."""
    paths = whole_pixels(lines[np.isfinite(lines).all(axis=(1, 2))], _FRACTION_BITS)
    cv2.polylines(image, list(paths), False, color, width, cv2.LINE_AA, _FRACTION_BITS)


def draw_dots(image: Array, points: Array, color: Color, radius: int) -> None:
    """`points` is (N, 2). A thick line of no length is a disc, so one call draws them all."""
    centers = whole_pixels(points[np.isfinite(points).all(axis=1)])
    cv2.polylines(image, list(np.stack([centers, centers], axis=1)), False, color, 2 * radius)
