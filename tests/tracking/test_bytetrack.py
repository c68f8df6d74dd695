import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import vision_trt as vt
from vision_trt.stages import BatchModel, Tracker
from vision_trt.tracking import kalman
from vision_trt.tracking.assignment import best_pairs, box_iou


def boxes(*lefts, score=0.9, class_id=0, **extras):
    xyxy = [[x, 100, x + 40, 200] for x in lefts]
    return vt.Detections(xyxy, np.full(len(lefts), score), np.full(len(lefts), class_id), **extras)


def ids(tracker, found, seconds=None):
    return tracker.update(found, seconds).tracker_id.tolist()


def test_objects_keep_their_ids_as_they_cross():
    tracker = vt.ByteTrack()
    for step in range(41):
        lefts = [step * 10, 405 - step * 10]
        flip = (-1) ** step
        assert ids(tracker, boxes(*lefts[::flip])) == [1, 2][::flip]


def test_weak_boxes_continue_tracks_and_start_none():
    tracker = vt.ByteTrack()
    tracker.update(boxes(0))
    assert all(ids(tracker, boxes(step, 300, score=0.15)) == [1] for step in range(50))
    assert ids(tracker, boxes(50, score=0.05)) == []


@pytest.mark.parametrize(("score", "second"), [(0.9, [1]), (0.35, [1]), (0.28, [])])
def test_a_new_object_gets_its_id_on_its_second_frame_if_score_times_iou_allows(score, second):
    tracker = vt.ByteTrack()
    tracker.update(boxes(500)[:0])
    tracker.update(boxes(500))  # a false alarm uses no id
    assert [ids(tracker, boxes(0, score=score)) for _ in range(2)] == [[], second]


@pytest.mark.parametrize(("hidden_seconds", "expected"), [(0.8, [1]), (1.3, [2])])
@pytest.mark.parametrize("rate", [10, 60])
def test_a_hidden_object_is_awaited_for_a_second_at_any_frame_rate(rate, hidden_seconds, expected):
    tracker = vt.ByteTrack()
    for frame in range(3 * rate):
        seconds = frame / rate
        last = ids(tracker, boxes() if 1 <= seconds < 1 + hidden_seconds else boxes(100 * seconds), seconds)
    assert last == expected


def test_dropped_frames_are_bridged_by_their_timestamps():
    frames = [*range(20), 30, 31, 45, 46]
    timed, untimed = vt.ByteTrack(), vt.ByteTrack()
    assert all(ids(timed, boxes(8 * frame), frame / 30) == [1] for frame in frames)
    assert [ids(untimed, boxes(8 * frame)) for frame in frames][-1] != [1]


def test_tracks_last_through_a_time_lapse_but_not_an_outage():
    lapse, stream = vt.ByteTrack(), vt.ByteTrack()
    assert all(ids(lapse, boxes(0), 5.0 * frame) == [1] for frame in range(5))
    assert [ids(stream, boxes(0), t) for t in (0, 0.1, 0.2, 600, 600.1, 0)] == [[1], [1], [1], [], [2], [2]]


def test_a_track_keeps_its_class():
    tracker = vt.ByteTrack()
    assert [ids(tracker, boxes(0, class_id=c)) for c in (2, 2, 7, 2, 7, 7)] == [[1], [1], [], [1], [], [2]]


def test_masks_and_keypoints_follow_their_rows():
    tracker = vt.ByteTrack()
    tracker.update(boxes(0, 200))
    masks = vt.Masks.from_arrays(np.eye(3, dtype=bool)[:, None], (3, 1))
    points = np.arange(9).reshape(3, 1, 3)
    tracked = tracker.update(boxes(200, 400, 0, masks=masks, keypoints=points, names=["cat"]))
    assert (tracked.tracker_id.tolist(), tracked.labels) == ([2, 1], ["cat", "cat"])
    assert np.asarray(tracked.masks)[:, 0].tolist() == [[1, 0, 0], [0, 0, 1]]
    assert tracked.keypoints[:, 0, 0].tolist() == [0, 6]


@pytest.mark.filterwarnings("error")
def test_boxes_without_area_or_with_nan_disturb_nothing():
    tracker = vt.ByteTrack()
    found = vt.Detections([[0, 0, 9, 9], [5, 5, 5, 5], [np.nan, 0, 1, 1], [9, 9, 3, 3]], [0.9] * 4, [0] * 4)
    assert [ids(tracker, found) for _ in range(3)][-1] == [1]


