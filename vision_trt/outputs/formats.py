"""The table of formats, and the choice of one by a target's suffix."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path

from vision_trt.arrays import PathLike
from vision_trt.errors import OutputError
from vision_trt.media.video_writer import VIDEO_SUFFIXES
from vision_trt.outputs.annotated import IMAGE_SUFFIXES, ImageSink, VideoSink
from vision_trt.outputs.coco import CocoSink
from vision_trt.outputs.csv_table import CsvSink
from vision_trt.outputs.hloc import HlocSink
from vision_trt.outputs.inputs import Input
from vision_trt.outputs.jsonl import JsonlSink
from vision_trt.outputs.mot import MotSink
from vision_trt.outputs.shared import STANDARD_OUTPUT
from vision_trt.outputs.sink import Sink
from vision_trt.outputs.yolo import YoloSink


def _text_sink(path: Path, inputs: Sequence[Input]) -> Sink:
    """One image is no sequence, and its labels are what people keep in a .txt beside it."""
    return YoloSink(path, inputs) if len(inputs) == 1 and inputs[0].is_still else MotSink(path, inputs)


SINKS: dict[str, Callable[[Path, Sequence[Input]], Sink]] = {
    ".jsonl": JsonlSink,
    ".csv": CsvSink,
    ".json": CocoSink,
    ".txt": _text_sink,
    ".yolo": YoloSink,
    ".h5": HlocSink,
    ".hdf5": HlocSink,
    **dict.fromkeys(sorted(VIDEO_SUFFIXES), VideoSink),
    **dict.fromkeys(IMAGE_SUFFIXES, ImageSink),
}


def plan_sinks(target: PathLike, inputs: Sequence[Input]) -> list[Sink]:
    """One sink; or, for a folder, one for its images and one for its videos."""
    text = os.fspath(target)
    if not text:
        raise OutputError("The output's name is empty; give a file, a folder, or - for standard output.")
    if text == str(STANDARD_OUTPUT):
        return [JsonlSink(STANDARD_OUTPUT, inputs)]
    path = Path(os.path.expanduser(text))  # noqa: PTH111 (Path's own raises on a file named ~x)
    suffix = path.suffix.lower()
    if text.endswith(("/", os.sep)) or not suffix or (suffix not in SINKS and path.is_dir()):
        stills, moving = [i for i in inputs if i.is_still], [i for i in inputs if not i.is_still]
        pairs = (ImageSink, stills), (VideoSink, moving)
        return [sink(path, items, is_folder=True) for sink, items in pairs if items]
    if suffix not in SINKS:
        raise OutputError(
            f"{text}: no output format has the suffix {path.suffix}. "
            f"Use one of {' '.join(SINKS)}, or end a folder's name with /."
        )
    return [SINKS[suffix](path, inputs)] if inputs else []
