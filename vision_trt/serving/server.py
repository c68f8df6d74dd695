"""Run Triton, and keep it and its models alive."""

from __future__ import annotations

import http.client
import json
import logging
import os
import re
import secrets
import socket
import tempfile
import time
from contextlib import ExitStack, closing, suppress
from pathlib import Path

from vision_trt.errors import InputError, ModelError
from vision_trt.serving.installation import Installation
from vision_trt.serving.liveness import FOLDER_VARIABLE, any_busy, any_dead, forget_all
from vision_trt.serving.metrics import counters_text, metrics_page
from vision_trt.serving.process import TritonProcess
from vision_trt.serving.settings import ADMIN_KEY_VARIABLE, DRAIN_SECONDS, Settings

_log = logging.getLogger(__name__)
_TICK_SECONDS = 0.1
_RESTART_TRIES = 3
_QUIET_SECONDS = 1
_WAITING = re.compile(rb"pending_request_count{.*} [1-9]")
_RESTART_DRAIN_SECONDS = 2  # for the other models' requests


class Server:
    """`with` starts it and waits until every model is ready; leaving drains it and removes all its traces."""

    def __init__(self, triton: Installation, repository: Path, settings: Settings) -> None:
        # Triton hands its folders to a shell without quoting them. The others get plain links below.
        for path in (
            tempfile.gettempdir(),
            *(model.name for model in repository.iterdir() if model.is_dir()),
        ):
            if not re.fullmatch(r"[\w./+-]+", path):
                raise InputError(
                    f"Triton cannot use the folder {path!r}; keep to letters, digits, _ . and - in its name."
                )
        self._triton, self._repository, self._settings = triton, repository.resolve(), settings
        self._admin_key = os.environ.get(ADMIN_KEY_VARIABLE) or secrets.token_hex(16)
        self._http = "127.0.0.1" if settings.address == "0.0.0.0" else settings.address, settings.port

    def __enter__(self) -> Server:
        with ExitStack() as stack:
            self._folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="vision-trt-serve-")))
            self._command = [str(self._triton.program)]
            for flag, target in {
                "model-repository": self._repository,
                "backend-directory": self._triton.backends,
            }.items():
                if target:
                    (self._folder / flag).symlink_to(target)
                    self._command.append(f"--{flag}={self._folder / flag}")
            self._start()
            stack.callback(self._drain)
            stack.enter_context(
                metrics_page((self._settings.address, self._settings.port + 2), self._metrics)
            )
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *exception: object) -> None:
        self._stack.close()

    def watch(self) -> None:
        """Until interrupted, start it again whenever it or a model's process has died.

        Loading that one model again would not do: Triton can wait for ever on the dead process, and keep
        its siblings and their GPU memory.
        """
        while True:
            while self._is_whole():
                time.sleep(_TICK_SECONDS)
            _log.warning("Triton or a model's process has died; starting the server again.")
            models = self._loaded_models()
            self._process.stop(_RESTART_DRAIN_SECONDS)
            self._restart(models)
            _log.warning("Ready again.")

    def _restart(self, models: list[str] | None) -> None:
        """More than one try, since the clients' repeated requests may bring back the cause."""
        for _ in range(_RESTART_TRIES - 1):
            with suppress(ModelError):
                return self._start(models)
        return self._start(models)

    def _is_whole(self) -> bool:
        return self._process.is_running and not any_dead(self._folder)

    def _start(self, models: list[str] | None = None) -> None:
        forget_all(self._folder)
        with socket.create_server(("127.0.0.1", 0)) as spare:
            self._inner_metrics = spare.getsockname()
        # A __pycache__ in the repository would look like a change of the model.
        ours = {FOLDER_VARIABLE: str(self._folder), "PYTHONDONTWRITEBYTECODE": "1"}
        flags = self._settings.flags(self._admin_key, self._inner_metrics[1], models)
        self._process = TritonProcess([*self._command, *flags], os.environ | self._triton.environment | ours)
        try:
            while self._ask(self._http, "GET", "/v2/health/ready") is None:
                if not self._is_whole():
                    raise ModelError(
                        "Triton or a model's process ended while starting. The log above has the cause."
                    )
                time.sleep(_TICK_SECONDS)
        except BaseException:
            self._process.stop(0)
            raise

    def _drain(self) -> None:
        """Triton alone would spend all its time of grace waiting for idle HTTP connections to close."""
        last, quiet_since = b"", time.monotonic()

        def is_drained() -> bool:
            nonlocal last, quiet_since
            page = self._ask(self._inner_metrics, "GET", "/metrics")
            counts = b"".join(re.findall(rb"(?m)^nv_inference_.*\n", page or b""))
            if page is None or counts != last or _WAITING.search(counts) or any_busy(self._folder):
                last, quiet_since = counts, time.monotonic()
            return time.monotonic() - quiet_since > _QUIET_SECONDS

        # Traces are written only by a proper exit.
        self._process.stop(DRAIN_SECONDS + 5, lambda: not self._settings.trace and is_drained())

    def _loaded_models(self) -> list[str] | None:
        if (index := self._ask(self._http, "POST", "/v2/repository/index")) is None:
            return None
        names = {model["name"] for model in json.loads(index) if model.get("state") == "READY"}
        return [name for name in names if (self._repository / name).is_dir()]

    def _metrics(self) -> bytes:
        return (self._ask(self._inner_metrics, "GET", "/metrics") or b"") + counters_text(
            self._folder
        ).encode()

    def _ask(self, address: tuple[str, int], method: str, path: str) -> bytes | None:
        connection = http.client.HTTPConnection(*address, timeout=5)
        with closing(connection), suppress(OSError, http.client.HTTPException):
            connection.request(method, path, headers={"admin-key": self._admin_key})
            response = connection.getresponse()
            return response.read() if response.status == 200 else None
        return None
