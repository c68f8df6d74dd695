"""ByteTrack (Zhang and others, ECCV 2022): confident boxes match first, and weak ones keep tracks alive."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from vision_trt.arrays import Array
from vision_trt.errors import InputError
from vision_trt.frames import Frame, Picture
from vision_trt.limits import check_range
from vision_trt.results.detections import Detections
from vision_trt.tracking import kalman
from vision_trt.tracking.assignment import best_pairs, box_iou

_STEP_SECONDS = 1 / 30
_USUAL_CONFIDENCE = 0.25  # the detector's default
# The least IoU of a weak box's match. A confident box's IoU is first multiplied by its score, and must then
# reach the first figure for a confirmed track, and the last for a new one.
_CONFIDENT_FIT, _WEAK_IOU, _NEW_FIT = 0.2, 0.5, 0.3


class ByteTrack:
    """Gives each object an id that lasts from frame to frame. A track keeps its class.

    As a pipeline stage, with one tracker for each source: `vt.Pipeline(objects=vt.ByteTrack(detector))`.
    On its own, for one source: `tracker = vt.ByteTrack()`, then `tracker.update(found, time_seconds)`.

    `confidence` is the score that starts a track (the detector's, unless given) and `low_confidence` the
    score that continues one. A track that is not seen for `lost_seconds` ends.
    """

    def __init__(
        self,
        detector: Any = None,
        *,
        confidence: float | None = None,
        low_confidence: float = 0.1,
        lost_seconds: float = 1.0,
    ) -> None:
        if detector is not None and not (hasattr(detector, "predict") and hasattr(detector, "confidence")):
            raise InputError(
                f"ByteTrack follows a detector such as vt.YOLO, not a {type(detector).__name__}."
            )
        if confidence is None:
            confidence = _USUAL_CONFIDENCE if detector is None else detector.confidence
        self.detector = detector
        self.confidence = check_range("confidence", confidence, 0, 1)
        self.low_confidence = min(check_range("low_confidence", low_confidence, 0, 1), self.confidence)
        self.lost_seconds = check_range("lost_seconds", lost_seconds, 0, 3600)
        self.reset()

    def reset(self) -> None:
        """Forget all tracks, as for another video."""
        self._tracks = _Tracks(self.confidence, self.low_confidence, self.lost_seconds)

    def update(self, detections: Detections, time_seconds: float | None = None) -> Detections:
        """The rows of the next frame's `detections` that belong to a track, with `tracker_id` set.

        Without times, frames are a thirtieth of a second apart.
        """
        return self._tracks.update(detections, time_seconds)

    @property
    def model(self) -> _LowThreshold:
        if self.detector is None:
            raise InputError("As a pipeline stage, ByteTrack needs its detector: vt.ByteTrack(detector).")
        return _LowThreshold(self.detector, self.low_confidence)

    def follow(self) -> Callable[[Detections, Frame], Detections]:
        tracks = _Tracks(self.confidence, self.low_confidence, self.lost_seconds)
        return lambda detections, frame: tracks.update(detections, frame.time_seconds)


@dataclass(frozen=True)
class _LowThreshold:
    """The detector, asked for its weak boxes too."""

    detector: Any
    confidence: float

    @property
    def batch(self) -> int:
        return int(self.detector.batch)

    @property
    def streams(self) -> int:
        return int(self.detector.streams)

    def predict(self, pictures: Sequence[Picture]) -> Sequence[Detections]:
        return list(self.detector.predict(pictures, confidence=self.confidence))


class _Tracks:
    """One source's tracks, as parallel arrays."""

    def __init__(self, confidence: float, low_confidence: float, lost_seconds: float) -> None:
        self._confidence, self._low_confidence, self._lost_seconds = confidence, low_confidence, lost_seconds
        self._state = kalman.start(np.empty((0, 4)))
        self._ids = np.empty(0, np.int64)  # 0 until the track is confirmed
        self._classes = np.empty(0, np.int64)
        self._unseen_seconds = np.empty(0)
        self._last_id = 0
        self._time: float | None = None
        self._interval: float | None = None  # between the last two frames; 0 after the first of a timed run

    def update(self, found: Detections, time_seconds: float | None) -> Detections:
        if not isinstance(found, Detections):
            raise InputError(f"ByteTrack takes one frame's Detections, not a {type(found).__name__}.")
        if not np.isfinite(found.xyxy).all():
            found = found[np.isfinite(found.xyxy).all(axis=1)]
        is_first = self._interval is None
        was_seen = self._advance(time_seconds)
        is_confident = found.confidence >= self._confidence
        track_of = self._associate(found, is_confident, was_seen)

        measured, is_matched = kalman.measure(found.xyxy), track_of >= 0
        tracks = track_of[is_matched]
        self._state[:, tracks] = kalman.correct(self._state.take(tracks, axis=1), measured[is_matched])
        self._unseen_seconds[tracks] = 0
        if len(born := (is_confident & ~is_matched).nonzero()[0]):
            track_of[born] = self._add(measured[born], found.class_id[born])
        # A second sighting confirms a track. Nothing came before the first frame, so there one is enough.
        shown = (track_of >= 0 if is_first else is_matched).nonzero()[0]
        return replace(found[shown], tracker_id=self._confirm(track_of[shown]))

    def _advance(self, time_seconds: float | None) -> Array:
        """Move the tracks to this time and end the lost ones. Flags those seen in the frame before."""
        if time_seconds is not None and not math.isfinite(time_seconds):
            raise InputError(f"time_seconds is {time_seconds!r}; give the frame's time, or None.")
        elapsed = 0 if time_seconds is None or self._time is None else float(time_seconds - self._time)
        interval = elapsed if elapsed > 0 else self._interval or _STEP_SECONDS  # a stream's clock may restart
        # Where frames are further apart than `lost_seconds`, a track must still reach the next one.
        patience = max(self._lost_seconds, 1.5 * (self._interval or math.inf))
        self._interval = interval if self._time is not None or time_seconds is None else 0
        self._time = time_seconds
        was_seen: Array = self._unseen_seconds == 0
        self._unseen_seconds += interval
        alive = (self._unseen_seconds <= patience + 1e-6) & (was_seen | (self._ids > 0))
        if not alive.all():
            self._state, self._ids = self._state[:, alive], self._ids[alive]
            self._classes, self._unseen_seconds = self._classes[alive], self._unseen_seconds[alive]
            was_seen = was_seen[alive]
        self._state[1, :, 3] *= was_seen  # a hidden box would grow or shrink without end
        self._state = kalman.predict(self._state, interval / _STEP_SECONDS)
        return was_seen

    def _associate(self, found: Detections, is_confident: Array, was_seen: Array) -> Array:
        """Each box's track, or -1."""
        fit = box_iou(kalman.corners(self._state), found.xyxy) * (self._classes[:, None] == found.class_id)
        fit *= np.where(is_confident, found.confidence, 1)
        is_confirmed, is_weak = self._ids > 0, ~is_confident & (found.confidence >= self._low_confidence)
        track_of, is_free = np.full(len(found), -1), np.ones(len(self._ids), bool)
        for tracks, boxes, least in (
            (is_confirmed, is_confident, _CONFIDENT_FIT),
            (is_confirmed & was_seen, is_weak, _WEAK_IOU),
            (~is_confirmed, is_confident, _NEW_FIT),
        ):
            rows, columns = best_pairs(fit, least, tracks & is_free, boxes & (track_of < 0))
            track_of[columns], is_free[rows] = rows, False
        return track_of

    def _add(self, measured: Array, classes: Array) -> Array:
        count = len(self._ids)
        self._state = np.concatenate([self._state, kalman.start(measured)], axis=1)
        self._ids = np.concatenate([self._ids, np.zeros_like(classes)])
        self._classes = np.concatenate([self._classes, classes])
        self._unseen_seconds = np.concatenate([self._unseen_seconds, np.zeros(len(classes))])
        return np.arange(count, len(self._ids))

    def _confirm(self, tracks: Array) -> Array:
        """The tracks' ids. They are handed out only now, so that false alarms use none up."""
        if len(new := tracks[self._ids[tracks] == 0]):
            self._ids[new] = self._last_id + 1 + np.arange(len(new))
            self._last_id += len(new)
        return self._ids[tracks]
