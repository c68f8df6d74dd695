"""YOLO labels, as Ultralytics trains on them: a line an object, in fractions of the image's size."""

import cv2
import numpy as np

from vision_trt.arrays import Array
from vision_trt.frames import Frame
from vision_trt.outputs.names import Origin
from vision_trt.outputs.separate import FrameSink
from vision_trt.results.detections import Detections
from vision_trt.results.masks import MaskCrop

_VISIBLE_SCORE = 0.5


class YoloSink(FrameSink):
    title = "YOLO txt"

    def file_suffix(self, asked: str, origin: Origin) -> str:
        return asked if asked.lower() == ".txt" else ".txt"

    def content(self, frame: Frame, suffix: str) -> bytes:
        found, size = self.only_result(frame, Detections), np.array([frame.width, frame.height])
        corners = (found.xyxy.reshape(-1, 2, 2) / size).clip(0, 1)
        rows: Array | list[Array] = np.hstack([corners.mean(axis=1), corners[:, 1] - corners[:, 0]])
        if found.masks is not None:
            rows = [
                (_outline(crop, box) / size).ravel()
                for crop, box in zip(found.masks.crops, corners * size, strict=True)
            ]
        elif found.keypoints is not None and len(found):
            points = (found.keypoints[..., :2] / size).clip(0, 1)
            visibility = 2 * (found.keypoints[..., 2:] >= _VISIBLE_SCORE)
            rows = np.hstack([rows, np.dstack([points, visibility]).reshape(len(found), -1)])
        return "".join(
            f"{class_id} {' '.join(f'{value:g}' for value in row.round(6).tolist())}\n"
            for class_id, row in zip(found.class_id.tolist(), rows, strict=True)
        ).encode()


def _outline(crop: MaskCrop, corners: Array) -> Array:
    """One polygon round all of a mask's parts, which are joined by bridges of no width."""
    pixels = crop.pixels.view(np.uint8)
    contours = cv2.findContours(pixels, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0] if pixels.size else ()
    parts = sorted((contour[:, 0] for contour in contours if len(contour) > 2), key=len, reverse=True)
    if not parts:  # the mask is a dot or a line, which no polygon describes
        return corners[[[0, 0], [1, 0], [1, 1], [0, 1]], [0, 1]]
    polygon = parts[0]
    for part in parts[1:]:
        here = _nearest(polygon, part.mean(axis=0))
        loop = np.roll(part, -_nearest(part, polygon[here]), axis=0)
        polygon = np.concatenate([polygon[: here + 1], loop, loop[:1], polygon[here:]])
    return np.asarray(polygon + np.array([crop.left, crop.top]))


def _nearest(points: Array, point: Array) -> int:
    return int(np.square(points - point, dtype=float).sum(axis=1).argmin())
