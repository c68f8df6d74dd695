"""Cut an export's own NMS off: TensorRT-RTX refuses it, no CUDA graph holds it, and it fixes thresholds."""

from collections.abc import Iterator

import onnx
from onnx import helper

from vision_trt.graph.structure import prune

_SUPPRESSORS = {"NonMaxSuppression", "EfficientNMS_TRT", "BatchedNMS_TRT", "BatchedNMSDynamic_TRT"}


def without_nms(model: onnx.ModelProto) -> onnx.ModelProto:
    """The model itself if it has none; else one that ends in the detector's head, and its prototypes."""
    suppressors = [node for node in model.graph.node if node.op_type in _SUPPRESSORS]
    if not suppressors:
        return model
    result = onnx.shape_inference.infer_shapes(model)
    graph = result.graph
    values = {value.name: value for value in graph.value_info}
    suppressed = _downstream(graph, {name for node in suppressors for name in node.output})
    kept = [value for value in graph.output if value.name not in suppressed and _rank(value) == 4]
    ends = {value.name for value in graph.output} & suppressed
    # Exporters shift the boxes by class or drop the weak ones before the node, so its inputs come second.
    head = next((name for name in _narrows(graph, ends) if name in values and _rank(values[name]) == 3), None)
    names = [head] if head else list(suppressors[0].input[:2])
    if not head and suppressors[0].op_type == "NonMaxSuppression":  # it takes (B, classes, A)
        graph.node.append(helper.make_node("Transpose", [names[1]], ["scores_by_anchor"], perm=(0, 2, 1)))
        names[1] = "scores_by_anchor"
    kind = graph.input[0].type.tensor_type.elem_type
    outputs = [values.get(name) or helper.make_tensor_value_info(name, kind, None) for name in names] + kept
    del graph.output[:]
    graph.output.extend(outputs)
    del graph.value_info[:]
    prune(graph)
    return result


def _rank(value: onnx.ValueInfoProto) -> int:
    return len(value.type.tensor_type.shape.dim)


def _downstream(graph: onnx.GraphProto, names: set[str]) -> set[str]:
    """`names` and all that is computed from their values."""
    for node in graph.node:
        if node.op_type != "Shape" and names.intersection(node.input):
            names = names | set(node.output)
    return names


def _narrows(graph: onnx.GraphProto, ends: set[str]) -> Iterator[str]:
    """Back from `ends` to the last convolution: each tensor, before any selection, that all data crosses."""
    data = _downstream(graph, {graph.input[0].name})
    selecting = [node for node in graph.node if node.op_type in _SUPPRESSORS | {"NonZero", "TopK"}]
    selected = _downstream(graph, {name for node in selecting for name in node.output})
    front = set(ends)
    for node in reversed(graph.node):
        if not front.intersection(node.output):
            continue
        if node.op_type == "Conv":
            return
        pads_batch = node.op_type == "Concat" and node.attribute[0].i == 0
        if len(front) == 1 and not front & selected and not pads_batch:
            yield next(iter(front))
        front = (front - set(node.output)) | data.intersection(node.input)
