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
