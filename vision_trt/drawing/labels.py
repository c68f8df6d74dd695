"""Text on a coloured tag. Pillow sets it: OpenCV 4 has only ASCII, and OpenCV 5 lacks Greek and Chinese."""

import logging
import threading
import unicodedata
from functools import lru_cache

import cv2
import numpy as np
from PIL import Image, ImageDraw

from vision_trt.arrays import Array
from vision_trt.drawing.fonts import font_runs, load_font
from vision_trt.drawing.strokes import Color

_MAX_CHARACTERS = 48
_MAX_SET_SIZE = 48  # pixels; larger text is enlarged from this, which bounds the cache's bytes
_FREETYPE = threading.Lock()  # its faces must not be shared between threads


def label_image(track: str, label: str, class_id: int, score: float, size: int, color: Color) -> Array:
    """The tag "#7 person 0.91", BGR, with letters of `size` pixels."""
    set_size = min(size, _MAX_SET_SIZE)
    # Whole tags seldom repeat from frame to frame, but their words do.
    words = (track, _printable(label) or f"class {class_id}", f"{score:.2f}")
    tag = cv2.hconcat([_word_image(word, set_size, color) for word in words if word])
    return tag if size == set_size else cv2.resize(tag, None, fx=size / set_size, fy=size / set_size)


@lru_cache(maxsize=2048)
def _printable(label: str) -> str:
    """The label on one short line; empty if no installed font has its letters."""
    text = unicodedata.normalize("NFC", " ".join(label.split()))
    text = text if len(text) <= _MAX_CHARACTERS else text[: _MAX_CHARACTERS - 3] + "..."
    with _FREETYPE:
        if font_runs(text) is not None:
            return text
    logging.getLogger(__name__).warning(
        f"No installed font can draw {label!r}, so pictures show its class id. "
        "Install one, such as with: apt install fonts-noto-core fonts-noto-cjk"
    )
    return ""


@lru_cache(maxsize=2048)
def _word_image(word: str, size: int, color: Color) -> Array:
    is_light = 0.114 * color[0] + 0.587 * color[1] + 0.299 * color[2] > 135
    ink, margin = (0, 0, 0) if is_light else (255, 255, 255), size // 6
    with _FREETYPE:
        runs = [(text, load_font(file, size)) for text, file in font_runs(word) or ()]
        starts = np.cumsum([margin, *(font.getlength(text) for text, font in runs)]).tolist()
        tag = Image.new("RGB", (round(starts[-1]) + margin, round(size * 1.3)), color)
        for (text, font), x in zip(runs, starts, strict=False):
            ImageDraw.Draw(tag).text((x, size), text, ink, font, anchor="ls")
    return np.asarray(tag)
