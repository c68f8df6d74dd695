"""Non-maximum suppression."""

import cv2
import numpy as np

from vision_trt.arrays import Array

MAX_CANDIDATES = 30000  # the best of them; the work grows with the square


def suppress(boxes_xyxy: Array, scores: Array, class_ids: Array, iou: float) -> Array:
    """The rows, best first, that overlap no better kept box of their class by more than `iou`.

    Scores must be positive. Boxes without area are dropped.
    """
    if not len(scores):
        return np.empty(0, np.intp)
    boxes = boxes_xyxy.astype(np.float64)
    # Each class gets a strip of its own, wide enough for boxes that start left of the canvas too.
    spacing = np.fmax.reduce(boxes, axis=None) - np.fmin.reduce(boxes, axis=None) + 1
    boxes[:, 2:] -= boxes[:, :2]
    boxes[:, 0] += class_ids * spacing
    solid_scores = scores * (np.minimum(boxes[:, 2], boxes[:, 3]) > 0)
    kept = cv2.dnn.NMSBoxes(boxes.tolist(), solid_scores.tolist(), 0.0, iou, top_k=MAX_CANDIDATES)
    return np.asarray(kept, np.intp)
