"""Single output files that a command writes at its end."""

from collections.abc import Iterable
from pathlib import Path

from vision_trt.arrays import PathLike
from vision_trt.atomic import write_atomically
from vision_trt.errors import OutputError


def check_output(output: Path, inputs: Iterable[PathLike], overwrite: bool) -> None:
    """Call it before any long work."""
    if output.is_dir() or not output.parent.is_dir():
        raise OutputError(f"Cannot write {output}; name a file in a folder that exists.")
    if output.exists() and any(Path(path).exists() and output.samefile(path) for path in inputs):
        raise OutputError(f"{output} is also an input; choose another output.")
    if output.exists() and not overwrite:
        raise OutputError(f"{output} exists. Choose another name, or give --overwrite.")


def write_output(output: Path, data: bytes, overwrite: bool) -> None:
    """Whole or not at all."""
    check_output(output, (), overwrite)  # another run may have taken the name meanwhile
    try:
        write_atomically(output, data)
    except OSError as error:
        raise OutputError(f"Cannot write {output}: {error.strerror}.") from error
