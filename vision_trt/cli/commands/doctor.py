"""`vision-trt doctor`."""

import typer


def register(app: typer.Typer) -> None:
    app.command(epilog="Example: vision-trt doctor")(doctor)


def doctor() -> None:
    """Check the driver, GPU, TensorRT and codecs. It says how to get what is missing."""
    from vision_trt.diagnosis import findings

    is_broken = False
    for finding in findings():
        typer.echo(f"{finding.state:9}{finding.subject:14}{finding.detail}")
        is_broken |= finding.state == "PROBLEM"
    raise typer.Exit(int(is_broken))
