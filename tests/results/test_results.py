import base64
import re

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

import vision_trt as vt
from tests.devices import need


def three():
    masks = vt.Masks.from_arrays(np.eye(3, dtype=bool)[:, None].repeat(2, 1), (3, 2))
    return vt.Detections(
        np.arange(12).reshape(3, 4), [0.9, 0.2, 0.6], [1, 0, 7], ["cat", "dog"], masks, tracker_id=[4, 5, 6]
    )


def test_every_field_follows_an_index():
    found = three()[three().confidence > 0.5]
    assert (found.labels, found.tracker_id.tolist(), found.xyxy[:, 0].tolist()) == (
        ["dog", "7"],
        [4, 6],
        [0, 8],
    )
    assert np.asarray(found.masks)[:, 0].tolist() == [[True, False, False], [False, False, True]]
    assert [one.labels for one in three()] == [["dog"], ["cat"], ["7"]]
    assert (len(three()[1:]), len(three()[[]]), len(vt.Detections([], [], []))) == (2, 0, 0)
    assert repr(found) == "Detections(1 dog, 1 7; with masks, tracker_id)"


def test_arrays_that_are_not_parallel_are_refused():
    with pytest.raises(vt.InputError, match=r"confidence has shape \(2,\); expected \(1\)"):
        vt.Detections([[0, 0, 1, 1]], [0.5, 0.6], [0])


@given(arrays(bool, array_shapes(min_dims=2, max_dims=2, max_side=12)), st.sampled_from([1, 37]))
def test_a_mask_comes_back_whole_and_its_run_lengths_are_cocos(mask, scale):
    mask = mask.repeat(scale, 0).repeat(scale, 1)
    masks = vt.Masks.from_arrays([mask], mask.shape[::-1])
    np.testing.assert_array_equal(masks[0], mask)
    expected = need("pycocotools.mask").encode(np.asfortranarray(mask, np.uint8))
    assert masks.rle(0) == {"size": expected["size"], "counts": expected["counts"].decode()}


def test_results_show_as_tables_in_which_labels_stay_text():
    found = vt.Detections(np.ones((12, 4)) / 3, [0.5] * 12, [0] * 12, ["<b>"])
    html = found._repr_html_()
    assert html.count("<td>&lt;b&gt;</td><td>0.5</td><td>0.333, 0.333, 0.333, 0.333</td>") == 10
    assert html.endswith("<tr><td>...</td></tr></table>") and "tracker_id" not in html
    assert "<td>3, 4</td>" in vt.Matches([[3, 4]], [1])._repr_html_()
    assert "<td>1.5, 2</td>" in vt.Features([[1.5, 2]], [1], [[1]], (9, 9))._repr_html_()


def test_a_frame_and_a_view_show_a_picture_of_bounded_size():
    image = np.full((100, 4000, 3), 200, np.uint8)
    (frame,) = vt.Pipeline(objects=lambda frame: three(), note=lambda frame: "<i>").run(image)
    html = frame._repr_html_()
    assert "<td>dog</td>" in html and "&lt;i&gt;" in html
    plain = base64.b64decode(re.search(r'base64,([^"]*)', html)[1])
    box = vt.Detections([[1000, 10, 3000, 90]], [1], [0])
    plain, drawn = (
        cv2.imdecode(np.frombuffer(data, np.uint8), 1) for data in (plain, vt.view(image, box)._repr_jpeg_())
    )
    assert plain.shape == drawn.shape == (32, 1280, 3)
    assert (plain == 200).all() and (drawn != 200).any()
