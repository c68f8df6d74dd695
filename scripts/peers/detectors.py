"""The detectors in the comparison, behind one interface. Answers are (N, 5): corners and class."""

import json
import sys
from collections.abc import Callable, Generator, Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import Any, Protocol

import cv2
import numpy as np

import vision_trt as vt
from peers.contest import OURS, Setup
from vision_trt.arrays import Array
from vision_trt.graph.loading import metadata_of, parse_model, shape_of
from vision_trt.runtime.export import build_plan
from vision_trt.runtime.gpu.library import load_tensorrt
from vision_trt.runtime.network import read_network
from vision_trt.runtime.profiles import as_profiles

SIDE, CONFIDENCE, IOU = 640, 0.25, 0.7


class Detector(Protocol):
    def detect(self, image: Array) -> Array: ...

    def run(self, sources: Sequence[Path], output: Path) -> Generator[Any, None, None]:
        """One item a frame, written to a .jsonl or .mp4 file."""


class Ours:
    def __init__(self, path: Path, device: str, **options: Any) -> None:
        self.model = vt.YOLO(path, device=device, **options)

    def detect(self, image: Array) -> Array:
        found = self.model(image)
        return np.column_stack([found.xyxy, found.class_id])

    def run(self, sources: Sequence[Path], output: Path) -> Generator[Any, None, None]:
        return vt.Pipeline(objects=self.model).run(list(sources), outputs=output, overwrite=True)


class Ultralytics:
    def __init__(self, path: Path, device: str, batch: int = 1, **options: Any) -> None:
        if path.suffix == ".engine" and load_tensorrt().is_rtx:
            sys.modules["tensorrt"] = load_tensorrt().api
            sys.modules["tensorrt"].__version__ = "10.16.0"  # type: ignore[attr-defined]  # the API that RTX has
        from ultralytics import YOLO

        self.model, self.batch = YOLO(path), batch
        self.options = {"device": device, "imgsz": SIDE, "rect": False, "conf": CONFIDENCE, "iou": IOU}
        self.options |= options | ({"half": True} if path.suffix == ".pt" and device != "cpu" else {})

    def predict(self, image: Array) -> Any:
        return self.model.predict([image] * self.batch, **self.options)[0]

    def detect(self, image: Array) -> Array:
        return _table(self.predict(image))

    def run(self, sources: Sequence[Path], output: Path) -> Generator[Any, None, None]:
        results = (
            r
            for s in sources
            for r in self.model.predict(str(s), stream=True, batch=self.batch, **self.options)
        )
        if output.suffix == ".mp4":
            return _write_video((result.plot() for result in results), output)
        return _write_lines(map(_table, results), output)


class UsualWrapper:
    """What people write by hand: OpenCV, one blocking engine call, and NumPy."""

    def __init__(self, path: Path, device: str) -> None:
        self.engine = vt.Engine(path, device=device, precision="fp16", profiles=fixed_profile(path, 1))
        (self.input,) = self.engine.inputs

    def detect(self, image: Array) -> Array:
        height, width = image.shape[:2]
        ratio = SIDE / max(height, width)
        small = cv2.resize(image, (round(width * ratio), round(height * ratio)))
        top, left = (SIDE - small.shape[0]) // 2, (SIDE - small.shape[1]) // 2
        canvas = np.full((SIDE, SIDE, 3), 114, np.uint8)
        canvas[top : top + small.shape[0], left : left + small.shape[1]] = small
        (output,) = self.engine({self.input: cv2.dnn.blobFromImage(canvas, 1 / 255, swapRB=True)}).values()
        rows = output[0].T[output[0, 4:].max(0) > CONFIDENCE]
        scores, classes = rows[:, 4:].max(1), rows[:, 4:].argmax(1)
        boxes = np.column_stack([rows[:, :2] - rows[:, 2:4] / 2 - (left, top), rows[:, 2:4]]) / ratio
        kept = list(
            cv2.dnn.NMSBoxesBatched(boxes.tolist(), scores.tolist(), classes.tolist(), CONFIDENCE, IOU)
        )
        return np.column_stack([boxes[kept, :2], boxes[kept, :2] + boxes[kept, 2:], classes[kept]])

    def run(self, sources: Sequence[Path], output: Path) -> Generator[Any, None, None]:
        images = (image for source in sources for image in _read(source))
        if output.suffix == ".mp4":
            return _write_video(map(self._annotated, images), output)
        return _write_lines(map(self.detect, images), output)

    def _annotated(self, image: Array) -> Array:
        for left, top, right, bottom, class_id in self.detect(image).astype(int).tolist():
            cv2.rectangle(image, (left, top), (right, bottom), (0, 255, 0), 2)
            cv2.putText(image, str(class_id), (left, top), cv2.FONT_HERSHEY_SIMPLEX, 1, (0, 255, 0), 2)
        return image


