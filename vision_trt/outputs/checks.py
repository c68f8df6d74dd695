"""Refuse outputs that would lose something or cannot be written. Nothing here changes the disk."""

import os
import tempfile
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from vision_trt.errors import OutputError
from vision_trt.outputs.inputs import Input, feed_paths
from vision_trt.outputs.shared import SharedSink
from vision_trt.outputs.sink import Sink


def check_places(sinks: Sequence[Sink]) -> None:
    """Each file has one writer, and a folder that takes new files."""
    paths = [path for sink in sinks for path in sink.files or [sink.path]]
    real_folders = {folder: folder.resolve() for folder in {path.parent for path in paths}}
    real_paths = [
        os.path.realpath(p) if p.is_symlink() else str(real_folders[p.parent] / p.name) for p in paths
    ]
    uses = Counter(real_paths)
    for path, real in zip(paths, real_paths, strict=True):
        if uses[real] > 1:
            raise OutputError(f"{path} would be written twice; give each output its own name.")
    for path in {path.parent: path for sink in sinks if not _is_pipe(sink) for path in sink.files}.values():
        existing = existing_folder(path)
        try:
            tempfile.TemporaryFile(dir=existing).close()  # permission bits do not show a read-only mount
        except OSError as error:
            reason = error.strerror if existing.is_dir() else "it is not a folder"
            raise OutputError(f"Cannot write in {existing} ({reason}); choose another place.") from error


def existing_folder(file: Path) -> Path:
    """The nearest above it."""
    return next(place for place in file.parents if os.path.lexists(place))


def check_existing(sinks: Sequence[Sink], inputs: Sequence[Input], *, may_replace: bool) -> None:
    """No output is an input, by any link, and none exists unless it may be replaced or continued."""
    existing = [file for sink in sinks if not _is_pipe(sink) for file in sink.on_disk()]
    if not existing:
        return
    read = {
        _identity(p): p for feed in {item.feed for item in inputs} for p in feed_paths(feed) if p.exists()
    }
    for file in existing:
        if source := read.get(_identity(file)):
            raise OutputError(f"The output {file} is also the input {source}; choose another output.")
        if not file.is_file():
            raise OutputError(f"{file} is not an ordinary file; choose another output.")
        if not os.access(file, os.W_OK):
            raise OutputError(f"{file} is read-only; choose another output.")
    if not may_replace:
        others = f" (and {len(existing) - 1} more)" if len(existing) > 1 else ""
        raise OutputError(
            f"{existing[0]}{others} already exists. Use --overwrite to replace it, or --resume to go on."
        )


def _is_pipe(sink: Sink) -> bool:
    return isinstance(sink, SharedSink) and sink.is_pipe


def _identity(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_dev, status.st_ino
