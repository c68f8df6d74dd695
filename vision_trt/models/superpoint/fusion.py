"""Wrap a network in its normalising and decoding: one graph from gray pixels to K points.

A prebuilt engine gets the same two pieces as graphs to run before and after it.
"""

from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np
import onnx

from vision_trt.arrays import Shape
from vision_trt.errors import InputError, ModelError
from vision_trt.graph.builder import Graph, Tensor, opset_of
from vision_trt.graph.loading import metadata_of
from vision_trt.limits import MAX_KEYPOINTS
from vision_trt.models.checkpoints import Checkpoint
from vision_trt.models.superpoint import description as names
from vision_trt.models.superpoint.decoding import add_points, score_map
from vision_trt.models.superpoint.description import CELL, THRESHOLDS, Description, Request
from vision_trt.models.superpoint.exports import Dense, Sparse, study
from vision_trt.models.superpoint.network import find_network, heads
from vision_trt.runtime.backend import TensorSpec
from vision_trt.runtime.engine import Engine
from vision_trt.runtime.network import Network

_TRIAL_SIZE = 240, 320
_SPARSE_MIN_SIDE = 128  # an export's own TopK needs as many pixels as it gives points
_PASSED_MASK, _PASSED_THRESHOLD = f"{names.MASK}_passed", f"{names.THRESHOLD}_passed"


def from_weights(checkpoint: Checkpoint, request: Request) -> tuple[onnx.ModelProto, Description]:
    weights, naming = find_network(checkpoint)
    g = Graph()
    image = g.input(names.IMAGE, np.uint8, ("batch", "height", "width"))
    logits, dense, width = heads(_normalised(image, 1), weights, naming)
    d = _describe(weights.name, {"sampling": naming.sampling} | weights.metadata, width, request)
    add_points(score_map(logits, are_logits=True), dense, *_selection(g, d), d)
    return g.model(), d


def from_onnx(model: onnx.ModelProto, name: str, request: Request) -> tuple[onnx.ModelProto, Description]:
    with Engine(Network(name, "onnx", model.SerializeToString()), device="cpu") as engine:
        found, (spec, *_) = study(engine, name, _TRIAL_SIZE), engine.inputs.values()
    d = _describe_export(name, metadata_of(model), found, spec, request)
    g = Graph(opset_of(model))
    outputs = g.inline(model, _normalised(g.input(names.IMAGE, np.uint8, _image_shape(d)), spec.shape[1]))
    if isinstance(found, Dense):
        _decode(outputs, found, *_selection(g, d), d)
        return g.model(), d
    batch, count = d.batch or "batch", found.count or "points"
    table = (found.width, count) if found.descriptors_first else (count, found.width)
    ours = names.KEYPOINTS, names.SCORES, names.DESCRIPTORS
    for our, their, tail in zip(ours, found.outputs, [(count, 2), (count,), table], strict=True):
        g.output(our, outputs[their].cast(np.float32), (batch, *tail))
    return g.model(), replace(d, outputs=ours)


