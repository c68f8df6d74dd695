"""Write a Triton model repository."""

import re
import shutil
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from vision_trt.arrays import PathLike
from vision_trt.errors import DeviceError, InputError, OutputError
from vision_trt.models.catalog import open_model
from vision_trt.models.darknet.files import weights_path
from vision_trt.models.superpoint.files import is_superpoint
from vision_trt.models.zoo import resolve_model
from vision_trt.runtime.backend import TensorSpec
from vision_trt.runtime.devices import check_device_name
from vision_trt.runtime.engine import Engine
from vision_trt.runtime.export import build_plan
from vision_trt.runtime.gpu.library import load_tensorrt
from vision_trt.runtime.network import read_network
from vision_trt.serving import protocol
from vision_trt.serving.config import Scheduling, Tensors, config_text
from vision_trt.serving.manifest import About, Manifest

BACKENDS = ("python", "tensorrt", "onnxruntime")
_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,127}")
_PORTABLE_SUFFIXES = (".onnx", ".cfg", ".pth", ".safetensors")  # all else may be an engine
_MODEL_PY = '''"""Triton's entry points. The model's file and options are in model.json."""

from vision_trt.serving.backend import ServedModel


class TritonPythonModel:
    def initialize(self, args):
        self.model = ServedModel(args)

    def execute(self, requests):
        return self.model.execute(requests)

    def finalize(self):
        self.model.close()
'''


def export_models(
    models: Mapping[str, PathLike],
    repository: PathLike,
    scheduling: Scheduling | None = None,
    *,
    backend: str = "python",
    device: str = "auto",
    overwrite: bool = False,
    **options: Any,
) -> list[Path]:
    """Write each model under its name, and return the version folders. `options` are the models' own.

    A name that is there already gets a new version. `overwrite` lets its `config.pbtxt` change too.
    """
    root, scheduling = Path(repository), scheduling or Scheduling()
    if backend not in BACKENDS:
        raise InputError(f"backend is {backend!r}; give one of {', '.join(BACKENDS)}.")
    check_device_name(device)  # the server's, so it cannot be tried here
    for name in models:
        if not _NAME.fullmatch(name):
            raise InputError(
                f"The model's name is {name!r}; give NAME=PATH with letters, digits, _ . and - in NAME."
            )
    paths = {name: resolve_model(model) for name, model in models.items()}
    try:
        root.mkdir(parents=True, exist_ok=True)
        # A server that polls the repository must never see half a model.
        with tempfile.TemporaryDirectory(dir=root, prefix=".writing-") as staging:
            for name, path in paths.items():
                draft = Path(staging, name)
                (draft / "1").mkdir(parents=True)
                config = _write_version(path, draft / "1", scheduling, backend, device, options)
                (draft / "config.pbtxt").write_text(config)
                old = root / name / "config.pbtxt"
                if not overwrite and old.exists() and old.read_bytes() != config.encode():
                    raise OutputError(
                        f"{old} has other settings. Give --overwrite to replace it, or another name."
                    )
            return [_publish(Path(staging, name), root / name) for name in paths]
    except OSError as error:
        raise OutputError(f"Cannot write the repository {root}: {error.strerror}.") from error


def _publish(draft: Path, target: Path) -> Path:
    if not target.exists():
        return draft.rename(target) / "1"
    latest = max((int(entry.name) for entry in target.iterdir() if entry.name.isdecimal()), default=0)
    version = (draft / "1").rename(target / str(latest + 1))
    (draft / "config.pbtxt").replace(target / "config.pbtxt")
    return version


def _write_version(
    path: Path, folder: Path, scheduling: Scheduling, backend: str, device: str, options: dict[str, Any]
) -> str:
    """Returns the config. The model is opened and run, so that a bad one fails here and not in the server."""
    foreign = ("layout", "names") if is_superpoint(path) else ("max_keypoints",)
    options = {name: value for name, value in options.items() if name not in foreign and value is not None}
    here = "cpu" if path.suffix.lower() in _PORTABLE_SUFFIXES else device
    with open_model(path, device=here, batch=scheduling.batch, streams=1, **options) as model:
        if backend != "python":
            return _write_fused(model, folder, scheduling, backend, device)
        about = About.of(model, 0)
        produced = protocol.result_tensors(model(np.zeros((64, 64, 3), np.uint8)), (64, 64))
    options |= {"names": about.names} if about.names else {}
    options |= {"device": "cpu"} if device == "cpu" else {}
    Manifest(_copy_model(path, folder), options, scheduling.max_pixels).write(folder)
    (folder / "model.py").write_text(_MODEL_PY)
    outputs = {
        name: spec for name, spec in protocol.OUTPUTS[about.kind].items() if name in (*produced, "ABOUT")
    }
    inputs = {
        name: spec for name, spec in protocol.INPUTS.items() if name != "MASK" or about.kind == "features"
    }
    return config_text(backend, inputs, outputs, scheduling, device, scheduling.batch)


def _copy_model(path: Path, folder: Path) -> str:
    copy = folder / f"network{path.suffix.lower()}"
    if copy.suffix == ".onnx":
        copy.write_bytes(read_network(path).data)  # with the weights that lie in other files
    else:
        shutil.copyfile(path, copy)
    if copy.suffix == ".cfg":
        shutil.copyfile(weights_path(path), copy.with_suffix(".weights"))
    return copy.name


def _write_fused(model: Any, folder: Path, scheduling: Scheduling, backend: str, device: str) -> str:
    """The graph from canvas to candidates, for one of Triton's own backends. The client does the rest."""
    network, profiles = model.recipe()
    with Engine(network, device="cpu") as engine:
        sides = engine.inputs, engine.outputs
    if backend == "onnxruntime":
        (folder / "model.onnx").write_bytes(network.data)
    elif load_tensorrt().is_rtx:
        raise DeviceError(
            "Triton cannot load engines of TensorRT-RTX. Export where TensorRT itself is installed."
        )
    else:
        (folder / "model.plan").write_bytes(
            build_plan(network, profiles, model.placement.precision, device).data
        )
    is_batched = all(spec.shape[0] == -1 for spec in sides[0].values())
    inputs, outputs = (_declared(side, is_batched) for side in sides)
    batch = min(scheduling.batch, model.batch) if is_batched else 0
    return config_text(
        backend, inputs, outputs, scheduling, device, batch, len(profiles) * (backend == "tensorrt")
    )


def _declared(specs: Mapping[str, TensorSpec], is_batched: bool) -> Tensors:
    return {
        name: (spec.dtype.name.upper().replace("FLOAT", "FP"), spec.shape[is_batched:])
        for name, spec in specs.items()
    }
