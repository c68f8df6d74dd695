import itertools
import json
import subprocess
import sys
import threading
import time

import cv2
import numpy as np
import pytest

import vision_trt as vt
from tests.clips import number_in, numbered_image, write_clip
from tests.tiny_models import scene, tiny_detector
from vision_trt.frames import Feed
from vision_trt.media.images import as_picture


class Numbers:
    """A user's model: reads each frame's number, at an uneven pace, and records its batches."""

    def __init__(self, batch=4, streams=3, fails_at=None, error=ZeroDivisionError):
        self.batch, self.streams, self.fails_at, self.error = batch, streams, fails_at, error
        self.batches = []

    def predict(self, pictures):
        numbers = [number_in(picture.bgr()) for picture in pictures]
        self.batches.append(numbers)
        time.sleep(0.002 * (numbers[0] % 3))
        if self.fails_at in numbers:
            raise self.error("It is too odd.")
        return numbers


class Camera(Feed):
    """Gives `count` frames, each only when pulled, and then stalls."""

    kind = "live"

    def __init__(self, name, count):
        self.name, self.count, self.pulled = name, count, 0

    def frames(self, stop):
        for index in range(self.count):
            self.pulled += 1
            yield vt.Frame(self.name, index, index / 30, as_picture(numbered_image(index)), self)
        stop.wait()


def numbered(count):
    return (numbered_image(number % 4096) for number in range(count))


@pytest.fixture(autouse=True)
def _no_thread_is_left():
    before = set(threading.enumerate())
    yield
    assert [
        thread.name for thread in set(threading.enumerate()) - before if thread.name.startswith("vt-")
    ] == []


