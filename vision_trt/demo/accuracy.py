"""Measure tracks against a generated clip's true motion."""

import numpy as np

from vision_trt.arrays import Array
from vision_trt.demo.clip import Clip
from vision_trt.results.features import Features


class TrackErrors:
    """How far each tracked point is from the true place of the spot where its track began."""

    def __init__(self, clip: Clip) -> None:
        self._clip = clip
        self._origins: dict[int, Array] = {}  # on the collage, by track
        self._errors: list[Array] = []

    def add(self, features: Features, index: int) -> None:
        ids = [] if features.tracker_id is None else features.tracker_id.tolist()
        is_old = np.array([i in self._origins for i in ids], bool)
        spots = self._clip.on_collage(features.keypoints, index)
        origins = np.reshape(
            [self._origins.setdefault(i, spot) for i, spot in zip(ids, spots, strict=True)], (-1, 2)
        )
        offsets = self._clip.in_frame(origins, index) - features.keypoints
        self._errors.append(np.linalg.norm(offsets[is_old], axis=1))

    @property
    def pixels(self) -> Array:
        """One for each sighting of a track but its first."""
        return np.concatenate(self._errors)

    @property
    def mean_length(self) -> float:
        """Of a track, in frames."""
        return 1 + len(self.pixels) / len(self._origins)