@cache
def detectors(setup: Setup, path: Path, batches: tuple[int, ...]) -> dict[str, Callable[[], Detector]]:
    """By name, with each batch size as an entrant of its own."""
    makers: dict[str, Callable[[], Detector]] = {
        OURS: lambda: Ours(path, setup.device),
        "usual wrapper": lambda: UsualWrapper(path, setup.device),
    }
    for batch in batches:
        for name, file in ultralytics_files(setup, path, setup.checkpoint, batch).items():
            makers[name] = lambda file=file, batch=batch: Ultralytics(file(), setup.device, batch)  # type: ignore[misc]
    return {name: cache(make) for name, make in makers.items()}


def ultralytics_files(
    setup: Setup, path: Path, checkpoint: Path | None, batch: int
) -> dict[str, Callable[[], Path]]:
    files = {"ONNX": lambda: path} | ({"PyTorch": lambda: checkpoint} if checkpoint else {})
    if setup.device != "cpu":
        files["TensorRT"] = lambda: _ultralytics_engine(setup, path, batch)
    return {
        f"Ultralytics on {name}{f' at batch {batch}' * (batch > 1)}": file for name, file in files.items()
    }


def fixed_profile(path: Path, batch: int) -> dict[str, Any]:
    (value,) = parse_model(path.read_bytes(), str(path)).graph.input
    return {value.name: [(batch, 3, SIDE, SIDE)] * 3} if -1 in shape_of(value) else {}


def _ultralytics_engine(setup: Setup, path: Path, batch: int) -> Path:
    """In fp16 at one shape, which lets Ultralytics replay a CUDA graph."""
    header = json.dumps(
        metadata_of(parse_model(path.read_bytes(), str(path))) | {"batch": batch, "args": {}}
    ).encode()
    plan = build_plan(read_network(path), as_profiles(fixed_profile(path, batch)), "fp16", setup.device)
    engine = setup.material.folder / f"{path.stem}-{batch}.engine"
    engine.write_bytes(len(header).to_bytes(4, "little") + header + plan.data)
    return engine


def _table(result: Any) -> Array:
    return np.asarray(result.boxes.data.cpu().numpy()[:, [0, 1, 2, 3, 5]])


def _read(source: Path) -> Iterator[Array]:
    if source.is_dir():
        yield from (np.asarray(cv2.imread(str(path))) for path in sorted(source.iterdir()))
        return
    capture = cv2.VideoCapture(str(source))
    while (read := capture.read())[0]:
        yield read[1]


def _write_lines(tables: Iterator[Array], output: Path) -> Generator[Any, None, None]:
    with output.open("w") as file:
        for table in tables:
            yield file.write(json.dumps(table.tolist()) + "\n")


def _write_video(images: Iterator[Array], output: Path) -> Generator[Any, None, None]:
    """MPEG-4 part 2, as OpenCV's wheels write it: less work than our H.264."""
    writer = cv2.VideoWriter(str(output), cv2.VideoWriter.fourcc(*"mp4v"), 30, (1920, 1080))
    try:
        yield from map(writer.write, images)
    finally:
        writer.release()
