"""Forms of Softmax that give the same answers and suit a CPU. TensorRT gets the plain one."""

from collections.abc import Callable

import numpy as np
import onnx
from onnx import helper

from vision_trt.graph.builder import Graph, Tensor, opset_of

_DEPTH = 50.0  # a logit so far below the largest adds nothing to a float32 sum


def suit_cpu(model: onnx.ModelProto) -> None:
    """Rewrite a model of opset 13 or later in place."""
    graph = model.graph
    factors = {node.input[0] for node in graph.node if node.op_type == "MatMul"}
    for position, node in reversed(list(enumerate(graph.node))):
        if node.op_type == "Softmax":
            axis = next((attribute.i for attribute in node.attribute if attribute.name == "axis"), -1)
            if node.output[0] in factors:
                _replace(model, position, _without_subnormals, axis)
            elif axis != -1:
                _replace(model, position, _in_whole_planes, axis)


def _without_subnormals(x: Tensor, axis: int) -> Tensor:
    """Sharp attention is full of subnormal weights, which make the product after it ten times slower."""
    least = x.max(axis, keepdims=True) - x.graph.op("CastLike", _DEPTH, x)
    return x.op("Max", least).op("Softmax", axis=axis)


def _in_whole_planes(x: Tensor, axis: int) -> Tensor:
    """ONNX Runtime would transpose the axis to the end, and then go through a great many short rows."""
    powers = (x - x.max(axis, keepdims=True)).op("Exp")
    # ReduceSum adds in an order that depends on the batch's size, and so would the last bit of each result.
    return powers / powers.op("CumSum", axis).take([-1], axis)


def _replace(model: onnx.ModelProto, position: int, form: Callable[[Tensor, int], Tensor], axis: int) -> None:
    node, g = model.graph.node.pop(position), Graph(opset_of(model))
    g.output("y", form(g.input("x", np.float32, ()), axis))
    prefix = f"{node.output[0]}/"
    inner = onnx.compose.add_prefix_graph(g.model().graph, prefix)
    inner.node[-1].output[0] = node.output[0]
    for new in reversed([helper.make_node("Identity", node.input, [f"{prefix}x"]), *inner.node]):
        model.graph.node.insert(position, new)
    model.graph.initializer.extend(inner.initializer)
