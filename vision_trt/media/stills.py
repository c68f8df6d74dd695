"""Feeds of images that have no clock: files, and arrays from the caller."""

import os
import threading
from collections.abc import Generator, Iterable, Sized
from contextlib import closing
from itertools import islice
from pathlib import Path
from typing import Any

from vision_trt.arrays import PathLike
from vision_trt.errors import MissingDependencyError, SourceError
from vision_trt.frames import Feed, Frame, Picture
from vision_trt.media.gpu_picture import GpuArrayPicture
from vision_trt.media.images import as_picture, host_array, is_array, read_picture
from vision_trt.media.read_ahead import read_ahead
from vision_trt.runtime.cpu import core_count
from vision_trt.runtime.gpu.interop import is_on_gpu
from vision_trt.runtime.gpu.pool import DevicePool

_READ_AHEAD_BYTES = 2**29


class ImageFeed(Feed):
    """Image files in the given order, decoded on `threads` threads (by default, one a core)."""

    kind = "images"

    def __init__(self, paths: Iterable[PathLike], name: str, threads: int | None = None) -> None:
        self.paths = [Path(path) for path in paths]
        self.name = name
        self.threads = threads
        self.frame_count = len(self.paths)

    def frames(self, stop: threading.Event) -> Generator[Frame | SourceError, None, None]:
        threads = self.threads or core_count()
        depth = 1  # until the first image shows how large they are
        with closing(read_ahead(self._read, self.paths, threads, lambda: depth)) as items:
            for item in items:
                if stop.is_set():
                    return
                if isinstance(item, Frame):
                    depth = min(2 * threads, 1 + _READ_AHEAD_BYTES // (3 * item.width * item.height))
                yield item

    def _read(self, path: Path) -> Frame | SourceError:
        try:
            return Frame(str(path), 0, None, read_picture(path), self)
        except SourceError as error:
            return SourceError(*error.args)  # without the traceback, which holds the file's bytes
        except MissingDependencyError as error:
            return SourceError(f"Cannot read {path}. {error}")


class ArrayFeed(Feed):
    """The images of any iterable. Arrays are copied, since callers reuse their buffers."""

    kind = "arrays"

    def __init__(self, images: Iterable[Any], name: str = "arrays", every: int = 1) -> None:
        self.name = name
        self._images = images
        self._every = every
        if isinstance(images, Sized):
            self.frame_count = len(range(0, len(images), every))

    def frames(self, stop: threading.Event) -> Generator[Frame | SourceError, None, None]:
        pools: dict[int, DevicePool] = {}  # by context
        for index, image in islice(enumerate(self._images), 0, None, self._every):
            try:
                picture = _own_picture(image, pools)
            except SourceError as error:
                yield error
            else:
                source = os.fspath(image) if isinstance(image, str | os.PathLike) else self.name
                yield Frame(source, index, None, picture, self)
            if stop.is_set():
                return


def _own_picture(image: Any, pools: dict[int, DevicePool]) -> Picture:
    picture = as_picture(host_array(image).copy() if is_array(image) and not is_on_gpu(image) else image)
    if isinstance(picture, GpuArrayPicture):
        return picture.copied(pools.setdefault(picture.gpu.handle, DevicePool(picture.gpu)))
    return picture
