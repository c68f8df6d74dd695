"""`vision-trt demo`."""

from pathlib import Path
from typing import Annotated

import typer

from vision_trt.cli import options as shared


def register(app: typer.Typer) -> None:
    app.command(epilog="Example: vision-trt demo in.mp4 -o tracks.mp4")(demo)


def demo(
    video: Annotated[
        Path | None, typer.Argument(metavar="[VIDEO]", help="Default: a generated clip with known motion.")
    ] = None,
    output: Annotated[Path, typer.Option("--output", "-o", help="The annotated video.")] = Path("demo.mp4"),
    overwrite: shared.Overwrite = False,
    device: shared.Device = "auto",
    precision: shared.Precision = "fp16",
) -> None:
    """Track points through a video with the bundled model. It needs no network."""
    from vision_trt.cli.files import check_output
    from vision_trt.demo.run import run_demo

    check_output(output, [video] if video else [], overwrite)
    for line in run_demo(video, output, overwrite=overwrite, device=device, precision=precision):
        typer.echo(line)
