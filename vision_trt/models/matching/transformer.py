"""LightGlue's network, from a checkpoint. Every size is read from its tensors."""

import itertools
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import onnx

from vision_trt.arrays import Array
from vision_trt.errors import ModelError
from vision_trt.graph.builder import Graph, Tensor
from vision_trt.models.checkpoints import Checkpoint
from vision_trt.models.matching import matcher
from vision_trt.models.matching.tables import add_partners, both_sides

_BLOCK_NAMES = ("{kind}_attn.{layer}", "transformers.{layer}.{kind}_attn")  # as released, and as saved since


class _Linear(NamedTuple):
    weight: Array  # (outputs, inputs)
    bias: Array

    def __call__(self, x: Tensor) -> Tensor:
        return x @ np.ascontiguousarray(self.weight.T) + self.bias

    def rows(self, index: Array | slice = slice(None), gain: float = 1) -> "_Linear":
        return _Linear(self.weight[index] * gain, self.bias[index] * gain)


def lightglue_graph(checkpoint: Checkpoint) -> tuple[onnx.ModelProto, int]:
    """The graph, and the width of the descriptors that it takes."""
    weights = checkpoint.containing("posenc.Wr.weight")
    tensors = weights.tensors if weights else {}
    naming = next(
        (n for n in _BLOCK_NAMES if f"{n.format(kind='self', layer=0)}.Wqkv.weight" in tensors), None
    )
    if weights is None or naming is None:
        raise ModelError(
            f"{checkpoint.name} holds no LightGlue (its tensors begin {list(checkpoint.tensors)[:3]}). "
            "Give weights with the names of cvg/LightGlue."
        )
    blocks = ([naming.format(kind=kind, layer=i) for kind in ("self", "cross")] for i in itertools.count())
    layers = list(itertools.takewhile(lambda names: f"{names[0]}.Wqkv.weight" in tensors, blocks))
    width = weights.get(f"{layers[0][0]}.Wqkv.weight", None, None).shape[1]
    frequencies = weights.get("posenc.Wr.weight", None, None)
    if frequencies.shape[1] != 2 or width % (2 * len(frequencies)):
        raise ModelError(
            f"{checkpoint.name} encodes positions with a {frequencies.shape} matrix. Give weights that take "
            "x and y alone; those for SIFT also need scale and orientation."
        )
    has_projection = "input_proj.weight" in tensors
    inputs = weights.get("input_proj.weight", width, None).shape[1] if has_projection else width

    # The first images of all pairs, then the second ones: (2B, N, ...).
    g = Graph()
    xy, x, padding = (
        g.concat(both_sides(g, name, *tail, counts=("rows", "rows")), 0)
        for name, tail in ((matcher.KEYPOINTS, [2]), (matcher.DESCRIPTORS, [inputs]), (matcher.PADDING, []))
    )
    with g.float32():
        angles = (xy @ np.concatenate([-frequencies, frequencies]).T).unsqueeze(1)
    network = _Layers(weights, width, 2 * len(frequencies), angles.op("Cos"), angles.op("Sin"))
    masks = padding.unsqueeze(1, 2), _swapped(padding).unsqueeze(1, 2)
    if has_projection:
        x = network.linear("input_proj", width, inputs)(x)
    for own, cross in layers:
        x = network.cross_attention(network.self_attention(x, own, masks[0]), cross, masks[1])
    table = network.log_assignment(x, f"log_assignment.{len(layers) - 1}", padding)
    best, forward = table.topk(1, axis=2)
    add_partners(table, best.squeeze(2).op("Exp"), forward.squeeze(2), columns="rows")
    return g.model(), inputs


