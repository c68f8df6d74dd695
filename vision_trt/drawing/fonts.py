"""Find fonts that have a text's letters: Pillow's own for ASCII, the machine's for the rest."""

import os
from contextlib import suppress
from functools import lru_cache
from itertools import groupby
from pathlib import Path
from typing import Any

import cv2
from PIL import ImageFont

_FOLDERS = (
    "~/.local/share/fonts",
    "~/.fonts",
    "/usr/local/share/fonts",
    "/usr/share/fonts",
    "~/Library/Fonts",
    "/Library/Fonts",
    "/System/Library/Fonts",
    "$WINDIR/Fonts",
)
_STYLES = ("italic", "oblique", "bold", "light", "thin", "black", "mono", "serif", "condensed", "emoji")
_BUILT_IN = ""
_NO_SUCH_LETTER = "\uffff"


@lru_cache(maxsize=2048)
def font_runs(text: str) -> tuple[tuple[str, str], ...] | None:
    """`text` in pieces, each with its font file; None if no font has one of its letters."""
    if (file := _font_with(text)) is not None:
        return ((text, file),)
    runs = [("".join(letters), file) for file, letters in groupby(text, _font_with)]
    known = tuple((run, file) for run, file in runs if file is not None)
    return known if len(known) == len(runs) else None


@lru_cache(maxsize=32)
def load_font(file: str, size: int) -> Any:
    return ImageFont.load_default(size) if file == _BUILT_IN else ImageFont.truetype(file, size)


@lru_cache(maxsize=8192)
def _font_with(text: str) -> str | None:
    if text.isascii():
        return _BUILT_IN
    for file in _font_files():
        with suppress(OSError):  # a damaged font, or one of fixed-size bitmaps
            # The basic layout draws an accent alone, where shaping would add a dotted circle to it.
            font = ImageFont.truetype(file, 12, layout_engine=ImageFont.Layout.BASIC)
            missing = bytes(font.getmask(_NO_SUCH_LETTER))
            if all(bytes(font.getmask(letter)) != missing for letter in text if letter != " "):
                return file
    return None


@lru_cache(maxsize=1)
def _font_files() -> list[str]:
    """Plain sans-serif faces first. OpenCV's Linux wheel brings DejaVu, even to a bare container."""
    folders = [Path(os.path.expandvars(folder)).expanduser() for folder in _FOLDERS]
    folders.append(Path(cv2.__file__).parent / "qt" / "fonts")
    files = [file for folder in folders for file in folder.rglob("*.[otOT][tT][fcFC]")]

    def plainness(file: Path) -> tuple[int, bool, str]:
        name = file.name.lower()
        return sum(style in name for style in _STYLES), "sans" not in name, name

    return [str(file) for file in sorted(files, key=plainness)]
