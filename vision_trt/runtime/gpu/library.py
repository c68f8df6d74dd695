"""Find TensorRT 10, 11 or RTX, and keep its errors for our messages."""

import logging
from collections import deque
from functools import cache
from importlib import import_module
from typing import Any

from vision_trt.errors import MissingDependencyError, install_command

_log = logging.getLogger(__name__)


class TensorRT:
    """One flavour's module, with the single logger that TensorRT allows a process."""

    def __init__(self, api: Any, is_rtx: bool) -> None:
        self.api = api
        self.is_rtx = is_rtx
        self.name = f"TensorRT{'-RTX' if is_rtx else ''} {api.__version__}"
        errors: deque[str] = deque(maxlen=3)

        class Logger(api.ILogger):  # type: ignore[misc]
            def log(self, severity: Any, message: str) -> None:
                if int(severity) <= int(api.ILogger.Severity.ERROR):
                    errors.append(" ".join(message.split())[:300])
                _log.debug(message)

        self._errors = errors
        self.logger = Logger()
        api.init_libnvinfer_plugins(self.logger, "")  # engines with EfficientNMS need them before loading

    def take_errors(self) -> str:
        """What TensorRT last complained of."""
        messages = " ".join(self._errors.copy())
        self._errors.clear()
        return messages or "it gave no reason"


@cache
def load_tensorrt() -> TensorRT:
    problems = []
    for module in ("tensorrt", "tensorrt_rtx"):
        try:
            api = import_module(module)
        except (ImportError, OSError) as error:
            if getattr(error, "name", None) != module:
                problems.append(f"{module} does not load ({error}).")
            continue
        if module == "tensorrt_rtx" or tuple(map(int, api.__version__.split(".")[:2])) >= (10, 3):
            return TensorRT(api, is_rtx=module == "tensorrt_rtx")
        problems.append(f"TensorRT {api.__version__} is older than 10.3.")
    raise MissingDependencyError(
        f"{' '.join(problems) or 'TensorRT is not installed.'} Run {install_command('tensorrt')}; "
        "on a GeForce or RTX card the extra `rtx` also serves."
    )