@dataclass(frozen=True)
class _Layers:
    """Constant factors, channel orders and back-to-back linear layers are all folded into the weights."""

    weights: Checkpoint
    width: int
    head_width: int
    cos: Tensor  # (2B, 1, N, head_width)
    sin: Tensor

    def linear(self, name: str, outputs: int, inputs: int) -> _Linear:
        return _Linear(
            self.weights.get(f"{name}.weight", outputs, inputs), self.weights.get(f"{name}.bias", outputs)
        )

    def self_attention(self, x: Tensor, name: str, mask: Tensor) -> Tensor:
        qkv = self.linear(f"{name}.Wqkv", 3 * self.width, self.width)
        rows = np.arange(3 * self.width).reshape(-1, self.head_width, 3)  # heads, channels, q k v
        # The channels that rotate together are neighbours. As two halves, they need no shuffle.
        halves = np.concatenate([rows[:, 0::2], rows[:, 1::2]], axis=1)
        q = self._rotated(self._heads(qkv.rows(halves[..., 0].ravel(), self.head_width**-0.5)(x)))
        k = self._rotated(self._heads(qkv.rows(halves[..., 1].ravel())(x)))
        v = self._heads(qkv.rows(rows[..., 2].ravel())(x))
        return self._updated(x, self._attended(q, k, v, mask), name, "out_proj")

    def cross_attention(self, x: Tensor, name: str, mask: Tensor) -> Tensor:
        qk = self.linear(f"{name}.to_qk", self.width, self.width).rows(gain=self.head_width**-0.25)(x)
        v = self.linear(f"{name}.to_v", self.width, self.width)(x)
        message = self._attended(self._heads(qk), self._heads(_swapped(qk)), self._heads(_swapped(v)), mask)
        return self._updated(x, message, name, "to_out")

    def log_assignment(self, x: Tensor, name: str, padding: Tensor) -> Tensor:
        """(B, N, N): the log of the chance that each two points match."""
        final = self.linear(f"{name}.final_proj", self.width, self.width).rows(gain=self.width**-0.25)
        first, second = _sides(final(x))
        rows, columns = _sides(padding)
        similarity = first @ second.transpose(0, 2, 1) + rows.unsqueeze(2) + columns.unsqueeze(1)
        unmatchable = self.linear(f"{name}.matchability", 1, self.width).rows(gain=-1)(x)
        cost0, cost1 = _sides(unmatchable.op("Softplus"))
        table = similarity.op("LogSoftmax", axis=2) + similarity.op("LogSoftmax", axis=1)
        return table - cost0 - cost1.transpose(0, 2, 1)

    def _heads(self, x: Tensor) -> Tensor:
        return x.reshape(0, 0, self.width // self.head_width, self.head_width).transpose(0, 2, 1, 3)

    def _rotated(self, x: Tensor) -> Tensor:
        half = self.head_width // 2
        return x * self.cos + x.graph.concat([x[..., half:], x[..., :half]], 3) * self.sin

    def _attended(self, q: Tensor, k: Tensor, v: Tensor, mask: Tensor) -> Tensor:
        """MatMul, Add, Softmax, MatMul on four axes: the pattern that TensorRT fuses into one kernel."""
        attention = (q @ k.transpose(0, 1, 3, 2) + mask).op("Softmax", axis=3)
        return (attention @ v).transpose(0, 2, 1, 3).reshape(0, 0, self.width)

    def _updated(self, x: Tensor, message: Tensor, name: str, projection: str) -> Tensor:
        width, hidden = self.width, 2 * self.width
        out, up = (
            self.linear(f"{name}.{projection}", width, width),
            self.linear(f"{name}.ffn.0", hidden, hidden),
        )
        own, others = np.hsplit(up.weight, 2)
        joined = _Linear(np.hstack([own, others @ out.weight]), up.bias + others @ out.bias)
        gain, shift = (self.weights.get(f"{name}.ffn.1.{part}", hidden) for part in ("weight", "bias"))
        y = joined(x.graph.concat([x, message], 2)).op("LayerNormalization", gain, shift, axis=-1)
        gelu = y * ((y / 2**0.5).op("Erf") + 1) * 0.5
        return x + self.linear(f"{name}.ffn.3", width, hidden)(gelu)


def _sides(x: Tensor) -> tuple[Tensor, Tensor]:
    total = x.size(0)
    return x.op("Slice", [0], total / 2, [0]), x.op("Slice", total / 2, total, [0])


def _swapped(x: Tensor) -> Tensor:
    """Each image's partner in its place."""
    return x.graph.concat(_sides(x)[::-1], 0)
