"""Open a model of whichever family its file is."""

from typing import Any, TypeAlias

from vision_trt.arrays import PathLike
from vision_trt.models.superpoint.extractor import SuperPoint
from vision_trt.models.superpoint.files import is_superpoint
from vision_trt.models.yolo.detector import YOLO
from vision_trt.models.zoo import resolve_model

LocalModel: TypeAlias = YOLO | SuperPoint


def open_model(model: PathLike, **options: Any) -> LocalModel:
    """Options that are None keep their defaults."""
    path = resolve_model(model)
    family = SuperPoint if is_superpoint(path) else YOLO
    return family(path, **{name: value for name, value in options.items() if value is not None})
