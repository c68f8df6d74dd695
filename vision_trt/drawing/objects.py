"""Boxes, labels, masks and skeletons."""

import math

import cv2
import numpy as np

from vision_trt.arrays import Array
from vision_trt.drawing.labels import label_image
from vision_trt.drawing.strokes import PALETTE, Color, draw_dots, draw_lines, line_width, whole_pixels
from vision_trt.results.detections import Detections
from vision_trt.results.masks import MaskCrop

_MASK_OPACITY = 0.45
_VISIBLE_SCORE = 0.5  # of a pose keypoint
# Pairs of COCO's 17 keypoints: head and trunk, left limbs, right limbs.
_BONES: dict[Color, list[tuple[int, int]]] = {
    (80, 215, 60): [(0, 1), (0, 2), (1, 3), (2, 4), (3, 5), (4, 6), (5, 6), (5, 11), (6, 12), (11, 12)],
    (0, 165, 255): [(5, 7), (7, 9), (11, 13), (13, 15)],
    (230, 220, 30): [(6, 8), (8, 10), (12, 14), (14, 16)],
}


def draw_detections(image: Array, found: Detections) -> None:
    """Each track has its own colour; without tracks, each class."""
    # The most confident object is drawn last, on top.
    order = np.argsort(found.confidence, kind="stable")
    found = found[order[np.isfinite(found.xyxy[order]).all(axis=1)]]
    ids = found.class_id if found.tracker_id is None else found.tracker_id
    colors = [PALETTE[shade] for shade in (ids % len(PALETTE)).tolist()]
    boxes, width = whole_pixels(found.xyxy).tolist(), line_width(image)
    for crop, color in zip(found.masks.crops if found.masks else (), colors, strict=False):
        _tint(image, crop, color)
    for box, color in zip(boxes, colors, strict=True):
        cv2.rectangle(image, box[:2], box[2:], color, width)
    if found.keypoints is not None:
        _draw_poses(image, found.keypoints, width)
    size = round(9 + math.hypot(*image.shape[:2]) / 160)
    rows = zip(boxes, colors, found.labels, found.class_id.tolist(), found.confidence.tolist(), strict=True)
    for row, (box, color, label, class_id, score) in enumerate(rows):
        track = "" if found.tracker_id is None else f"#{found.tracker_id[row]}"
        tag = label_image(track, label, class_id, score, size, color)
        _paste_above(image, tag, box[0] - width // 2, box[1])


def _tint(image: Array, crop: MaskCrop, color: Color) -> None:
    region = image[crop.window]
    if region.size:
        mix = np.column_stack([np.eye(3) * (1 - _MASK_OPACITY), np.multiply(color, _MASK_OPACITY)])
        inside = crop.pixels[: region.shape[0], : region.shape[1]].view(np.uint8)
        cv2.copyTo(cv2.transform(region, mix), inside, region)


def _draw_poses(image: Array, keypoints: Array, width: int) -> None:
    points = np.where(keypoints[..., 2:] >= _VISIBLE_SCORE, keypoints[..., :2], np.nan)
    if points.shape[1] == 17:
        for color, pairs in _BONES.items():
            draw_lines(image, points[:, pairs].reshape(-1, 2, 2), color, width)
    draw_dots(image, points.reshape(-1, 2), (170, 40, 230), width + 1)


def _paste_above(image: Array, tag: Array, x: int, y: int) -> None:
    """Stand `tag` on (x, y), moved as far as it takes to lie inside the image."""
    height, width = min(len(tag), len(image)), min(tag.shape[1], image.shape[1])
    top, left = min(max(y - height, 0), len(image) - height), min(max(x, 0), image.shape[1] - width)
    image[top : top + height, left : left + width] = tag[:height, :width]
