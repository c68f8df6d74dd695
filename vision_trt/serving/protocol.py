"""What the client and the served model say to each other: tensors, request parameters and errors."""

import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from vision_trt.arrays import Array
from vision_trt.errors import DeviceError, InputError, ModelError, SourceError, VisionError
from vision_trt.results.detections import Detections
from vision_trt.results.features import Features
from vision_trt.results.masks import MaskCrop, Masks

# Types and shapes as config.pbtxt states them: without the batch axis, which has length 1 on the wire.
INPUTS = {
    "IMAGE": ("STRING", [1]),  # a file's bytes
    "PIXELS": ("UINT8", [-1, -1, -1]),  # instead: height, width, and 3 (BGR) or 1
    "SOURCE_SIZE": ("INT32", [2]),  # width and height, where PIXELS were shrunk for the network
    "MASK": ("UINT8", [-1, -1]),  # where an extractor may put points
}
# No other option of a model can be reached from outside: `mask`, for one, would take a path.
PARAMETERS = (
    "confidence",
    "iou",
    "classes",
    "max_detections",
    "masks",
    "threshold",
    "max_keypoints",
    "about",
)
_COMMON_OUTPUTS = {"IMAGE_SIZE": ("INT32", [2]), "ABOUT": ("STRING", [1])}
OUTPUTS = {
    "detections": {
        "BOXES": ("FP32", [-1, 4]),
        "SCORES": ("FP32", [-1]),
        "CLASS_IDS": ("INT64", [-1]),
        "KEYPOINTS": ("FP32", [-1, -1, 3]),
        "MASK_WINDOWS": ("INT32", [-1, 4]),
        "MASK_BITS": ("UINT8", [-1]),
        **_COMMON_OUTPUTS,
    },
    "features": {
        "KEYPOINTS": ("FP32", [-1, 2]),
        "SCORES": ("FP32", [-1]),
        "DESCRIPTORS": ("FP32", [-1, -1]),
        **_COMMON_OUTPUTS,
    },
}
_ERRORS = {kind.__name__: kind for kind in (InputError, SourceError, DeviceError, ModelError)}


def bytes_tensor(data: bytes) -> Array:
    return np.array([data], object)


def result_tensors(result: Detections | Features, image_size: tuple[int, int]) -> dict[str, Array]:
    tensors = {"IMAGE_SIZE": np.array(image_size, np.int32)}
    if isinstance(result, Features):
        return tensors | {
            "KEYPOINTS": result.keypoints,
            "SCORES": result.scores,
            "DESCRIPTORS": result.descriptors,
        }
    tensors |= {"BOXES": result.xyxy, "SCORES": result.confidence, "CLASS_IDS": result.class_id}
    if result.keypoints is not None:
        tensors["KEYPOINTS"] = result.keypoints
    if result.masks is not None:
        crops = result.masks.crops
        windows = [(crop.left, crop.top, crop.width, len(crop.bits)) for crop in crops]
        tensors["MASK_WINDOWS"] = np.array(windows, np.int32).reshape(-1, 4)
        tensors["MASK_BITS"] = np.concatenate([np.empty(0, np.uint8), *(crop.bits.ravel() for crop in crops)])
    return tensors


def result_from(tensors: Mapping[str, Array], names: Sequence[str]) -> Detections | Features:
    width, height = tensors["IMAGE_SIZE"].tolist()
    if "DESCRIPTORS" in tensors:
        return Features(tensors["KEYPOINTS"], tensors["SCORES"], tensors["DESCRIPTORS"], (width, height))
    masks = None
    if "MASK_WINDOWS" in tensors:
        crops, end = [], 0
        for left, top, columns, rows in tensors["MASK_WINDOWS"].tolist():
            row_bytes = (columns + 7) // 8
            start, end = end, end + rows * row_bytes
            crops.append(
                MaskCrop(left, top, columns, tensors["MASK_BITS"][start:end].reshape(rows, row_bytes))
            )
        masks = Masks(tuple(crops), (width, height))
    return Detections(
        tensors["BOXES"], tensors["SCORES"], tensors["CLASS_IDS"], names, masks, tensors.get("KEYPOINTS")
    )


def as_parameters(options: Mapping[str, Any]) -> dict[str, str]:
    """As JSON text: Triton has no list parameters, and rounds numbers that pass through it."""

    def plain(value: Any) -> Any:
        if hasattr(value, "tolist"):
            return value.tolist()
        if isinstance(value, Iterable):
            return list(value)
        raise InputError(f"The option value {value!r} cannot be sent; give a number, text or list.")

    return {name: json.dumps(value, default=plain) for name, value in options.items() if value is not None}


def options_from(parameters: Mapping[str, Any]) -> dict[str, Any]:
    """Numbers and booleans as they are, text as JSON, and `classes` also as `person,car`."""
    if unknown := parameters.keys() - PARAMETERS:
        raise InputError(f"There is no parameter {min(unknown)[:80]!r}; there are {', '.join(PARAMETERS)}.")
    options = {}
    for name, text in parameters.items():
        try:
            options[name] = json.loads(text) if isinstance(text, str) else text
        except ValueError:
            if name != "classes":
                raise InputError(
                    f"The parameter {name} is {text[:80]!r}; give a number, true or false."
                ) from None
            options[name] = [item.strip() for item in text.split(",")]
    return options


def error_text(error: Exception) -> str:
    kind = next((name for name, kind in _ERRORS.items() if isinstance(error, kind)), ModelError.__name__)
    return f"{kind}: {error}" if isinstance(error, VisionError) else f"{kind}: {error!r}"


def error_from(text: str) -> VisionError | None:
    """The served model's own error, as the type that it raised; None for one of Triton's or the network's."""
    kind, _, message = text.partition(": ")
    return _ERRORS[kind](message) if kind in _ERRORS else None


def is_callers_fault(error: Exception) -> bool:
    return isinstance(error, InputError | SourceError)
