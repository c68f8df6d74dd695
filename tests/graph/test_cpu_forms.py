import numpy as np
import onnx
import pytest

import vision_trt as vt
from vision_trt.graph.builder import Graph
from vision_trt.graph.cpu_forms import suit_cpu
from vision_trt.runtime.network import Network


@pytest.mark.parametrize("opset", [17, 20])
@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_both_forms_give_the_softmax_and_attention_has_no_subnormals(opset, dtype):
    g = Graph(opset)
    x = g.input("x", dtype, (2, 16, 5))
    g.output("planes", x.op("Softmax", axis=1))
    g.output("weights", x.op("Softmax", axis=2) @ np.eye(5))
    suit_cpu(g.model())
    assert [node.op_type for node in g.model().graph.node].count("Softmax") == 1
    values = np.random.default_rng(0).normal(100, 40, (2, 16, 5)).astype(dtype)
    with vt.Engine(Network("it", "onnx", g.model().SerializeToString()), device="cpu") as engine:
        outputs = engine({"x": values})
    powers = np.exp(values.astype(float))
    for name, axis in (("planes", 1), ("weights", 2)):
        expected = powers / powers.sum(axis, keepdims=True)
        np.testing.assert_allclose(outputs[name], expected, atol=4 * np.finfo(dtype).eps)
    assert dtype is np.float16 or outputs["weights"].min() > np.finfo(dtype).tiny


def test_no_bit_depends_on_the_batch():
    g = Graph()
    g.output("y", g.input("x", np.float32, ("batch", 16, 4, 2100)).op("Softmax", axis=1))
    suit_cpu(g.model())
    values = np.random.default_rng(0).normal(0, 3, (8, 16, 4, 2100)).astype(np.float32)
    with vt.Engine(Network("it", "onnx", g.model().SerializeToString()), device="cpu") as engine:
        np.testing.assert_array_equal(engine({"x": values})["y"][:1], engine({"x": values[:1]})["y"])


def test_an_engine_file_made_on_the_cpu_keeps_the_plain_softmax():
    with vt.SuperPoint("superpoint-lite", device="cpu") as model:
        running, exported = (onnx.load_from_string(x.data) for x in (model._chain[0], model.recipe()[0]))
    assert [[node.op_type for node in x.graph.node].count("Softmax") for x in (running, exported)] == [0, 1]
