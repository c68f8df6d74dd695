"""Free the batch size of a graph that was exported with a fixed one."""

import onnx
from onnx import numpy_helper

from vision_trt.graph.structure import constants, prune


def free_batch(model: onnx.ModelProto) -> onnx.ModelProto:
    """A copy whose first axis is free. A graph can hold its batch size in other ways, so check the result."""
    result = onnx.ModelProto()
    result.CopyFrom(model)
    graph = result.graph
    batch = graph.input[0].type.tensor_type.shape.dim[0].dim_value
    del graph.value_info[:]
    for value in (*graph.input, *graph.output):
        for first in value.type.tensor_type.shape.dim[:1]:
            first.dim_param = "batch"
    stored = constants(graph)
    for node in graph.node:
        if node.op_type == "Reshape" and node.input[1] in stored:
            shape = numpy_helper.to_array(stored[node.input[1]]).copy()
            if shape.size and shape[0] == batch:
                shape[0] = 0  # as the input's
                node.input[1] = f"{node.output[0]}/shape"
                graph.initializer.append(numpy_helper.from_array(shape, node.input[1]))
                del node.attribute[:]  # allowzero would make that 0 a size
    prune(graph)
    return result
