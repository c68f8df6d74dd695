"""The letterbox, suppression and masks, against values worked out independently."""

import cv2
import numpy as np
from hypothesis import example, given, settings
from hypothesis import strategies as st

from vision_trt.media.images import as_picture
from vision_trt.models.yolo.letterbox import letterbox
from vision_trt.models.yolo.masks import box_masks
from vision_trt.models.yolo.nms import suppress

sides = st.integers(1, 8000) | st.integers(1, 40)
canvases = st.sampled_from([(640, 640), (640, 384), (416, 416), (32, 96)])
fits = st.sampled_from(["centre", "corner", "stretch"])


@given(fits, st.tuples(sides, sides), canvases)
@example("centre", (1, 1), (640, 640))
@example("centre", (8000, 8000), (640, 640))
@example("centre", (8000, 1), (640, 640))
def test_the_inverse_undoes_the_letterbox(fit, source, canvas):
    box = letterbox(fit, source, canvas)
    offset, scaled, source = np.array(box.offset), np.array(box.scaled), np.array(source)
    assert (scaled >= 1).all() and (offset >= 0).all() and (offset + scaled <= canvas).all()
    ratio = min(canvas / source)
    if fit != "stretch":
        assert (np.abs(scaled - source * ratio) <= 1).all()
    if fit == "centre":
        assert set(canvas - scaled - 2 * offset) <= {0, 1}
    shares = np.array([[0, 0], [0.3, 0.8], [1, 1]])
    on_canvas = shares * (source * ratio if fit == "corner" else scaled) + offset
    np.testing.assert_allclose(box.to_source(on_canvas), shares * source, atol=1e-3)
    assert box.to_source(np.array([-1e4, -1e4, 1e5, 1e5])).tolist() == [0, 0, *source]


@settings(max_examples=40)
@given(fits, st.tuples(sides, st.integers(1, 300)), canvases, st.booleans())
@example("centre", (8000, 8000), (640, 640), False)
def test_painting_is_opencvs_resize_inside_a_gray_frame(fit, source, canvas, is_upright):
    source = source[::-1] if is_upright else source
    image = np.resize(np.arange(251, dtype=np.uint8), (*source[::-1], 3))
    box, painted = letterbox(fit, source, canvas), np.full((*canvas[::-1], 3), 7, np.uint8)
    box.paint(as_picture(image), painted)
    (left, top), (right, bottom) = box.offset, np.subtract(canvas, box.scaled) - box.offset
    expected = cv2.copyMakeBorder(
        cv2.resize(image, box.scaled), top, bottom, left, right, 0, value=(114,) * 3
    )
    np.testing.assert_array_equal(painted, expected)


def brute_force(boxes, scores, classes, threshold):
    def iou(a, b):
        common = max(min(a[2], b[2]) - max(a[0], b[0]), 0) * max(min(a[3], b[3]) - max(a[1], b[1]), 0)
        return common / ((a[2] - a[0]) * (a[3] - a[1]) + (b[2] - b[0]) * (b[3] - b[1]) - common)

    kept = []
    for i in sorted(range(len(boxes)), key=lambda i: -scores[i]):
        has_area = boxes[i][2] > boxes[i][0] and boxes[i][3] > boxes[i][1]
        if has_area and all(classes[i] != classes[k] or iou(boxes[i], boxes[k]) <= threshold for k in kept):
            kept.append(i)
    return kept


corner, length = st.integers(-60, 20), st.integers(0, 50)


@settings(max_examples=300)
@given(
    st.lists(
        st.tuples(corner, corner, length, length, st.integers(1, 20), st.sampled_from([0, 1, 2, 999])),
        max_size=40,
    ),
    st.sampled_from([0.0, 0.2137, 0.4513, 0.7071, 1.0]),
)
@example([(-50, -50, 50, 50, 2, 1), (-50, -50, 50, 50, 1, 0)], 0.4513)
def test_suppression_is_the_brute_force_one(rows, threshold):
    table = np.array(rows, np.float32).reshape(-1, 6)
    boxes = np.hstack([table[:, :2], table[:, :2] + table[:, 2:4]])
    scores, classes = table[:, 4] / 20, table[:, 5].astype(np.int32)
    assert suppress(boxes, scores, classes, threshold).tolist() == brute_force(
        boxes.tolist(), scores, classes, threshold
    )


def test_a_mask_is_the_enlarged_prototypes_inside_its_box():
    rng = np.random.default_rng(0)
    prototypes, weights = rng.normal(size=(4, 16, 16)).astype("f4"), rng.normal(size=(2, 4)).astype("f4")
    boxes = np.array([[10.2, 20.7, 150.5, 90.1], [5, 5, 5, 9]], np.float32)
    masks = box_masks(prototypes, weights, boxes, letterbox("centre", (200, 100), (64, 64)))
    whole = cv2.resize(np.tensordot(weights[0], prototypes, 1)[4:12], (200, 100)) > 0
    expected = np.zeros_like(whole)
    expected[21:91, 11:151] = whole[21:91, 11:151]
    np.testing.assert_array_equal(masks[0], expected)
    assert not masks[1].any()


def test_a_hundred_full_masks_of_a_4k_frame_are_compact():
    box = letterbox("centre", (3840, 2160), (64, 64))
    masks = box_masks(
        np.ones((1, 16, 16), "f4"), np.ones((2, 1), "f4"), np.array([[0, 0, 3840, 2160]] * 2), box
    )
    assert masks[1].all() and 50 * sum(crop.bits.nbytes for crop in masks.crops) < 105e6
