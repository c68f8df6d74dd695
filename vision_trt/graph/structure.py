"""Reading and trimming the structure of a graph."""

from collections.abc import Iterable

import onnx
from onnx import TensorProto


def constants(graph: onnx.GraphProto) -> dict[str, TensorProto]:
    """Initializers and the tensors of Constant nodes, by name."""
    return {tensor.name: tensor for tensor in graph.initializer} | {
        node.output[0]: node.attribute[0].t
        for node in graph.node
        if node.op_type == "Constant" and node.attribute[0].name == "value"
    }


def prune(graph: onnx.GraphProto) -> None:
    """Drop the nodes and initializers that no output needs."""
    needed = {output.name for output in graph.output}
    for position in reversed(range(len(graph.node))):
        if needed.intersection(graph.node[position].output):
            needed.update(_reads(graph.node[position]))
        else:
            del graph.node[position]
    for position in reversed(range(len(graph.initializer))):
        if graph.initializer[position].name not in needed:
            del graph.initializer[position]


def _reads(node: onnx.NodeProto) -> Iterable[str]:
    """A node's inputs, with those that its branches and loop bodies take from outside."""
    yield from node.input
    for attribute in node.attribute:
        for inner in attribute.g.node:
            yield from _reads(inner)
