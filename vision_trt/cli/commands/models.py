"""`vision-trt models`: list, fetch and clean."""

import shutil
from pathlib import Path
from typing import Annotated

import typer

from vision_trt.errors import OutputError


def register(app: typer.Typer) -> None:
    group = typer.Typer(
        help="List, fetch and clean the zoo's models and the engine cache.",
        epilog="Example: vision-trt models fetch yolox-s superpoint",
    )
    group.callback(invoke_without_command=True)(_list_by_default)
    group.command("list", epilog="Example: vision-trt models list")(list_models)
    group.command(epilog="Example: vision-trt models fetch yolox-s hf://owner/repo/model.onnx")(fetch)
    group.command(epilog="Example: vision-trt models clean --engines")(clean)
    app.add_typer(group, name="models")


def _list_by_default(context: typer.Context) -> None:
    if context.invoked_subcommand is None:
        list_models()


def list_models() -> None:
    """Show each zoo model, its licence and where its file is."""
    from vision_trt.models.zoo import ZOO, download_folder, find_local
    from vision_trt.runtime.cache import engine_folder

    rows = [("NAME", "COMMAND", "LICENCE", "FILE")]
    rows += [(name, e.purpose, e.licence, str(find_local(e) or "not fetched")) for name, e in ZOO.items()]
    for name, purpose, licence, file in rows:
        typer.echo(f"{name:17}{purpose:11}{licence:30}{file}")
    typer.echo(f"\nDownloads: {_usage(download_folder())}\nEngines:   {_usage(engine_folder())}")


def fetch(
    names: Annotated[list[str], typer.Argument(metavar="NAME...", help="Zoo names or hf://owner/repo/file.")],
) -> None:
    """Download models ahead of use, and print their paths."""
    from vision_trt.models.zoo import resolve_model

    for name in names:
        typer.echo(resolve_model(name))


def clean(
    engines: Annotated[bool, typer.Option("--engines", help="Only built engines and fused graphs.")] = False,
    downloads: Annotated[bool, typer.Option("--downloads", help="Only downloaded models.")] = False,
) -> None:
    """Delete downloaded models and built engines. Both come back on their next use."""
    from vision_trt.models.zoo import ZOO, download_folder
    from vision_trt.runtime.cache import engine_folder

    # Only what this package put there: VISION_TRT_CACHE may name a folder that has its own `models`.
    doomed: list[Path] = []
    if downloads or not engines:
        doomed += [download_folder() / entry.file for entry in ZOO.values() if entry.folder_url]
        doomed += [download_folder() / "hf", *download_folder().glob(".writing-*")]
    if engines or not downloads:
        doomed += [*engine_folder().glob("[0-9a-f]" * 64 + "*"), *engine_folder().glob(".writing-*")]
    freed = sum(map(_bytes_in, doomed))
    for path in doomed:
        try:
            shutil.rmtree(path) if path.is_dir() else path.unlink(missing_ok=True)
        except OSError as error:
            raise OutputError(f"Cannot delete {path}: {error.strerror}. Check who owns it.") from error
    typer.echo(f"Freed {freed / 1e6:.1f} MB.")


def _usage(folder: Path) -> str:
    return f"{_bytes_in(folder) / 1e6:.1f} MB in {folder}"


def _bytes_in(path: Path) -> int:
    return sum(file.stat().st_size for file in (path, *path.rglob("*")) if file.is_file())
