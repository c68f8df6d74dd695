"""The units of a run, each finished or not: a still image, a video or a stream."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from vision_trt.frames import Feed


@dataclass(frozen=True, eq=False)
class Input:
    feed: Feed  # as first given, before `resume` left any image out
    source: str  # as in its frames
    position: int = 0  # among its feed's images

    @property
    def is_still(self) -> bool:
        return self.feed.kind == "images" and self.is_file

    @property
    def is_file(self) -> bool:
        return bool(feed_paths(self.feed))


def feed_paths(feed: Feed) -> Sequence[Path]:
    """The files that a feed reads; none for a stream or arrays."""
    return getattr(feed, "paths", ())


def list_inputs(feed: Feed) -> list[Input]:
    if feed.kind != "images" or not feed_paths(feed):
        return [Input(feed, feed.name)]
    return [Input(feed, str(path), position) for position, path in enumerate(feed_paths(feed))]


def source_text(source: str) -> str:
    """A path as valid Unicode; a byte that is not UTF-8 becomes an escape such as \\xe9."""
    return source if source.isascii() else os.fsencode(source).decode(errors="backslashreplace")


def source_key(source: str) -> str:
    """The same for `a.jpg`, `./a.jpg` and its absolute path."""
    return source_text(os.path.abspath(source))  # noqa: PTH100 (resolving links costs a system call a part)
