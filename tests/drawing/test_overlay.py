import numpy as np
import pytest

import vision_trt as vt
from vision_trt.drawing import fonts, labels
from vision_trt.drawing.strokes import GREEN, PALETTE, RED


def blank(height=480, width=640):
    return np.zeros((height, width, 3), np.uint8)


def thing(box=(100, 100, 300, 400), name="cat", **extras):
    return vt.Detections([box], [0.9], [0], [name], **extras)


def points(xy, **extras):
    return vt.Features(xy, np.ones(len(xy)), np.ones((len(xy), 2)), (640, 480), **extras)


def test_a_box_and_its_label_are_drawn_in_place_on_a_copy():
    image = blank()
    image.flags.writeable = False
    drawn = vt.draw(image, "a user's result", None, thing())
    assert all(tuple(drawn[y, x]) == PALETTE[0] for x, y in [(100, 250), (300, 250), (200, 400)])
    assert not drawn[110:390, 110:290].any() and not drawn[:70].any()
    assert drawn[85:99, 100:140].any(axis=2).all()
    assert (drawn[85:99, 100:140] > 230).all(axis=2).any(), "white letters"


def test_labels_grow_with_the_image():
    box = (100, 400, 300, 450)
    heights = [
        vt.draw(blank(*size), thing(box))[:396].any(axis=(1, 2)).sum() for size in [(480, 640), (4320, 7680)]
    ]
    assert heights[0] >= 12 and heights[1] > 4 * heights[0]


@pytest.mark.parametrize("box", [(0, 0, 50, 50), (635, 0, 640, 9), (-90, -90, -50, -50), (1e12, 5, 1e13, 9)])
def test_a_label_at_the_edge_stays_whole(box):
    def letters(found):
        return (vt.draw(blank(), found)[..., 2] > 128).sum()

    assert letters(thing(box)) == letters(thing()) > 0


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("shape", [(1, 1), (2, 900, 1), (40, 30, 4)])
def test_any_image_and_empty_results_give_bgr(shape):
    results = thing(), thing()[:0], thing((np.nan,) * 4), points([]), points([[1, 1]], trails=[[[0, 0]]])[:0]
    assert vt.draw(np.zeros(shape, np.uint8), *results).shape == (*shape[:2], 3)


@pytest.mark.parametrize("image", [None, "a.jpg", np.zeros((9, 9, 3)), np.zeros((3, 9, 9), np.uint8)])
def test_other_images_are_refused(image):
    with pytest.raises(vt.InputError, match="uint8"):
        vt.draw(image, thing())


def test_a_mask_tints_just_its_pixels():
    mask = np.zeros((480, 640), bool)
    mask[150:350, 150:250] = np.tri(200, 100, dtype=bool)
    drawn = vt.draw(blank(), thing(masks=vt.Masks.from_arrays([mask], (640, 480))))
    assert np.array_equal(drawn[110:390, 110:290].any(axis=2), mask[110:390, 110:290])
    np.testing.assert_allclose(drawn[300, 160], np.multiply(PALETTE[0], 0.45), atol=1)


def test_bones_join_visible_keypoints_only():
    pose = np.zeros((1, 17, 3))
    pose[0, [5, 7, 9]] = [[150, 200, 0.9], [250, 200, 0.9], [250, 300, 0.1]]  # shoulder, elbow, wrist
    drawn = vt.draw(blank(), thing(keypoints=pose))
    assert drawn[200, 150:250].any(axis=1).all()
    assert not drawn[210:390, 110:290].any() and not drawn[:50].any()


def test_a_track_has_its_own_colour_and_its_id_in_the_label():
    first, same_colour = (vt.draw(blank(), thing(tracker_id=[i])) for i in (1, 1 + len(PALETTE)))
    assert tuple(first[250, 100]) == tuple(same_colour[250, 100]) == PALETTE[1]
    assert not np.array_equal(first, same_colour)


def test_a_trail_starts_where_its_point_was_born():
    trails = [[[np.nan, np.nan], [100, 50], [200, 50]], [[np.nan, np.nan], [np.nan, np.nan], [400, 300]]]
    drawn = vt.draw(blank(), points([[200, 50], [400, 300]], tracker_id=[1, 2], trails=trails)).any(axis=2)
    assert drawn[50, 100:200].all() and drawn[300, 400]
    drawn[45:56, 95:206] = drawn[295:306, 395:406] = False
    assert not drawn.any()


def test_matches_join_two_images_of_any_sizes_and_mark_inliers():
    f0, f1 = points([[10, 20], [10, 80]]), points([[30, 80], [30, 20]])
    pair = blank(100, 50), np.zeros((120, 70), np.uint8), f0, f1, vt.Matches([[0, 1], [1, 0]], [1, 1])
    drawn = vt.draw_matches(*pair, inliers=np.array([[1], [0]], np.uint8))
    assert drawn.shape == (120, 120, 3)
    assert (tuple(drawn[20, 80]), tuple(drawn[80, 80])) == (GREEN, RED)
    assert (drawn[20, 45].argmax(), drawn[80, 45].argmax()) == (1, 2)
    assert not vt.draw_matches(*pair[:4], vt.Matches([], []))[:, 20:70].any()
    with pytest.raises(vt.InputError, match="1 values for 2 matches"):
        vt.draw_matches(*pair, inliers=[True])


@pytest.mark.parametrize(
    ("one", "other"), [("ä", "ö"), ("кот", "дом"), ("γάτα", "ζώνη"), ("ườ", "ệạ"), ("אדם", "דלת")]
)
def test_letters_beyond_ascii_are_drawn_as_themselves(one, other):
    assert not np.array_equal(vt.draw(blank(), thing(name=one)), vt.draw(blank(), thing(name=other)))


def test_a_decomposed_accent_looks_like_the_composed_one():
    assert np.array_equal(vt.draw(blank(), thing(name="cafe\u0301")), vt.draw(blank(), thing(name="café")))


def test_letters_that_no_font_has_give_the_class_id_and_one_warning(monkeypatch, caplog):
    monkeypatch.setattr(fonts, "_font_files", list)
    drawn = [vt.draw(blank(), thing(name="行人")) for _ in range(2)]
    assert np.array_equal(drawn[0], vt.draw(blank(), thing(name="class 0")))
    assert caplog.text.count("fonts-noto-cjk") == 1


def test_a_long_label_is_shortened():
    assert labels.label_image("", "word\n" * 10_000, 0, 0.5, 20, RED).shape[1] < 640
