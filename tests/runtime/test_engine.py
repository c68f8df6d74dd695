"""The same behaviour on the CPU, the double and a real GPU."""

import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest

import vision_trt as vt
from tests.runtime.graphs import check_linear, linear, linear_inputs, plus_one, save
from vision_trt.graph.builder import Graph
from vision_trt.runtime.backend import TensorSpec
from vision_trt.runtime.cpu import core_count


def test_tensors_are_described_by_name(device, tmp_path):
    with vt.Engine(linear(tmp_path), device=device) as engine:
        assert engine.inputs == {
            "x": TensorSpec(np.dtype("f4"), (-1, 4)),
            "ids": TensorSpec(np.dtype("i4"), (-1,)),
        }
        assert engine.outputs["y"] == TensorSpec(np.dtype("f4"), (-1, 3))
        assert engine.device == device


@pytest.mark.parametrize("batch", ["batch", 1, 4])
def test_any_batch_is_padded_or_split_and_outputs_stay_the_callers(device, tmp_path, batch):
    requests = [linear_inputs(count, seed) for seed, count in enumerate([4, 4, 4, 1, 1, 1, 3, 9, 21, 4, 4])]
    with vt.Engine(linear(tmp_path, batch), device=device) as engine:
        results = [engine(inputs) for inputs in requests]
    for outputs, inputs in zip(results, requests, strict=True):
        check_linear(outputs, inputs)


def test_free_sizes_pick_their_profile(device, tmp_path):
    profiles = [{"x": ((1, 1), (1, 4), (2, 8))}, {"x": ((2, 9), (2, 99), (2, 999))}]
    with vt.Engine(plus_one(tmp_path, ("n", "w")), device=device, profiles=profiles) as engine:
        for shape in [(1, 3), (1, 3), (1, 3), (2, 500), (1, 3), (2, 8), (1, 20), (5, 999), (5, 999), (2, 9)]:
            x = np.random.default_rng(0).random(shape, np.float32)
            np.testing.assert_array_equal(engine({"x": x})["y"], x + 1)
        with pytest.raises(vt.InputError, match=r"'x' has shape \(1, 1000\).*\(2, 9 to 999\)"):
            engine({"x": np.zeros((1, 1000), np.float32)})


@pytest.mark.parametrize(
    ("profile", "message"),
    [
        ({"z": ((1, 1),) * 3}, "names.*'z'"),
        ({"x": ((2, 4), (1, 4), (3, 4))}, "min <= opt <= max"),
        ({"x": ((1, 5),) * 3}, r"of \(-1, 4\)"),
        ({"x": (1, 4)}, "min_shape"),
    ],
)
def test_a_wrong_profile_is_refused(device, tmp_path, profile, message):
    with pytest.raises(vt.InputError, match=message):
        vt.Engine(plus_one(tmp_path, ("n", 4)), device=device, profiles=profile)


def test_free_sizes_on_a_gpu_ask_for_a_profile(gpu, tmp_path):
    with pytest.raises(vt.InputError, match=r"'x'.*profiles="):
        vt.Engine(plus_one(tmp_path, ("n", "w")), device=gpu)


def test_strided_read_only_swapped_and_wider_arrays_are_read_right(device, tmp_path):
    inputs = linear_inputs(6)
    read_only = inputs["x"].copy()
    read_only.flags.writeable = False
    forms = [np.asfortranarray(inputs["x"]), inputs["x"][::-1].copy()[::-1], read_only]
    forms += [inputs["x"].astype(">f4"), inputs["x"].astype(np.float64), inputs["x"].tolist()]
    with vt.Engine(linear(tmp_path), device=device) as engine:
        for x in forms:
            check_linear(engine({"x": x, "ids": inputs["ids"].astype(np.int64)}), inputs)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"x": np.zeros((2, 4), np.uint8)}, "'x' is uint8.*float32"),
        ({"x": np.full((2, 4), 1e300)}, "'x'.*cannot hold"),
        ({"x": np.zeros((2, 5), np.float32)}, r"'x' has shape \(2, 5\)"),
        ({"x": np.zeros(4, np.float32)}, r"'x' has shape \(4,\)"),
        ({"x": [[1.0], []]}, "'x' is not an array"),
        ({"ids": np.array([1.5, 2])}, "'ids' is float64"),
        ({"ids": np.array([1, 2**40])}, "'ids'.*cannot hold"),
        ({"other": 1}, r"inputs \[.*got.*'other'"),
    ],
)
def test_a_wrong_input_is_refused_by_name_and_the_engine_goes_on(device, tmp_path, change, message):
    inputs = linear_inputs(2)
    with vt.Engine(linear(tmp_path), device=device) as engine:
        with pytest.raises(vt.InputError, match=message):
            engine(inputs | change)
        check_linear(engine(inputs), inputs)


def test_a_batch_is_not_split_where_outputs_have_no_row_per_input(device, tmp_path):
    g = Graph()
    x = g.input("x", np.float32, ("n", 2))
    g.output("y", x.reshape(-1))
    profile = {"x": ((1, 2), (2, 2), (2, 2))}
    with (
        vt.Engine(save(g, tmp_path / "flat.onnx"), device=device, profiles=profile) as engine,
        pytest.raises(vt.InputError, match="cannot be split"),
    ):
        engine({"x": np.zeros((4, 2), np.float32)})


