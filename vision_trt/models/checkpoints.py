"""Read the tensors of `.pth`, `.pt` and `.safetensors` files, without PyTorch or running their code."""

import io
import math
import pickle
import zipfile
from collections import OrderedDict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from vision_trt.arrays import Array, PathLike, Shape
from vision_trt.errors import ModelError
from vision_trt.runtime.network import read_model_bytes

SUFFIXES = (".pth", ".pt", ".safetensors", ".ckpt", ".tar", ".bin")
_MAX_UNZIPPED_BYTES = 2**31
_OLD_FORMAT_MAGIC = 0x1950A86A20F9469CFC6C
_STORAGES = {"Double": "<f8", "Float": "<f4", "Half": "<f2", "Long": "<i8", "Int": "<i4", "Short": "<i2"}
_STORAGES |= {"Char": "i1", "Byte": "u1", "Bool": "?"}


@dataclass(frozen=True)
class Checkpoint:
    name: str  # for messages
    tensors: dict[str, Array]  # the keys of nested dictionaries are joined by dots
    metadata: dict[str, str] = field(default_factory=dict)

    def containing(self, key: str) -> "Checkpoint | None":
        """The network that has the tensor `key`, without a prefix such as `module.` or `state_dict.`."""
        prefixes = [name.removesuffix(key) for name in self.tensors if f".{name}".endswith(f".{key}")]
        if len(prefixes) > 1:
            raise ModelError(f"{self.name} holds several networks ({', '.join(prefixes)}); save one alone.")
        if not prefixes:
            return None
        inside = {
            n.removeprefix(prefixes[0]): x for n, x in self.tensors.items() if n.startswith(prefixes[0])
        }
        return Checkpoint(self.name, inside, self.metadata)

    def get(self, key: str, *shape: int | None) -> Array:
        """A float32 tensor of that shape, in which None is any length."""
        if key not in self.tensors:
            raise ModelError(f"{self.name} lacks the tensor {key}. Give the complete weights.")
        tensor = self.tensors[key].astype(np.float32)
        fits = tensor.ndim == len(shape) and all(
            b in (a, None) for a, b in zip(tensor.shape, shape, strict=True)
        )
        if not fits or not tensor.size:
            wanted = ", ".join(str(side or "any") for side in shape)
            raise ModelError(f"{key} of {self.name} has shape {tensor.shape}; this network needs ({wanted}).")
        if not np.isfinite(tensor).all():
            raise ModelError(f"{key} of {self.name} holds NaN or infinity. Give weights that are sound.")
        return tensor


def read_checkpoint(path: PathLike) -> Checkpoint:
    data, name = read_model_bytes(path), str(path)
    try:
        if data[8:9] == b"{":  # a header's length, then the header
            return _safetensors(Path(path))
        content, storages = _zipped(data, name) if data.startswith(b"PK") else _unzipped(data, name)
        return Checkpoint(name, {key: view.read(storages) for key, view in _views(content, "", set())})
    except ModelError:
        raise
    except Exception as error:  # unpickling bad bytes raises a dozen kinds
        raise ModelError(
            f"{name} is truncated or is not a PyTorch or safetensors checkpoint ({error}). Download it again."
        ) from error


@dataclass(frozen=True)
class _View:
    """A tensor's place in a storage, counted in elements."""

    storage: tuple[str, str]  # its key and its type
    offset: int
    shape: Shape
    strides: Shape

    def read(self, storages: Mapping[str, Any]) -> Array:
        data, dtype = storages[self.storage[0]], np.dtype(self.storage[1])
        if math.prod(self.shape) * dtype.itemsize > len(data):
            raise ValueError("a tensor is larger than its data")
        strides = [step * dtype.itemsize for step in self.strides]
        return np.ndarray(self.shape, dtype, data, self.offset * dtype.itemsize, strides)  # checks the bounds


class _Unpickler(pickle.Unpickler):
    """Knows dictionaries and tensors, and imports nothing."""

    def __init__(self, file: io.BytesIO, name: str) -> None:
        super().__init__(file, encoding="utf-8")
        self._name = name
        self.types: dict[str, str] = {}  # of the storages, by key
        # Made anew for each file, since a pickle can set attributes on whatever it is handed.
        self._allowed: dict[str, Any] = {
            "collections.OrderedDict": lambda *items: OrderedDict(*items),
            "torch._utils._rebuild_tensor_v2": lambda *parts: _View(*parts[:4]),
            "torch._utils._rebuild_parameter": lambda tensor, *_: tensor,
            **{f"torch.{kind}Storage": dtype for kind, dtype in _STORAGES.items()},
        }

    def find_class(self, module: str, name: str) -> Any:
        if f"{module}.{name}" not in self._allowed:
            raise ModelError(
                f"{self._name} refers to {f'{module}.{name}'!r}, which could run code, so it was not loaded. "
                "Save the weights alone: torch.save(model.float().state_dict(), path)."
            )
        return self._allowed[f"{module}.{name}"]

    def persistent_load(self, pid: Any) -> tuple[str, str]:
        _, dtype, key = pid[:3]
        if dtype not in _STORAGES.values():
            raise ValueError("a storage has no known type")
        self.types[key] = dtype
        return key, dtype


def _zipped(data: bytes, name: str) -> tuple[Any, dict[str, Any]]:
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        if sum(entry.file_size for entry in archive.infolist()) > _MAX_UNZIPPED_BYTES:
            raise ModelError(f"{name} unpacks to more than 2 GB. Save the weights alone.")
        folder = archive.namelist()[0].partition("/")[0]
        unpickler = _Unpickler(io.BytesIO(archive.read(f"{folder}/data.pkl")), name)
        return unpickler.load(), {key: archive.read(f"{folder}/data/{key}") for key in unpickler.types}


def _unzipped(data: bytes, name: str) -> tuple[Any, dict[str, Any]]:
    """Before PyTorch 1.6: five pickles in a row, then each storage behind its length."""
    file = io.BytesIO(data)
    if _Unpickler(file, name).load() != _OLD_FORMAT_MAGIC:
        raise ValueError("torch.save did not write it")
    for _ in ("its version", "its system"):
        _Unpickler(file, name).load()
    main = _Unpickler(file, name)
    content, storages = main.load(), {}
    for key in _Unpickler(file, name).load():
        size = int.from_bytes(file.read(8), "little") * np.dtype(main.types[key]).itemsize
        storages[key] = file.read(size)
    return content, storages


def _views(content: Any, key: str, seen: set[int]) -> Iterator[tuple[str, _View]]:
    if isinstance(content, _View):
        yield key.removeprefix("."), content
    elif isinstance(content, dict) and id(content) not in seen:
        seen.add(id(content))
        for inner, value in content.items():
            yield from _views(value, f"{key}.{inner}", seen)


def _safetensors(path: Path) -> Checkpoint:
    from safetensors import safe_open

    with safe_open(path, "numpy") as file:
        return Checkpoint(
            str(path), {key: file.get_tensor(key) for key in list(file.keys())}, file.metadata() or {}
        )
