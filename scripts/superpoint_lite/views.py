"""Two views of one scene, as two cameras would see it, and the homography between them."""

from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from .scenes import Image, log_uniform

Homography = NDArray[np.float64]  # (3, 3)
Points = NDArray[np.float32]  # (N, 2), x and y in pixels


@dataclass(frozen=True)
class Pair:
    far: Image
    near: Image  # magnified at least as much as `far`
    far_to_near: Homography


def project(points: Points, homography: Homography) -> Points:
    mapped = points @ homography[:, :2].T + homography[:, 2]
    return (mapped[:, :2] / mapped[:, 2:]).astype(np.float32)


def _shift(x: float, y: float) -> Homography:
    return np.array([[1, 0, x], [0, 1, y], [0, 0, 1]], np.float64)


def _stretch(x: float, y: float) -> Homography:
    return np.diag([x, y, 1.0])


def _turn(radians: float) -> Homography:
    cos, sin = np.cos(radians), np.sin(radians)
    return np.array([[cos, -sin, 0], [sin, cos, 0], [0, 0, 1]])


def _tilt(rng: Generator, ratio: float, size: int) -> Homography:
    """Foreshorten along a random direction by `ratio`, keeping areas at the centre."""
    tilt = _stretch(ratio**-0.5, ratio**0.5)
    tilt[2, 0] = rng.uniform(-0.4, 0.4) * np.log(ratio) / size
    direction = _turn(rng.uniform(0, np.pi))
    return direction @ tilt @ direction.T


def _render(scene: Image, scene_to_view: Homography, size: int) -> Image:
    """Draw at twice the size and shrink, against aliasing. Beyond the scene's edge lies plain gray."""
    doubled = _shift(0.5, 0.5) @ _stretch(2, 2) @ scene_to_view
    large = cv2.warpPerspective(scene, doubled, (2 * size, 2 * size), borderValue=128)
    return np.asarray(cv2.resize(large, (size, size), interpolation=cv2.INTER_AREA), np.uint8)


def degrade(rng: Generator, view: Image) -> Image:
    """Change the lighting, then add a camera's blur, noise and compression."""
    image: NDArray[Any] = (view.astype(np.float32) / 255) ** log_uniform(rng, 0.6, 1.7)
    shading = np.exp(rng.standard_normal((3, 3), np.float32) * rng.uniform(0, 0.3))
    gain = log_uniform(rng, 0.2, 1) if rng.random() < 0.25 else rng.uniform(0.7, 1.25)
    image *= cv2.resize(shading * gain, image.shape, interpolation=cv2.INTER_CUBIC)
    image += rng.uniform(-0.05, 0.15) * gain + rng.uniform(0, 0.3) * max(0, 1 - gain) ** 2
    optics = rng.random()
    if optics < 0.3:
        image = cv2.GaussianBlur(image, (0, 0), log_uniform(rng, 0.5, 2))
    elif optics < 0.4:
        streak = np.zeros((7, 7), np.float32)
        x, y = (int(end) for end in rng.integers(0, 7, 2))
        cv2.line(streak, (x, y), (6 - x, 6 - y), 1)
        image = cv2.filter2D(image, -1, streak / streak.sum())
    elif optics < 0.65:
        image += rng.uniform(0.3, 1.5) * (image - cv2.GaussianBlur(image, (0, 0), 1))
    image += rng.standard_normal(image.shape, np.float32) * (log_uniform(rng, 0.003, 0.035) * gain**0.5)
    view = np.clip(image * 255 + 0.5, 0, 255).astype(np.uint8)
    if rng.random() < 0.2:
        _, jpeg = cv2.imencode(".jpg", view, [cv2.IMWRITE_JPEG_QUALITY, int(rng.integers(30, 90))])
        view = np.asarray(cv2.imdecode(jpeg, cv2.IMREAD_GRAYSCALE), np.uint8)
    return view


def random_pair(rng: Generator, scene: Image, size: int) -> Pair:
    """Draw two `size` x `size` views that differ by rotation, zoom, tilt, lighting and camera faults."""
    zoom = np.exp(min(abs(rng.normal(0, 0.45)), np.log(2.8)))
    tilt = np.exp(min(abs(rng.normal(0, 0.42)), np.log(2.8)))
    roll = np.radians(rng.normal(0, 25))
    height, width = scene.shape
    far_scale = max(log_uniform(rng, 0.45, 1.1) / zoom**0.5, 0.8 * size / min(height, width))

    reach = np.maximum(np.array([width, height]) / 2 - 0.55 * size / far_scale, 0)
    target = np.array([width - 1, height - 1]) / 2 + rng.uniform(-1, 1, 2) * reach
    mirror = rng.choice([-1, 1])
    far = _turn(rng.uniform(0, 2 * np.pi)) @ _stretch(mirror * far_scale, far_scale) @ _shift(*-target)
    half_tilt = _tilt(rng, tilt**0.5, size)
    near = _shift(*rng.uniform(-0.08, 0.08, 2) * size) @ _turn(roll) @ _stretch(zoom, zoom) @ half_tilt @ far
    centre = _shift((size - 1) / 2, (size - 1) / 2)
    far, near = centre @ np.linalg.inv(half_tilt) @ far, centre @ near

    if rng.random() < 0.3:
        scene = ~scene
    far_view, near_view = (degrade(rng, _render(scene, view, size)) for view in (far, near))
    return Pair(far_view, near_view, near @ np.linalg.inv(far))
