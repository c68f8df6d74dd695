"""The host's last step: threshold, suppress, and map to the source image."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from vision_trt.arrays import Array
from vision_trt.models.yolo.description import BOXES, CLASSES, EXTRAS, PROTOTYPES, SCORES
from vision_trt.models.yolo.letterbox import Letterbox
from vision_trt.models.yolo.masks import box_masks
from vision_trt.models.yolo.nms import suppress
from vision_trt.results.detections import Detections


@dataclass(frozen=True)
class Filter:
    """Which candidates become detections."""

    confidence: float
    iou: float | None
    classes: list[int] | None
    max_detections: int
    masks: bool


def finish(
    outputs: Mapping[str, Array],
    row: int,
    box: Letterbox,
    keep: Filter,
    names: Sequence[str],
    keypoint_columns: int,
) -> Detections:
    """One image of a batch. Nothing in the result refers to `outputs`."""
    scores, classes, boxes = outputs[SCORES][row], outputs[CLASSES][row], outputs[BOXES][row]
    anchors = (scores > keep.confidence).nonzero()[0]
    if keep.classes is not None:
        anchors = anchors[np.isin(classes[anchors], keep.classes)]
    if keep.iou is None:
        order = np.argsort(-scores[anchors], kind="stable")
    else:
        order = suppress(boxes.take(anchors, 0), scores[anchors], classes[anchors], keep.iou)
    anchors = anchors[order[: keep.max_detections]]
    xyxy, masks, keypoints = box.to_source(boxes.take(anchors, 0)), None, None
    if keypoint_columns:
        extras = outputs[EXTRAS][row][anchors]
        points = extras.reshape(len(anchors), extras.shape[1] // keypoint_columns, keypoint_columns)
        visibility = points[..., 2:] if keypoint_columns == 3 else np.ones_like(points[..., :1])
        keypoints = np.concatenate([box.to_source(points[..., :2]), visibility], axis=2)
    elif keep.masks and PROTOTYPES in outputs:
        masks = box_masks(outputs[PROTOTYPES][row], outputs[EXTRAS][row][anchors], xyxy, box)
    found = Detections(xyxy, scores[anchors], classes[anchors], names, masks, keypoints)
    return found if masks is None else found[np.array([crop.bits.any() for crop in masks.crops], bool)]
