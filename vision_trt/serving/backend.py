"""The model inside Triton's Python backend. Exported repositories import it by this name."""

import json
import traceback
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import triton_python_backend_utils as triton

from vision_trt.arrays import Array
from vision_trt.errors import ModelError, VisionError
from vision_trt.frames import Picture
from vision_trt.models.catalog import open_model
from vision_trt.runtime.cpu import core_count
from vision_trt.serving import protocol
from vision_trt.serving.liveness import announce
from vision_trt.serving.manifest import About, Manifest
from vision_trt.serving.metrics import Counters
from vision_trt.serving.pictures import request_picture
from vision_trt.timing import StageClock


@dataclass
class _Job:
    """One request. It has a picture while it waits for the model, and then an outcome."""

    options: dict[str, Any]
    picture: Picture | None = None
    outcome: dict[str, Array] | Exception | None = None

    @property
    def key(self) -> tuple[object, ...]:
        """Equal for jobs that can share a call of the model."""
        return tuple(
            (name, value.shape, value.tobytes()) if name == "mask" else (name, repr(value))
            for name, value in sorted(self.options.items())
        )


class ServedModel:
    """One of a model's processes, from `initialize` to `finalize`."""

    def __init__(self, args: dict[str, str]) -> None:
        _check_numpy()
        folder, config = (
            Path(args["model_repository"], args["model_version"]),
            json.loads(args["model_config"]),
        )
        manifest = Manifest.read(folder)
        device = f"cuda:{args['model_instance_device_id']}" if args["model_instance_kind"] == "GPU" else None
        batch = max(config["max_batch_size"], 1)
        options = manifest.options | {"batch": batch, "streams": 1} | ({"device": device} if device else {})
        with ExitStack() as stack:
            self._set_busy = stack.enter_context(announce())
            self._model = open_model(folder / manifest.file, **options)
            stack.enter_context(self._model)
            self._decoders = stack.enter_context(ThreadPoolExecutor(min(batch, core_count()), "vt-decode"))
            if self._model.device != "cpu":  # an extractor builds its engine on first use
                self._model(np.zeros((480, 640, 3), np.uint8))
            processes = sum(group["count"] * (len(group["gpus"]) or 1) for group in config["instance_group"])
            about = About.of(self._model, capacity=batch * processes)
            self._about = protocol.bytes_tensor(about.to_json())
            self._max_pixels, self._clock = manifest.max_pixels, StageClock()
            self._counters = Counters(args["model_name"], args["model_version"])
            self._stack = stack.pop_all()

    def execute(self, requests: list[Any]) -> list[Any]:
        """One engine batch for each set of parameters. An exception from here would fail every request."""
        self._set_busy(True)
        with self._clock("decode"):
            asked = [(_inputs(request), request.parameters()) for request in requests]
            jobs = list((self._decoders.map if len(asked) > 1 else map)(self._read, asked))
        groups: dict[tuple[object, ...], list[_Job]] = {}
        for job in jobs:
            if job.outcome is None:
                groups.setdefault(job.key, []).append(job)
        for group in groups.values():
            self._predict(group)
        with self._clock("respond"):
            responses = [self._response(job) for job in jobs]
        for stage, seconds in (self._clock.take_seconds() | self._model.clock.take_seconds()).items():
            self._counters.add(stage, seconds)
        self._set_busy(False)
        return responses

    def close(self) -> None:
        self._stack.close()

    def _read(self, asked: tuple[dict[str, Array], str]) -> _Job:
        inputs, parameters = asked
        try:
            options = protocol.options_from(json.loads(parameters))
            if "MASK" in inputs:
                options["mask"] = inputs["MASK"][0]
            if not options.pop("about", False):
                return _Job(options, request_picture(inputs, self._max_pixels))
            self._model.predict([], **options)  # checks them
            return _Job(options, outcome={})
        except Exception as error:
            return _Job({}, outcome=error)

    def _predict(self, jobs: list[_Job]) -> None:
        pictures = [job.picture for job in jobs if job.picture]
        try:
            results: Sequence[Any] = self._model.predict(pictures, **jobs[0].options)
        except Exception as error:
            if len(jobs) == 1:
                jobs[0].outcome = error
                return
            for job in jobs:  # find the one that is to blame
                self._predict([job])
            return
        for job, picture, result in zip(jobs, pictures, results, strict=True):
            job.outcome = protocol.result_tensors(result, (picture.width, picture.height))
            self._counters.add("detections", len(result))
        self._counters.add("images", len(jobs))

    def _response(self, job: _Job) -> Any:
        if isinstance(job.outcome, Exception):
            error = job.outcome
            self._counters.add("errors", 1)
            if not isinstance(error, VisionError):
                triton.Logger.log_error("".join(traceback.format_exception(error)))
            code = (
                triton.TritonError.INVALID_ARG
                if protocol.is_callers_fault(error)
                else triton.TritonError.INTERNAL
            )
            return triton.InferenceResponse(error=triton.TritonError(protocol.error_text(error), code))
        tensors = {**(job.outcome or {}), "ABOUT": self._about}
        return triton.InferenceResponse([triton.Tensor(name, array[None]) for name, array in tensors.items()])


def _inputs(request: Any) -> dict[str, Array]:
    return {tensor.name(): tensor.as_numpy() for tensor in request.inputs()}


def _check_numpy() -> None:
    """A backend that was built for NumPy 1 corrupts tensors under NumPy 2, and says nothing."""
    if triton.Tensor("probe", np.array([b"a", b"bc"], object)).as_numpy().tolist() != [b"a", b"bc"]:
        raise ModelError(
            f'This Triton cannot use NumPy {np.__version__}. In its Python: pip install "numpy<2"'
        )
