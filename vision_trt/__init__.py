"""YOLO and SuperPoint on TensorRT, over images and video.

Names load on first use, so that importing the package is quick and touches no GPU.
"""

from importlib import import_module
from typing import Any

from vision_trt.errors import explain_import_error

__version__ = "0.1.0"

_NAMES_BY_MODULE = {
    "errors": "VisionError DeviceError InputError MissingDependencyError ModelError OutputError SourceError",
    "frames": "Frame",
    "results.detections": "Detections",
    "results.features": "Features Matches",
    "results.masks": "Masks",
    "runtime.engine": "Engine",
    "models.yolo.detector": "YOLO",
    "models.yolo.layouts": "Layout Candidates register_layout",
    "serving.client": "TritonModel",
    "models.superpoint.extractor": "SuperPoint",
    "models.matching.nearest": "NearestNeighbor",
    "models.matching.lightglue": "LightGlue",
    "geometry": "estimate_homography estimate_pose",
    "tracking.bytetrack": "ByteTrack",
    "tracking.points": "PointTracker",
    "interop": "to_supervision from_supervision to_opencv",
    "drawing": "draw draw_matches",
    "pipeline.pipeline": "Pipeline",
}
_MODULE_BY_NAME = {name: module for module, names in _NAMES_BY_MODULE.items() for name in names.split()}
__all__ = list(_MODULE_BY_NAME)


def __getattr__(name: str) -> Any:
    if name not in _MODULE_BY_NAME:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    try:
        return getattr(import_module(f"{__name__}.{_MODULE_BY_NAME[name]}"), name)
    except ImportError as error:
        raise explain_import_error(error) from None


def __dir__() -> list[str]:
    return sorted(__all__)
