"""Where keypoints should be: the peaks on which two views of a scene agree."""

from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

from .scenes import Image
from .views import Homography, Points, project

Map = NDArray[np.float32]  # (H, W)

BORDER = 4
RADIUS = 4
PIXELS_PER_KEYPOINT = 250


@dataclass(frozen=True)
class Agreement:
    points: tuple[Points, Points]  # the same places in the far and the near view, strongest first
    overlaps: tuple[Map, Map]  # 1 where each view is also seen by the other
    keypoints: int  # how many of the points the detector should find


def corner_response(view: Image) -> Map:
    """Shi and Tomasi's corner measure, the teacher until the network has peaks of its own."""
    response = cv2.cornerMinEigenVal(cv2.GaussianBlur(view.astype(np.float32), (0, 0), 1), 3)
    return np.maximum(response, 0)


def peaks(scores: Map, limit: int) -> NDArray[np.intp]:
    """Return the strongest local maxima away from the border, as (N, 2) x and y."""
    is_peak = (scores == cv2.dilate(scores, np.ones((2 * RADIUS + 1,) * 2, np.uint8))) & (scores > 0)
    points = np.argwhere(is_peak[BORDER:-BORDER, BORDER:-BORDER])[:, ::-1] + BORDER
    return points[np.argsort(-scores[points[:, 1], points[:, 0]], kind="stable")[:limit]]


def _refine(scores: Map, points: NDArray[np.intp]) -> Points:
    """Move each peak to the top of the Gaussian through it and its neighbours."""
    x, y = points.T
    top = np.log(scores[y, x] + 1e-20)
    offsets = []
    for dx, dy in ((1, 0), (0, 1)):
        before, after = np.log(scores[y - dy, x - dx] + 1e-20), np.log(scores[y + dy, x + dx] + 1e-20)
        offsets.append(0.5 * (after - before) / (2 * top - before - after + 1e-6))
    return np.asarray(points + np.clip(np.stack(offsets, 1), -0.5, 0.5), np.float32)


def agree(far: Map, near: Map, far_to_near: Homography, limit: int) -> Agreement:
    """Find up to `limit` peaks in the product of two views' score maps, laid over one another."""
    size = far.shape[::-1]
    inside = np.pad(np.ones_like(far)[BORDER:-BORDER, BORDER:-BORDER], BORDER)
    backwards = cv2.WARP_INVERSE_MAP | cv2.INTER_LINEAR
    far_overlap = cv2.warpPerspective(inside, far_to_near, size, flags=backwards) * inside
    near_overlap = cv2.warpPerspective(inside, far_to_near, size) * inside

    # The blur lets peaks a pixel or two apart meet, and their product then peaks between them.
    near_in_far = cv2.warpPerspective(cv2.GaussianBlur(near, (0, 0), 0.7), far_to_near, size, flags=backwards)
    product = cv2.GaussianBlur(far, (0, 0), 1.1) * cv2.GaussianBlur(near_in_far, (0, 0), 0.9)
    points = _refine(product, peaks(product * (far_overlap > 0.99), limit))
    keypoints = min(len(points), int(far_overlap.sum()) // PIXELS_PER_KEYPOINT)
    return Agreement((points, project(points, far_to_near)), (far_overlap, near_overlap), keypoints)


def splat(points: Points, masses: NDArray[np.float32], shape: tuple[int, ...]) -> Map:
    """Share each point's mass among the four pixels around it."""
    target = np.zeros(shape, np.float32)
    corner = np.floor(points).astype(np.intp)
    for step in ((0, 0), (0, 1), (1, 0), (1, 1)):
        pixel = corner + step
        np.add.at(target, (pixel[:, 1], pixel[:, 0]), masses * (1 - np.abs(points - pixel)).prod(1))
    return target
