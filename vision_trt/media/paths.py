"""The image and video files that a path, folder or glob stands for."""

import glob
import os
import re
import unicodedata
from collections.abc import Iterable
from pathlib import Path

from vision_trt.errors import SourceError
from vision_trt.media.addresses import printable
from vision_trt.media.images import IMAGE_SUFFIXES, image_format

READABLE_VIDEO_SUFFIXES = frozenset(
    {".mp4", ".m4v", ".mov", ".3gp", ".mkv", ".webm", ".avi", ".wmv", ".asf", ".flv", ".ogv", ".mxf", ".dv"}
    | {".ts", ".mts", ".m2ts", ".mpg", ".mpeg", ".vob", ".y4m", ".h264", ".264", ".h265", ".265", ".hevc"}
    | {".mjpeg", ".mjpg"}
)


def expand(source: str) -> list[Path]:
    """A file is taken whatever its name. Folders and globs give their images and videos, in natural order."""
    path = Path(os.path.expanduser(source))  # noqa: PTH111 (Path's own raises on a file named ~x)
    shown = printable(source)
    try:
        if source and os.path.isdir(path):  # noqa: PTH112 (likewise, on a name that is too long)
            found = _media_files(list(path.iterdir()))
            problem = f"The folder {shown} holds no images or videos. For its subfolders, give '{path}/**/*'."
        elif source and os.path.lexists(path):
            return [path]
        elif re.search(r"[*?[]", source):
            found = _media_files([Path(match) for match in glob.iglob(_any_case(path), recursive=True)])  # noqa: PTH207
            problem = f"No image or video matches {shown}. Check the pattern."
        else:
            found = []
            problem = (
                f"{shown!r} does not exist. Give an image, video, folder, glob, camera number or address."
            )
    except OSError as error:
        found, problem = [], f"Cannot list {shown}: {error.strerror}."
    if not found:
        raise SourceError(problem)
    return found


def is_image(path: Path) -> bool:
    suffix = path.suffix.lower()
    if suffix in IMAGE_SUFFIXES or suffix in READABLE_VIDEO_SUFFIXES or not path.is_file():
        return suffix in IMAGE_SUFFIXES
    try:
        with path.open("rb") as file:
            return image_format(file.read(32)) is not None
    except OSError:
        return False  # its feed will say why


def natural_order(paths: Iterable[Path]) -> list[Path]:
    return sorted(paths, key=_natural_key)


def _media_files(paths: list[Path]) -> list[Path]:
    suffixes = IMAGE_SUFFIXES | READABLE_VIDEO_SUFFIXES
    media = (
        p for p in paths if p.suffix.lower() in suffixes and not p.name.startswith(".") and not p.is_dir()
    )
    return natural_order(media)


def _natural_key(path: Path) -> tuple[list[list[str | int]], Path]:
    """2 before 10, whatever the letter case, with each folder's files together."""
    parts = (str(path.parent), path.stem, path.suffix)
    pieces = (re.split(r"(\d+)", unicodedata.normalize("NFC", part).casefold()) for part in parts)
    return [[int(text) if i % 2 else text for i, text in enumerate(split)] for split in pieces], path


def _any_case(pattern: Path) -> str:
    """*.jpg finds a camera's IMG_1.JPG too."""
    if not pattern.suffix[1:].isalnum():
        return str(pattern)
    suffix = "".join(f"[{letter.lower()}{letter.upper()}]" for letter in pattern.suffix[1:])
    return f"{pattern.with_suffix('')}.{suffix}"
