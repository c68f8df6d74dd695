"""What a plan of the double holds, and how it runs."""

import json
import os

import numpy as np
import onnx
from onnx import TensorProto, helper

MAGIC = b"ftrt"


def write_plan(graph, profiles, version, gpu):
    """`profiles` lists {input: (min, opt, max)}."""
    header = json.dumps({"profiles": profiles, "version": version, "gpu": gpu, "length": len(graph)}).encode()
    return MAGIC + len(header).to_bytes(4, "little") + header + graph


def read_plan(plan):
    """The header and the graph, or None for anything but a whole plan."""
    end = 8 + int.from_bytes(plan[4:8], "little")
    if plan[:4] != MAGIC or len(plan) < end:
        return None
    header = json.loads(plan[8:end])
    return (header, plan[end:]) if len(plan) == end + header["length"] else None


class HalfAwareSession:
    """ONNX Runtime computes fp16 nodes in float32 and drops the casts between them.

    Two copies after each node make it store the fp16 value, so that rounding and overflow show.
    """

    def __init__(self, graph):
        os.environ["ORT_DISABLE_TELEMETRY"] = "1"
        import onnxruntime

        model = onnx.shape_inference.infer_shapes(onnx.load_model_from_string(graph))
        halves = {
            v.name for v in model.graph.value_info if v.type.tensor_type.elem_type == TensorProto.FLOAT16
        }
        nodes = []
        for node in model.graph.node:
            nodes.append(node)
            for index, name in enumerate(node.output):
                if name in halves:
                    node.output[index] = f"{name}/made"
                    nodes.append(helper.make_node("Identity", [f"{name}/made"], [f"{name}/stored"]))
                    nodes.append(helper.make_node("Identity", [f"{name}/stored"], [name]))
        del model.graph.node[:]
        model.graph.node.extend(nodes)
        options = onnxruntime.SessionOptions()
        options.log_severity_level = 4
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        if halves:
            options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        self._session = onnxruntime.InferenceSession(model.SerializeToString(), options)
        self.is_data_dependent = any(node.op_type == "NonZero" for node in nodes)
        declared = {v.name: v.type.tensor_type.elem_type for v in (*model.graph.input, *model.graph.output)}
        self.dtypes = {name: helper.tensor_dtype_to_np_dtype(kind) for name, kind in declared.items()}
        self.inputs, self.outputs = (
            {v.name: tuple(side if isinstance(side, int) else -1 for side in v.shape) for v in values}
            for values in (self._session.get_inputs(), self._session.get_outputs())
        )
        self._shapes = {}

    def run(self, inputs):
        return dict(zip(self.outputs, self._session.run(None, inputs), strict=True))

    def output_shapes(self, shapes):
        if self.is_data_dependent or all(-1 not in shape for shape in self.outputs.values()):
            return self.outputs
        key = tuple(sorted(shapes.items()))
        if key not in self._shapes:
            outputs = self.run({name: np.zeros(shape, self.dtypes[name]) for name, shape in shapes.items()})
            self._shapes[key] = {name: array.shape for name, array in outputs.items()}
        return self._shapes[key]