def test_ended_tracks_are_forgotten():
    tracker = vt.ByteTrack()
    for frame in range(600):
        last = ids(tracker, boxes(100 * (frame // 3)))
    assert last == [200]
    assert tracker._tracks._state.shape[1] <= 12
    tracker.reset()
    assert ids(tracker, boxes(0)) == [1]


class Detector:
    batch, streams, confidence = 4, 2, 0.5

    def predict(self, pictures, confidence):
        return [confidence] * len(pictures)


def test_as_a_stage_it_asks_for_weak_boxes_and_follows_each_feed_apart():
    stage, frame = vt.ByteTrack(Detector()), vt.Frame("a", 0, 0.0, None, None)
    assert isinstance(stage, Tracker) and isinstance(stage.model, BatchModel)
    assert (stage.model.predict(["a"]), stage.model.batch, stage.model.streams) == ([0.1], 4, 2)
    assert [stage.follow()(boxes(x), frame).tracker_id.tolist() for x in (0, 300)] == [[1], [1]]
    assert len(stage.follow()(boxes(0, score=0.4), frame)) == 0
    assert vt.ByteTrack(Detector(), confidence=0.05).model.predict(["a"]) == [0.05]


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: vt.ByteTrack("yolo.onnx"), "vt.YOLO"),
        (lambda: vt.ByteTrack(confidence=25), "confidence is 25"),
        (lambda: vt.ByteTrack().model, "needs its detector"),
        (lambda: vt.ByteTrack().update([boxes(0)]), "not a list"),
        (lambda: vt.ByteTrack().update(boxes(0), float("nan")), "time_seconds"),
    ],
)
def test_mistakes_are_named(mistake, message):
    with pytest.raises(vt.InputError, match=message):
        mistake()


def test_the_filter_equals_the_textbook_eight_by_eight_one():
    def std(height, weight, aspect):
        return [weight * height, weight * height, aspect, weight * height]

    random = np.random.default_rng(0)
    mean = np.array([50, 80, 0.5, 100, 0, 0, 0, 0])
    covariance = np.diag(np.square(std(100, 0.1, 1e-2) + std(100, 1 / 16, 1e-5)))
    state, observe = kalman.start(kalman.measure(np.array([[25, 30, 75, 130]]))), np.eye(4, 8)
    for steps in (1, 3, 0.5, 1):
        motion = np.eye(8) + steps * np.eye(8, k=4)
        noise = steps * np.diag(np.square(std(mean[3], 1 / 20, 1e-2) + std(mean[3], 1 / 160, 1e-5)))
        mean, covariance = motion @ mean, motion @ covariance @ motion.T + noise
        seen = mean[:4] * random.uniform(0.9, 1.1, 4)
        spread = observe @ covariance @ observe.T + np.diag(np.square(std(mean[3], 1 / 20, 0.1)))
        gain = covariance @ observe.T @ np.linalg.inv(spread)
        mean, covariance = mean + gain @ (seen - mean[:4]), covariance - gain @ spread @ gain.T
        state = kalman.correct(kalman.predict(state, steps), seen[None])
        np.testing.assert_allclose(state[:2].ravel(), mean, atol=1e-9)


@given(st.integers(0, 4), st.integers(0, 4), st.integers(0, 999))
def test_pairs_are_the_best_that_brute_force_finds(height, width, seed):
    overlap = np.random.default_rng(seed).random((height, width))
    rows, columns = best_pairs(overlap, 0.5, np.ones(height, bool), np.ones(width, bool))
    gains = np.pad(np.maximum(overlap - 0.5, 0), ((0, 4 - height), (0, 4 - width)))
    best = max(gains[range(4), order].sum() for order in itertools.permutations(range(4)))
    assert (overlap[rows, columns] - 0.5).sum() == pytest.approx(best)


def test_iou_of_known_boxes():
    others = np.array([[0, 0, 2, 2], [1, 1, 3, 3], [5, 5, 6, 6]])
    np.testing.assert_allclose(box_iou(others[:1], others), [[1, 1 / 7, 0]])


@pytest.mark.slow
def test_pets09_scores_as_well_as_ultralytics(testdata):
    import motmetrics

    truth = np.loadtxt(testdata / "pets09/gt.txt", delimiter=",")
    truth, events = truth[truth[:, 6] != 0], motmetrics.MOTAccumulator(auto_id=True)
    with vt.YOLO(testdata / "models/yolov8n.onnx", device="cpu", classes=["person"]) as detector:
        for frame in vt.Pipeline(people=vt.ByteTrack(detector)).run(testdata / "pets09/vtest.avi"):
            rows, found = truth[truth[:, 0] == frame.index + 1], frame["people"]
            iou = box_iou(np.hstack([rows[:, 2:4], rows[:, 2:4] + rows[:, 4:6]]), found.xyxy)
            events.update(rows[:, 1].astype(int), found.tracker_id, np.where(iou < 0.5, np.nan, 1 - iou))
    scores = motmetrics.metrics.create().compute(events, metrics=["mota", "idf1", "num_switches"]).iloc[0]
    print(scores)
    assert scores.mota >= 0.775 - 0.01
    assert scores.idf1 >= 0.725 - 0.01
