"""One request to Triton: over HTTP, over gRPC, or to a server in this process. Safe from any thread."""

import gc
import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Protocol
from urllib.parse import quote

import numpy as np

from vision_trt.arrays import Array
from vision_trt.errors import import_extra


class TransportError(Exception):
    """With Triton's words, or the network's."""


@dataclass(frozen=True)
class Request:
    inputs: Mapping[str, Array]  # with the batch axis, as are the outputs
    parameters: dict[str, str]
    id: str = ""
    priority: int = 0
    queue_microseconds: int | None = None


class Transport(Protocol):
    def infer(self, request: Request, timeout_seconds: float) -> dict[str, Array]: ...
    def close(self) -> None: ...


class Http:
    """tritonclient's own connections belong to one thread each, so it only packs and unpacks."""

    def __init__(self, url: str, model: str, connections: int) -> None:
        self._api = import_extra("tritonclient.http", "triton", "A served model")
        import urllib3

        self._pool = urllib3.connection_from_url(url, maxsize=connections, retries=False)
        self._failure, self._timeout = urllib3.exceptions.HTTPError, urllib3.Timeout
        self._path = f"/v2/models/{quote(model, safe='')}/infer"

    def infer(self, request: Request, timeout_seconds: float) -> dict[str, Array]:
        codec = self._api.InferenceServerClient
        body, length = codec.generate_request_body(**_arguments(self._api, request))
        timeout = self._timeout(connect=min(timeout_seconds, 5), read=timeout_seconds)
        try:
            response = self._pool.urlopen(
                "POST", self._path, body, {_JSON_LENGTH: str(length)}, timeout=timeout
            )
        except self._failure as error:
            raise TransportError(str(error.__cause__ or error)) from error
        if response.status != 200 or _JSON_LENGTH not in response.headers:
            message = f"HTTP {response.status}"
            with suppress(ValueError, LookupError, TypeError):
                message = json.loads(response.data)["error"]
            raise TransportError(message)
        result = codec.parse_response_body(response.data, header_length=int(response.headers[_JSON_LENGTH]))
        return {
            output["name"]: result.as_numpy(output["name"]) for output in result.get_response()["outputs"]
        }

    def close(self) -> None:
        self._pool.close()


class Grpc:
    def __init__(self, address: str, model: str) -> None:
        self._api = import_extra("tritonclient.grpc", "triton", "A served model")
        options = [(f"grpc.max_{way}_message_length", 2**31 - 1) for way in ("send", "receive")]
        # As over HTTP, no proxy; and a server that has restarted is found again within a second.
        options += [("grpc.enable_http_proxy", 0), ("grpc.max_reconnect_backoff_ms", 1000)]
        self._client, self._model = self._api.InferenceServerClient(address, channel_args=options), model

    def infer(self, request: Request, timeout_seconds: float) -> dict[str, Array]:
        try:
            result = self._client.infer(
                self._model, **_arguments(self._api, request), client_timeout=timeout_seconds
            )
        except self._api.InferenceServerException as error:
            raise TransportError(error.message()) from error
        return {output.name: result.as_numpy(output.name) for output in result.get_response().outputs}

    def close(self) -> None:
        self._client.close()


class InProcess:
    """A started `tritonserver.Server`, which stays its caller's."""

    def __init__(self, server: Any, model: str) -> None:
        self._server, self._model = server, model

    def infer(self, request: Request, timeout_seconds: float) -> dict[str, Array]:
        if isinstance(outcome := self._outcome(request), str):
            raise TransportError(outcome)
        return outcome

    def _outcome(self, request: Request) -> dict[str, Array] | str:
        """Anything of Triton's that outlived this call, as in a traceback, would keep it from stopping."""
        import tritonserver

        inputs = {
            name: tritonserver.Tensor.from_bytes_array(x)
            if x.dtype == object
            else np.require(x, requirements=["C", "W"])
            for name, x in request.inputs.items()
        }
        try:
            (response,) = self._server.model(self._model).infer(
                inputs=inputs,
                parameters=request.parameters,
                request_id=request.id or None,
                priority=request.priority,
                timeout=request.queue_microseconds or 0,
                output_memory_type="cpu",
                raise_on_error=False,
            )
        except tritonserver.TritonError as error:
            return str(error)
        if response.error:
            return str(response.error.args[0])
        return {name: _copied(tensor, tritonserver) for name, tensor in response.outputs.items()}

    def close(self) -> None:
        self._server = None
        gc.collect()  # failed responses are in cycles, and a server cannot stop while one is left


_JSON_LENGTH = "Inference-Header-Content-Length"


def _arguments(api: Any, request: Request) -> dict[str, Any]:
    """As both of tritonclient's clients take them."""
    inputs = [
        api.InferInput(name, list(x.shape), api.np_to_triton_dtype(x.dtype)).set_data_from_numpy(x)
        for name, x in request.inputs.items()
    ]
    return {
        "inputs": inputs,
        "request_id": request.id,
        "priority": request.priority,
        "timeout": request.queue_microseconds,
        "parameters": request.parameters,
    }


def _copied(tensor: Any, tritonserver: Any) -> Array:
    if tensor.data_type == tritonserver.DataType.BYTES:
        return np.asarray(tensor.to_bytes_array())
    return np.from_dlpack(tensor).copy()
