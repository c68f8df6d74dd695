"""What only the double can show: graphs, faults, contexts and leaks."""

import gc
import logging
import sys
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import onnx
import pytest

import vision_trt as vt
from tests.double.driver import CUresult
from tests.runtime.graphs import check_linear, linear, linear_inputs, plus_one, save
from vision_trt.graph.builder import Graph
from vision_trt.runtime.engine import Run
from vision_trt.runtime.gpu.binding import GpuBinding
from vision_trt.runtime.gpu.stream import Stream

both_flavours = pytest.mark.parametrize("double", ["classic", "rtx"], indirect=True)


def exercise(engine, counts=(2, 2, 2, 3, 3, 3, 2)):
    requests = [linear_inputs(count, seed) for seed, count in enumerate(counts)]
    for outputs, inputs in zip([engine(inputs) for inputs in requests], requests, strict=True):
        check_linear(outputs, inputs)


@both_flavours
def test_a_repeated_shape_is_one_graph_launch_with_no_allocation(double, tmp_path):
    with vt.Engine(linear(tmp_path)) as engine:
        exercise(engine, [2, 2])
        double.driver.calls.clear()
        exercise(engine, [2] * 5)
        assert double.driver.calls == dict.fromkeys(
            ["cuCtxPushCurrent", "cuGraphLaunch", "cuStreamSynchronize", "cuCtxPopCurrent"], 5
        )


def test_shapes_that_never_repeat_are_not_captured(double, tmp_path):
    with vt.Engine(linear(tmp_path)) as engine:
        exercise(engine, [1, 2, 3, 4, 1, 2])
    assert not double.driver.calls["cuStreamBeginCapture"]


@pytest.mark.parametrize("double", ["rtx"], indirect=True)
def test_rtx_captures_free_sizes_by_itself(double, tmp_path):
    with vt.Engine(plus_one(tmp_path, (1, "w")), profiles={"x": ((1, 1), (1, 4), (1, 8))}) as engine:
        for value in range(3):
            assert engine({"x": np.full((1, 2), value, np.float32)})["y"].tolist() == [[value + 1] * 2]
    assert not double.driver.calls["cuStreamBeginCapture"]


def test_a_refused_capture_is_never_replayed(double, tmp_path):
    double.refuses = "capture"
    with vt.Engine(linear(tmp_path)) as engine:
        exercise(engine)
    assert (double.driver.calls["cuStreamBeginCapture"], double.driver.calls["cuGraphLaunch"]) == (1, 0)


def test_a_refused_run_raises_with_tensorrts_reason(double, tmp_path):
    with vt.Engine(linear(tmp_path)) as engine:
        double.refuses = "run"
        with pytest.raises(vt.DeviceError, match=r"failed to run.*Myelin"):
            engine(linear_inputs(2))
        double.refuses = None
        exercise(engine)


@pytest.mark.parametrize(
    "function", ["cuMemAlloc", "cuMemAllocHost", "cuStreamCreate", "cuMemcpyHtoDAsync", "cuMemcpyDtoHAsync"]
)
def test_a_failed_driver_call_raises_and_loses_nothing(double, tmp_path, function):
    with vt.Engine(linear(tmp_path)) as engine:
        double.driver.failures[function] = CUresult.CUDA_ERROR_OUT_OF_MEMORY
        with pytest.raises(vt.DeviceError, match=f"{function} failed.*OUT_OF_MEMORY.*smaller batch"):
            engine(linear_inputs(2))
        double.driver.failures.clear()
        exercise(engine)


def test_inputs_that_do_not_fit_together_are_refused(double, tmp_path):
    g = Graph()
    g.output("y", g.input("a", np.float32, ("n",)) + g.input("b", np.float32, ("m",)), ("k",))
    with vt.Engine(save(g, tmp_path / "sum.onnx")) as engine, pytest.raises(vt.InputError, match="refuses"):
        engine({"a": np.zeros(2, np.float32), "b": np.zeros(3, np.float32)})


@both_flavours
def test_close_frees_everything_at_once(double, tmp_path):
    engine = vt.Engine(linear(tmp_path), streams=3)
    exercise(engine)
    assert double.driver.leaks()
    engine.close()
    assert (double.driver.leaks(), list(double.alive)) == ({}, [])


def test_a_forgotten_engine_is_freed(double, tmp_path):
    exercise(vt.Engine(linear(tmp_path)))
    gc.collect()
    assert double.driver.leaks() == {}


@pytest.mark.parametrize(("device", "used"), [("cuda:1", {1}), ("cuda:0,cuda:1", {0, 1})])
def test_streams_share_one_set_of_weights_on_each_gpu(double, tmp_path, device, used):
    shapes = {"x": (1, 4), "ids": (1,)}
    with vt.Engine(linear(tmp_path), device=device, streams=2) as engine:
        with engine.lease(shapes), engine.lease(shapes):
            assert {double.driver.devices[block.context] for block in double.driver.blocks.values()} == used
            kinds = sorted(type(thing).__name__ for thing in double.alive)
        assert kinds == ["ICudaEngine"] * len(used) + ["IExecutionContext"] * 2
        exercise(engine)


