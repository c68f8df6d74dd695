"""A served model with the interface of a local one."""

from __future__ import annotations

import re
import time
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import lru_cache, partial
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from vision_trt.arrays import Array
from vision_trt.errors import InputError, ModelError, SourceError
from vision_trt.frames import Picture
from vision_trt.limits import MAX_STREAMS, check_count, check_range
from vision_trt.media.addresses import printable
from vision_trt.media.images import as_picture
from vision_trt.models.base import ImageModel, Placement
from vision_trt.models.superpoint.finish import as_mask
from vision_trt.models.yolo.letterbox import letterbox
from vision_trt.serving import protocol
from vision_trt.serving.config import PRIORITY_LEVELS
from vision_trt.serving.manifest import About
from vision_trt.serving.transports import Grpc, Http, InProcess, Request, Transport, TransportError

_URL = re.compile(
    r"(?:(?P<scheme>https?|grpc)://)?(?P<host>[\w.-]+|\[[0-9a-fA-F:]+\])(?::(?P<port>\d{1,5}))?/?"
)
_ADDRESS = re.compile(r"triton(?:\+(https?|grpc))?://([^/]+)/([^/]+)")
_USUAL_PORTS = {"http": 8000, "grpc": 8001, "https": 443}
_about_from = lru_cache(maxsize=16)(About.from_json)


class TritonModel(ImageModel[Any]):
    """A detector or extractor that `vision-trt serve` runs. It gives what the local model gives.

    `url` is `host:port`, with `http://`, `https://` or `grpc://`, or a started `tritonserver.Server`.
    `options` are defaults for calls: the local model's, and `priority`, `queue_seconds` and `request_id`.
    While the server is away or its queue is full, a request is repeated for up to `timeout_seconds`.

        with vt.TritonModel("localhost:8000", "yolo", confidence=0.5) as detector:
            found = detector("street.jpg")
    """

    def __init__(
        self, url: Any, name: str, *, streams: int | None = None, timeout_seconds: float = 60, **options: Any
    ) -> None:
        self._timeout = check_range("timeout_seconds", timeout_seconds, 0.001, 86_400)
        self._transport, self._title = _connect(url, name)
        self._defaults = {key: value for key, value in options.items() if value is not None}
        self._is_closed = False
        try:
            if streams is not None:
                check_count("streams", streams, 1, MAX_STREAMS)
            self._exchange(
                _request({"IMAGE": protocol.bytes_tensor(b"")}, about=True, **self._defaults),
                is_patient=False,
            )
        except BaseException:
            self._transport.close()
            raise
        if self._about.confidence is not None:
            self.confidence = self._defaults.pop("confidence", self._about.confidence)
        # One image a request: the server makes the batches, from as many requests as keep it busy.
        super().__init__(Placement("triton", "", 1, streams or min(2 * self._about.capacity, MAX_STREAMS)))
        self._workers = ThreadPoolExecutor(self.streams, thread_name_prefix="vt-triton")

    @classmethod
    def from_address(cls, address: str, **options: Any) -> TritonModel:
        """From `triton://host:port/name`, `triton+grpc://host:port/name` or `triton+https://host/name`."""
        if not (parts := _ADDRESS.fullmatch(address)):
            raise InputError(
                f"The model is {printable(address)}; give triton://host:port/name or triton+grpc://host:port/name."
            )
        return cls(f"{parts[1] or 'http'}://{parts[2]}", parts[3], **options)

    @property
    def names(self) -> tuple[str, ...]:
        """A detector's classes, by id."""
        return self._about.names

    def __call__(self, images: Any, **options: Any) -> Any:
        """As a local model. A path or a file's bytes is sent as it is, and decoded by the server."""
        if isinstance(images, list | tuple):
            return self.predict(images, **options)
        if isinstance(images, str | bytes | PathLike):
            return self._infer(images, options)
        return super().__call__(images, **options)

    def predict(self, pictures: Sequence[Picture], **options: Any) -> list[Any]:
        self._check_open()
        return list(
            (self._workers.map if len(pictures) > 1 else map)(partial(self._infer, options=options), pictures)
        )

    def submit(self, image: Any, **options: Any) -> Future[Any]:
        """As a call on one image, but returns at once. An array is copied, so the caller may reuse it."""
        self._check_open()
        return self._workers.submit(
            self._infer, image.copy() if isinstance(image, np.ndarray) else image, options
        )

    def close(self) -> None:
        """Finish what was submitted, then disconnect."""
        self._workers.shutdown()
        self._is_closed = True
        self._transport.close()

    def __repr__(self) -> str:
        return f"TritonModel({self._title})"

    def _check_open(self) -> None:
        if self._is_closed:
            raise InputError("This model is closed; make a new one.")

    def _infer(self, image: Any, options: dict[str, Any]) -> Any:
        self._check_open()
        defaults = self._defaults | ({"confidence": self.confidence} if hasattr(self, "confidence") else {})
        options = defaults | {key: value for key, value in options.items() if value is not None}
        while True:
            assumed = self._about
            with self.clock("prepare"):
                request = _request(_image_inputs(image, assumed), **options)
            try:
                with self.clock("engine"):
                    tensors, about = self._exchange(request, is_patient=True)
            except SourceError as error:
                if isinstance(image, str | PathLike):
                    raise SourceError(f"{image}: {error}") from None
                raise
            # Otherwise a new version took over, and the pixels were not made for it.
            if about.canvas == assumed.canvas:
                with self.clock("finish"):
                    return protocol.result_from(tensors, about.names)

    def _exchange(self, request: Request, is_patient: bool) -> tuple[dict[str, Array], About]:
        deadline, pause = time.monotonic() + self._timeout, 0.02
        while True:
            try:
                outputs = self._transport.infer(request, max(deadline - time.monotonic(), 0.001))
            except TransportError as failure:
                if error := protocol.error_from(str(failure)):
                    raise error from None
                if "timeout expired" in str(failure):
                    raise ModelError(
                        f"The request waited too long for {self._title}. Send fewer at once."
                    ) from None
                is_passing = is_patient or "maximum queue size" in str(failure)
                if not is_passing or time.monotonic() + pause > deadline:
                    raise ModelError(
                        f"Cannot use {self._title}: {failure}. "
                        "Check that `vision-trt serve` runs there with that model."
                    ) from None
                time.sleep(pause)
                pause = min(2 * pause, 0.5)
            else:
                tensors = {name: array[0].copy() for name, array in outputs.items()}
                self._about = about = _about_from(bytes(tensors["ABOUT"][0]))
                return tensors, about


