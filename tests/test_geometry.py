import cv2
import numpy as np
import pytest

import vision_trt as vt

CAMERA = 500, 520, 320, 240


def matched(points0, points1):
    """The second image's rows are in reverse."""
    count = len(points0)
    f0, f1 = (
        vt.Features(xy, np.ones(count), np.ones((count, 1)), (640, 480)) for xy in (points0, points1[::-1])
    )
    return f0, f1, vt.Matches(np.column_stack([np.arange(count), np.arange(count)[::-1]]), np.ones(count))


def projected(points, camera):
    return points[:, :2] / points[:, 2:] * camera[:2] + camera[2:]


def test_a_homography_is_found_among_wrong_matches():
    rng, true = np.random.default_rng(0), np.array([[1.1, 0.1, 20], [-0.05, 0.9, -8], [1e-4, 0, 1]])
    points0 = rng.uniform(0, 480, (100, 2))
    points1 = cv2.perspectiveTransform(points0[None], true)[0]
    points1[:40] += rng.uniform(20, 90, (40, 2)) * rng.choice([-1, 1], (40, 2))
    found = vt.estimate_homography(*matched(points0, points1))
    assert found and found.inliers.tolist() == [False] * 40 + [True] * 60
    np.testing.assert_allclose(found.matrix, true, atol=1e-3)


@pytest.mark.parametrize("baseline", [1, 0.05])
def test_a_pose_is_found_between_two_different_cameras(baseline):
    rng, other = np.random.default_rng(0), (800, 790, 300, 250)
    rotation, direction = cv2.Rodrigues(np.array([0.05, -0.1, 0.02]))[0], np.array([0.8, 0, 0.6])
    scene = rng.uniform((-3, -2, 4), (3, 2, 12), (150, 3))
    points1 = projected(scene @ rotation.T + baseline * direction, other)
    points1[:30] = rng.uniform(0, 480, (30, 2))
    matrix = [[800, 0, 300], [0, 790, 250], [0, 0, 1]]
    pose = vt.estimate_pose(*matched(projected(scene, CAMERA), points1), CAMERA, matrix)
    assert pose and pose.inliers[30:].all() and pose.inliers[:30].sum() <= 2
    np.testing.assert_allclose(pose.rotation, rotation, atol=2e-3)
    np.testing.assert_allclose(pose.translation, direction, atol=0.03)


@pytest.mark.parametrize(
    "points", [np.empty((0, 2)), np.eye(3, 2), np.ones((20, 2)), np.arange(40).reshape(20, 2)]
)
def test_too_few_or_degenerate_matches_are_a_result(points):
    pair = matched(points, points + 3)
    for found in (vt.estimate_homography(*pair), vt.estimate_pose(*pair, CAMERA)):
        assert not found and found.inliers.tolist() == [False] * len(points)


@pytest.mark.parametrize(
    "intrinsics", [(500, 320, 240), (0, 1, 2, 3), "wide", [[5, 0, 0], [0, 5, 0], [3, 2, 1]], [[1], 2]]
)
def test_bad_intrinsics_are_named(intrinsics):
    with pytest.raises(vt.InputError, match="fx, fy, cx, cy"):
        vt.estimate_pose(*matched(np.eye(2), np.eye(2)), intrinsics)


def test_matches_of_other_features_are_refused():
    f0, f1, matches = matched(np.eye(9, 2), np.eye(9, 2))
    with pytest.raises(vt.InputError, match="These matches are not of"):
        vt.estimate_homography(f0, f1[:4], matches)


@pytest.mark.parametrize("size", [(0, 5), (480, 640, 3), None])
def test_features_need_a_width_and_a_height(size):
    with pytest.raises(vt.InputError, match="image_size"):
        vt.Features([], [], [], size)