def around_engine(plan: Network, device: str, request: Request) -> tuple[list[Network], Description]:
    with Engine(plan, device=device) as engine:
        (input_name, spec), *_ = engine.inputs.items()
        ranges, specs = [profile[input_name] for profile in engine.profiles], engine.outputs
        found = study(engine, plan.name, ranges[0].opt[2:])
    d = _describe_export(plan.name, {}, found, spec, request)

    def link(g: Graph, role: str, shapes: Callable[[int, int, int], Mapping[str, Shape]]) -> Network:
        """With a profile for each of the engine's."""
        profiles = []
        for limits in ranges:
            sizes = [(b, max(h, names.MIN_SIDE), max(w, names.MIN_SIDE)) for b, _, h, w in limits]
            corners = [shapes(*size) for size in sizes]
            profiles.append({name: [corner[name] for corner in corners] for name in corners[0]})
        return Network(
            f"{role} of {plan.name}", "onnx", g.model().SerializeToString(), {"profiles": profiles}
        )

    before, after, shape = Graph(), Graph(), _image_shape(d)
    pixels = _normalised(before.input(names.IMAGE, np.uint8, shape), spec.shape[1]).cast(spec.dtype)
    before.output(input_name, pixels, (shape[0], max(spec.shape[1], 1), *shape[1:]))
    if isinstance(found, Sparse):
        return [link(before, "the input", d.input_shapes), plan], d

    def decoder_shapes(batch: int, height: int, width: int) -> dict[str, Shape]:
        cells = height // CELL, width // CELL
        sides = {found.descriptors: cells, found.scores: cells}
        sides |= {found.scores: (cells[0] * CELL, cells[1] * CELL)} if found.kind == "pixels" else {}
        shapes = {name: (batch, *specs[name].shape[1:-2], *sides[name]) for name in sides}
        return shapes | {_PASSED_MASK: (batch, height, width), _PASSED_THRESHOLD: (batch, 1)}

    # Only the first link of a chain takes inputs from the host.
    passed = {_PASSED_MASK: shape, _PASSED_THRESHOLD: (shape[0], 1)}
    for (name, sides), value in zip(passed.items(), _selection(before, d), strict=True):
        before.output(name, value, sides)
    outputs = {
        name: after.input(
            name, specs[name].dtype, [s if s > 0 else f"{name}_{i}" for i, s in enumerate(specs[name].shape)]
        )
        for name in (found.scores, found.descriptors)
    }
    allowed, threshold = (after.input(name, np.float32, sides) for name, sides in passed.items())
    _decode(outputs, found, allowed, threshold, d)
    return [link(before, "the input", d.input_shapes), plan, link(after, "the decoder", decoder_shapes)], d


def _describe(name: str, metadata: Mapping[str, str], width: int, request: Request) -> Description:
    sampling = request.sampling or metadata.get("sampling", "corners")
    try:
        usual = THRESHOLDS[sampling]
        threshold = float(metadata.get("threshold", usual))
    except (KeyError, ValueError) as error:
        raise ModelError(
            f"The metadata of {name} has a bad value ({error}). Its threshold is a number, "
            f"and its sampling {' or '.join(THRESHOLDS)}."
        ) from error
    count = request.max_keypoints or names.DEFAULT_KEYPOINTS
    return Description(threshold, count, width, bool(request.spread), sampling)


def _describe_export(
    name: str, metadata: Mapping[str, str], found: Dense | Sparse, spec: TensorSpec, request: Request
) -> Description:
    batch, _, height, width = (side if side > 0 else None for side in spec.shape)
    d = replace(_describe(name, metadata, found.width, request), batch=batch, fixed_size=(height, width))
    if isinstance(found, Dense):
        return d
    if request.spread or request.sampling:
        raise InputError(
            f"{name} picks its points itself, so spread and sampling cannot apply. Give its weights."
        )
    return replace(
        d,
        max_keypoints=min(found.count or MAX_KEYPOINTS, MAX_KEYPOINTS),
        sampling=None,
        outputs=found.outputs,
        descriptors_first=found.descriptors_first,
        min_side=_SPARSE_MIN_SIDE,
    )


def _image_shape(d: Description) -> tuple[int | str, ...]:
    return d.batch or "batch", d.fixed_size[0] or "height", d.fixed_size[1] or "width"


def _normalised(image: Tensor, channels: int) -> Tensor:
    gray = image.cast(np.float32).unsqueeze(1) / 255
    return image.graph.concat([gray] * 3, 1) if channels == 3 else gray


def _selection(g: Graph, d: Description) -> tuple[Tensor, Tensor]:
    """The mask and the threshold. They are inputs, so that a call can change them."""
    shape = _image_shape(d)
    allowed = g.input(names.MASK, np.uint8, shape).cast(np.float32)
    return allowed, g.input(names.THRESHOLD, np.float32, (shape[0], 1))


def _decode(
    outputs: Mapping[str, Tensor], found: Dense, allowed: Tensor, threshold: Tensor, d: Description
) -> None:
    scores, dense = (outputs[name].cast(np.float32) for name in (found.scores, found.descriptors))
    if found.kind == "pixels":
        scores = scores.reshape(0, 1, dense.size(2) * CELL, dense.size(3) * CELL)
    else:
        scores = score_map(scores, are_logits=found.kind == "logits")
    add_points(scores, dense, allowed, threshold, d)