def _connect(url: Any, name: str) -> tuple[Transport, str]:
    if hasattr(url, "model"):
        return InProcess(url, name), f"{name} in this process"
    if not (parts := _URL.fullmatch(str(url))) or int(parts["port"] or 0) > 65535:
        raise InputError(
            f"The server is {printable(str(url))}; give host:port, with http://, https:// or grpc://."
        )
    scheme = parts["scheme"] or "http"
    place = f"{parts['host']}:{parts['port'] or _USUAL_PORTS[scheme]}"
    transport = Grpc(place, name) if scheme == "grpc" else Http(f"{scheme}://{place}", name, 2 * MAX_STREAMS)
    return transport, f"{name} at {scheme}://{place}"


def _request(
    inputs: dict[str, Array],
    /,
    *,
    priority: int | None = None,
    queue_seconds: float | None = None,
    request_id: str = "",
    mask: Any = None,
    **options: Any,
) -> Request:
    if reserved := [
        name for name in options if re.match("timeout|sequence_|triton_|headers|binary_data", name)
    ]:
        raise InputError(f"A call has no option {reserved[0]!r}. To limit its wait, give queue_seconds.")
    if mask is not None:
        inputs = inputs | {"MASK": as_mask(mask)}
    return Request(
        {name: array[None] for name, array in inputs.items()},
        protocol.as_parameters(options),
        str(request_id),
        0 if priority is None else check_count("priority", priority, 1, PRIORITY_LEVELS),
        None
        if queue_seconds is None
        else round(check_range("queue_seconds", queue_seconds, 1e-6, 86_400) * 1e6),
    )


def _image_inputs(image: Any, about: About) -> dict[str, Array]:
    """A file's bytes, or the pixels that the local model would give its network, never re-encoded."""
    if isinstance(image, str | PathLike):
        try:
            image = Path(image).expanduser().read_bytes()
        except OSError as error:
            raise SourceError(
                f"Cannot read {printable(str(image))}: {error.strerror}. Give the path of an image file."
            ) from None
    if isinstance(image, bytes):
        return {"IMAGE": protocol.bytes_tensor(image)}
    picture, canvas = as_picture(image), about.canvas
    source = picture.width, picture.height
    if canvas is None:
        pixels = picture.gray()
    else:
        width, height = letterbox(
            canvas["fit"], source, (canvas["width"], canvas["height"]), canvas["stride"]
        ).scaled
        if width * height >= picture.width * picture.height:
            pixels = picture.gray() if canvas["channels"] == 1 else picture.bgr()
        else:
            picture.resize_into(
                pixels := np.empty((height, width, 3)[: 2 if canvas["channels"] == 1 else 3], np.uint8)
            )
    return {"PIXELS": np.atleast_3d(pixels), "SOURCE_SIZE": np.array(source, np.int32)}
