"""YOLO and SuperPoint on TensorRT, over images and video.

Names load on first use, so that importing the package is quick and touches no GPU.
"""

from typing import Any

import lazy_loader

from vision_trt.errors import explain_import_error

__version__ = "0.1.0"

_load, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)


def __getattr__(name: str) -> Any:
    try:
        return _load(name)
    except ImportError as error:
        raise explain_import_error(error) from None
