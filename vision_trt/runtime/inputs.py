"""Check a caller's arrays against an engine's tensors."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from vision_trt.arrays import Array
from vision_trt.errors import InputError
from vision_trt.runtime.backend import TensorSpec
from vision_trt.runtime.gpu.device_array import DeviceArray
from vision_trt.runtime.gpu.interop import borrow_device_array, is_on_gpu


def checked_inputs(
    given: Mapping[str, Any], specs: Mapping[str, TensorSpec], stream: Any
) -> dict[str, Array | DeviceArray]:
    if not isinstance(given, Mapping) or given.keys() != specs.keys():
        came = list(given) if isinstance(given, Mapping) else f"a {type(given).__name__}"
        raise InputError(f"The engine takes a dict of the inputs {list(specs)}; got {came}.")
    return {
        name: checked_device_array(name, value, specs[name], stream)
        if is_on_gpu(value)
        else _checked_host_array(name, value, specs[name])
        for name, value in given.items()
    }


def checked_device_array(name: str, value: Any, spec: TensorSpec, stream: Any) -> DeviceArray:
    array = borrow_device_array(value, f"Tensor {name!r}", stream)
    if array.dtype != spec.dtype:
        raise InputError(f"Tensor {name!r} is {array.dtype} on the GPU; convert it to {spec.dtype}.")
    return array


def _checked_host_array(name: str, value: Any, spec: TensorSpec) -> Array:
    """Converts among floats and among integers. Integers for floats are most often unscaled pixels."""
    try:
        array = np.asarray(value)
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"Input {name!r} is not an array: {error}") from error
    if array.dtype == spec.dtype:
        return array
    kinds = {array.dtype.kind, spec.dtype.kind}
    if kinds != {"f"} and not kinds <= {"i", "u"}:
        raise InputError(
            f"Input {name!r} is {array.dtype}; convert it to {spec.dtype}, scaled as the model needs."
        )
    with np.errstate(over="ignore"):
        converted = array.astype(spec.dtype)
    if (np.isinf(converted) != np.isinf(array)).any() if kinds == {"f"} else (converted != array).any():
        raise InputError(f"Input {name!r} is {array.dtype}, with values that {spec.dtype} cannot hold.")
    return converted
