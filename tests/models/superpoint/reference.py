"""SuperPoint done plainly in NumPy, to compare with, and small networks to try it on."""

import cv2
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

import vision_trt as vt

LAYERS = [f"conv{block}{layer}" for block in "1234PD" for layer in "ab"]
WIDTH = 12  # of a descriptor


def random_weights():
    rng, weights = np.random.default_rng(0), {}
    for name in LAYERS:
        outputs, side = {"convPb": (65, 1), "convDb": (WIDTH, 1)}.get(name, (6, 3))
        kernel = rng.normal(size=(outputs, 1 if name == "conv1a" else 6, side, side))
        kernel -= kernel.mean((1, 2, 3), keepdims=True)
        weights[f"{name}.weight"] = (kernel * 2 / kernel[0].size ** 0.5).astype(np.float32)
        weights[f"{name}.bias"] = rng.normal(0.1, 0.1, outputs).astype(np.float32)
    return weights


def texture(height=72, width=104, seed=0):
    tiles = np.random.default_rng(seed).integers(0, 256, (height // 6 + 1, width // 6 + 1), np.uint8)
    return cv2.resize(tiles, (width, height), interpolation=cv2.INTER_CUBIC)


def dense_maps(gray, weights, after=lambda name, x: x):
    """Scores (H, W) and descriptors (h, w, D)."""

    def layer(x, name):
        kernel = weights[f"{name}.weight"]
        pad = kernel.shape[2] // 2
        windows = sliding_window_view(np.pad(x, [(pad, pad)] * 2 + [(0, 0)]), kernel.shape[2:], (0, 1))
        y = np.tensordot(windows, kernel, ([2, 3, 4], [1, 2, 3])) + weights[f"{name}.bias"]
        return after(name, y if name in ("convPb", "convDb") else np.maximum(y, 0))

    x = gray[..., None] / 255
    for name in LAYERS[:8]:
        x = layer(x, name)
        if name in ("conv1b", "conv2b", "conv3b"):
            x = sliding_window_view(x, (2, 2), (0, 1))[::2, ::2].max((3, 4))
    odds = np.exp(layer(layer(x, "convPa"), "convPb"))
    cells = (odds / odds.sum(2, keepdims=True))[..., :64]
    scores = np.block([[cell.reshape(8, 8) for cell in row] for row in cells])
    return scores, layer(layer(x, "convDa"), "convDb")


def decode(scores, dense, count=1024, threshold=0.0005, sampling="corners", mask=None):
    def nearby(x):
        return cv2.dilate(x.astype(float), np.ones((9, 9)))

    kept = scores == nearby(scores)
    for _ in range(2):
        free = nearby(kept) == 0
        kept |= free & (scores * free == nearby(scores * free))
    height, width = scores.shape
    points = [
        (x, y)
        for y, x in np.argwhere(kept & (scores > threshold))
        if 4 <= x < width - 4 and 4 <= y < height - 4 and (mask is None or mask[y, x])
    ]
    points = sorted(points, key=lambda p: -scores[p[::-1]])[:count]
    dense = dense / np.linalg.norm(dense, axis=2, keepdims=True)
    descriptors = []
    for point in points:
        xy, size = np.array(point), np.array([width, height])
        u, v = (xy - 3.5) / (size - 4.5) * (size / 8 - 1) if sampling == "corners" else (xy + 0.5) / 8 - 0.5
        across, down = (np.maximum(1 - abs(np.arange(n // 8) - t), 0) for n, t in ((width, u), (height, v)))
        mixed = np.einsum("y,x,yxd->d", down, across, dense)
        descriptors.append(mixed / np.linalg.norm(mixed))
    return vt.Features(points, [scores[p[::-1]] for p in points], descriptors, (width, height))


def shared_rows(found, expected):
    """The rows of each that have the same keypoint."""
    rows = {tuple(point): i for i, point in enumerate(expected.keypoints.tolist())}
    pairs = [(i, rows[tuple(p)]) for i, p in enumerate(found.keypoints.tolist()) if tuple(p) in rows]
    return np.array(pairs).T


def assert_same(found, expected):
    ours, theirs = shared_rows(found, expected)
    assert len(found) == len(expected) == len(set(theirs))
    np.testing.assert_allclose(found.scores[ours], expected.scores[theirs], atol=1e-5)
    np.testing.assert_allclose(found.descriptors[ours], expected.descriptors[theirs], atol=1e-4)
