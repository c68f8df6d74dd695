"""Matching accuracy on image pairs whose homography is known, as in HPatches and the Oxford affine set."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import numpy as np

from vision_trt.arrays import Array, PathLike
from vision_trt.errors import InputError
from vision_trt.geometry import estimate_homography
from vision_trt.media.images import IMAGE_SUFFIXES
from vision_trt.results.features import Features, Matches

CORRECT_PIXELS = 3  # from a match's point to where the true homography puts it
CORNER_PIXELS = 5  # the mean error of the image's corners under an estimated homography
_HOMOGRAPHY_NAME = re.compile(r"H_?(\d+)(?:_|to)(\d+)p?(?:\.txt)?")


@dataclass(frozen=True)
class MatchingAccuracy:
    pairs: int
    precision: float  # the share of a pair's matches that are correct, averaged over the pairs
    correct_matches: float  # of a pair, on average
    homographies: int  # pairs whose estimated homography is right


def evaluate_matching(
    extractor: Callable[[Path], Features],
    matcher: Callable[[Features, Features], Matches],
    folder: PathLike,
    *,
    on_progress: Callable[[int, int], object] | None = None,
) -> MatchingAccuracy:
    """`folder` is one sequence or holds many: images `1.png`, `2.png`, ..., and `H_1_2`, `H_1_3`, ....

    evaluate_matching(vt.SuperPoint("superpoint-lite"), vt.NearestNeighbor(), "hpatches/").precision
    """
    pairs = list(_pairs(Path(folder)))
    if not pairs:
        raise InputError(
            f"{folder} holds no homographies. Give a folder with 1.png, 2.png and H_1_2, or of such folders."
        )
    features = lru_cache(maxsize=2)(extractor)  # a sequence's first image is in all of its pairs
    scores = []
    for first, second, truth in pairs:
        f0, f1 = features(first), features(second)
        scores.append(_score(f0, f1, matcher(f0, f1), truth))
        if on_progress:
            on_progress(len(scores), len(pairs))
    precision, correct, is_found = np.array(scores).T
    return MatchingAccuracy(len(pairs), float(precision.mean()), float(correct.mean()), int(is_found.sum()))


def _score(f0: Features, f1: Features, matches: Matches, truth: Array) -> tuple[float, int, bool]:
    points0, points1 = matches.points(f0, f1)
    correct = int((np.linalg.norm(_mapped(points0, truth) - points1, axis=1) <= CORRECT_PIXELS).sum())
    estimate = estimate_homography(f0, f1, matches).matrix
    corners = np.array([(0, 0), (1, 0), (0, 1), (1, 1)]) * np.subtract(f0.image_size, 1)
    error = (
        np.inf
        if estimate is None
        else np.linalg.norm(_mapped(corners, estimate) - _mapped(corners, truth), axis=1).mean()
    )
    return correct / max(len(matches), 1), correct, bool(error <= CORNER_PIXELS)


def _mapped(points: Array, homography: Array) -> Array:
    projected = points @ homography[:, :2].T + homography[:, 2]
    with np.errstate(all="ignore"):  # a point at infinity is simply not correct
        return np.asarray(projected[:, :2] / projected[:, 2:])


def _pairs(folder: Path) -> Iterator[tuple[Path, Path, Array]]:
    for file in sorted([*folder.glob("H*"), *folder.glob("*/H*")]):
        if numbers := _HOMOGRAPHY_NAME.fullmatch(file.name):
            yield _image(file, numbers[1]), _image(file, numbers[2]), _homography(file)


def _image(beside: Path, number: str) -> Path:
    files = (*beside.parent.glob(f"{number}.*"), *beside.parent.glob(f"img{number}.*"))
    images = [file for file in files if file.suffix.lower() in IMAGE_SUFFIXES]
    if len(images) != 1:
        raise InputError(
            f"{beside} needs one image named {number} or img{number} beside it; there are {len(images)}."
        )
    return images[0]


def _homography(file: Path) -> Array:
    try:
        return np.array(file.read_text("utf-8-sig").replace(",", " ").split(), float).reshape(3, 3)
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot read {file} ({error}); give three rows of three numbers.") from error
