"""How two views relate, from their matches, by OpenCV's robust estimators."""

from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np

from vision_trt.arrays import Array
from vision_trt.errors import InputError
from vision_trt.limits import check_range
from vision_trt.results.features import Features, Matches

_CONFIDENCE, _MAX_ITERATIONS = 0.9999, 10_000
_FAR = 1e9  # in baselines; OpenCV would drop points past 50, which is most of them between video frames


@dataclass(frozen=True, eq=False)
class Homography:
    """False, with no inliers, if none was found."""

    matrix: Array | None  # (3, 3): pixels of the first image to those of the second
    inliers: Array  # (M,) bool, one for each match

    def __bool__(self) -> bool:
        return self.matrix is not None


@dataclass(frozen=True, eq=False)
class Pose:
    """A point X of the first camera is `rotation @ X + translation` in the second. False if not found."""

    rotation: Array | None  # (3, 3)
    translation: Array | None  # (3,), of length 1: two views do not show the scale
    inliers: Array  # (M,) bool, one for each match

    def __bool__(self) -> bool:
        return self.rotation is not None


def estimate_homography(
    f0: Features, f1: Features, matches: Matches, *, threshold: float = 3.0
) -> Homography:
    """For a flat scene or a camera that only turns. An inlier lands within `threshold` pixels.

    `found = vt.estimate_homography(f0, f1, matches)`, then `if found: print(found.matrix)`.
    """
    check_range("threshold", threshold, 1e-3, 1e3)
    points0, points1 = matches.points(f0, f1)
    if _are_enough(points0, points1, 4):
        matrix, inliers = cv2.findHomography(
            points0, points1, cv2.USAC_MAGSAC, threshold, maxIters=_MAX_ITERATIONS, confidence=_CONFIDENCE
        )
        if matrix is not None and np.isfinite(matrix).all():
            return Homography(matrix, inliers.ravel() > 0)
    return Homography(None, np.zeros(len(matches), bool))


def estimate_pose(
    f0: Features,
    f1: Features,
    matches: Matches,
    intrinsics0: Any,
    intrinsics1: Any = None,
    *,
    threshold: float = 1.0,
) -> Pose:
    """The second camera's pose, for images without lens distortion.

    Intrinsics are a 3x3 camera matrix or `(fx, fy, cx, cy)`; the second default to the first. An inlier lies
    within `threshold` pixels of its epipolar line, and in front of both cameras.

    `pose = vt.estimate_pose(f0, f1, matches, (500, 500, 320, 240))`
    """
    check_range("threshold", threshold, 1e-3, 1e3)
    cameras = camera_matrix(intrinsics0), camera_matrix(intrinsics0 if intrinsics1 is None else intrinsics1)
    nothing = Pose(None, None, np.zeros(len(matches), bool))
    points = matches.points(f0, f1)
    if not _are_enough(*points, 6):  # five fit up to ten poses
        return nothing
    rays0, rays1 = (
        (xy - camera[:2, 2]) @ np.linalg.inv(camera[:2, :2]).T
        for xy, camera in zip(points, cameras, strict=True)
    )
    focal = float(np.mean([camera.diagonal()[:2] for camera in cameras]))
    # On simulated views, MAGSAC's translations were four times further off than this method's.
    essential, mask = cv2.findEssentialMat(
        rays0, rays1, np.eye(3), cv2.USAC_ACCURATE, _CONFIDENCE, threshold / focal, _MAX_ITERATIONS
    )
    if essential is None:
        return nothing
    count, rotation, translation, inliers, _ = cv2.recoverPose(
        essential[:3], rays0, rays1, np.eye(3), distanceThresh=_FAR, mask=mask
    )
    return Pose(rotation, translation.ravel(), inliers.ravel() > 0) if count >= 6 else nothing


def camera_matrix(intrinsics: Any) -> Array:
    """(3, 3), from itself or from `(fx, fy, cx, cy)`."""
    try:
        matrix = np.asarray(intrinsics, np.float64)
    except (TypeError, ValueError):
        matrix = np.empty(0)
    if matrix.shape == (4,):
        fx, fy, cx, cy = matrix
        matrix = np.array([[fx, 0, cx], [0, fy, cy], [0, 0, 1]])
    is_sound = matrix.shape == (3, 3) and np.isfinite(matrix).all() and matrix.diagonal().min() > 0
    if not is_sound or matrix[1, 0] or matrix[2].tolist() != [0, 0, 1]:
        raise InputError(
            f"The intrinsics are {np.asarray(intrinsics, object).tolist()}; give fx, fy, cx, cy in pixels, "
            "or [[fx, 0, cx], [0, fy, cy], [0, 0, 1]]."
        )
    return matrix


def _are_enough(points0: Array, points1: Array, least: int) -> bool:
    """Points on one line settle nothing, however many they are."""
    return len(points0) >= least and all(
        np.linalg.matrix_rank(np.nan_to_num(xy - xy[0]), tol=1e-2) == 2 for xy in (points0, points1)
    )