@pytest.mark.parametrize("device", ["cpu", "double"], indirect=True)  # TensorRT-RTX has no NonZero
def test_an_output_may_have_a_size_that_depends_on_the_data(device, tmp_path):
    g = Graph()
    g.output("where", g.input("x", np.float32, (2000,)).op("NonZero", dtype=np.int64), (1, "found"))
    with vt.Engine(save(g, tmp_path / "nonzero.onnx"), device=device) as engine:
        for count in (3, 3, 3, 0, 1500, 2):
            x = (np.arange(2000) < count).astype(np.float32)
            np.testing.assert_array_equal(engine({"x": x})["where"], [np.arange(count)])


def test_eight_threads_on_two_streams_give_the_results_of_one(device, tmp_path):
    requests = [linear_inputs(1 + seed // 20 % 3, seed) for seed in range(200)]
    with vt.Engine(linear(tmp_path), device=device, streams=2) as engine, ThreadPoolExecutor(8) as threads:
        for outputs, inputs in zip(threads.map(engine, requests), requests, strict=True):
            check_linear(outputs, inputs)


def test_submit_returns_while_the_streams_are_busy_and_the_input_may_be_reused(device, tmp_path):
    inputs = linear_inputs(2)
    with vt.Engine(linear(tmp_path), device=device) as engine:
        with engine.lease({"x": (2, 4), "ids": (2,)}):
            pending = engine.submit(inputs)
            inputs["x"][:] = 0
            assert not pending.done()
        check_linear(pending.result(), linear_inputs(2))


def test_close_waits_for_runs_in_flight_and_refuses_later_ones(device, tmp_path):
    engine = vt.Engine(plus_one(tmp_path, (2,)), device=device)
    closing = threading.Thread(target=engine.close)
    with engine.lease({"x": (2,)}) as run:
        closing.start()
        closing.join(0.05)
        run.inputs["x"][:] = 1, 2
        assert run.execute()["y"].tolist() == [2, 3]
    closing.join()
    engine.close()
    for call in (engine, engine.submit):
        with pytest.raises(vt.InputError, match="closed"):
            call({"x": np.zeros(2, np.float32)})


@pytest.mark.parametrize("where", ["cpu", "double", pytest.param("real", marks=pytest.mark.gpu)])
def test_exit_is_clean_without_close(where, tmp_path, request):
    if where == "real":
        request.getfixturevalue("real_gpu")
    program = f"""
import atexit, pytest, numpy as np, vision_trt as vt
if {where == "double"}:
    from tests.devices import install_double
    world = install_double(pytest.MonkeyPatch())
    atexit.register(lambda: print(world.driver.leaks() or "", end=""))
engine = vt.Engine({str(plus_one(tmp_path, (2,)))!r}, device={"cpu" if where == "cpu" else "cuda:0"!r})
engine.submit({{"x": np.zeros(2, np.float32)}})
"""
    done = subprocess.run(
        [sys.executable, "-c", program], capture_output=True, text=True, cwd=request.config.rootpath
    )
    assert (done.returncode, done.stdout) == (0, "") and "Error" not in done.stderr, done.stderr


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (
            lambda whole: b"version https://git-lfs.github.com/spec/v1\noid sha256:00\n",
            "Git LFS.*git lfs pull",
        ),
        (lambda whole: whole[: len(whole) // 2], "truncated"),
        (lambda whole: b"", "empty"),
        (lambda whole: b"\n<!DOCTYPE html><html>", "web page"),
        (lambda whole: b"PK\x03\x04....", "PyTorch checkpoint.*format=onnx"),
    ],
)
def test_a_bad_file_is_named_for_what_it_is(device, tmp_path, content, message):
    (tmp_path / "bad.onnx").write_bytes(content(linear(tmp_path).read_bytes()))
    with pytest.raises(vt.ModelError, match=message):
        vt.Engine(tmp_path / "bad.onnx", device=device)


def test_weights_in_a_second_file_are_read_and_count_as_content(device, tmp_path):
    for value in (1.0, 2.0):
        g = Graph()
        g.output("y", g.input("x", np.float32, (2,)) + np.full(2, value), (2,))
        (tmp_path / "m.data").unlink(missing_ok=True)
        onnx.save(
            g.model(), tmp_path / "m.onnx", save_as_external_data=True, location="m.data", size_threshold=0
        )
        with vt.Engine(tmp_path / "m.onnx", device=device) as engine:
            assert engine({"x": np.zeros(2, np.float32)})["y"].tolist() == [value, value]
    (tmp_path / "m.data").unlink()
    with pytest.raises(vt.ModelError, match="weights in another file"):
        vt.Engine(tmp_path / "m.onnx", device=device)


@pytest.mark.parametrize("option", [{"device": "gpu"}, {"precision": "int8"}, {"streams": 0}])
def test_a_wrong_option_is_named(tmp_path, option):
    with pytest.raises(vt.InputError, match=f"{next(iter(option))} is "):
        vt.Engine(linear(tmp_path), **option)


def test_the_thread_variable_sets_the_core_count(monkeypatch):
    monkeypatch.setenv("VISION_TRT_THREADS", "3")
    assert core_count() == 3
    monkeypatch.setenv("VISION_TRT_THREADS", "many")
    with pytest.raises(vt.InputError, match="VISION_TRT_THREADS is 'many'"):
        core_count()
