"""COCO results: a JSON list with one row an object, as pycocotools' `loadRes` reads it."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import orjson

from vision_trt.frames import Frame
from vision_trt.outputs.inputs import Input, source_text
from vision_trt.outputs.jsonl import PIXEL_DECIMALS, SCORE_DECIMALS, rounded
from vision_trt.outputs.lines import LinesSink
from vision_trt.outputs.names import input_origin, unique_names
from vision_trt.results.detections import Detections

# The paper numbered 91 categories, of which these were never annotated.
_COCO_IDS = tuple(sorted(set(range(1, 91)) - {12, 26, 29, 30, 45, 66, 68, 69, 71, 83}))


def usual_category_ids(detections: Detections) -> Sequence[int]:
    """By class id: COCO's own ids for its 80 classes, and otherwise the class id plus one."""
    names = detections.names
    # Only the ends are compared, because Darknet spells a few of the names its own way.
    if len(names) == len(_COCO_IDS) and (names[0], names[-1]) == ("person", "toothbrush"):
        return _COCO_IDS
    return range(1, int(detections.class_id.max(initial=0)) + 2)


def coco_rows(
    detections: Detections, image_id: int | str, category_ids: Sequence[int] | Mapping[int, int]
) -> list[dict[str, Any]]:
    """One result row an object; `category_ids[class_id]` is its category."""
    boxes = detections.xyxy.astype(np.float64)
    boxes[:, 2:] -= boxes[:, :2]
    columns = rounded(boxes, PIXEL_DECIMALS), rounded(detections.confidence, SCORE_DECIMALS)
    rows = [
        {"image_id": image_id, "category_id": category_ids[class_id], "bbox": box, "score": score}
        for class_id, box, score in zip(detections.class_id.tolist(), *columns, strict=True)
    ]
    for number, row in enumerate(rows):
        if detections.masks is not None:
            row["segmentation"] = detections.masks.rle(number)
        if detections.keypoints is not None:
            row["keypoints"] = rounded(detections.keypoints[number].ravel(), PIXEL_DECIMALS)
        if detections.tracker_id is not None:
            row["track_id"] = int(detections.tracker_id[number])
    return rows


class CocoSink(LinesSink):
    """A row a line, and the closing bracket after every flush, so the file is JSON at any moment."""

    title = "COCO results"
    header = b"["
    separator = b","
    footer = b"\n]\n"

    def __init__(self, path: Path, inputs: Sequence[Input]) -> None:
        super().__init__(path, inputs)
        self._image_ids = dict(zip(inputs, _image_ids(inputs), strict=True))

    def record(self, frame: Frame, item: Input) -> bytes:
        found = self.only_result(frame, Detections)
        image_id = self._image_ids[item] if item.is_still else f"{self._image_ids[item]}/{frame.index:06d}"
        rows = coco_rows(found, image_id, usual_category_ids(found))
        place = {"source": source_text(frame.source), "frame": frame.index}
        return self.separator.join(b"\n" + orjson.dumps(row | place) for row in rows)

    def read_records(self, file: BinaryIO) -> Iterator[tuple[str, bytes]]:
        for line in file:
            if row := line.strip(b" ,]\r\n"):
                yield orjson.loads(row)["source"], b"\n" + row


def _image_ids(inputs: Sequence[Input]) -> list[int | str]:
    """The number that an image is named by, if no other has it; otherwise its name."""
    origins = [input_origin(item) for item in inputs]
    stems = [origin.stem for origin in origins]
    numbers = [int(stem) if stem.isdecimal() and int(stem) < 2**63 else None for stem in stems]
    uses = Counter(numbers)
    return [
        number if item.is_still and number is not None and uses[number] == 1 else source_text(name)
        for item, number, name in zip(inputs, numbers, unique_names(origins, [""] * len(inputs)), strict=True)
    ]
