"""The pictures to learn from: generated dead-leaves scenes and a few public-domain photographs."""

import string
from collections.abc import Sequence

import cv2
import numpy as np
import skimage.data
from numpy.random import Generator
from numpy.typing import NDArray

Image = NDArray[np.uint8]  # (H, W), gray

# All ship inside scikit-image's wheel. weights/README.md gives each one's author and licence.
TRAINING_PHOTOS = ("astronaut", "brick", "chelsea", "grass", "hubble_deep_field", "retina", "rocket", "text")
VALIDATION_PHOTOS = ("camera", "coffee", "gravel")

SCENE_SIZE = 768


def load_photos(names: Sequence[str]) -> list[Image]:
    photos = [getattr(skimage.data, name)() for name in names]
    return [cv2.cvtColor(photo, cv2.COLOR_RGB2GRAY) if photo.ndim == 3 else photo for photo in photos]


def log_uniform(rng: Generator, low: float, high: float) -> float:
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def fractal_noise(rng: Generator, size: int) -> NDArray[np.float32]:
    """Noise of unit variance whose octaves fade towards the fine ones, as in natural images."""
    falloff = rng.uniform(0.55, 1.0)
    noise = np.zeros((size, size), np.float32)
    for octave in range(2, 9):
        coarse = rng.standard_normal((2**octave, 2**octave), np.float32)
        noise += cv2.resize(coarse, (size, size), interpolation=cv2.INTER_CUBIC) * falloff**octave
    return np.asarray((noise - noise.mean()) / noise.std(), np.float32)


def _ellipse(rng: Generator, mask: Image) -> None:
    radius = len(mask) // 2
    axes = (radius - 1, max(1, int(radius * rng.uniform(0.2, 1))))
    thickness = -1 if rng.random() < 0.8 else int(rng.integers(2, 6))
    cv2.ellipse(mask, (radius, radius), axes, rng.uniform(0, 180), 0, 360, 255, thickness, cv2.LINE_AA)


def _polygon(rng: Generator, mask: Image) -> None:
    corners = int(rng.integers(3, 9))
    turns = np.exp(2j * np.pi * np.sort(rng.random(corners))) * rng.uniform(0.4, 1, corners)
    outline = (np.stack([turns.real, turns.imag], 1) + 1) * len(mask) / 2
    cv2.fillPoly(mask, [outline.astype(np.int32)], 255, cv2.LINE_AA)


def _rectangle(rng: Generator, mask: Image) -> None:
    size = len(mask)
    box = ((size / 2, size / 2), (0.7 * size, 0.7 * size * rng.uniform(0.1, 1)), rng.uniform(0, 180))
    cv2.fillPoly(mask, [cv2.boxPoints(box).astype(np.int32)], 255, cv2.LINE_AA)


def _blob(rng: Generator, mask: Image) -> None:
    heights = np.pad(rng.standard_normal((4, 4), np.float32), 1, constant_values=-1.5)
    mask[cv2.resize(heights, mask.shape, interpolation=cv2.INTER_CUBIC) > 0] = 255


def _stroke(rng: Generator, mask: Image) -> None:
    path = rng.integers(0, len(mask), (int(rng.integers(2, 5)), 2), np.int32)
    cv2.polylines(mask, [path], False, 255, int(rng.integers(1, 5)), cv2.LINE_AA)


def _letters(rng: Generator, mask: Image) -> None:
    word = "".join(rng.choice(list(string.ascii_letters + string.digits), int(rng.integers(1, 5))))
    size = len(mask)
    scale, thickness = size / 22 / len(word), int(rng.integers(1, 4))
    cv2.putText(mask, word, (0, size * 3 // 4), cv2.FONT_HERSHEY_SIMPLEX, scale, 255, thickness, cv2.LINE_AA)


def _tiles(rng: Generator, mask: Image) -> None:
    """Rows of near-identical windows or bricks, which only their surroundings tell apart."""
    width, height = (int(side) for side in rng.integers(10, 50, 2))
    gap, stagger = int(rng.integers(3, 8)), int(rng.integers(2)) * width // 2
    for row, top in enumerate(range(0, len(mask) - height, height)):
        for left in range(row % 2 * stagger, len(mask) - width, width):
            mask[top : top + height - gap, left : left + width - gap] = rng.integers(140, 256)


SHAPES = (_ellipse, _polygon, _rectangle, _blob, _stroke, _letters, _tiles)


def dead_leaves(rng: Generator, photos: Sequence[Image]) -> Image:
    """Pile up textured shapes of all sizes. Each scene has its own mix of shapes, clutter and texture."""
    textures = [fractal_noise(rng, 512) for _ in range(2)]
    for index in rng.choice(len(photos), min(3, len(photos)), replace=False):
        photo = cv2.resize(photos[index], (512, 512), interpolation=cv2.INTER_LINEAR).astype(np.float32)
        textures.append((photo - photo.mean()) / photo.std())
    shape_odds = rng.dirichlet(np.full(len(SHAPES), 0.8))
    roughness, contrast = log_uniform(rng, 6, 40), rng.uniform(30, 70)
    leaves = int(log_uniform(rng, 400, 3500))
    sizes = np.minimum(rng.uniform(10, 22) * (1 + rng.pareto(1.4, leaves)), 400).astype(int)
    # Mostly large before small, or the last few large leaves would bury the rest.
    sizes = sizes[np.argsort(-sizes * rng.lognormal(0, 0.7, leaves), kind="stable")]

    margin = 400
    canvas = np.pad(128 + roughness * fractal_noise(rng, SCENE_SIZE), margin)
    for size, shape in zip(sizes, rng.choice(len(SHAPES), leaves, p=shape_odds), strict=True):
        mask = np.zeros((size, size), np.uint8)
        SHAPES[shape](rng, mask)
        alpha = cv2.GaussianBlur(mask, (0, 0), log_uniform(rng, 0.4, 1.8)).astype(np.float32) / 255
        y, x = rng.integers(0, 512 - size, 2)
        texture = textures[rng.integers(len(textures))][y : y + size, x : x + size]
        paint = rng.normal(128, contrast) + texture * (roughness * rng.uniform(-1.5, 1.5))
        y, x = rng.integers(0, SCENE_SIZE, 2) + margin - size // 2
        under = canvas[y : y + size, x : x + size]
        under += alpha * (paint - under)
    scene = canvas[margin:-margin, margin:-margin] + 0.4 * roughness * fractal_noise(rng, SCENE_SIZE)
    return np.asarray(127.5 + 127.5 * np.tanh((scene - 128) / 110), np.uint8)
