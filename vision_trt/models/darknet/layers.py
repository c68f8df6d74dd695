"""Darknet's layers, as ONNX nodes."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from vision_trt.graph.builder import Tensor
from vision_trt.limits import MAX_CANVAS_SIDE
from vision_trt.models.darknet.files import Weights
from vision_trt.models.darknet.sections import Section

MAX_CHANNELS = 2**20
_MAX_WINDOW = 255
_NORM_EPSILON = 1e-6  # as in OpenCV's reader; the forks of Darknet differ

_ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "linear": lambda x: x,
    "leaky": lambda x: x.op("LeakyRelu", alpha=0.1),
    "relu": lambda x: x.op("Relu"),
    "logistic": lambda x: x.op("Sigmoid"),
    "swish": lambda x: x * x.op("Sigmoid"),
    "mish": lambda x: x * x.op("Softplus").op("Tanh"),
}


@dataclass(frozen=True)
class Map:
    """A layer's output, (batch, channels, height, width)."""

    value: Tensor
    channels: int
    size: tuple[int, ...]  # height, width
    activation: str = "linear"


class Layers:
    """The outputs so far. A [yolo] layer leaves None: nothing may build on it."""

    def __init__(self, image: Map, weights: Weights) -> None:
        self.weights = weights
        self._maps: list[Map | None] = [image]

    def add(self, section: Section, output: Map | None) -> None:
        if output and not all(1 <= side <= MAX_CANVAS_SIDE for side in output.size):
            raise section.error(f"gives a map of size {output.size}; check width= and height= in [net]")
        self._maps.append(output)

    def last(self, section: Section) -> Map:
        return self._at(section, -1)

    def named(self, section: Section, option: str) -> list[Map]:
        """Negative numbers count back from this layer, and the others from the first."""
        count = len(self._maps) - 1
        return [self._at(section, i if i < 0 else i + 1) for i in section.wholes(option, -count, count - 1)]

    def _at(self, section: Section, index: int) -> Map:
        if (found := self._maps[index]) is None:
            raise section.error("reads the output of a [yolo] layer; route from the layer before that")
        return found


def _convolutional(section: Section, layers: Layers) -> Map:
    x, weights = layers.last(section), layers.weights
    filters, groups = section.whole("filters", 1, MAX_CHANNELS, 1), section.whole("groups", 1, x.channels, 1)
    size, stride = section.whole("size", 1, _MAX_WINDOW, 1), section.whole("stride", 1, _MAX_WINDOW, 1)
    padding = section.whole("padding", 0, _MAX_WINDOW, 0)
    if section.whole("pad", 0, _MAX_WINDOW, 0):
        padding = size // 2
    section.whole("dilation", 1, 1, 1)
    if x.channels % groups or filters % groups:
        raise section.error(
            f"has groups={groups}, which must divide {x.channels} channels and {filters} filters"
        )
    bias = weights.take(filters)
    norm = weights.take(3, filters).astype(np.float64) if section.whole("batch_normalize", 0, 1, 0) else None
    kernel = weights.take(filters, x.channels // groups, size, size)
    if norm is not None:
        scale, mean, variance = norm
        with np.errstate(all="ignore"):  # reported below
            gain = scale / np.sqrt(variance + _NORM_EPSILON)
            kernel, bias = kernel * gain.astype(np.float32)[:, None, None, None], bias - mean * gain
    weights.check_finite(kernel, bias)
    y = x.value.op("Conv", kernel, bias, group=groups, **_window(size, stride, padding, padding))
    sides = tuple((side + 2 * padding - size) // stride + 1 for side in x.size)
    return _activated(section, Map(y, filters, sides), "logistic")


def _maxpool(section: Section, layers: Layers) -> Map:
    x, stride = layers.last(section), section.whole("stride", 1, _MAX_WINDOW, 1)
    size = section.whole("size", 1, _MAX_WINDOW, stride)
    padding = section.whole("padding", 0, 2 * (size - 1), size - 1)  # both sides together
    y = x.value.op("MaxPool", **_window(size, stride, padding // 2, padding - padding // 2))
    return Map(y, x.channels, tuple((side + padding - size) // stride + 1 for side in x.size))


def _route(section: Section, layers: Layers) -> Map:
    """Joins channels; with `groups`, only one equal part of each layer's."""
    sources, groups = layers.named(section, "layers"), section.whole("groups", 1, MAX_CHANNELS, 1)
    part = section.whole("group_id", 0, groups - 1, 0)
    _check_same_size(section, sources)
    if any(x.channels % groups for x in sources):
        raise section.error(
            f"has groups={groups}, which must divide {[x.channels for x in sources]} channels"
        )
    widths = [x.channels // groups for x in sources]
    parts = [
        x.value if groups == 1 else x.value[:, part * width : (part + 1) * width]
        for x, width in zip(sources, widths, strict=True)
    ]
    return Map(parts[0].graph.concat(parts, 1) if len(parts) > 1 else parts[0], sum(widths), sources[0].size)


def _shortcut(section: Section, layers: Layers) -> Map:
    """Adds the channels that both have; the result has those of the layer before."""
    x, (other, *more) = layers.last(section), layers.named(section, "from")
    if more:
        raise section.error(f"has from={section.text('from')}; only one layer is supported")
    _check_same_size(section, [x, other])
    if other.channels < x.channels:
        y = x.value.graph.concat(
            [x.value[:, : other.channels] + other.value, x.value[:, other.channels :]], 1
        )
    else:
        y = x.value + (other.value if other.channels == x.channels else other.value[:, : x.channels])
    return _activated(section, replace(x, value=y), "linear")


def _upsample(section: Section, layers: Layers) -> Map:
    x, stride = layers.last(section), section.whole("stride", 1, _MAX_WINDOW, 2)
    section.whole("scale", 1, 1, 1)
    y = x.value.op(
        "Resize",
        None,
        [1.0, 1.0, stride, stride],
        mode="nearest",
        coordinate_transformation_mode="asymmetric",
        nearest_mode="floor",
    )
    return Map(y, x.channels, tuple(side * stride for side in x.size))


def _dropout(section: Section, layers: Layers) -> Map:
    return layers.last(section)


def _activated(section: Section, x: Map, default: str) -> Map:
    if (name := section.text("activation", default)) not in _ACTIVATIONS:
        raise section.error(f"has activation={name}; the supported ones are {', '.join(_ACTIVATIONS)}")
    return replace(x, value=_ACTIVATIONS[name](x.value), activation=name)


def _window(size: int, stride: int, before: int, after: int) -> dict[str, Any]:
    return {"kernel_shape": [size] * 2, "strides": [stride] * 2, "pads": [before, before, after, after]}


def _check_same_size(section: Section, maps: list[Map]) -> None:
    if len({x.size for x in maps}) > 1:
        sizes = " and ".join("x".join(map(str, x.size)) for x in maps)
        raise section.error(f"joins maps of {sizes}; make width= and height= in [net] multiples of 32")


LAYERS: dict[str, Callable[[Section, Layers], Map]] = {
    "convolutional": _convolutional,
    "maxpool": _maxpool,
    "route": _route,
    "shortcut": _shortcut,
    "upsample": _upsample,
    "dropout": _dropout,
}
