"""JSON Lines: one line a frame, with every stage's result."""

import dataclasses
import os
from collections.abc import Iterator
from typing import Any, BinaryIO

import numpy as np
import orjson

from vision_trt.arrays import Array
from vision_trt.errors import OutputError
from vision_trt.frames import Frame
from vision_trt.outputs.inputs import Input, source_text
from vision_trt.outputs.lines import LinesSink
from vision_trt.results.detections import Detections
from vision_trt.results.features import Features

PIXEL_DECIMALS = 3
SCORE_DECIMALS = 5
_OPTIONS = orjson.OPT_APPEND_NEWLINE | orjson.OPT_PASSTHROUGH_DATACLASS


def rounded(values: Array, decimals: int) -> Any:
    """Nested lists of floats that print short; float32's 0.1 would print as 0.10000000149."""
    return values.astype(np.float64).round(decimals).tolist()


def frame_record(frame: Frame) -> dict[str, Any]:
    """The first `Detections` and the first `Features` lie at the top; all else under "results"."""
    seconds = frame.time_seconds
    record: dict[str, Any] = {
        "source": source_text(frame.source),
        "frame": frame.index,
        "time": None if seconds is None else round(float(seconds), 6),
        "width": frame.width,
        "height": frame.height,
    }
    for stage, result in frame.results.items():
        if isinstance(result, Detections) and "detections" not in record:
            record["detections"] = _detection_rows(result)
        elif isinstance(result, Features) and "keypoints" not in record:
            record |= _feature_fields(result)
        else:
            record.setdefault("results", {})[stage] = result
    return record


class JsonlSink(LinesSink):
    title = "JSONL"

    def record(self, frame: Frame, item: Input) -> bytes:
        record = frame_record(frame)
        try:
            # Keys that are not text slow every dict down, and only a user's results can have them.
            options = _OPTIONS | orjson.OPT_NON_STR_KEYS if "results" in record else _OPTIONS
            return orjson.dumps(record, _plain, options)
        except TypeError as error:
            raise OutputError(
                f"{self.path}: a result of {', '.join(record.get('results', frame.results))} is not JSON "
                f"({error}). Return numbers, text, lists, dicts, arrays or dataclasses from a stage."
            ) from error

    def read_records(self, file: BinaryIO) -> Iterator[tuple[str, bytes]]:
        for line in filter(None, map(bytes.strip, file)):
            yield orjson.loads(line)["source"], line + b"\n"


def _detection_rows(found: Detections) -> list[dict[str, Any]]:
    boxes, scores = rounded(found.xyxy, PIXEL_DECIMALS), rounded(found.confidence, SCORE_DECIMALS)
    rows = [
        {"box": box, "score": score, "class_id": class_id, "label": label}
        for box, score, class_id, label in zip(
            boxes, scores, found.class_id.tolist(), found.labels, strict=True
        )
    ]
    extras = {
        "track_id": None if found.tracker_id is None else found.tracker_id.tolist(),
        "keypoints": None if found.keypoints is None else rounded(found.keypoints, PIXEL_DECIMALS),
        "mask": None if found.masks is None else map(found.masks.rle, range(len(found))),
    }
    for name, values in extras.items():
        for row, value in zip(rows, values or (), strict=False):
            row[name] = value
    return rows


def _feature_fields(features: Features) -> dict[str, Any]:
    points = features.keypoints.astype(np.float64).round(PIXEL_DECIMALS)
    scores = features.scores.astype(np.float64).round(SCORE_DECIMALS)
    # orjson prints the array itself, without a Python float for each of thousands of numbers.
    rows = np.ascontiguousarray(np.column_stack([points, scores]))
    fields: dict[str, Any] = {
        "keypoints": orjson.Fragment(orjson.dumps(rows, option=orjson.OPT_SERIALIZE_NUMPY))
    }
    if features.tracker_id is not None:
        fields["track_ids"] = features.tracker_id.tolist()
    return fields


def _plain(value: Any) -> Any:
    if isinstance(value, Detections):
        return {"detections": _detection_rows(value)}
    if isinstance(value, Features):
        return _feature_fields(value)
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, set | frozenset | tuple):
        return list(value)
    return os.fspath(value)  # raises the TypeError that orjson expects for anything else
