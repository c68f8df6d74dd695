import re
import socket
from pathlib import Path

import cv2
import numpy as np
import pytest

import vision_trt as vt
from tests.clips import opencv_count_and_rate, write_clip
from vision_trt.demo.accuracy import TrackErrors
from vision_trt.demo.clip import FRAME_COUNT, Clip


@pytest.fixture(autouse=True)
def _offline(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(socket.socket, "connect", lambda *arguments: pytest.fail("the demo used the network"))


@pytest.fixture(scope="module")
def clip():
    return Clip(4)


@pytest.mark.slow
def test_the_generated_clip_is_tracked_closely(cli):
    status, out, _ = cli("demo")
    median, close, length = map(
        float, re.search(r"median (\S+) px.* (\S+)% within.* lasts (\d+)", out).groups()
    )
    assert status == 0 and median < 1.5 and close > 90 and length > 8
    assert "Device: " in out and "frames/s" in out and "Next: vision-trt keypoints" in out
    assert opencv_count_and_rate("demo.mp4")[0] == FRAME_COUNT


def test_a_video_is_tracked_and_an_old_output_is_kept_until_asked(cli, clip, device):
    write_clip("my clip.mp4", [frame[:120, :160].copy() for frame in clip.frames])
    Path("demo.mp4").write_text("mine")
    assert "--overwrite" in cli("demo 'my clip.mp4'")[2] and Path("demo.mp4").read_text() == "mine"
    status, out, _ = cli(f"demo 'my clip.mp4' --overwrite --device {device}")
    assert status == 0 and f"Device: {device}" in out and "Tracking error" not in out
    assert opencv_count_and_rate("demo.mp4")[0] == 4
    assert cli(out.partition("Next: vision-trt ")[2])[0] == 0
    assert "also an input" in cli("demo demo.mp4 --overwrite")[2]


def test_the_clip_moves_as_it_says_and_a_known_slip_is_measured(clip):
    first, last = (cv2.cvtColor(clip.frames[i], cv2.COLOR_BGR2GRAY) for i in (0, 3))
    start = cv2.goodFeaturesToTrack(first, 50, 0.1, 10)[:, 0]
    end = cv2.calcOpticalFlowPyrLK(first, last, start, None)[0]
    for slip in (0, 5):
        errors = TrackErrors(clip)
        for index, xy in ((0, start), (3, end + np.array([slip, 0]))):
            errors.add(vt.Features(xy, np.ones(50), np.ones((50, 1)), (640, 480), np.arange(50)), index)
        assert (np.median(errors.pixels), errors.mean_length) == (pytest.approx(slip, abs=0.4), 2)
