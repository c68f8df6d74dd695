from dataclasses import replace

import numpy as np
import pytest

import vision_trt as vt
from tests.models.superpoint.reference import texture
from vision_trt.tracking.points import PointFilter

NAMES = "person", "car"


def seen(size=(200, 100), **places):
    """Points a, b, c... at these places. Each letter has a descriptor of its own."""
    descriptors = np.eye(8)[[ord(letter) - ord("a") for letter in places]]
    return vt.Features(np.reshape(list(places.values()), (-1, 2)), np.ones(len(places)), descriptors, size)


def ids(tracker, *frames):
    return [tracker.update(features).tracker_id.tolist() for features in frames]


def test_ids_follow_points_in_any_order_and_trails_hold_their_past(device):
    with vt.PointTracker(trail=3, device=device) as tracker:
        first = tracker.update(seen(a=(10, 10), b=(50, 50)))
        second = tracker.update(seen(c=(90, 9), b=(52, 50), a=(12, 10)))
        third = tracker.update(seen(a=(14, 10), c=(92, 9)))
    assert [f.tracker_id.tolist() for f in (first, second, third)] == [[1, 2], [3, 2, 1], [1, 3]]
    np.testing.assert_array_equal(
        third.trails, [[(10, 10), (12, 10), (14, 10)], [(np.nan,) * 2, (90, 9), (92, 9)]]
    )
    assert np.isnan(first.trails[:, :2]).all()


@pytest.mark.parametrize(("gap", "expected"), [(2, [1]), (3, [2])])
def test_a_track_outlasts_only_a_short_gap(gap, expected):
    frames = seen(a=(10, 10)), *[seen()] * gap, seen(a=(11, 10))
    assert ids(vt.PointTracker(lost_frames=2), *frames)[-1] == expected


def test_a_point_is_sought_where_it_was_heading():
    frames = seen(a=(0, 9)), seen(a=(15, 9)), seen(a=(45, 9)), seen(), seen(a=(105, 9)), seen(a=(10, 90))
    assert ids(vt.PointTracker(), *frames) == [[1], [1], [1], [], [1], [2]]


def test_a_leap_needs_a_closer_likeness_unless_the_whole_scene_leaps():
    def blurred(features):  # each descriptor moves by 0.55
        return replace(features, descriptors=features.descriptors + 0.62 * np.eye(8)[7])

    start = seen(a=(10, 10), b=(60, 10), c=(110, 10))
    assert ids(vt.PointTracker(), start, blurred(seen(a=(11, 10), b=(60, 10), c=(125, 10))))[1] == [1, 2, 4]
    assert ids(vt.PointTracker(), start, blurred(seen(a=(25, 10), b=(75, 10), c=(125, 10))))[1] == [1, 2, 3]
    assert ids(vt.PointTracker(), start, seen(a=(11, 10), b=(60, 10), c=(125, 10)))[1] == [1, 2, 3]


def test_another_size_or_a_reset_starts_again():
    tracker = vt.PointTracker()
    assert ids(tracker, seen(), seen(a=(1, 1)), seen((50, 50), a=(1, 1))) == [[], [1], [2]]
    tracker.reset()
    assert ids(tracker, seen((50, 50), b=(9, 9), a=(1, 1))) == [[1, 2]]


def test_memory_stays_bounded_when_nothing_matches():
    tracker, rng = vt.PointTracker(lost_frames=1000), np.random.default_rng(0)
    for _ in range(50):
        last = tracker.update(vt.Features(np.ones((40, 2)), np.ones(40), rng.normal(size=(40, 64)), (9, 9)))
    assert last.tracker_id.max() == 2000 and len(tracker._tracks._rows["id"]) == 60


def test_each_source_of_a_pipeline_has_its_own_tracks():
    image = texture(140, 220)
    views = [image[:, 3 * i : 200 + 3 * i] for i in range(4)]
    with vt.SuperPoint("superpoint-lite") as extractor, vt.PointTracker(extractor) as tracker:
        frames = list(vt.Pipeline(points=tracker).run([iter(views), iter(views)]))
    one, other = (frame["points"] for frame in frames if frame.index == 3)
    assert one.tracker_id.tolist() == other.tracker_id.tolist()
    moves = one.trails[:, -1] - one.trails[:, -4]
    assert np.isfinite(moves).mean() > 0.3 and np.nanmedian(moves, axis=0).tolist() == [-9, 0]


@pytest.mark.parametrize("stage", [PointFilter, vt.PointTracker])
@pytest.mark.parametrize("ignore", ["car", [1]])
def test_points_in_the_boxes_of_chosen_classes_are_dropped(stage, ignore):
    image, boxes = (
        texture(120, 160),
        vt.Detections([[0, 0, 40, 120], [80, 0, 160, 60]], [1, 1], [0, 1], NAMES),
    )
    with vt.SuperPoint("superpoint-lite") as extractor:
        every = extractor(image).keypoints.tolist()
        (frame,) = vt.Pipeline(objects=lambda frame: boxes, points=stage(extractor, ignore=ignore)).run(image)
    expected = [[x, y] for x, y in every if x < 80 or y > 60]
    assert frame["points"].keypoints.tolist() == expected and len(expected) < len(every)


def test_mistakes_are_named():
    nothing = vt.Detections([], [], [], NAMES)
    with pytest.raises(vt.InputError, match="no class 'cat'"):
        vt.PointTracker(ignore="cat").update(seen(), nothing)
    with pytest.raises(vt.InputError, match="needs detections"):
        vt.PointTracker(ignore="car").update(seen())
    with pytest.raises(vt.InputError, match="not a str"):
        vt.PointTracker("superpoint")
    with pytest.raises(vt.InputError, match="needs its extractor"):
        vt.Pipeline(points=vt.PointTracker())
