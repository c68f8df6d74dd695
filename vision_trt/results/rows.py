"""Validation and selection for dataclasses whose fields have one row per item."""

from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from vision_trt.arrays import Array, Shape
from vision_trt.errors import InputError


def set_rows(result: Any, name: str, dtype: DTypeLike, shape: tuple[int | None, ...]) -> None:
    """Make the field `name` of a frozen dataclass an array of that type and shape (None: any length)."""
    value = getattr(result, name)
    if value is None:
        return
    array = np.asarray(value, dtype)
    if array.shape == (0,) and not shape[0]:
        array = array.reshape([side or 0 for side in shape])
    if not _fits(array.shape, shape):
        wanted = ", ".join("any" if side is None else str(side) for side in shape)
        raise InputError(f"{type(result).__name__}.{name} has shape {array.shape}; expected ({wanted}).")
    object.__setattr__(result, name, array)


@lru_cache(maxsize=1024)  # it is asked several times a frame
def _fits(actual: Shape, wanted: tuple[int | None, ...]) -> bool:
    return len(actual) == len(wanted) and all(b in (a, None) for a, b in zip(actual, wanted, strict=True))


def row_numbers(index: Any, count: int) -> Array:
    """The rows that an integer, slice, boolean mask or list of integers picks."""
    return np.atleast_1d(np.arange(count)[index])


def take(values: Any, rows: Array) -> Any:
    return None if values is None else values[rows]
