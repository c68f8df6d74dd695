"""Other libraries' GPU arrays, in and out."""

from types import SimpleNamespace

import numpy as np
import pytest

import vision_trt as vt
from tests.double.arrays import DLPackArray, InterfaceArray
from tests.runtime.graphs import check_linear, linear, linear_inputs, plus_one

X = np.arange(8, dtype=np.float32).reshape(2, 4)


@pytest.mark.parametrize("kind", [InterfaceArray, DLPackArray])
def test_arrays_go_in_and_out_without_a_copy(double, tmp_path, kind):
    x, y = kind(double.driver, X), kind(double.driver, np.zeros_like(X))
    with vt.Engine(plus_one(tmp_path, (2, 4))) as engine:
        for step in range(3):
            engine({"x": x}, out={"y": y})
            np.testing.assert_array_equal(y.host, X + step + 1)
            x.host += 1
    assert not any("Memcpy" in name for name in double.driver.calls)
    assert double.driver.calls["cuGraphLaunch"] == 2


def test_work_queued_by_the_producer_comes_first(double, tmp_path, side_stream):
    with vt.Engine(plus_one(tmp_path, (2, 4))) as engine:
        by_dlpack = engine.submit({"x": DLPackArray(double.driver, X, side_stream)}).result()
        stream = SimpleNamespace(handle=side_stream)  # as PyCUDA's
        by_name = engine({"x": InterfaceArray(double.driver, X, side_stream)}, stream=stream)
        unnamed = engine({"x": InterfaceArray(double.driver, X, side_stream)})
    np.testing.assert_array_equal([by_dlpack["y"], by_name["y"]], [X + 1, X + 1])
    assert np.isnan(unnamed["y"]).all()  # so the two above did wait


@pytest.mark.parametrize("count", [1, 4, 7, 9])
def test_batches_on_the_gpu_are_padded_and_split(double, tmp_path, count):
    inputs = linear_inputs(count)
    with vt.Engine(linear(tmp_path, 4)) as engine:
        outputs = engine(inputs | {"x": DLPackArray(double.driver, inputs["x"])}, on_device=True)
    check_linear({name: array.to_host() for name, array in outputs.items()}, inputs)


def test_outputs_on_the_gpu_feed_another_run_and_stay_the_callers(gpu, tmp_path):
    with vt.Engine(plus_one(tmp_path, (2, 4)), device=gpu) as engine:
        chain = [engine({"x": X}, on_device=True)["y"]]
        for _ in range(3):
            chain.append(engine({"x": chain[-1]}, on_device=True)["y"])
    np.testing.assert_array_equal([array.to_host() for array in chain], [X + n for n in (1, 2, 3, 4)])


@pytest.mark.parametrize("kind", [InterfaceArray, DLPackArray])
def test_unusable_arrays_are_refused_by_name(double, tmp_path, kind):
    strided = kind(double.driver, X.T.copy())
    strided.host = strided.host.T
    with vt.Engine(plus_one(tmp_path, (2, 4))) as engine:
        for x, message in [
            (strided, "'x' is strided"),
            (kind(double.driver, X.astype(np.float64)), "'x' is float64"),
            (kind(double.driver, X, device=1), "'x' is on cuda:1"),
        ]:
            with pytest.raises(vt.InputError, match=message):
                engine({"x": x})
        with pytest.raises(vt.InputError, match=r"out\['y'\] has shape \(1, 4\)"):
            engine({"x": X}, out={"y": kind(double.driver, X[:1])})
    with pytest.raises(vt.InputError, match="this one is on cpu"):
        vt.Engine(plus_one(tmp_path, (2, 4)), device="cpu")({"x": kind(double.driver, X)})


@pytest.mark.gpu
@pytest.mark.parametrize("library", ["torch", "cupy"])
def test_real_tensors_in_and_out(real_gpu, tmp_path, library):
    module = pytest.importorskip(library)
    to_gpu = (lambda x: module.as_tensor(x, device="cuda")) if library == "torch" else module.asarray
    with vt.Engine(plus_one(tmp_path, (2, 4)), device=real_gpu) as engine:
        y = engine({"x": to_gpu(X) * 2}, on_device=True)["y"]
    assert to_gpu(y).tolist() == (X * 2 + 1).tolist()
