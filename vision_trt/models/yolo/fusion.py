"""Wrap a network in its normalising and decoding: one graph from uint8 pixels to candidates.

An ONNX file is fused whole. A prebuilt engine gets the same two pieces as graphs to run before and after it.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import onnx

from vision_trt.arrays import Array, Shape
from vision_trt.errors import InputError, ModelError
from vision_trt.graph.batch import free_batch
from vision_trt.graph.builder import Graph, Tensor, opset_of
from vision_trt.graph.loading import metadata_of
from vision_trt.models.yolo import description as tensors
from vision_trt.models.yolo.coco_names import COCO_NAMES
from vision_trt.models.yolo.description import Description
from vision_trt.models.yolo.embedded_nms import without_nms
from vision_trt.models.yolo.layouts import Layout, UnknownLayoutError, recognise
from vision_trt.models.yolo.names import as_names
from vision_trt.models.yolo.request import Request
from vision_trt.models.yolo.signature import Signature, parsed_metadata
from vision_trt.runtime.engine import Engine
from vision_trt.runtime.network import Network

_DEFAULT_SIZE, _DEFAULT_STRIDE = 640, 32
_TASKS = ("detect", "segment", "pose")


@dataclass(frozen=True)
class _Study:
    """A network, tried once and understood."""

    name: str
    noise: Array  # the input that it was tried on
    signature: Signature
    layout: Layout
    description: Description


def fuse(model: onnx.ModelProto, name: str, request: Request) -> tuple[onnx.ModelProto, dict[str, Any]]:
    """The fused graph and its metadata."""
    metadata, model = metadata_of(model), without_nms(model)
    with _on_cpu(model, name) as engine:
        operators = frozenset(node.op_type for node in model.graph.node)
        study = _study(engine, name, metadata, operators, request)
        description = study.description
        if description.batch and _gives_same_answers(freed := free_batch(model), engine, study):
            model, description = freed, replace(description, batch=None)
    g = Graph(opset_of(model))
    outputs = g.inline(model, _normalise(g, study.layout, description))
    return g.model(), _decode(g, outputs, study, description).metadata()


def surround(plan: Network, device: str, request: Request) -> tuple[list[Network], Description]:
    """A chain of three: normalise, the user's engine, decode."""
    with Engine(plan, device=device) as engine:
        study = _study(engine, plan.name, plan.metadata, None, request)
        ((input_name, spec),), specs, profiles = engine.inputs.items(), engine.outputs, engine.profiles
    description, batch = study.description, study.description.batch or "batch"
    if description.stride:
        raise InputError(f"size='fit' needs the ONNX file, and {plan.name} is an engine.")
    before, after = Graph(), Graph()
    pixels = _normalise(before, study.layout, description).cast(spec.dtype)
    before.output(input_name, pixels, (batch, *study.noise.shape[1:]))
    shapes = {name: array.shape[1:] for name, array in study.signature.outputs.items()}
    heads = {name: after.input(name, specs[name].dtype, (batch, *shape)) for name, shape in shapes.items()}
    description = _decode(after, heads, study, description)

    def link(g: Graph, role: str, tails: Mapping[str, Shape]) -> Network:
        """With a profile for each of the engine's, over the same batch sizes."""
        ranges = [{n: [(s[0], *tail) for s in p[input_name]] for n, tail in tails.items()} for p in profiles]
        return Network(f"{role} of {plan.name}", "onnx", g.model().SerializeToString(), {"profiles": ranges})

    canvas = description.height, description.width, description.channels
    return [
        link(before, "the input", {tensors.IMAGE: canvas}),
        plan,
        link(after, "the decoder", shapes),
    ], description


def _on_cpu(model: onnx.ModelProto, name: str) -> Engine:
    return Engine(Network(name, "onnx", model.SerializeToString()), device="cpu")