def test_a_video_gives_each_frames_own_detections_in_order(device, tmp_path):
    cells = [(i % 3, i // 3 % 2) for i in range(40)]
    clip = write_clip(tmp_path / "in.mp4", [scene(red=cell) for cell in cells], rate=20)
    with vt.YOLO(tiny_detector(tmp_path / "m.onnx"), device=device) as detector:
        frames = list(vt.Pipeline(objects=detector).run(clip, outputs=tmp_path / "out.jsonl"))
    assert [(f.source, f.index, round(f.time_seconds * 20)) for f in frames] == [
        (str(clip), i, i) for i in range(40)
    ]
    assert [tuple(f["objects"].xyxy[0, :2] / 32) for f in frames] == cells
    lines = [json.loads(line) for line in (tmp_path / "out.jsonl").read_text().splitlines()]
    assert [line["detections"][0]["box"][0] for line in lines] == [32 * x for x, _ in cells]


def test_many_sources_share_batches_and_each_keeps_its_order(tmp_path):
    clips = [
        write_clip(tmp_path / f"{k}.mp4", [numbered_image(10 * k + i) for i in range(5)]) for k in range(20)
    ]
    model, seen = Numbers(batch=8), {}
    for frame in vt.Pipeline(number=model).run(clips):
        seen.setdefault(frame.source, []).append(frame["number"])
    assert seen == {str(clip): list(range(10 * k, 10 * k + 5)) for k, clip in enumerate(clips)}
    assert any(len({number // 10 for number in batch}) > 1 for batch in model.batches)
    assert max(map(len, model.batches)) <= 8


def test_stages_see_those_before_them_and_trackers_have_one_state_per_source():
    class Total:
        model = Numbers(batch=2)

        def follow(self):
            numbers = []
            return lambda number, frame: numbers.append(number) or sum(numbers)

    pipeline = vt.Pipeline(number=Numbers(), seen=lambda frame: list(frame.results), total=Total())
    frames = list(pipeline.run([numbered(4), numbered(3)]))
    assert sorted((f["number"], f["total"]) for f in frames) == [
        (0, 0),
        (0, 0),
        (1, 1),
        (1, 1),
        (2, 3),
        (2, 3),
        (3, 6),
    ]
    assert frames[0]["seen"] == ["number"]


def test_a_slow_consumer_holds_the_source_back():
    made = itertools.count()
    frames = vt.Pipeline(number=Numbers(batch=4, streams=2)).run(
        numbered_image(next(made)) for _ in range(999)
    )
    next(frames)
    time.sleep(0.3)
    assert next(made) <= 4 * (2 + 2) + 2
    frames.close()


def test_a_stalled_camera_holds_up_no_other_and_frames_are_pulled_late():
    stalled, moving = Camera("stalled", 1), Camera("moving", 99)
    for frame in vt.Pipeline(number=Numbers(batch=8)).run([stalled, moving]):
        if frame.source == "moving":
            time.sleep(0.005)
            assert frame["number"] == frame.index >= moving.pulled - 2
            if frame.index == 20:
                break


def raising_source():
    yield from numbered(7)
    raise ZeroDivisionError


@pytest.mark.parametrize(
    ("stage", "source"),
    [
        (Numbers(batch=1, fails_at=7), numbered),
        (Numbers(), lambda count: raising_source()),
        (lambda frame: 1 / (frame.index - 7), numbered),
    ],
)
def test_an_error_in_any_stage_reaches_the_caller_after_the_frames_before_it(stage, source):
    indices = []
    with pytest.raises(ZeroDivisionError):
        indices.extend(frame.index for frame in vt.Pipeline(stage=stage).run(source(99), on_error=print))
    assert indices == list(range(7))


def test_leaving_the_loop_stops_every_thread(tmp_path):
    clip = write_clip(tmp_path / "in.mp4", 200)
    for frame in vt.Pipeline(number=Numbers()).run([clip, numbered(10**9)], outputs=tmp_path / "out.jsonl"):
        if frame.index == 3:
            break
    assert (tmp_path / "out.jsonl").read_text().endswith("}\n")


def test_what_cannot_be_read_or_used_raises_unless_it_is_skipped(tmp_path):
    for number in range(6):
        cv2.imwrite(str(tmp_path / f"{number}.png"), numbered_image(number))
    (tmp_path / "2.png").write_bytes(b"not an image")
    pipeline, errors = vt.Pipeline(number=Numbers(fails_at=4, error=vt.InputError)), []
    with pytest.raises(vt.SourceError, match=r"2\.png"):
        list(pipeline.run(tmp_path))
    assert [frame["number"] for frame in pipeline.run(tmp_path, on_error=errors.append)] == [0, 1, 3, 5]
    assert ["2.png" in str(errors[0]), "4.png" in str(errors[1]), "too odd" in str(errors[1])] == [True] * 3


def test_mistakes_are_refused_before_the_loop(tmp_path):
    with pytest.raises(vt.InputError, match="Stage 'objects'"):
        vt.Pipeline(objects="yolo.onnx")
    with pytest.raises(vt.SourceError, match=r"absent\.mp4"):
        vt.Pipeline().run(tmp_path / "absent.mp4")


def test_a_frame_does_not_change_when_the_caller_reuses_its_buffer():
    def reusing():
        buffer = numbered_image(0)
        for number in range(30):
            np.copyto(buffer, numbered_image(number))
            yield buffer

    assert [number_in(frame.image) for frame in list(vt.Pipeline().run(reusing()))] == list(range(30))


def test_a_run_left_open_at_exit_closes_its_outputs(tmp_path):
    clip, model = write_clip(tmp_path / "in.mp4", 300), tiny_detector(tmp_path / "m.onnx")
    out = str(tmp_path / "out.mp4")
    program = f"""
import vision_trt as vt
frames = vt.Pipeline(objects=vt.YOLO({str(model)!r})).run({str(clip)!r}, outputs={out!r})
for _ in range(10):
    next(frames)
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, timeout=60)
    assert (done.returncode, done.stderr) == (0, "")
    assert cv2.VideoCapture(out).get(cv2.CAP_PROP_FRAME_COUNT) == 10


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_memory_is_flat_from_2000_to_20000_frames(tmp_path):
    """The consumer is quick and slow by turns. Even a result kept per frame would add about 18 MB."""
    images = [scene(red=(i % 3, 0), blue=(0, 1)) for i in range(3)]
    clip = write_clip(tmp_path / "in.mp4", (images * 7000)[:20001], options={"preset": "ultrafast"})
    outputs = [str(tmp_path / name) for name in ("out.jsonl", "out.mp4")]
    program = f"""
import pathlib, time, vision_trt as vt
pipeline = vt.Pipeline(objects=vt.ByteTrack(vt.YOLO({str(tiny_detector(tmp_path / "m.onnx"))!r}, batch=8)))
for frame in pipeline.run({str(clip)!r}, outputs={outputs}):
    if frame.index % 1000 == 0:
        time.sleep(0.1)
    if frame.index in (2000, 20000):
        print(int(pathlib.Path("/proc/self/statm").read_text().split()[1]) * 4096)
"""
    early, late = map(int, subprocess.check_output([sys.executable, "-c", program]).split())
    assert late - early < 8e6
