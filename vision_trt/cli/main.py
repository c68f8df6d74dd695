"""The `vision-trt` program."""

import logging
import pkgutil
import signal
import sys
from importlib import import_module
from types import FrameType
from typing import Annotated

import typer

from vision_trt import __version__
from vision_trt.cli import commands
from vision_trt.errors import VisionError, explain_import_error


def make_app() -> typer.Typer:
    app = typer.Typer(
        help="Run YOLO and SuperPoint on TensorRT, over images and video.",
        epilog="Example: vision-trt detect in.mp4 --model yolo26n -o out.mp4 -o out.jsonl",
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,  # plain help starts faster, and a mistake stays a line or two
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
    )

    @app.callback()
    def options(
        version: Annotated[
            bool, typer.Option("--version", callback=_show_version, help="Print the version.")
        ] = False,
    ) -> None:
        pass

    for module in pkgutil.iter_modules(commands.__path__):
        import_module(f"{commands.__name__}.{module.name}").register(app)
    return app


def main() -> None:
    logging.basicConfig(format="%(message)s")
    signal.signal(signal.SIGTERM, _terminate)
    try:
        make_app()(prog_name="vision-trt")
    except (VisionError, ImportError) as error:
        explained = explain_import_error(error) if isinstance(error, ImportError) else error
        if not isinstance(explained, VisionError):
            raise
        print(f"Error: {explained}", file=sys.stderr)
        sys.exit(1)


def _show_version(asked: bool) -> None:
    if asked:
        typer.echo(f"vision-trt {__version__}")
        raise typer.Exit


def _terminate(number: int, frame: FrameType | None) -> None:
    """As an exception, so that outputs are closed properly."""
    sys.exit(128 + number)
