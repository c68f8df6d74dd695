"""Write fp16 into a graph, so that a strongly typed build needs no builder flag.

A node runs in fp16 if it is a learned layer or lies between two, and its kind is safe there. So whatever
comes before the first learned layer or after the last stays float32: coordinates above all, which fp16
would round to half a pixel.
"""

from collections.abc import Iterable

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from vision_trt.arrays import Array
from vision_trt.graph.structure import constants, prune

KEEP_FLOAT32 = "float32"  # as a node's doc_string

_LAYERS = {"Conv", "ConvTranspose", "Gemm", "MatMul"}
# Sums of squares, exponentials, softmax and normalisation are left out: they overflow or lose too much.
_SAFE = _LAYERS | {
    *("Add", "Sub", "Mul", "Div", "Neg", "Max", "Min", "Clip", "Where", "BatchNormalization"),
    *("Relu", "LeakyRelu", "PRelu", "Sigmoid", "HardSigmoid", "HardSwish", "Tanh", "Softplus", "Mish"),
    *("Erf", "Gelu", "MaxPool", "AveragePool", "GlobalAveragePool", "GlobalMaxPool", "Resize", "Pad"),
    *("Concat", "Split", "Slice", "Gather", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose"),
    *("Expand", "Tile", "Identity", "DepthToSpace", "SpaceToDepth"),
}
_QUANTISED = {"QuantizeLinear", "DequantizeLinear", "DynamicQuantizeLinear", "QLinearConv", "ConvInteger"}
_HALF_TYPES = {TensorProto.FLOAT16, TensorProto.BFLOAT16}
_HALF_MAX = float(np.finfo(np.float16).max)


def to_fp16(model: onnx.ModelProto) -> onnx.ModelProto:
    """A copy with its network in fp16 and the same inputs and outputs.

    A graph that is already fp16 or quantised is returned as it is.
    """
    stored = constants(model.graph)
    if any(node.op_type in _QUANTISED for node in model.graph.node) or any(
        tensor.data_type in _HALF_TYPES for tensor in stored.values()
    ):
        return model
    typed = onnx.shape_inference.infer_shapes(model).graph
    types = {v.name: v.type.tensor_type.elem_type for v in (*typed.input, *typed.value_info, *typed.output)}
    types |= {name: tensor.data_type for name, tensor in stored.items()}
    floats = {name for name, kind in types.items() if kind == TensorProto.FLOAT}
    values = {name: numpy_helper.to_array(tensor) for name, tensor in stored.items() if name in floats}
    chosen = {
        position
        for position in _network(model.graph, values)
        if _is_safe(model.graph.node[position], floats, values)
        and all(name in types for name in model.graph.node[position].input if name)
    }
    return _retyped(model, chosen, floats, values)


def _is_learned(node: onnx.NodeProto, values: dict[str, Array]) -> bool:
    if node.op_type not in _LAYERS:
        return False
    weights = [values[name].ravel() for name in node.input[:2] if name in values]
    # A detector's box decoder is a convolution too, with the fixed weights 0, 1, 2, ...
    return any(w[0] != 0 or not np.array_equal(w, np.arange(w.size)) for w in weights if w.size)


def _network(graph: onnx.GraphProto, values: dict[str, Array]) -> set[int]:
    """The positions of the learned layers and of the nodes between them. Shapes link nothing."""
    nodes = [(i, node) for i, node in enumerate(graph.node) if node.op_type != "Shape"]
    learned = {i for i, node in nodes if _is_learned(node, values)}

    def reached(steps: Iterable[tuple[int, Iterable[str], Iterable[str]]]) -> set[int]:
        found: set[int] = set()
        names: set[str] = set()
        for position, near, far in steps:
            if position in learned or names.intersection(near):
                found.add(position)
                names.update(filter(None, far))
        return found

    after = reached((i, node.input, node.output) for i, node in nodes)
    return after & reached((i, node.output, node.input) for i, node in reversed(nodes))


def _data_inputs(node: onnx.NodeProto, floats: set[str]) -> list[int]:
    count = 1 if node.op_type == "Resize" else len(node.input)  # its scales must stay float32
    return [i for i in range(count) if node.input[i] in floats]


def _is_safe(node: onnx.NodeProto, floats: set[str], values: dict[str, Array]) -> bool:
    data = [node.input[i] for i in _data_inputs(node, floats)]
    is_square = node.op_type == "Mul" and len(set(node.input)) == 1
    fits = all(np.abs(values[name]).max(initial=0) <= _HALF_MAX for name in data if name in values)
    # A divisor computed in float32 is a norm or a count, which may itself be past fp16's range.
    divides_by_tensor = node.op_type == "Div" and node.input[1] not in values
    allowed = node.op_type in _SAFE and node.doc_string != KEEP_FLOAT32
    return allowed and fits and node.output[0] in floats and not is_square and not divides_by_tensor


def _retyped(
    model: onnx.ModelProto, chosen: set[int], floats: set[str], values: dict[str, Array]
) -> onnx.ModelProto:
    """Give every chosen node fp16 twins of its tensors, cast each result back, and drop the unused casts."""
    result = onnx.ModelProto()
    result.CopyFrom(model)
    graph = result.graph
    del graph.node[:], graph.value_info[:]
    twins: dict[str, str] = {}

    def twin(name: str) -> str:
        if name not in twins:
            twins[name] = f"{name}/fp16"
            if name in values:
                graph.initializer.append(
                    numpy_helper.from_array(values[name].astype(np.float16), twins[name])
                )
            else:
                graph.node.append(helper.make_node("Cast", [name], [twins[name]], to=TensorProto.FLOAT16))
        return twins[name]

    for position, original in enumerate(model.graph.node):
        if position not in chosen:
            graph.node.append(original)
            continue
        inputs = {i: twin(original.input[i]) for i in _data_inputs(original, floats)}
        graph.node.append(original)
        node = graph.node[-1]
        for i, name in inputs.items():
            node.input[i] = name
        for i, name in enumerate(original.output):
            if name in floats:
                node.output[i] = twins[name] = f"{name}/fp16"
                graph.node.append(helper.make_node("Cast", [twins[name]], [name], to=TensorProto.FLOAT))
    prune(graph)
    return result
