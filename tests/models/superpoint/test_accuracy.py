"""Magic Leap's weights against cvg/LightGlue's own results."""

import cv2
import numpy as np
import pytest

import vision_trt as vt
from tests.models.superpoint.reference import shared_rows

pytestmark = pytest.mark.slow


def compare(extractor, testdata, name):
    """The share of identical points, the worst score error and the worst descriptor cosine."""
    stored = np.load(testdata / "expected/superpoint.npz")
    expected = vt.Features(
        *(stored[f"{name}_{part}"] for part in ("keypoints", "scores", "descriptors")), (1, 1)
    )
    found = extractor(testdata / f"oxford/{name.replace('_', '/')}.png")
    ours, theirs = shared_rows(found, expected)
    assert len(found) == 1024
    cosines = (found.descriptors[ours] * expected.descriptors[theirs]).sum(1)
    return len(ours) / 1024, np.abs(found.scores[ours] - expected.scores[theirs]).max(), cosines.min()


def oxford_scores(extractor, matcher, testdata):
    """The mean share of matches within 3 px, and their mean number."""
    shares, counts = [], []
    for folder in sorted((testdata / "oxford").glob("*/")):
        first, *others = extractor([folder / f"{i}.png" for i in range(1, 7)])
        for i, other in enumerate(others, 2):
            points0, points1 = matcher(first, other).points(first, other)
            true = cv2.perspectiveTransform(points0[None], np.loadtxt(folder / f"H_1_{i}"))[0]
            are_right = np.linalg.norm(true - points1, axis=1) < 3
            shares.append(are_right.mean())
            counts.append(are_right.sum())
    assert len(counts) == 20
    return np.mean(shares), np.mean(counts)


@pytest.mark.parametrize("name", ["graf_1", "boat_1", "leuven_4"])
def test_gives_the_reference_s_points(testdata, name):
    with vt.SuperPoint(testdata / "models/superpoint_v1.pth", device="cpu") as extractor:
        identical, score_error, cosine = compare(extractor, testdata, name)
    assert identical >= 0.995 and score_error < 1e-4 and cosine > 0.9999


@pytest.mark.parametrize("where", ["cpu", pytest.param("real_gpu", marks=pytest.mark.gpu)])
def test_matches_oxford_as_the_reference_does(testdata, request, where):
    device = where if where == "cpu" else request.getfixturevalue(where)
    with (
        vt.SuperPoint(testdata / "models/superpoint_v1.pth", device=device) as extractor,
        vt.NearestNeighbor(device=device) as matcher,
    ):
        assert oxford_scores(extractor, matcher, testdata) == (
            pytest.approx(0.58, abs=0.01),
            pytest.approx(410, 0.02),
        )


def test_fp16_keeps_the_points_and_tensorrt_rtx_builds_it(testdata, rtx_builds):
    image = cv2.imread(str(testdata / "oxford/graf/1.png"))[:240, :320]
    with vt.SuperPoint(testdata / "models/superpoint_v1.pth", max_keypoints=256) as extractor:
        found = extractor(image)
    expected = vt.SuperPoint(testdata / "models/superpoint_v1.pth", max_keypoints=256, device="cpu")(image)
    ours, theirs = shared_rows(found, expected)
    assert len(ours) >= 0.98 * 256
    assert (found.descriptors[ours] * expected.descriptors[theirs]).sum(1).min() > 0.999
    assert len(rtx_builds()) == 1
