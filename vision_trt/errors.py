"""Every error that a user can cause. Each message names the value and the remedy."""

from importlib import import_module
from typing import Any


class VisionError(Exception):
    """The base of all of this package's errors."""


class InputError(VisionError, ValueError):
    """An argument or array that cannot be used."""


class ModelError(VisionError):
    """A model that cannot be found, read, understood or built."""


class DeviceError(VisionError):
    """The GPU, its driver or the runtime failed."""


class SourceError(VisionError):
    """An image, video or stream that cannot be read."""


class OutputError(VisionError):
    """An output that cannot be written, or must not be."""


class MissingDependencyError(VisionError, ImportError):
    """An optional package that is not installed."""


def install_command(extra: str) -> str:
    return f'pip install ".[{extra}]" (in the vision_trt checkout)'


def import_extra(module: str, extra: str, purpose: str) -> Any:
    """Import an optional module, or say which extra brings it."""
    try:
        return import_module(module)
    except ImportError as error:
        raise MissingDependencyError(f"{purpose} needs {module}: {install_command(extra)}") from error


def explain_import_error(error: ImportError) -> ImportError:
    """OpenCV's wheel needs system libraries that servers and containers often lack."""
    if isinstance(error, VisionError) or not any(
        name in str(error) for name in ("libGL.", "libglib", "libxcb")
    ):
        return error
    return MissingDependencyError(
        f"OpenCV cannot load ({error}). Run: sudo apt-get install libgl1 libglib2.0-0"
    )
