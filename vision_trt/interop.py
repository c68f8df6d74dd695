"""Results to and from `supervision`'s and OpenCV's types."""

from collections.abc import Sequence
from typing import Any, overload

import cv2
import numpy as np

from vision_trt.errors import InputError, import_extra
from vision_trt.results.detections import Detections
from vision_trt.results.features import Features, Matches
from vision_trt.results.masks import Masks

_KEYPOINT_DIAMETER = 8.0  # one cell of the descriptor map


def to_supervision(found: Detections) -> Any:
    """A `supervision.Detections` of copies, with full-size masks. Labels and poses go in its `data`."""
    supervision = import_extra("supervision", "supervision", "Converting detections")
    data = {"class_name": np.array(found.labels, str)}
    if found.keypoints is not None:
        data["keypoints"] = found.keypoints.copy()
    return supervision.Detections(
        xyxy=found.xyxy.copy(),
        mask=None if found.masks is None else np.asarray(found.masks),
        confidence=found.confidence.copy(),
        class_id=found.class_id.copy(),
        tracker_id=None if found.tracker_id is None else found.tracker_id.copy(),
        data=data,
    )


def from_supervision(found: Any, names: Sequence[str] | None = None) -> Detections:
    """Absent scores become 1 and absent classes 0. `names` defaults to the labels that `found` holds."""
    class_id = np.zeros(len(found), int) if found.class_id is None else np.array(found.class_id)
    if names is None:
        labels = dict(zip(class_id.tolist(), map(str, found.data.get("class_name", ())), strict=False))
        names = [labels.get(i, str(i)) for i in range(max(labels, default=-1) + 1)]
    keypoints = found.data.get("keypoints")
    return Detections(
        np.array(found.xyxy),
        np.ones(len(found)) if found.confidence is None else np.array(found.confidence),
        class_id,
        tuple(names),
        None if found.mask is None else Masks.from_arrays(found.mask, found.mask.shape[:0:-1]),
        None if keypoints is None else np.array(keypoints),
        None if found.tracker_id is None else np.array(found.tracker_id),
    )


@overload
def to_opencv(result: Features) -> list[cv2.KeyPoint]: ...
@overload
def to_opencv(result: Matches) -> list[cv2.DMatch]: ...
def to_opencv(result: Features | Matches) -> list[cv2.KeyPoint] | list[cv2.DMatch]:
    """`KeyPoint`s, whose response is the score, or `DMatch`es, whose distance is 1 less the score."""
    if isinstance(result, Features):
        points = zip(result.keypoints.tolist(), result.scores.tolist(), strict=True)
        return [cv2.KeyPoint(x, y, _KEYPOINT_DIAMETER, response=score) for (x, y), score in points]
    if isinstance(result, Matches):
        pairs = zip(result.indices.tolist(), result.scores.tolist(), strict=True)
        return [cv2.DMatch(first, second, 1 - score) for (first, second), score in pairs]
    raise InputError(f"A {type(result).__name__} has no OpenCV form; give Features or Matches.")
