import numpy as np
import onnx
import pytest
from onnx import TensorProto

import vision_trt as vt
from tests.double.networks import HalfAwareSession
from tests.runtime.graphs import save
from vision_trt.graph.builder import Graph
from vision_trt.graph.precision import to_fp16

ONES = np.ones((1, 1, 1, 1), np.float32)


def run(model, x):
    return (
        HalfAwareSession(model.SerializeToString())
        .run({"x": np.full((1, 1, 1, 1), x, np.float32)})["y"]
        .item()
    )


def between_two_layers(middle):
    g = Graph()
    x = g.input("x", np.float32, (1, 1, 1, 1))
    g.output("y", middle(g, x.conv(ONES)).conv(ONES) + 1000.25)
    return g.model()


def half_nodes(model):
    typed = onnx.shape_inference.infer_shapes(model, strict_mode=True).graph
    halves = {v.name for v in typed.value_info if v.type.tensor_type.elem_type == TensorProto.FLOAT16}
    return [node for node in typed.node if node.op_type != "Cast" and halves.intersection(node.output)]


def test_the_network_is_fp16_and_what_follows_it_is_not():
    model = to_fp16(between_two_layers(lambda g, x: x.op("Relu") * 4 / 4))
    assert [node.op_type for node in half_nodes(model)] == ["Conv", "Relu", "Mul", "Div", "Conv"]
    assert sum(node.op_type == "Cast" for node in model.graph.node) == 2
    assert run(model, 2049) == 2048 + 1000.25
    assert run(model, 20000) == np.inf  # so these tests would see an overflow


def protected(g, x):
    with g.float32():
        return x * 4000 / 4000


@pytest.mark.parametrize(
    ("middle", "expected"),
    [
        (lambda g, x: x / (x * x).sum(1, keepdims=True).op("Sqrt"), 1),
        (lambda g, x: (x * 1e6).op("Sigmoid"), 1),
        (protected, 3000),
    ],
)
def test_what_would_overflow_stays_float32(middle, expected):
    assert run(to_fp16(between_two_layers(middle)), 3000) == expected + 1000.25


@pytest.mark.parametrize(
    "middle",
    [
        lambda g, x: (x.cast(np.float16) * 2).cast(np.float32),
        lambda g, x: x.op("QuantizeLinear", 0.1, np.int8(0)).op("DequantizeLinear", 0.1, np.int8(0)),
    ],
)
def test_a_graph_that_is_fp16_or_quantised_is_left_alone(middle):
    model = between_two_layers(middle)
    assert to_fp16(model) is model


@pytest.mark.parametrize(
    "name", ["yolov8n", "yolo26n-e2e", "yolo26n-seg", "yolo11n-pose", "yolov5n", "yolox_nano"]
)
def test_all_after_a_detectors_last_learned_convolution_stays_float32(testdata, name):
    model = to_fp16(onnx.load(testdata / f"models/{name}.onnx"))
    halves = {node.output[0] for node in half_nodes(model)}
    learned = {
        node.output[0] for node in model.graph.node if node.op_type == "Conv" and "dfl" not in node.name
    }
    assert learned <= halves
    producers = {name: node for node in model.graph.node for name in node.output}
    head, pending = set(), [output.name for output in model.graph.output]
    while pending:
        name = pending.pop()
        if name in producers and name not in head | learned and producers[name].op_type != "Shape":
            head.add(name)
            pending += producers[name].input
    assert len(head) > 10 and not head & halves


@pytest.mark.parametrize("precision", ["fp16", "fp32"])
def test_rtx_builds_a_general_engine(rtx_builds, tmp_path, precision):
    g = Graph()
    g.output("y", g.input("x", np.float32, ("n", 1, 8, 8)).conv(ONES).op("Relu").conv(ONES))
    vt.Engine(save(g, tmp_path / "model.onnx"), precision=precision).close()
    assert len(rtx_builds()) == 1
