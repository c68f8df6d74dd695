"""From what users name as sources to feeds."""

import math
import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from numbers import Integral
from pathlib import Path
from typing import Any

from vision_trt.errors import InputError, SourceError
from vision_trt.frames import Feed, Picture
from vision_trt.limits import MAX_FILES_AT_ONCE, MAX_LIVE_SOURCES, check_count, check_range
from vision_trt.media.addresses import STREAM_SCHEMES, printable, scheme
from vision_trt.media.images import as_picture, as_stack, borrowed, is_array, is_pil_image
from vision_trt.media.paths import expand, is_image, natural_order
from vision_trt.media.selection import Selection
from vision_trt.media.stills import ArrayFeed, ImageFeed
from vision_trt.runtime.cpu import core_count
from vision_trt.runtime.gpu.nvdec import find_nvdec


@dataclass
class _Stills:
    folder: str
    paths: list[Path]


def open_feeds(
    sources: Any,
    *,
    start: float | None = None,
    end: float | None = None,
    every: int = 1,
    threads: int | None = None,
    decoder: str = "cpu",
    timeout_seconds: float = 10.0,
    reconnect_seconds: float = 120.0,
) -> list[Feed]:
    """The feeds of one source or a list of them, in order. Nothing is decoded or connected yet.

    A source is an image, video, folder, glob, camera (0 or /dev/video0), stream address, array, iterable of
    arrays, or feed. `start` and `end` are seconds of a video or stream; `every` keeps each Nth frame or
    image. `threads` decode all the files together, one a core by default. With `decoder="nvdec"` or
    `"nvdec:N"`, the video files that it suits are decoded on that GPU. A stream that is silent for
    `timeout_seconds` is lost, and is tried again for `reconnect_seconds`.

    >>> feeds = open_feeds(["in.mp4", "photos/"], every=2)
    """
    selection = Selection(0.0 if start is None else start, math.inf if end is None else end, every)
    threads = core_count() if threads is None else check_count("threads", threads, 1, 1024)
    check_range("timeout_seconds", timeout_seconds, 0.01, 3600)
    check_range("reconnect_seconds", reconnect_seconds, 0, math.inf)
    nvdec = find_nvdec(decoder)
    items = _gathered(_listed(sources))
    live_count = sum(isinstance(item, int | str) for item in items)
    if live_count > MAX_LIVE_SOURCES:
        raise InputError(f"There are {live_count} live sources; give at most {MAX_LIVE_SOURCES} to one run.")
    file_count = sum(isinstance(item, _Stills | Path) for item in items)
    threads_each = math.ceil(threads / min(file_count or 1, MAX_FILES_AT_ONCE))

    feeds: list[Feed] = []
    for item in items:
        if isinstance(item, Feed):
            feeds.append(item)
        elif isinstance(item, _Stills):
            name = str(item.paths[0]) if len(item.paths) == 1 else item.folder
            feeds.append(ImageFeed(natural_order(item.paths)[::every], name, threads_each))
        elif isinstance(item, Path):
            from vision_trt.media.video import VideoFeed  # FFmpeg is slow to import

            feeds.append(VideoFeed(item, selection, threads_each, nvdec))
        elif isinstance(item, int | str):
            from vision_trt.media.live import LiveFeed

            feeds.append(_named_apart(LiveFeed(item, selection, timeout_seconds, reconnect_seconds), feeds))
        else:
            feeds.append(_named_apart(ArrayFeed(item, "arrays", every), feeds))
    if (start or end is not None) and all(feed.kind in ("images", "arrays") for feed in feeds):
        raise InputError("start and end are times in a video, and no source is one; leave them out.")
    return feeds


def _is_pixels(value: object) -> bool:
    if is_array(value):
        return as_stack(value) is None
    return isinstance(value, Picture) or is_pil_image(value)


def _listed(sources: Any) -> Sequence[Any]:
    if not isinstance(sources, list | tuple):
        return [sources]
    if not sources:
        raise InputError("The list of sources is empty; give at least one.")
    return [list(map(borrowed, sources))] if all(map(_is_pixels, sources)) else sources


def _gathered(sources: Iterable[Any]) -> list[Any]:
    """One item a feed: stills, a video (a Path), a camera or address (int or str), a feed or an iterable."""
    items: list[Any] = []
    seen: set[int | str] = set()
    for source in sources:
        stills: list[Path] = []
        others: list[Any] = []
        for item in _resolve(source):
            if isinstance(item, Path | int | str):
                identity = os.path.realpath(item) if isinstance(item, Path) else item
                if identity in seen:
                    continue
                seen.add(identity)
            (stills if isinstance(item, Path) and is_image(item) else others).append(item)
        if stills:
            folder = os.path.commonpath({path.parent for path in stills}) or "."
            if not (items and isinstance(items[-1], _Stills) and items[-1].folder == folder):
                items.append(_Stills(folder, []))
            items[-1].paths += stills
        items += others
    return items


def _resolve(source: Any) -> list[Any]:
    if isinstance(source, Integral) and not isinstance(source, bool):
        return [check_count("The camera number", int(source), 0, 99)]
    if isinstance(source, str | os.PathLike):
        return _resolve_text(os.fspath(source))
    if _is_pixels(source):
        as_picture(source)  # refuses a bad array now
        return [[borrowed(source)]]
    if is_array(source):
        return [as_stack(source)]
    if isinstance(source, Feed | Iterable) and not isinstance(source, bytes | bytearray | dict):
        return [source]
    raise InputError(
        f"A {type(source).__name__} is not a source; give a path, camera number, address, array or "
        "iterable of arrays."
    )


def _resolve_text(text: str) -> list[Any]:
    if protocol := scheme(text):
        if protocol not in STREAM_SCHEMES:
            raise SourceError(
                f"Cannot read {printable(text)}; give an address in {', '.join(STREAM_SCHEMES)}."
            )
        return [protocol + text[len(protocol) :]]
    if re.fullmatch(r"[0-9]{1,2}", text) and not Path(text).exists():
        return [int(text)]
    paths = expand(text)
    return [text] if re.fullmatch(r"/dev/video\d+", os.path.realpath(text)) else paths


def _named_apart(feed: Feed, others: list[Feed]) -> Feed:
    """Results are told apart by name, and two addresses may differ only in what is hidden."""
    taken, name, number = {other.name for other in others}, feed.name, 1
    while feed.name in taken:
        number += 1
        feed.name = f"{name} ({number})"
    return feed
