"""`keypoints` and `match`, as users type them."""

import json
from pathlib import Path

import cv2
import h5py
import numpy as np
import pytest

from tests.clips import opencv_count_and_rate, write_clip
from tests.models.matching.test_lightglue import random_file
from tests.models.superpoint.reference import texture
from tests.tiny_models import scene, tiny_detector

LITE = "--model superpoint-lite"
IMAGE = cv2.cvtColor(texture(160, 240), cv2.COLOR_GRAY2BGR)


@pytest.fixture(autouse=True)
def _files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    cv2.imwrite("a.png", IMAGE[:, :200])
    cv2.imwrite("b.png", IMAGE[:, 16:216])


def test_keypoints_writes_a_video_and_ids_that_last(cli, device):
    write_clip("in.mp4", [IMAGE[:, 2 * i : 200 + 2 * i].copy() for i in range(6)])
    assert (
        cli(f"keypoints in.mp4 {LITE} --device {device} --track --max-keypoints 60 -o o.mp4 -o o.jsonl")[0]
        == 0
    )
    lines = [json.loads(line) for line in Path("o.jsonl").read_text().splitlines()]
    first, last = (
        dict(zip(line["track_ids"], line["keypoints"], strict=True)) for line in (lines[0], lines[5])
    )
    moves = [last[key][0] - first[key][0] for key in first.keys() & last.keys()]
    assert len(moves) > 15 and np.median(moves) == -10
    assert opencv_count_and_rate("o.mp4") == (6, 25)


def test_keypoints_writes_hdf5_within_a_mask(cli):
    cv2.imwrite("mask.png", np.uint8(np.arange(200) < 90)[None].repeat(160, 0) * 255)
    assert cli(f"keypoints a.png b.png {LITE} --mask mask.png --spread --max-keypoints 20 -o f.h5")[0] == 0
    with h5py.File("f.h5") as file:
        assert list(file) == ["a.png", "b.png"]
        assert file["b.png/keypoints"].shape == (20, 2) and file["b.png/keypoints"][:, 0].max() < 90


def test_keypoints_drops_those_on_a_detector_s_objects(cli):
    tiny_detector(Path("m.onnx"))
    cv2.imwrite("s.png", scene(red=(0, 0), blue=(1, 1)))
    everything, kept = (
        json.loads(cli(f"keypoints s.png {LITE} --threshold 0 {more}")[1])
        for more in ("", "--detector m.onnx --ignore blue")
    )
    outside = [p for p in everything["keypoints"] if not (32 <= p[0] <= 64 and p[1] >= 32)]
    assert kept["keypoints"] == outside != everything["keypoints"]
    assert "--detector" in cli(f"keypoints s.png {LITE} --ignore blue")[2]


def test_match_writes_a_picture_and_the_homography(cli):
    status, out, err = cli(f"match a.png b.png {LITE} -o m.png -o m.json -o -")
    record = json.loads(out)
    assert status == 0 and record == json.loads(Path("m.json").read_text())
    assert f"{sum(record['inliers'])} agree on a homography" in err
    centre = np.array(record["homography"]) @ (100, 80, 1)
    np.testing.assert_allclose(centre[:2] / centre[2], (84, 80), atol=0.3)
    a, b = (np.array(image["keypoints"]) for image in record["images"])
    rows = np.array(record["matches"])[record["inliers"]]
    assert np.median(a[rows[:, 0], :2] - b[rows[:, 1], :2], axis=0).tolist() == [16, 0]
    assert cv2.imread("m.png").shape == (160, 400, 3)


def test_match_without_matches_is_a_result(cli):
    cv2.imwrite("c.png", np.zeros((8, 8), np.uint8))
    status, out, err = cli(f"match a.png c.png {LITE} --intrinsics 200,200,100,80 -o m.jpg -o -")
    assert (status, json.loads(out)["matches"], json.loads(out)["rotation"]) == (0, [], None)
    assert "no pose was found" in err


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("-o old.json", "--overwrite"),
        ("-o a.png --overwrite", "also an input"),
        ("-o m.mp4", "use .json or"),
        ("--intrinsics 1,2,x", "fx, fy, cx, cy"),
        ("--matcher g.safetensors --ratio 0.8", "--ratio is for"),
        ("--matcher g.safetensors", "descriptors of 8 numbers"),
    ],
)
def test_match_refuses_and_writes_nothing(cli, options, message):
    Path("old.json").write_text("mine")
    random_file("g.safetensors")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    status, _, err = cli(f"match a.png b.png {LITE} -o new.png {options}")
    assert status != 0 and message in err
    assert {path: path.read_bytes() for path in Path().iterdir()} == before
