"""`vision-trt serve`."""

import signal
import tempfile
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Annotated

import typer

from vision_trt.cli import options as shared
from vision_trt.cli import served
from vision_trt.errors import InputError

# These are written into a repository when it is exported.
_OF_EXPORT = (
    "models batch instances max_delay_ms max_queue timeout_seconds max_pixels "
    "max_keypoints layout names device precision size"
)


def register(app: typer.Typer) -> None:
    app.command(epilog="Example: vision-trt serve --model yolo=yolo26n.onnx --port 8000")(serve)


def serve(
    context: typer.Context,
    more: Annotated[
        list[str] | None, typer.Argument(metavar="[-- FLAG...]", help="Passed on to tritonserver.")
    ] = None,
    models: served.Models = None,
    repository: Annotated[
        Path | None, typer.Option(help="Instead of --model: a folder from `triton export`.")
    ] = None,
    host: Annotated[
        str, typer.Option(help="0.0.0.0 opens it to other machines, without authentication.")
    ] = "127.0.0.1",
    port: Annotated[
        int, typer.Option(help="For HTTP. gRPC gets the next port, and metrics the one after.")
    ] = 8000,
    control: Annotated[
        str, typer.Option(help="poll: follow the repository's changes. explicit: load and unload on request.")
    ] = "poll",
    log_format: Annotated[str, typer.Option(help="default or ISO8601.")] = "default",
    verbose: Annotated[bool, typer.Option("--verbose", help="Show Triton's full log.")] = False,
    trace: Annotated[
        Path | None, typer.Option(help="Write requests' timestamps to this JSON file on exit.")
    ] = None,
    trace_every: Annotated[int, typer.Option(metavar="N", help="Trace every Nth request.")] = 100,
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
    """Serve models on NVIDIA's Triton, until Ctrl-C or SIGTERM."""
    from vision_trt.serving.config import Scheduling
    from vision_trt.serving.installation import find_triton
    from vision_trt.serving.repository import export_models

    if stray := [word for word in (more or [])[:1] if not word.startswith("--")]:
        raise InputError(f"{stray[0]} is no flag of tritonserver. For a model, give --model NAME={stray[0]}.")
    from vision_trt.serving.server import Server
    from vision_trt.serving.settings import Settings

    settings = Settings(host, port, control, log_format, verbose, trace, trace_every, more or ())
    settings.check()
    with ExitStack() as stack:
        if repository:
            _check_repository(repository, context)
        else:
            repository = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="vision-trt-models-")))
            scheduling = Scheduling(batch, instances, max_delay_ms, max_queue, timeout_seconds, max_pixels)
            options = {
                "layout": layout,
                "names": names,
                "precision": precision,
                "size": shared.parse_size(size),
            }
            options |= {"device": device, "max_keypoints": max_keypoints}
            export_models(served.parse_models(models), repository, scheduling, **options)
        triton = find_triton()
        for number in (signal.SIGTERM, signal.SIGHUP):
            if signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
                signal.signal(number, signal.default_int_handler)
        server = stack.enter_context(Server(triton, repository, settings))
        with suppress(KeyboardInterrupt):
            typer.echo(f"Ready on {host}: HTTP {port}, gRPC {port + 1}, metrics {port + 2}.", err=True)
            server.watch()
        typer.echo("Finishing the requests in flight.", err=True)


def _check_repository(repository: Path, context: typer.Context) -> None:
    for option in context.command.params:
        if option.name in _OF_EXPORT.split() and (context.params[option.name] or None) != (
            option.default or None
        ):
            raise InputError(
                f"{option.opts[0]} does not go with --repository; give it to `vision-trt triton export`."
            )
    if not any(repository.glob("*/config.pbtxt")):
        raise InputError(f"{repository} holds no model; write one there with `vision-trt triton export`.")
