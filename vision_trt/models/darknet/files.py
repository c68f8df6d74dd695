"""The files that lie beside a `.cfg`: its weights and its class names."""

import logging
import struct
from contextlib import suppress
from math import prod
from pathlib import Path

import numpy as np

from vision_trt.arrays import Array
from vision_trt.errors import InputError, ModelError
from vision_trt.models.yolo.names import read_names
from vision_trt.runtime.network import read_model_bytes

_log = logging.getLogger(__name__)


def weights_path(cfg: Path) -> Path:
    path = cfg.with_suffix(".weights")
    if not path.is_file():
        others = ", ".join(sorted(other.name for other in cfg.parent.glob("*.weights"))[:5])
        remedy = f"Copy or link the right one of {others} to that name" if others else "Put them there"
        raise ModelError(f"{cfg} needs its weights in {path}. {remedy}.")
    return path


class Weights:
    """The file is a header and then bare floats, layer after layer. Only its length shows a mismatch."""

    def __init__(self, cfg: Path) -> None:
        self._cfg, self._path = cfg, weights_path(cfg)
        self._data = read_model_bytes(self._path)
        major, minor = struct.unpack("<ii", self._data[:8].ljust(8, b"\0"))
        self._offset = 20 if major * 10 + minor >= 2 else 16  # the count of images seen grew to 64 bits

    def take(self, *shape: int) -> Array:
        start, self._offset = self._offset, self._offset + 4 * prod(shape)
        if self._offset > len(self._data):
            raise self._mismatch("more")
        return np.frombuffer(self._data, "<f4", prod(shape), start).reshape(shape)

    def check_finite(self, *arrays: Array) -> None:
        if not all(np.isfinite(array).all() for array in arrays):
            raise ModelError(
                f"{self._path} gives weights that are not numbers. Either it was not trained with "
                f"{self._cfg.name}, or the training diverged and an earlier file is needed."
            )

    def check_used_up(self) -> None:
        if self._offset != len(self._data):
            raise self._mismatch(f"{self._offset:,}")

    def _mismatch(self, needed: str) -> ModelError:
        return ModelError(
            f"{self._path} has {len(self._data):,} bytes, but {self._cfg.name} needs {needed}. "
            "Copy it again, or use the .cfg that it was trained with."
        )


def names_beside(cfg: Path, class_count: int) -> list[str] | None:
    """From the `.names` file of the same stem, or else from the one in the folder that has enough names."""
    if (own := cfg.with_suffix(".names")).is_file():
        if len(names := read_names(own)) != class_count:
            raise ModelError(f"{own} has {len(names)} names, but {cfg.name} has {class_count} classes.")
        return names
    fitting: dict[tuple[str, ...], str] = {}
    for file in sorted(cfg.parent.glob("*.names")):
        with suppress(InputError):  # it may be another model's
            if len(names := read_names(file)) == class_count:
                fitting[tuple(names)] = file.name
    if len(fitting) > 1:
        files = " and ".join(fitting.values())
        _log.warning(f"{files} each fit {cfg}, so none is used. Choose one with names= or --names.")
    return list(next(iter(fitting))) if len(fitting) == 1 else None
