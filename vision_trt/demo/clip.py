"""A generated clip whose true motion is known: a camera that flies over a flat collage."""

import cv2
import numpy as np

from vision_trt.arrays import Array

WIDTH, HEIGHT, FRAME_COUNT = 640, 480, 100
_SIDE, _SHAPES = 1400, 2600  # of the collage
_NOISE_LEVELS = 3


class Clip:
    """The frames, and for each the homography from the collage's pixels to its own."""

    def __init__(self, frame_count: int = FRAME_COUNT) -> None:
        rng = np.random.default_rng(0)
        collage = _collage(rng)
        self.homographies = np.array([_camera(index / FRAME_COUNT) for index in range(frame_count)])
        noise = rng.normal(0, _NOISE_LEVELS, (2 * HEIGHT, WIDTH, 3)).astype(np.int8)
        self.frames = []
        for homography in self.homographies:
            view, top = cv2.warpPerspective(collage, homography, (WIDTH, HEIGHT)), rng.integers(HEIGHT)
            self.frames.append(cv2.add(view, noise[top : top + HEIGHT], dtype=cv2.CV_8U))

    def on_collage(self, xy: Array, index: int) -> Array:
        """Where the (N, 2) pixels of a frame lie on the collage."""
        return _mapped(xy, np.linalg.inv(self.homographies[index]))

    def in_frame(self, xy: Array, index: int) -> Array:
        return _mapped(xy, self.homographies[index])


def _mapped(xy: Array, homography: Array) -> Array:
    rays = xy @ homography[:, :2].T + homography[:, 2]
    return np.asarray(rays[:, :2] / rays[:, 2:])


def _collage(rng: np.random.Generator) -> Array:
    """Triangles and quadrilaterals, the small over the large."""
    image = np.full((_SIDE, _SIDE, 3), 110, np.uint8)
    for radius in np.sort(14 / rng.uniform(0.008, 1, _SHAPES) ** 0.5)[::-1]:
        corners = rng.integers(3, 5)
        angles = 2 * np.pi * (rng.random() + (np.arange(corners) + rng.uniform(0, 0.5, corners)) / corners)
        outline = rng.uniform(0, _SIDE, 2) + radius * np.column_stack([np.cos(angles), np.sin(angles)])
        color = rng.uniform(25, 215) + rng.uniform(-18, 18, 3)  # muted, so that the tracks stand out
        cv2.fillConvexPoly(image, outline.astype(np.int32), color.tolist(), cv2.LINE_AA)
    return cv2.GaussianBlur(image, (0, 0), 0.7)


def _camera(phase: float) -> Array:
    """One loop of panning, rolling, zooming and tilting as `phase` goes from 0 to 1."""
    sin, cos = np.sin(2 * np.pi * phase), np.cos(2 * np.pi * phase)
    centre = _SIDE / 2 + 60 * cos, _SIDE / 2 + 45 * sin
    turn = np.vstack([cv2.getRotationMatrix2D(centre, 8 * sin, 1.1 + 0.12 * cos), [0, 0, 1]])
    turn[:2, 2] -= centre
    tilt = np.array([[1, 0, 0], [0, 1, 0], [2e-4 * sin, 2e-4 * cos, 1]])
    return np.asarray(np.array([[1, 0, WIDTH / 2], [0, 1, HEIGHT / 2], [0, 0, 1]]) @ tilt @ turn)
