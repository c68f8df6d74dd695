"""Matching scores on warps of pictures that training never sees, with ORB and SIFT as yardsticks."""

from collections.abc import Callable, Sequence
from typing import Any

import cv2
import numpy as np
import torch
from numpy.typing import NDArray

from .network import Network, sample_descriptors, score_maps
from .scenes import VALIDATION_PHOTOS, Image, dead_leaves, load_photos
from .targets import peaks
from .views import Pair, Points, project, random_pair

Extractor = Callable[[Image], tuple[Points, NDArray[Any]]]

SEED = 1_000_003
SIZE = 400
POINTS = 320  # as dense as 1024 points in 800x640
TOLERANCE_PIXELS = 3


def validation_pairs() -> list[Pair]:
    """Return 48 pairs from the held-out photographs and 16 from scenes textured with them."""
    rng = np.random.default_rng(SEED)
    photos = load_photos(VALIDATION_PHOTOS)
    scenes = photos * 16 + [dead_leaves(rng, photos) for _ in range(16)]
    return [random_pair(rng, scene, SIZE) for scene in scenes]


def learned(network: Network) -> Extractor:
    def extract(image: Image) -> tuple[Points, NDArray[Any]]:
        with torch.no_grad():
            logits, dense = network(torch.from_numpy(image)[None, None] / 255)
        points = peaks(score_maps(logits)[0].numpy(), POINTS).astype(np.float32)
        return points, sample_descriptors(dense[0], torch.from_numpy(points)).numpy()

    return extract


def classical(detector: cv2.Feature2D) -> Extractor:
    def extract(image: Image) -> tuple[Points, NDArray[Any]]:
        keypoints, descriptors = detector.detectAndCompute(image, None)
        return np.array([keypoint.pt for keypoint in keypoints], np.float32), descriptors

    return extract


def score(extract: Extractor, pairs: Sequence[Pair]) -> str:
    """Match by mutual nearest neighbours, and describe the mean share and number of correct matches."""
    shares, counts = np.zeros(len(pairs)), np.zeros(len(pairs))
    for index, pair in enumerate(pairs):
        (far, far_descriptors), (near, near_descriptors) = extract(pair.far), extract(pair.near)
        if len(far) and len(near):
            norm = cv2.NORM_HAMMING if far_descriptors.dtype == np.uint8 else cv2.NORM_L2
            matches = cv2.BFMatcher(norm, crossCheck=True).match(far_descriptors, near_descriptors)
            in_far, in_near = np.array([(match.queryIdx, match.trainIdx) for match in matches]).T
            errors = np.linalg.norm(project(far[in_far], pair.far_to_near) - near[in_near], axis=1)
            counts[index] = np.sum(errors <= TOLERANCE_PIXELS)
            shares[index] = counts[index] / len(matches)
    return f"{shares.mean():.1%} within {TOLERANCE_PIXELS} px, {counts.mean():.1f} correct matches a pair"
