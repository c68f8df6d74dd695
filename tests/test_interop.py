"""Against the real packages."""

import cv2
import numpy as np
import pytest

import vision_trt as vt
from tests.devices import need

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")


def found():
    masks = np.zeros((2, 40, 60), bool)
    masks[0, 5:15, 10:30] = masks[1, 20:40, 0:7] = True
    boxes, poses = [[10, 5, 30, 15], [0, 20, 7, 40]], np.arange(12).reshape(2, 2, 3)
    return vt.Detections(
        boxes, [0.9, 0.4], [2, 0], ["cat", "dog", "owl"], vt.Masks.from_arrays(masks, (60, 40)), poses, [7, 8]
    )


def test_detections_work_in_supervision_and_come_back_whole():
    supervision = need("supervision")
    theirs = vt.to_supervision(found())
    assert (theirs.area.tolist(), theirs["class_name"].tolist()) == ([200, 140], ["owl", "cat"])
    assert supervision.MaskAnnotator().annotate(np.zeros((40, 60, 3), np.uint8), theirs)[10, 20].any()
    back, expected = vt.from_supervision(theirs[theirs.confidence > 0.5]), found()[:1]
    for field in ("xyxy", "confidence", "class_id", "labels", "masks", "keypoints", "tracker_id"):
        np.testing.assert_array_equal(getattr(back, field), getattr(expected, field))


def test_empty_and_bare_detections_convert():
    supervision = need("supervision")
    assert len(vt.from_supervision(vt.to_supervision(found()[:0]))) == 0
    bare = vt.from_supervision(supervision.Detections(np.array([[1.0, 2, 3, 4]])), names=["thing"])
    assert (bare.labels, bare.confidence.tolist()) == (["thing"], [1])


def test_features_and_matches_are_opencvs_own():
    features = vt.Features([[3.5, 4], [20, 10]], [0.5, 0.25], np.eye(2), (32, 16))
    points, matches = vt.to_opencv(features), vt.to_opencv(vt.Matches([[1, 0]], [0.75]))
    assert cv2.KeyPoint_convert(points).tolist() == [[3.5, 4], [20, 10]] and points[1].response == 0.25
    assert [(m.queryIdx, m.trainIdx, m.distance) for m in matches] == [(1, 0, 0.25)]
    blank = np.zeros((16, 32, 3), np.uint8)
    assert cv2.drawMatches(blank, points, blank, points, matches, None)[:, 30].any()
    with pytest.raises(vt.InputError, match="give Features or Matches"):
        vt.to_opencv(found())
