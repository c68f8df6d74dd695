"""A network's bytes and metadata, and the files that hold them."""

from __future__ import annotations

import hashlib
import json
import struct
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

from vision_trt.arrays import PathLike
from vision_trt.errors import ModelError

# Our file: this head, a JSON header, the data. The digest covers the last two.
_HEAD = struct.Struct("<8sII32s")  # magic, format version, header length, SHA-256
_MAGIC = b"VISN_TRT"
FORMAT_VERSION = 1
_EXTERNAL_WEIGHTS = b"\x0a\x08location\x12"  # how ONNX serialises a reference to another file


@dataclass(frozen=True, repr=False)
class Network:
    """An ONNX graph or a serialized TensorRT engine (a plan)."""

    name: str  # for messages
    kind: Literal["onnx", "plan", "cache"]
    data: bytes
    metadata: dict[str, Any] = field(default_factory=dict)

    @cached_property
    def digest(self) -> str:
        return hashlib.sha256(self.data).hexdigest()

    def pack(self) -> bytes:
        """In our own format, which keeps the metadata and shows damage."""
        header = json.dumps({"kind": self.kind, "metadata": self.metadata}).encode()
        body = header + self.data
        return _HEAD.pack(_MAGIC, FORMAT_VERSION, len(header), hashlib.sha256(body).digest()) + body

    @classmethod
    def unpack(cls, data: bytes, name: str) -> Network:
        magic, version, length, digest = _HEAD.unpack(data[: _HEAD.size].ljust(_HEAD.size, b"\0"))
        if magic == _MAGIC and version > FORMAT_VERSION:
            raise ModelError(
                f"{name} is in format {version}, from a newer vision_trt. Upgrade, or rebuild it."
            )
        body = memoryview(data)[_HEAD.size :]
        if magic != _MAGIC or hashlib.sha256(body).digest() != digest:
            raise ModelError(f"{name} is truncated or damaged. Copy it again, or rebuild it from the model.")
        header = json.loads(bytes(body[:length]))
        return cls(name, header["kind"], bytes(body[length:]), header["metadata"])


def read_model_bytes(path: PathLike) -> bytes:
    """The content of a model file of any kind."""
    try:
        data = Path(path).read_bytes()
    except OSError as error:
        raise ModelError(f"Cannot read the model {path}: {error.strerror}. Check the path.") from error
    if data.startswith(b"version https://git-lfs"):
        raise ModelError(f"{path} is a Git LFS pointer, not the model. Run `git lfs pull` in its repository.")
    if not data or data[:64].lstrip().lower().startswith((b"<!doctype", b"<html")):
        raise ModelError(f"{path} is {'a web page' if data else 'empty'}, not a model. Download it again.")
    return data


def read_network(path: PathLike) -> Network:
    """An ONNX file, or an engine: ours, Ultralytics' or a bare plan."""
    data, name, suffix = read_model_bytes(path), str(path), Path(path).suffix.lower()
    if data.startswith(_MAGIC):
        return Network.unpack(data, name)
    if suffix in (".pt", ".pth") or data.startswith(b"PK\x03\x04"):
        raise ModelError(
            f"{name} is a PyTorch checkpoint. Export it first: yolo export model={name} format=onnx"
        )
    if suffix == ".safetensors":
        raise ModelError(f"{name} holds bare weights, as an extractor's file does. Give an ONNX export.")
    if suffix != ".onnx" and data[4:6] == b'{"':
        return _ultralytics_engine(data, name)
    if suffix != ".onnx" and data[0] != 0x08:  # ONNX starts with its first field, the IR version
        return Network(name, "plan", data)
    if _EXTERNAL_WEIGHTS in data:
        from vision_trt.graph.loading import embed_weights

        data = embed_weights(data, Path(path))
    return Network(name, "onnx", data)


def _ultralytics_engine(data: bytes, name: str) -> Network:
    end = 4 + int.from_bytes(data[:4], "little")
    try:
        return Network(name, "plan", data[end:], json.loads(data[4:end]))
    except ValueError as error:
        raise ModelError(f"{name} is truncated or damaged. Copy or export it again.") from error
