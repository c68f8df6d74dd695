"""Follow keypoints from frame to frame, and drop those that lie on moving things."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from vision_trt.arrays import Array
from vision_trt.errors import InputError
from vision_trt.frames import Frame
from vision_trt.limits import MAX_KEYPOINTS, check_count, check_range
from vision_trt.models.matching.nearest import NearestNeighbor
from vision_trt.models.yolo.names import class_ids
from vision_trt.results.detections import Detections
from vision_trt.results.features import Features
from vision_trt.stages import BatchModel

_MAX_TRAIL = _MAX_LOST_FRAMES = 1000
_SMOOTH_PIXELS, _SMOOTH_SHARE = 4, 0.01  # a point further than both from where it was heading has leapt
_LEAP_DISTANCE = 0.6  # of `max_distance`


class PointFilter:
    """A pipeline stage: the extractor's points, less those in boxes of the classes in `ignore`.

    The boxes come from the stages before it:
    `vt.Pipeline(objects=detector, points=vt.PointFilter(extractor, ignore=["person", "car"]))`.
    """

    def __init__(self, extractor: Any, *, ignore: Iterable[int | str] | str = ()) -> None:
        is_extractor = isinstance(extractor, BatchModel) and not hasattr(extractor, "confidence")
        if extractor is not None and not is_extractor:
            raise InputError(
                f"{type(self).__name__} needs a vt.SuperPoint, not a {type(extractor).__name__}."
            )
        self.extractor = extractor
        self.ignore = [ignore] if isinstance(ignore, str | int) else list(ignore)

    @property
    def model(self) -> BatchModel:
        if self.extractor is None:
            raise InputError(
                f"As a pipeline stage it needs its extractor: vt.{type(self).__name__}(extractor)."
            )
        return self.extractor  # type: ignore[no-any-return]

    def follow(self) -> Callable[[Features, Frame], Features]:
        return lambda features, frame: self._kept(features, frame.results.values())

    def _kept(self, features: Features, results: Iterable[Any]) -> Features:
        if not self.ignore:
            return features
        found = [result for result in results if isinstance(result, Detections)]
        if not found:
            raise InputError(
                f"ignore={self.ignore} needs detections. Name a detector first, as in "
                "vt.Pipeline(objects=detector, points=...), or give them to update()."
            )
        class_ids(self.ignore, [name for objects in found for name in objects.names])  # refuses a typing slip
        boxes = []
        for objects in found:
            ids = [i for i, name in enumerate(objects.names) if name in self.ignore]
            ids += [int(item) for item in self.ignore if str(item).isdecimal()]
            boxes.append(objects.xyxy[np.isin(objects.class_id, ids)])
        return features.outside(np.concatenate(boxes))


class PointTracker(PointFilter):
    """Gives each keypoint an id that lasts from frame to frame, and its trail of `trail` positions.

    As a pipeline stage, with one tracker for each source: `vt.Pipeline(points=vt.PointTracker(extractor))`.
    On its own, for one source: `tracker = vt.PointTracker()`, then `tracker.update(features)`.

    A point continues a track if their descriptors are mutually nearest, within `max_distance`, and it lies
    within `max_motion` (a share of the image's longer side) of where the track was heading. A track that is
    not seen for more than `lost_frames` ends. `ignore` is as for `PointFilter`.
    """

    def __init__(
        self,
        extractor: Any = None,
        *,
        max_distance: float = 0.7,
        max_motion: float = 0.1,
        lost_frames: int = 5,
        trail: int = 16,
        ignore: Iterable[int | str] | str = (),
        device: str | None = None,
    ) -> None:
        super().__init__(extractor, ignore=ignore)
        self.max_distance = check_range("max_distance", max_distance, 0, 2)
        self.max_motion = check_range("max_motion", max_motion, 0.001, 2)
        self.lost_frames = check_count("lost_frames", lost_frames, 0, _MAX_LOST_FRAMES)
        self.trail = check_count("trail", trail, 1, _MAX_TRAIL)
        if device is None:  # beside the extractor, unless that is on a server
            beside = getattr(extractor, "device", "").partition(",")[0]
            device = beside if beside.startswith(("cpu", "cuda")) else "auto"
        self.matcher = NearestNeighbor(max_distance=max_distance, device=device, batch=1)
        self.reset()

    def reset(self) -> None:
        """Forget all tracks, as for another video."""
        self._tracks = _Tracks(self)

    def update(self, features: Features, *detections: Detections) -> Features:
        """The next frame's `features` with `tracker_id` and `trails` set."""
        if not isinstance(features, Features):
            raise InputError(f"update takes an extractor's Features, not {type(features).__name__}.")
        return self._tracks.update(self._kept(features, detections))

    def follow(self) -> Callable[[Features, Frame], Features]:
        tracks, keep = _Tracks(self), super().follow()
        return lambda features, frame: tracks.update(keep(features, frame))

    def close(self) -> None:
        """Free the matcher. The extractor stays open."""
        self.matcher.close()

    def __enter__(self) -> PointTracker:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


class _Tracks:
    """One source's tracks: the last frame's points, then the lost ones, most recently seen first."""

    def __init__(self, tracker: PointTracker) -> None:
        self._matcher, self._max_motion = tracker.matcher, tracker.max_motion
        self._lost_frames, self._trail = tracker.lost_frames, tracker.trail
        self._leap_cosine = 1 - (_LEAP_DISTANCE * tracker.max_distance) ** 2 / 2
        self._next_id = 1
        self._image_size = 0, 0
        self._rows: dict[str, Array] = {}

    def update(self, features: Features) -> Features:
        count, xy = len(features), features.keypoints
        now: dict[str, Array] = {
            "id": np.zeros(count, np.int64),
            "trail": np.full((count, self._trail, 2), np.nan, np.float32),
            "velocity": np.zeros_like(xy),  # pixels a frame
            "age": np.ones((count, 1), np.float32),  # frames since it was seen, by the next frame
            "descriptor": features.descriptors,
        }
        now["trail"][:, -1] = xy
        lost = np.empty(0, np.int64)
        old = self._rows if features.image_size == self._image_size else {}
        if old:
            was, new = self._matched(features)
            now["id"][new] = old["id"][was]
            now["trail"][new, :-1] = old["trail"][was, 1:]
            steps = (xy[new] - old["trail"][was, -1]) / old["age"][was]
            now["velocity"][:] = (
                np.median(steps, axis=0) if len(new) else 0
            )  # a new point moves with the scene
            now["velocity"][new] = steps
            is_waiting = old["age"][:, 0] <= self._lost_frames
            is_waiting[was] = False
            lost = np.flatnonzero(is_waiting)[: self._room(count)]
        born = np.flatnonzero(now["id"] == 0)
        now["id"][born] = self._next_id + np.arange(len(born))
        self._next_id += len(born)
        if count or old:
            kept = {name: rows[lost] for name, rows in (old or now).items()}
            kept["age"] += 1
            # Always copies: the caller owns the arrays that are returned.
            self._rows = {
                name: np.concatenate([now[name], kept[name]]) if count else kept[name] for name in now
            }
            self._image_size = features.image_size
        return replace(features, tracker_id=now["id"], trails=now["trail"])

    def _room(self, count: int) -> int:
        """For lost tracks. The total holds still while the counts do, so the matcher's shapes repeat."""
        return min(max(count // 2, len(self._rows["id"]) - count), MAX_KEYPOINTS - count)

    def _matched(self, features: Features) -> tuple[Array, Array]:
        """Rows of the tracks, and of the points that continue them."""
        old = self._rows
        expected = old["trail"][:, -1] + old["velocity"] * old["age"]
        tracks = Features(expected, np.ones(len(expected)), old["descriptor"], features.image_size)
        side = max(features.image_size)
        matches = self._matcher(tracks, features, radius=self._max_motion * side)
        was, new = matches.indices.T
        # On bare walls and roads every point looks much like the next, so a leap needs a closer likeness.
        misses = features.keypoints[new] - expected[was]
        misses -= np.median(misses, axis=0) if len(new) else 0  # a jolt of the camera moves them all
        is_smooth = np.hypot(*misses.T) <= max(_SMOOTH_PIXELS, _SMOOTH_SHARE * side)
        kept = is_smooth | (matches.scores >= self._leap_cosine)
        return was[kept], new[kept]
