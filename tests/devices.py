"""Fixtures that put a test on the CPU, the double, real TensorRT-RTX's builder or a real GPU."""

import gc
import os
import sys
from functools import cache
from importlib import import_module

import pytest

from tests.double.driver import FakeDriver
from tests.double.tensorrt import World
from vision_trt.errors import VisionError
from vision_trt.runtime import devices
from vision_trt.runtime.gpu.build import Build
from vision_trt.runtime.gpu.library import TensorRT, load_tensorrt
from vision_trt.runtime.network import Network
from vision_trt.runtime.profiles import as_profiles


def need(module):
    """An optional package, which CI must have."""
    return import_module(module) if os.environ.get("CI") else pytest.importorskip(module)


def install_double(patch, is_rtx=False):
    world = World(FakeDriver(), is_rtx)
    patch.setitem(sys.modules, "cuda.bindings.driver", world.driver)
    patch.setitem(sys.modules, "tensorrt", None if is_rtx else world.module())
    patch.setitem(sys.modules, "tensorrt_rtx", world.module() if is_rtx else None)
    patch.setattr(devices, "has_nvidia_card", lambda: True)
    patch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    load_tensorrt.cache_clear()
    return world


@pytest.fixture
def double(request, tmp_path_factory):
    """Two doubles of a GPU, and an empty cache. Parametrise it indirectly with "rtx" for that flavour.

    The test fails if it leaves anything on them.
    """
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("VISION_TRT_CACHE", str(tmp_path_factory.mktemp("cache")))
        world = install_double(patch, getattr(request, "param", None) == "rtx")
        yield world
    load_tensorrt.cache_clear()
    if world.driver.leaks() or world.alive:
        gc.collect()
    assert (world.driver.leaks(), list(world.alive), world.driver.stack) == ({}, [], [])


@pytest.fixture
def side_stream(double):
    double.driver.stack.append(1000)
    handle = double.driver.cuStreamCreate(1)[1]
    double.driver.stack.pop()
    yield handle
    del double.driver.streams[handle]


@pytest.fixture(params=["double", pytest.param("real", marks=pytest.mark.gpu)])
def gpu(request):
    """The name of a GPU: the double's, then a real one."""
    return _open(request)


@pytest.fixture(params=["cpu", "double", pytest.param("real", marks=pytest.mark.gpu)])
def device(request):
    return _open(request)


@pytest.fixture
def real_gpu():
    try:
        return devices.resolve_device("cuda:0")
    except VisionError:
        pytest.skip("needs an NVIDIA GPU and TensorRT")


def _open(request):
    if request.param == "cpu":
        return "cpu"
    request.getfixturevalue({"double": "double", "real": "real_gpu"}[request.param])
    return "cuda:0"


@cache
def real_rtx():
    return TensorRT(need("tensorrt_rtx"), is_rtx=True)


@pytest.fixture
def rtx_builds(request):
    """Puts the double in place. Call it to have real TensorRT-RTX build each graph given to the double."""
    rtx = real_rtx()
    world = request.getfixturevalue("double")

    def build_all():
        plans = [
            Build(rtx, None, Network("the graph", "onnx", graph), "fp32", as_profiles(profiles)).fetch()
            for graph, profiles in world.builds  # their precision is written into them already
        ]
        world.builds.clear()
        return plans

    return build_all