def _study(
    engine: Engine, name: str, stored: Mapping[str, Any], operators: frozenset[str] | None, request: Request
) -> _Study:
    metadata = parsed_metadata(stored)
    (input_name, spec), *others = engine.inputs.items()
    if others or len(spec.shape) != 4 or spec.shape[1] not in (1, 3, -1) or spec.dtype.kind != "f":
        given = ", ".join(f"{name} {spec}" for name, spec in engine.inputs.items())
        raise UnknownLayoutError(
            f"{name} takes {given}; a detector takes float (batch, 3 or 1, height, width)."
        )
    if metadata.get("task", "detect") not in _TASKS:
        raise UnknownLayoutError(
            f"{name} is for the task {metadata['task']!r}; run it with vt.Engine instead."
        )
    stride = int(np.max(metadata.get("stride", _DEFAULT_STRIDE)))
    tuned = engine.profiles[0][input_name].opt[2:] if operators is None else None
    height, width = _canvas(
        spec.shape[2:], tuned or metadata.get("imgsz", _DEFAULT_SIZE), stride, name, request
    )
    channels = spec.shape[1] if spec.shape[1] > 0 else metadata.get("channels", 3)
    noise = np.random.default_rng(0).random((1, channels, height, width)).astype(spec.dtype)
    stored_names = as_names(metadata["names"]) if isinstance(metadata.get("names"), dict | list) else []
    class_count = len(stored_names) or request.class_count
    signature = Signature((height, width), engine({input_name: noise}), metadata, class_count, operators)
    layout = request.layout or recognise(signature, name)
    if request.size == "fit" and layout.fit != "centre":
        raise InputError(f"size='fit' does not suit the {layout.name} layout of {name}; give a size.")
    description = Description(
        layout.name,
        layout.fit,
        layout.iou,
        height,
        width,
        channels,
        stride if request.size == "fit" else 0,
        spec.shape[0] if spec.shape[0] > 0 else None,
        len(stored_names) or None,
        stored_names,
        0,
    )
    return _Study(name, noise, signature, layout, description)


def _canvas(declared: Shape, usual: Any, stride: int, name: str, request: Request) -> tuple[int, int]:
    """Height and width."""
    chosen = np.broadcast_to(request.size if isinstance(request.size, tuple) else usual, 2).tolist()
    height, width = (side if side > 0 else free for side, free in zip(declared, chosen, strict=True))
    if (request.size == "fit" and max(declared) > 0) or request.size not in (None, "fit", (height, width)):
        raise InputError(
            f"{name} has the fixed size {height}x{width}, so size={request.size!r} cannot apply. "
            "Export it at that size, or with free sizes (dynamic=True)."
        )
    if min(declared) < 0 and (height % stride or width % stride):
        raise InputError(f"size is {height}x{width}; {name} needs multiples of {stride}.")
    return height, width


def _gives_same_answers(freed: onnx.ModelProto, original: Engine, study: _Study) -> bool:
    images = np.concatenate([study.noise, study.noise[..., ::-1] ** 2])
    (input_name,) = original.inputs
    try:
        with _on_cpu(freed, study.name) as engine:
            together = engine({input_name: images})
    except ModelError:
        return False
    alone = [study.signature.outputs, original({input_name: images[1:]})]
    expected = {name: np.concatenate([outputs[name] for outputs in alone]) for name in together}
    return all(
        together[name].shape == values.shape and np.allclose(together[name], values, rtol=1e-3, atol=1e-3)
        for name, values in expected.items()
    )


def _normalise(g: Graph, layout: Layout, d: Description) -> Tensor:
    sides: tuple[int | str, ...] = ("height", "width") if d.stride else (d.height, d.width)
    image = g.input(tensors.IMAGE, np.uint8, (d.batch or "batch", *sides, d.channels))
    planes = image.cast(np.float32).transpose(0, 3, 1, 2)
    planes = planes.take([2, 1, 0], 1) if layout.rgb and d.channels == 3 else planes
    return planes if layout.white == 255 else planes / (255 / layout.white)


def _decode(g: Graph, heads: Mapping[str, Tensor], study: _Study, description: Description) -> Description:
    """Adds the outputs to `g`, and to the description what decoding shows."""
    signature = study.signature
    heads = {name: head.cast(np.float32) if head.dtype.kind == "f" else head for name, head in heads.items()}
    try:
        found = study.layout.decode(heads, signature)
    except ValueError as error:
        raise ModelError(f"{study.name} does not have the {study.layout.name} layout: {error}.") from error
    batch = description.batch or "batch"
    g.output(tensors.BOXES, found.boxes, (batch, "anchors", 4))
    g.output(tensors.SCORES, found.scores, (batch, "anchors"))
    g.output(tensors.CLASSES, found.classes.cast(np.int32), (batch, "anchors"))
    keypoint_columns = 0
    if found.extras is not None:
        g.output(tensors.EXTRAS, found.extras, (batch, "anchors", "extras"))
        if signature.prototypes:
            g.output(tensors.PROTOTYPES, heads[signature.prototypes], (batch, "masks", "rows", "columns"))
        else:
            keypoint_columns = signature.metadata.get("kpt_shape", (0, 3))[1]
    class_count = found.class_count or description.class_count
    if description.names and len(description.names) != class_count:
        raise ModelError(
            f"{study.name} names {len(description.names)} classes, but has {class_count} in the "
            f"{study.layout.name} layout. Check layout=, or export it again."
        )
    names = description.names or (list(COCO_NAMES) if class_count == len(COCO_NAMES) else [])
    return replace(description, class_count=class_count, names=names, keypoint_columns=keypoint_columns)
