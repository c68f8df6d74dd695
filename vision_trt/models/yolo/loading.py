"""From a detector's file to the networks that run it."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from vision_trt.errors import InputError, ModelError
from vision_trt.models.base import cached_graph
from vision_trt.models.yolo.description import FAMILY, Description
from vision_trt.models.yolo.request import Request
from vision_trt.runtime.network import Network, read_model_bytes, read_network

if TYPE_CHECKING:
    import onnx


def load_detector(path: Path, device: str, request: Request) -> tuple[list[Network], Description]:
    """One fused graph or engine, or a chain around a prebuilt engine."""
    is_darknet = path.suffix.lower() == ".cfg"
    network = _darknet_files(path) if is_darknet else read_network(path)
    if "family" in network.metadata:
        return [network], _own_description(network, request)
    if network.kind == "plan":
        from vision_trt.models.yolo.fusion import surround

        return surround(network, device, request)

    def make() -> tuple["onnx.ModelProto", dict[str, Any]]:
        from vision_trt.graph.loading import parse_model
        from vision_trt.models.yolo.fusion import fuse

        if not is_darknet:
            return fuse(parse_model(network.data, str(path)), str(path), request)
        from vision_trt.models.darknet.graph import load_darknet

        return fuse(load_darknet(path), str(path), request)

    fused = cached_graph(
        str(path), request.key and [FAMILY, network.digest, *request.key], make, device == "cpu"
    )
    return [fused], Description.from_metadata(fused.metadata)


def _darknet_files(cfg: Path) -> Network:
    """All that the graph is made from, for its digest."""
    from vision_trt.models.darknet.files import weights_path

    parts = [read_model_bytes(file) for file in (cfg, weights_path(cfg))]
    return Network(
        str(cfg), "onnx", b"".join(parts + [file.read_bytes() for file in cfg.parent.glob("*.names")])
    )


def _own_description(engine: Network, request: Request) -> Description:
    if engine.metadata["family"] != FAMILY:
        raise ModelError(f"{engine.name} is a {engine.metadata['family']} engine, not a detector.")
    description = Description.from_metadata(engine.metadata)
    size = "fit" if description.stride else (description.height, description.width)
    if request.size not in (None, size) or (request.layout and request.layout.name != description.layout):
        raise InputError(
            f"{engine.name} was built with size {size} and layout {description.layout}. "
            "Build another to change them."
        )
    return description
