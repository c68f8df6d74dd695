"""CSV: one row an object or point, safe to open in a spreadsheet."""

import codecs
import csv
import io
import re
from collections.abc import Iterable, Iterator
from itertools import repeat
from typing import Any, BinaryIO

from vision_trt.errors import OutputError
from vision_trt.frames import Frame
from vision_trt.outputs.inputs import Input, source_text
from vision_trt.outputs.jsonl import PIXEL_DECIMALS, SCORE_DECIMALS, rounded
from vision_trt.outputs.lines import LinesSink
from vision_trt.results.detections import Detections
from vision_trt.results.features import Features

_COLUMNS = "source,frame,time,stage,x1,y1,x2,y2,score,class_id,label,track_id"
_MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
# What a spreadsheet would run as a formula, or turn into a number, date or truth value.
_NOT_TEXT = re.compile(
    rf"""\s*[=+\-@'#] | [\t\r\n] | \s*(true|false)\s*$
    | (?=.*\d) [\d\s.,:/%$()+-]* (e|[ap]m|{_MONTH})? [\d\s.,:/%+-]* $""",
    re.IGNORECASE | re.VERBOSE,
)


class CsvSink(LinesSink):
    title = "CSV"
    header = codecs.BOM_UTF8 + _COLUMNS.encode() + b"\r\n"  # without the mark, Excel garbles all but ASCII

    def record(self, frame: Frame, item: Input) -> bytes:
        results = {name: r for name, r in frame.results.items() if isinstance(r, Detections | Features)}
        if not results:
            raise OutputError(
                f"{self.path}: CSV holds Detections and Features, and there are none. Use .jsonl."
            )
        seconds = None if frame.time_seconds is None else round(frame.time_seconds, 6)
        place = _as_text(source_text(frame.source)), frame.index, seconds
        stages = [((*place, _as_text(stage)), _rows(result)) for stage, result in results.items()]
        return _encode((*start, *row) for start, rows in stages for row in rows)

    def read_records(self, file: BinaryIO) -> Iterator[tuple[str, bytes]]:
        for row in csv.reader(line.decode() for line in file):
            if len(row) != _COLUMNS.count(",") + 1:
                raise ValueError("another number of columns")
            yield row[0].removeprefix("'"), _encode([row])


def _rows(result: Detections | Features) -> Iterator[tuple[Any, ...]]:
    track_ids = repeat(None) if result.tracker_id is None else result.tracker_id.tolist()
    columns: list[Iterable[Any]]
    if isinstance(result, Features):
        x, y = rounded(result.keypoints.T, PIXEL_DECIMALS)
        columns = [x, y, x, y, rounded(result.scores, SCORE_DECIMALS), repeat(None), repeat(None)]
    else:
        boxes, scores = rounded(result.xyxy.T, PIXEL_DECIMALS), rounded(result.confidence, SCORE_DECIMALS)
        columns = [*boxes, scores, result.class_id.tolist(), map(_as_text, result.labels)]
    return zip(*columns, track_ids, strict=False)


def _as_text(text: str) -> str:
    return f"'{text}" if _NOT_TEXT.match(text) else text


def _encode(rows: Iterable[Iterable[Any]]) -> bytes:
    text = io.StringIO()
    csv.writer(text).writerows(rows)
    return text.getvalue().encode()