def test_a_programs_own_context_is_used_from_any_thread(double, tmp_path):
    own = double.driver.make_own_context(device=1)
    with vt.Engine(linear(tmp_path)) as engine, ThreadPoolExecutor(1) as thread:
        thread.submit(exercise, engine).result()
        assert engine.device == "cuda:1"
        assert {block.context for block in double.driver.blocks.values()} == {own}
    assert double.driver.stack.pop() == own


def test_pycudas_context_is_used_by_an_engine_made_in_another_thread(double, tmp_path, monkeypatch):
    own = double.driver.make_own_context(device=1)
    monkeypatch.setitem(sys.modules, "pycuda.autoinit", SimpleNamespace(context=SimpleNamespace(handle=own)))
    with ThreadPoolExecutor(1) as thread, thread.submit(vt.Engine, linear(tmp_path)).result() as engine:
        exercise(engine)
        assert engine.device == "cuda:1"
        assert {block.context for block in double.driver.blocks.values()} == {own}
    assert double.driver.stack.pop() == own


def test_a_missing_gpu_is_named(double, tmp_path):
    with pytest.raises(vt.DeviceError, match=r"no cuda:2.*sees 2"):
        vt.Engine(linear(tmp_path), device="cuda:2")


@pytest.mark.parametrize(
    ("missing", "remedy"),
    [("tensorrt", r'pip install ".[tensorrt]"'), ("cuda.bindings.driver", ".[tensorrt]")],
)
def test_a_gpu_that_cannot_be_used_is_reported(double, tmp_path, monkeypatch, caplog, missing, remedy):
    with monkeypatch.context() as patch, caplog.at_level(logging.WARNING):
        patch.setitem(sys.modules, missing, None)
        assert vt.Engine(linear(tmp_path)).device == "cpu"
        with pytest.raises(vt.MissingDependencyError):
            vt.Engine(linear(tmp_path), device="cuda:0")
    assert "Running on the CPU" in caplog.text and remedy in caplog.text


def test_an_unknown_operator_is_named(double, tmp_path):
    g = Graph()
    g.output("y", g.input("x", np.float32, (1,)).op("Homemade"))
    with pytest.raises(vt.ModelError, match=r"cannot read.*Homemade"):
        vt.Engine(save(g, tmp_path / "custom.onnx"))


def test_a_prebuilt_engine_runs_here_and_is_explained_elsewhere(double, tmp_path):
    plan, path = double.plan(onnx.load(linear(tmp_path, 4))), tmp_path / "linear.engine"
    path.write_bytes(plan)
    with vt.Engine(path) as engine:
        exercise(engine)
    with pytest.raises(vt.ModelError, match=r"needs a GPU.*give the ONNX"):
        vt.Engine(path, device="cpu")
    double.driver.names[1] = "Other GPU"
    with pytest.raises(vt.ModelError, match=r"another GPU or version; this is.*Other GPU.*vision-trt build"):
        vt.Engine(path, device="cuda:1")
    path.write_bytes(plan[:-9])
    with pytest.raises(vt.ModelError, match="truncated"):
        vt.Engine(path)


class TestTheDoubleHasTeeth:
    def test_a_missing_wait_fails(self, double, tmp_path, monkeypatch):
        wait = Stream.synchronize
        with vt.Engine(linear(tmp_path)) as engine:
            monkeypatch.setattr(Stream, "synchronize", lambda stream: None)
            with pytest.raises(AssertionError, match="Not equal"):
                exercise(engine, [2])
            monkeypatch.setattr(Stream, "synchronize", wait)
            engine(linear_inputs(2))

    def test_a_reused_buffer_fails(self, double, tmp_path, monkeypatch):
        class NeverCopied(np.ndarray):
            def copy(self):
                return self.view(np.ndarray)

        execute = Run.execute
        monkeypatch.setattr(
            Run, "execute", lambda *given: {name: y.view(NeverCopied) for name, y in execute(*given).items()}
        )
        with vt.Engine(linear(tmp_path)) as engine, pytest.raises(AssertionError, match="Not equal"):
            exercise(engine, [2, 2])

    def test_a_stale_graph_fails(self, double, tmp_path, monkeypatch):
        with vt.Engine(linear(tmp_path)) as engine, monkeypatch.context() as patch:
            exercise(engine, [3, 3])
            patch.setattr(GpuBinding, "_forget_work", lambda binding: None)
            with pytest.raises(AssertionError, match="context changed under"):
                exercise(engine, [2])
            for stream in double.driver.streams.values():
                stream.queue.clear()
