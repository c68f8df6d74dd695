"""From an extractor's file to the networks that run it."""

import hashlib
from collections.abc import Mapping
from dataclasses import astuple
from pathlib import Path
from typing import TYPE_CHECKING, Any

from vision_trt.arrays import PathLike, Shape
from vision_trt.errors import InputError, ModelError
from vision_trt.models import checkpoints
from vision_trt.models.base import cached_graph
from vision_trt.models.superpoint.description import FAMILY, Description, Request
from vision_trt.models.superpoint.network import find_network
from vision_trt.runtime.cache import CacheEntry, code_digest
from vision_trt.runtime.engine import Engine
from vision_trt.runtime.network import Network, read_model_bytes, read_network

if TYPE_CHECKING:
    import onnx


def load_extractor(path: Path, device: str, request: Request) -> tuple[list[Network], Description]:
    """One fused graph or engine, or a chain around a prebuilt engine."""
    name = str(path)
    network = None if path.suffix.lower() in checkpoints.SUFFIXES else read_network(path)
    if network and "family" in network.metadata:
        return [network], _own_description(network, request)
    if network and network.kind == "plan":
        from vision_trt.models.superpoint.fusion import around_engine

        return around_engine(network, device, request)

    def make() -> tuple["onnx.ModelProto", dict[str, Any]]:
        from vision_trt.graph.loading import parse_model
        from vision_trt.models.superpoint.fusion import from_onnx, from_weights

        if network:
            model, description = from_onnx(parse_model(network.data, name), name, request)
        else:
            model, description = from_weights(checkpoints.read_checkpoint(path), request)
        return model, description.metadata()

    digest = network.digest if network else hashlib.sha256(read_model_bytes(path)).hexdigest()
    fused = cached_graph(name, [FAMILY, digest, *astuple(request)], make, device == "cpu")
    return [fused], Description.from_metadata(fused.metadata, name)


def is_superpoint(path: PathLike) -> bool:
    """Whether a model file is for this family and not a detector, judged by its content."""
    suffix = Path(path).suffix.lower()
    if suffix == ".pt":  # Ultralytics' suffix too
        try:
            return bool(find_network(checkpoints.read_checkpoint(path)))
        except ModelError:
            return False
    if suffix in (*checkpoints.SUFFIXES, ".cfg"):
        return suffix != ".cfg"
    network = read_network(path)
    if network.metadata:
        return network.metadata.get("family") == FAMILY
    entry = CacheEntry(network.name, "is superpoint", code_digest("models"), network.digest)
    return bool(
        entry.fetch(lambda: Network("", "cache", b"", {"is": _looks_like_one(network)})).metadata["is"]
    )


def _looks_like_one(network: Network) -> bool:
    inputs: list[Shape]
    outputs: Mapping[str, Shape]
    if network.kind == "plan":
        with Engine(network) as engine:
            inputs = [spec.shape for spec in engine.inputs.values()]
            outputs = {name: spec.shape for name, spec in engine.outputs.items()}
    else:
        from vision_trt.graph.loading import metadata_of, parse_model, shape_of

        model = parse_model(network.data, network.name)
        if "task" in metadata_of(model):
            return False
        inputs = [shape_of(value) for value in model.graph.input]
        outputs = {value.name: shape_of(value) for value in model.graph.output}
    takes_gray = [shape[1:2] for shape in inputs] == [(1,)]
    has_logits = any(len(shape) == 4 and shape[1] == 65 for shape in outputs.values())
    is_named = any("desc" in name.lower() for name in outputs)
    return len(outputs) > 1 and (
        is_named or (has_logits and len(outputs) == 2) or (takes_gray and len(outputs) < 4)
    )


def _own_description(engine: Network, request: Request) -> Description:
    d = Description.from_metadata(engine.metadata, engine.name)
    if request.spread not in (None, d.spread) or request.sampling not in (None, d.sampling):
        raise InputError(
            f"{engine.name} was built with spread={d.spread} and sampling={d.sampling!r}. "
            "Build another to change them."
        )
    return d
