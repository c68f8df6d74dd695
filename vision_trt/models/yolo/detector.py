"""Objects, masks and poses from any YOLO file."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from vision_trt.arrays import PathLike, Shape
from vision_trt.errors import InputError, ModelError
from vision_trt.frames import Picture
from vision_trt.limits import MAX_DETECTIONS, check_count, check_range
from vision_trt.models.base import ImageModel, Placement
from vision_trt.models.gpu_canvas import GpuCanvas
from vision_trt.models.yolo.description import IMAGE
from vision_trt.models.yolo.finish import Filter, finish
from vision_trt.models.yolo.layouts import Layout
from vision_trt.models.yolo.letterbox import PAD_VALUE, Letterbox, letterbox
from vision_trt.models.yolo.loading import load_detector
from vision_trt.models.yolo.names import NamesLike, as_names, class_ids
from vision_trt.models.yolo.request import Request
from vision_trt.models.zoo import resolve_model
from vision_trt.results.detections import Detections
from vision_trt.runtime.backend import Profile
from vision_trt.runtime.engine import Engine, Run
from vision_trt.runtime.gpu.device_array import DeviceArray
from vision_trt.runtime.network import Network


class YOLO(ImageModel[Detections]):
    """A detector from an `.onnx`, `.engine` or Darknet `.cfg` file, a zoo name, or `hf://owner/repo/file`.

    `confidence`, `iou`, `classes`, `max_detections` and `masks` can also be given to a call. `iou` defaults
    to the family's own. `size` is a side, `(height, width)` or `"fit"`, for models with free sizes. `layout`
    and `names` settle what the file does not say.

        detector = vt.YOLO("yolo26n.onnx", classes=["person", "car"])
        found = detector("street.jpg")
    """

    def __init__(
        self,
        model: PathLike = "yolox-s",
        *,
        confidence: float = 0.25,
        iou: float | None = None,
        classes: Iterable[int | str] | None = None,
        max_detections: int = 300,
        masks: bool = True,
        size: int | tuple[int, int] | str | None = None,
        layout: str | Layout | None = None,
        names: NamesLike | None = None,
        device: str = "auto",
        precision: str = "fp16",
        batch: int | None = None,
        streams: int | None = None,
    ) -> None:
        super().__init__(Placement.choose(device, precision, batch, streams))
        given = [] if names is None else as_names(names)
        self._request = Request.checked(size, layout, len(given) or None)
        self._path = resolve_model(model)
        self._chain, self.description = load_detector(self._path, self.device, self._request)
        if given and self.description.class_count not in (None, len(given)):
            raise InputError(
                f"names has {len(given)} names, but {model} has {self.description.class_count} classes."
            )
        self.names = tuple(given or self.description.names)
        self._filter = Filter(0, self.description.iou, None, 0, masks)
        self._filter = self._changed(
            confidence=confidence, iou=iou, classes=classes, max_detections=max_detections
        )
        self.confidence = self._filter.confidence
        self.engine = self.placement.open(self._chain, self.description.profiles(self.batch))
        self.batch = max(profile[IMAGE].max[0] for profile in self.engine.profiles)
        d = self.description
        self._gpu_canvas = GpuCanvas(self.placement, (d.height, d.width), d.channels, PAD_VALUE)

    def predict(self, pictures: Sequence[Picture], **options: Any) -> list[Detections]:
        if self.confidence != self._filter.confidence:
            self._filter = self._changed(confidence=self.confidence)
        keep = self._changed(**options) if options else self._filter
        d = self.description
        by_canvas: dict[tuple[int, int, bool], list[tuple[int, Letterbox]]] = {}
        for position, picture in enumerate(pictures):
            box = self._letterbox(picture)
            on_gpu = self._gpu_canvas.takes(picture, self.engine, box.scaled)
            by_canvas.setdefault((*box.canvas, on_gpu), []).append((position, box))
        results: dict[int, Detections] = {}
        for (width, height, on_gpu), members in by_canvas.items():
            while members:
                with self.engine.lease({IMAGE: (len(members), height, width, d.channels)}) as run:
                    rows = len(run.inputs[IMAGE])
                    chunk, members = members[:rows], members[rows:]
                    with self.clock("prepare"):
                        sources = self._paint(run, [(pictures[i], box) for i, box in chunk], on_gpu)
                    with self.clock("engine"):
                        outputs = run.execute(sources)
                    with self.clock("finish"):
                        for row, (position, box) in enumerate(chunk):
                            results[position] = finish(
                                outputs, row, box, keep, self.names, d.keypoint_columns
                            )
        return [results[position] for position in range(len(pictures))]

    def workload(self, picture: Picture, count: int) -> tuple[Engine, dict[str, Shape]]:
        """The engine that `count` such pictures would run on, and its input shapes, for benchmarks."""
        width, height = self._letterbox(picture).canvas
        return self.engine, {IMAGE: (count, height, width, self.description.channels)}

    def recipe(self) -> tuple[Network, list[Profile]]:
        """The fused graph, with all that loading its engine needs, and its profiles."""
        if any(network.kind == "plan" for network in self._chain):
            raise ModelError("This model is an engine already; give its ONNX or Darknet file.")
        (network,), _ = load_detector(self._path, "cuda", self._request)  # which opens no device
        metadata = replace(self.description, names=list(self.names)).metadata()
        return replace(network, metadata=metadata), self.description.profiles(self.batch)

    def close(self) -> None:
        self.engine.close()
        self._gpu_canvas.close()

    def __repr__(self) -> str:
        d = self.description
        return f"YOLO({d.layout}, {d.height}x{d.width}, {d.class_count or 'unnamed'} classes, {self.device})"

    def _paint(
        self, run: Run, chunk: list[tuple[Picture, Letterbox]], on_gpu: bool
    ) -> dict[str, DeviceArray]:
        if on_gpu:
            pictures, boxes = zip(*chunk, strict=True)
            return self._gpu_canvas.paint(run, IMAGE, pictures, [box.window for box in boxes])
        for canvas, (picture, box) in zip(run.inputs[IMAGE], chunk, strict=True):
            box.paint(picture, canvas)
        return {}

    def _letterbox(self, picture: Picture) -> Letterbox:
        d = self.description
        return letterbox(d.fit, (picture.width, picture.height), (d.width, d.height), d.stride)

    def _changed(self, **options: Any) -> Filter:
        changes = {name: value for name, value in options.items() if value is not None}
        if unknown := changes.keys() - vars(self._filter).keys():
            raise InputError(
                f"A detector has no option {min(unknown)!r}; it has {', '.join(vars(self._filter))}."
            )
        for name in changes.keys() & {"confidence", "iou"}:
            changes[name] = check_range(name, changes[name], 0, 1)
        if "max_detections" in changes:
            check_count("max_detections", changes["max_detections"], 1, MAX_DETECTIONS)
        if "classes" in changes:
            changes["classes"] = class_ids(changes["classes"], list(self.names))
        if self.description.iou is None:
            changes.pop("iou", None)  # the network has suppressed duplicates already
        return replace(self._filter, **changes)
