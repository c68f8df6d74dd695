import json

import numpy as np
import pytest
from typer.testing import CliRunner

import vision_trt as vt
from vision_trt.cli.main import make_app
from vision_trt.evaluation.matching import MatchingAccuracy, evaluate_matching

POINTS = np.random.default_rng(0).uniform(0, 100, (20, 2))


def extract(path):
    """Image N sees the points 10 (N - 1) pixels further right, and the last five somewhere else."""
    number = int(path.stem.removeprefix("img"))
    moved = POINTS + np.array([10 * (number - 1), 0])
    moved[15:] = np.random.default_rng(number).uniform(200, 900, (5, 2))
    return vt.Features(moved, np.ones(20), np.eye(20), (100, 100))


def in_order(f0, f1):
    return vt.Matches(np.arange(20).repeat(2).reshape(20, 2), np.ones(20))


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(text)


def shift(pixels):
    return f"2 0 {2 * pixels}\r\n0 2 0\r\n0 0 2\r\n"


def test_scores_are_those_worked_out_by_hand(tmp_path):
    write(tmp_path, {"a/1.png": "", "a/2.png": "", "a/3.png": "", "a/H_1_2": shift(12), "a/H_1_3": shift(24)})
    write(tmp_path, {"b/img1.ppm": "", "b/img2.ppm": "", "b/H1to2p": shift(16), "b/HISTORY": ""})
    # The truth is 2, 4 and 6 pixels off: matches count in the first pair, and homographies in two.
    assert evaluate_matching(extract, in_order, tmp_path) == MatchingAccuracy(3, 0.25, 5, 2)
    assert evaluate_matching(extract, lambda *_: vt.Matches([], []), tmp_path / "a") == MatchingAccuracy(
        2, 0, 0, 0
    )


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"1.png": ""}, "no homographies"),
        ({"1.png": "", "H_1_2": shift(0)}, "one image named 2"),
        ({"1.png": "", "2.png": "", "H_1_2": "1 0 0"}, "three rows of three"),
    ],
)
def test_a_folder_that_lacks_something_is_refused(tmp_path, files, message):
    write(tmp_path, files)
    with pytest.raises(vt.InputError, match=message):
        evaluate_matching(extract, in_order, tmp_path)


@pytest.mark.slow
def test_the_command_scores_real_pairs(testdata):
    arguments = [
        "eval",
        "matching",
        f"{testdata}/oxford/leuven",
        "--model=superpoint-lite",
        "--size=450",
        "--json",
    ]
    score = json.loads(CliRunner().invoke(make_app(), arguments, catch_exceptions=False).stdout)
    assert (score["pairs"], score["homographies"]) == (5, 5)
    assert score["precision"] > 0.5
