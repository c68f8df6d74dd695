"""`vision-trt triton export`."""

from pathlib import Path
from typing import Annotated

import typer

from vision_trt.cli import options as shared
from vision_trt.cli import served

_EXAMPLE = (
    "Example: vision-trt triton export --model yolo=yolo26n.onnx --model points=superpoint-lite models/"
)


def register(app: typer.Typer) -> None:
    group = typer.Typer(
        help="Prepare models for a Triton server of your own.", epilog=_EXAMPLE, no_args_is_help=True
    )
    group.command(epilog=_EXAMPLE)(export)
    app.add_typer(group, name="triton")


def export(
    repository: Annotated[Path, typer.Argument(metavar="REPO", help="The model repository's folder.")],
    models: served.Models = None,
    backend: Annotated[
        str, typer.Option(help="python takes images; tensorrt and onnxruntime get the fused graph alone.")
    ] = "python",
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace a config.pbtxt that differs.")
    ] = False,
    batch: served.Batch = 8,
    instances: served.Instances = None,
    max_delay_ms: served.MaxDelay = 0,
    max_queue: served.MaxQueue = 256,
    timeout_seconds: served.Timeout = 30,
    max_pixels: served.MaxPixels = 2**26,
    max_keypoints: served.MaxKeypoints = None,
    layout: shared.Layout = None,
    names: shared.Names = None,
    device: shared.Device = "auto",
    precision: shared.Precision = "fp16",
    size: shared.Size = None,
) -> None:
    """Write a model repository. A name that is there already gets a new version."""
    from vision_trt.serving.config import Scheduling
    from vision_trt.serving.repository import export_models

    folders = export_models(
        served.parse_models(models),
        repository,
        Scheduling(batch, instances, max_delay_ms, max_queue, timeout_seconds, max_pixels),
        backend=backend,
        device=device,
        overwrite=overwrite,
        max_keypoints=max_keypoints,
        layout=layout,
        names=names,
        precision=precision,
        size=shared.parse_size(size),
    )
    for folder in folders:
        typer.echo(f"Wrote {folder}.", err=True)
