"""SuperPoint's convolutions, from a checkpoint. Every width and kernel size is read from its tensors."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from vision_trt.errors import ModelError
from vision_trt.models.checkpoints import Checkpoint
from vision_trt.models.superpoint.description import CELL

if TYPE_CHECKING:
    from vision_trt.graph.builder import Tensor

_BATCH_NORM_EPSILON = 1e-3


@dataclass(frozen=True)
class Naming:
    """One publisher's names for the layers."""

    encoder: list[str]  # four blocks of two
    detector: list[str]
    descriptor: list[str]
    sampling: str


_NAMINGS = (
    Naming(  # Magic Leap
        [f"conv{block}{layer}" for block in "1234" for layer in "ab"],
        ["convPa", "convPb"],
        ["convDa", "convDb"],
        "corners",
    ),
    Naming(  # Hugging Face
        [f"encoder.conv_blocks.{block}.conv_{layer}" for block in "0123" for layer in "ab"],
        [f"keypoint_decoder.conv_score_{layer}" for layer in "ab"],
        [f"descriptor_decoder.conv_descriptor_{layer}" for layer in "ab"],
        "corners",
    ),
    Naming(  # rpautrat
        [f"backbone.{block}.{layer}.conv" for block in "0123" for layer in "01"],
        ["detector.0.conv", "detector.1.conv"],
        ["descriptor.0.conv", "descriptor.1.conv"],
        "centres",
    ),
)


def find_network(checkpoint: Checkpoint) -> tuple[Checkpoint, Naming]:
    for naming in _NAMINGS:
        if weights := checkpoint.containing(f"{naming.detector[0]}.weight"):
            return weights, naming
    raise ModelError(
        f"{checkpoint.name} holds no SuperPoint (its tensors begin {list(checkpoint.tensors)[:3]}). "
        "Give weights with Magic Leap's, Hugging Face's or rpautrat's names, or an ONNX export."
    )


def heads(gray: Tensor, weights: Checkpoint, naming: Naming) -> tuple[Tensor, Tensor, int]:
    """From (B, 1, H, W) in 0 to 1: logits (B, 65, H/8, W/8), descriptors (B, D, H/8, W/8), and D."""
    x, channels = gray, 1
    for depth, name in enumerate(naming.encoder):
        x, channels = _layer(x, weights, name, channels)
        if depth in (1, 3, 5):
            x = x.op("MaxPool", kernel_shape=[2, 2], strides=[2, 2])

    def head(names: list[str], outputs: int | None) -> tuple[Tensor, int]:
        hidden, width = _layer(x, weights, names[0], channels)
        return _layer(hidden, weights, names[1], width, outputs, relu=False)

    return head(naming.detector, CELL * CELL + 1)[0], *head(naming.descriptor, None)


def _layer(
    x: Tensor, weights: Checkpoint, name: str, inputs: int, outputs: int | None = None, relu: bool = True
) -> tuple[Tensor, int]:
    kernel = weights.get(f"{name}.weight", outputs, inputs, None, None)
    outputs = len(kernel)
    x = x.conv(kernel, weights.get(f"{name}.bias", outputs))
    x = x.op("Relu") if relu else x
    if not name.endswith(".conv"):
        return x, outputs
    # rpautrat's norm follows the ReLU, so it does not fold into the convolution.
    gain, shift, mean, variance = (
        weights.get(f"{name.removesuffix('conv')}bn.{part}", outputs)[None, :, None, None]
        for part in ("weight", "bias", "running_mean", "running_var")
    )
    gain = gain / np.sqrt(variance + _BATCH_NORM_EPSILON)
    return x * gain + (shift - mean * gain), outputs
