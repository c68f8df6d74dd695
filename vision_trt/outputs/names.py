"""Name each input's output: as short as its own name, and longer only where two would clash."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path

from vision_trt.frames import Feed
from vision_trt.outputs.inputs import Input, feed_paths


@dataclass(frozen=True)
class Origin:
    """What a name is made from."""

    folders: tuple[str, ...]  # from the root down
    stem: str
    suffix: str


def input_origin(item: Input) -> Origin:
    return _file_origin(item.source) if item.is_still else feed_origin(item.feed)


def feed_origin(feed: Feed) -> Origin:
    """A video is named after its file, a run of images after their folder, a stream after its address."""
    paths = feed_paths(feed)
    if not paths:
        return Origin((), re.sub(r"\W+", "-", feed.name).strip("-")[:60] or "stream", "")
    first = _file_origin(paths[0])
    if feed.kind != "images" or len(paths) == 1 or not first.folders:
        return first
    return Origin(first.folders[:-1], first.folders[-1], "")


def unique_names(origins: Sequence[Origin], suffixes: Sequence[str], *, mirror: bool = False) -> list[str]:
    """Relative paths that end in `suffixes` and differ even where letter case does not count.

    Names that would clash take their parent folders, then their own suffix, then a number. With `mirror`,
    all take their parent folders.
    """
    stems = [origin.stem for origin in origins]
    for rows in [list(range(len(origins)))] if mirror else _clashes(stems, suffixes):
        levels = zip(*{origins[row].folders for row in rows}, strict=False)
        shared = sum(1 for _ in takewhile(lambda names: len(set(names)) == 1, levels))
        for row in rows:
            stems[row] = "/".join([*origins[row].folders[shared:], stems[row]])
    for rows in _clashes(stems, suffixes):
        for row in rows:
            stems[row] += "" if origins[row].suffix == suffixes[row] else origins[row].suffix
    while clashes := _clashes(stems, suffixes):
        for rows in clashes:
            for number, row in enumerate(rows[1:], start=2):
                stems[row] += f"-{number}"
    return [stem + suffix for stem, suffix in zip(stems, suffixes, strict=True)]


def _clashes(stems: Iterable[str], suffixes: Iterable[str]) -> list[list[int]]:
    rows_by_name = defaultdict(list)
    for row, (stem, suffix) in enumerate(zip(stems, suffixes, strict=True)):
        rows_by_name[(stem + suffix).casefold()].append(row)
    return [rows for rows in rows_by_name.values() if len(rows) > 1]


def _file_origin(file: str | Path) -> Origin:
    path = Path(os.path.abspath(file))  # noqa: PTH100 (a link is named after itself, not its target)
    return Origin(path.parts[1:-1], path.stem, path.suffix)
