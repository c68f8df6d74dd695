"""Turn `auto`, `cpu` or `cuda:N` into the devices to run on."""

import logging
import os
import re
from pathlib import Path

from vision_trt.errors import DeviceError, InputError, MissingDependencyError
from vision_trt.runtime.gpu.cuda import Driver
from vision_trt.runtime.gpu.library import load_tensorrt

_log = logging.getLogger(__name__)
_DEVICE_FILES = ("/dev/nvidiactl", "/dev/nvhost-gpu", "/dev/nvgpu", "C:/Windows/System32/nvcuda.dll")
_WSL_DRIVER = "/usr/lib/wsl/lib/libcuda.so.1"


def resolve_device(device: str) -> str:
    """`cpu`, or one or more `cuda:N` joined by commas, checked to be usable."""
    if device == "cpu":
        return device
    if device == "auto":
        return _automatic()
    check_device_name(device)
    driver = Driver()
    indices = [driver.current_device() or 0] if device == "cuda" else gpu_indices(device)
    driver.check_has(max(indices))
    load_tensorrt()
    return ",".join(f"cuda:{index}" for index in indices)


def check_device_name(device: str) -> None:
    if not isinstance(device, str) or not re.fullmatch(r"auto|cpu|cuda|cuda:\d+(,cuda:\d+)*", device):
        raise InputError(f"device is {device!r}; give auto, cpu, cuda:N, or several as cuda:0,cuda:1.")


def gpu_indices(device: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", device)]


def has_nvidia_card() -> bool:
    """Whether the machine has one, usable or not. Needs no CUDA package."""
    if any(Path(file).exists() for file in (*_DEVICE_FILES, _WSL_DRIVER)):
        return True
    return any(
        (card / "vendor").read_text().strip() == "0x10de" and (card / "class").read_text().startswith("0x03")
        for card in Path("/sys/bus/pci/devices").glob("*")
    )


def _automatic() -> str:
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1") or not has_nvidia_card():
        return "cpu"
    try:
        return resolve_device("cuda")
    except (DeviceError, MissingDependencyError) as error:
        _log.warning(f"Running on the CPU, although this machine has an NVIDIA GPU. {error}")
        return "cpu"
