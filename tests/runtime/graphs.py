"""Small networks whose answers are plain to work out."""

import numpy as np
import onnx

from vision_trt.graph.builder import Graph

WEIGHTS = np.random.default_rng(0).normal(size=(4, 3)).astype(np.float32)


def linear(folder, batch="batch"):
    """y = x @ WEIGHTS and doubled = 2 * ids, row by row."""
    g = Graph()
    g.output("y", g.input("x", np.float32, (batch, 4)) @ WEIGHTS, (batch, 3))
    g.output("doubled", g.input("ids", np.int32, (batch,)) * 2, (batch,))
    return save(g, folder / f"linear-{batch}.onnx")


def linear_inputs(count, seed=0):
    rng = np.random.default_rng(seed)
    return {"x": rng.normal(size=(count, 4)).astype(np.float32), "ids": rng.integers(0, 99, count, np.int32)}


def check_linear(outputs, inputs):
    np.testing.assert_allclose(outputs["y"], inputs["x"] @ WEIGHTS, atol=1e-5)
    np.testing.assert_array_equal(outputs["doubled"], 2 * inputs["ids"])


def plus_one(folder, shape):
    g = Graph()
    g.output("y", g.input("x", np.float32, shape) + 1, shape)
    return save(g, folder / "plus-one.onnx")


def save(graph, path):
    onnx.save(graph.model(), path)
    return path
