"""`vision-trt bench`."""

from itertools import product
from pathlib import Path
from typing import Annotated, Any

import typer

from vision_trt.cli import options as shared
from vision_trt.errors import OutputError, import_extra
from vision_trt.limits import check_range

_SWEEPS = {"cpu": ((1, 4), (1, 2)), "gpu": ((1, 4, 8, 16), (1, 2, 3, 4))}  # batches, streams


def register(app: typer.Typer) -> None:
    app.command(epilog="Example: vision-trt bench yolo26n in.mp4 -o bench.json -o bench.png")(bench)


def bench(
    model: Annotated[str, typer.Argument(metavar="MODEL", help="A YOLO or SuperPoint file, or a zoo name.")],
    source: Annotated[
        str | None, typer.Argument(metavar="SOURCE", help="Default: a generated 1080p image.")
    ] = None,
    outputs: Annotated[
        list[Path] | None, typer.Option("--output", "-o", help="A .json file or a .png plot.")
    ] = None,
    seconds: Annotated[float, typer.Option(help="The length of each measurement.")] = 3.0,
    batch: Annotated[list[int] | None, typer.Option(help="A batch size to try. Repeatable.")] = None,
    streams: Annotated[list[int] | None, typer.Option(help="A number of streams to try. Repeatable.")] = None,
    overwrite: shared.Overwrite = False,
    device: shared.Device = "auto",
    precision: shared.Precision = "fp16",
    size: shared.Size = None,
) -> None:
    """Measure speed and memory. It names the best batch and streams."""
    from vision_trt.bench.report import FORMATS, as_table
    from vision_trt.bench.sweep import run_benchmark
    from vision_trt.cli.files import check_output, write_output
    from vision_trt.models.catalog import open_model
    from vision_trt.runtime.devices import resolve_device

    check_range("--seconds", seconds, 0.001, 3600)
    for output in outputs or ():
        if output.suffix.lower() not in FORMATS:
            raise OutputError(f"Cannot write {output}; give a name that ends in {' or '.join(FORMATS)}.")
        import_extra("matplotlib", "bench", "Benchmarking")
        check_output(output, [model, source or model], overwrite)
    device = resolve_device(device)
    usual_batches, usual_streams = _SWEEPS["cpu" if device == "cpu" else "gpu"]
    options = {"device": device, "precision": precision, "size": shared.parse_size(size)}

    def open_at(batch: int, streams: int) -> Any:
        return open_model(model, batch=batch, streams=streams, **options)

    settings = list(product(batch or usual_batches, streams or usual_streams))
    result = run_benchmark(open_at, device, source, settings, seconds)
    typer.echo(as_table(result))
    for output in outputs or ():
        write_output(output, FORMATS[output.suffix.lower()](result), overwrite)
