"""`vision-trt inspect`."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import typer

from vision_trt.cli import options as shared
from vision_trt.errors import VisionError

_LONGEST_VALUE = 100


def register(app: typer.Typer) -> None:
    app.command(epilog="Example: vision-trt inspect yolo26n.onnx")(inspect)


def inspect(
    model: Annotated[str, typer.Argument(metavar="MODEL", help="A model file or zoo name.")],
    device: shared.Device = "auto",
) -> None:
    """Show a model's tensors and metadata, and what it is taken for."""
    from vision_trt.models.catalog import open_model
    from vision_trt.models.zoo import resolve_model

    path = resolve_model(model)
    typer.echo(f"{'file':10}{path}")
    is_network = path.suffix.lower() not in (".cfg", ".pth", ".pt", ".safetensors")
    for label, text in _network_rows(path, device) if is_network else ():
        typer.echo(f"{label:10}{text if len(text) <= _LONGEST_VALUE else text[:_LONGEST_VALUE] + '...'}")
    try:
        with open_model(
            path, device="cpu" if path.suffix.lower() == ".onnx" or not is_network else device
        ) as opened:
            typer.echo(f"{'runs as':10}{opened!r}")
    except VisionError as error:
        if not is_network:
            raise
        typer.echo(f"{'runs as':10}vt.Engine only. {error}")


def _network_rows(path: Path, device: str) -> Iterator[tuple[str, str]]:
    from vision_trt.graph.loading import declared_tensors, metadata_of, parse_model
    from vision_trt.runtime.engine import Engine
    from vision_trt.runtime.network import read_network

    network = read_network(path)
    graph = parse_model(network.data, network.name) if network.kind == "onnx" else None
    metadata = network.metadata if graph is None else metadata_of(graph)
    yield from (("metadata", f"{key}: {value}") for key, value in metadata.items())
    if graph is not None:
        yield from declared_tensors(graph)
        return
    with Engine(network, device=device) as engine:
        for label, specs in (("input", engine.inputs), ("output", engine.outputs)):
            yield from ((label, f"{name} {spec}") for name, spec in specs.items())
        for profile in engine.profiles:
            yield (
                "profile",
                ", ".join(f"{name} {limits.min} to {limits.max}" for name, limits in profile.items()),
            )
