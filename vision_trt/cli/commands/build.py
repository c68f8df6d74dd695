"""`vision-trt build`."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from vision_trt.cli import options as shared
from vision_trt.errors import InputError, ModelError

if TYPE_CHECKING:
    from vision_trt.runtime.backend import Profile
    from vision_trt.runtime.network import Network


def register(app: typer.Typer) -> None:
    app.command(epilog="Example: vision-trt build yolo26n.onnx -o yolo26n.engine --batch 16")(build)


def build(
    model: Annotated[str, typer.Argument(metavar="MODEL", help="A model file or zoo name.")],
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="Default: MODEL.engine, here.")
    ] = None,
    raw: Annotated[
        bool, typer.Option("--raw", help="The ONNX graph as it is, with no steps fused in.")
    ] = False,
    bare: Annotated[
        bool, typer.Option("--bare", help="Only the plan, for trtexec, DeepStream or Triton.")
    ] = False,
    shape: Annotated[
        list[str] | None,
        typer.Option(
            metavar="INPUT=MIN:OPT:MAX",
            help="A free input's range, as x=1x3x32:1x3x64:8x3x99. Implies --raw.",
        ),
    ] = None,
    layout: shared.Layout = None,
    names: shared.Names = None,
    overwrite: shared.Overwrite = False,
    device: shared.Device = "auto",
    precision: shared.Precision = "fp16",
    size: shared.Size = None,
    batch: Annotated[int, typer.Option(help="The largest batch of a YOLO or SuperPoint engine.")] = 8,
) -> None:
    """Build a TensorRT engine that loads with no other file."""
    from vision_trt.cli.files import check_output, write_output
    from vision_trt.models.zoo import resolve_model
    from vision_trt.runtime.export import build_plan

    path, profiles = resolve_model(model), [dict(map(_parse_shape, shape))] if shape else []
    output = output or Path(path.with_suffix(".plan" if bare else ".engine").name)
    check_output(output, [path], overwrite)
    fusing = {
        "layout": layout,
        "names": names,
        "size": shared.parse_size(size),
        "batch": batch,
        "precision": precision,
    }
    recipe = None if raw or shape else _fused(path, fusing)
    plan = build_plan(*(recipe or _as_it_is(path, profiles)), precision, device)
    write_output(output, plan.data if bare else plan.pack(), overwrite)
    typer.echo(f"Wrote {output}, for {plan.metadata['built_for']}.", err=True)


def _fused(path: Path, options: dict[str, Any]) -> "tuple[Network, list[Profile]] | None":
    from vision_trt.models.catalog import open_model
    from vision_trt.models.yolo.layouts import UnknownLayoutError

    try:
        with open_model(path, device="cpu", **options) as model:
            return model.recipe()
    except UnknownLayoutError:
        typer.echo(
            f"{path} is no known YOLO or SuperPoint, so it is built as it is, for vt.Engine.", err=True
        )
        return None


def _as_it_is(path: Path, profiles: list[Any]) -> "tuple[Network, list[Profile]]":
    from vision_trt.graph.loading import metadata_of, parse_model
    from vision_trt.runtime.network import read_network
    from vision_trt.runtime.profiles import as_profiles

    network = read_network(path)
    if network.kind != "onnx":
        raise ModelError(f"{path} is not ONNX; give an ONNX file to build as it is.")
    return replace(network, metadata=metadata_of(parse_model(network.data, network.name))), as_profiles(
        profiles
    )


def _parse_shape(text: str) -> tuple[str, list[list[int]]]:
    name, _, shapes = text.rpartition("=")
    parts = [part.split("x") for part in shapes.split(":")]
    if not name or len(parts) not in (1, 3) or not all(side.isdecimal() for part in parts for side in part):
        raise InputError(f"--shape is {text!r}; give INPUT=1x3x64 or INPUT=1x3x32:1x3x64:8x3x99.")
    return name, [[int(side) for side in part] for part in parts] * (3 // len(parts))
