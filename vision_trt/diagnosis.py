"""What this machine has, and how to get what it lacks."""

import platform
from collections.abc import Callable, Iterator
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from typing import Literal, NamedTuple

import numpy as np

from vision_trt import __version__
from vision_trt.errors import (
    DeviceError,
    MissingDependencyError,
    VisionError,
    explain_import_error,
    install_command,
)
from vision_trt.runtime.cache import cache_root
from vision_trt.runtime.devices import has_nvidia_card
from vision_trt.runtime.engine import Engine
from vision_trt.runtime.gpu.cuda import Driver
from vision_trt.runtime.gpu.library import load_tensorrt
from vision_trt.runtime.network import Network

_CODECS = {"r": ("h264", "hevc", "vp9", "av1", "mjpeg"), "w": ("libx264",)}
_EXTRAS = {  # subject: module, extra
    "NVDEC": ("PyNvVideoCodec", "nvdec"),
    "HEIC": ("pillow_heif", "heic"),
    "eval": ("pycocotools", "eval"),
    "Triton client": ("tritonclient", "triton"),
    "Ray": ("ray", "ray"),
}


class Finding(NamedTuple):
    state: Literal["ok", "missing", "PROBLEM"]  # a problem is a lack that this machine should not have
    subject: str
    detail: str


def findings() -> Iterator[Finding]:
    yield Finding(
        "ok", "vision_trt", f"{__version__} on Python {platform.python_version()}; cache in {cache_root()}"
    )
    has_card = has_nvidia_card()
    on_gpu = [
        _check("GPU", partial(_gpus, has_card), has_card),
        _check("TensorRT", lambda: load_tensorrt().name, has_card),
    ]
    yield from on_gpu
    if all(finding.state == "ok" for finding in on_gpu):
        yield _check("GPU run", partial(_tiny_run, "cuda"), True)
    yield _check("CPU run", partial(_tiny_run, "cpu"), True)
    yield _check("OpenCV", lambda: str(import_module("cv2").__version__), True)
    yield _check("codecs", _codecs, True)
    for subject, (module, extra) in _EXTRAS.items():
        yield (
            Finding("ok", subject, module)
            if find_spec(module)
            else Finding("missing", subject, install_command(extra))
        )


def _check(subject: str, probe: Callable[[], str], is_needed: bool) -> Finding:
    try:
        return Finding("ok", subject, probe())
    except (VisionError, ImportError) as error:
        detail = explain_import_error(error) if isinstance(error, ImportError) else error
        return Finding("PROBLEM" if is_needed else "missing", subject, str(detail))


def _gpus(has_card: bool) -> str:
    if not has_card:
        raise DeviceError("No NVIDIA GPU or driver was found, so models run on the CPU.")
    driver = Driver()
    major, minor = divmod(int(driver.call("cuDriverGetVersion")) // 10, 100)
    cards = (f"cuda:{index} {driver.describe(index)}" for index in range(driver.device_count()))
    return f"{', '.join(cards)}; driver for CUDA {major}.{minor}"


def _tiny_run(device: str) -> str:
    """Three runs, so that a CUDA graph is captured and replayed."""
    from vision_trt.graph.builder import Graph

    g = Graph()
    g.output("y", g.input("x", np.float32, (1, 1, 8, 8)).conv(np.full((1, 1, 1, 1), 2.0)))
    with Engine(
        Network("a test network", "onnx", g.model().SerializeToString()), device=device, precision="fp16"
    ) as engine:
        for value in range(3):
            if (engine({"x": np.full((1, 1, 8, 8), value, np.float32)})["y"] != 2 * value).any():
                raise DeviceError(f"A test network gave a wrong answer on {engine.device}.")
        return f"a test network ran on {engine.device}"


def _codecs() -> str:
    import av

    for mode, names in _CODECS.items():
        for name in names:
            try:
                av.Codec(name, "r" if mode == "r" else "w")
            except ValueError:
                raise MissingDependencyError(
                    f"PyAV lacks {name}. Run: pip install --force-reinstall --only-binary av av"
                ) from None
    return f"PyAV {av.__version__} reads {', '.join(_CODECS['r'])} and writes H.264"
