"""Formats with files of their own for each input. They share no state, so any process can write a feed's."""

import logging
from abc import abstractmethod
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, ClassVar

from vision_trt.frames import Feed, Frame
from vision_trt.outputs.inputs import Input
from vision_trt.outputs.journal import marker_path
from vision_trt.outputs.names import Origin, feed_origin, input_origin, unique_names
from vision_trt.outputs.sink import Sink


class SeparateSink(Sink):
    """An output is finished when it exists and has no marker beside it."""

    paths: dict[Input, Path]

    def __init__(self, path: Path, inputs: Sequence[Input], *, is_folder: bool = False) -> None:
        """Where one file is not enough, the `path` out.ext stands for the folder out/ of .ext files."""
        super().__init__(path, inputs)
        self.folder = path if is_folder else path.with_suffix("")
        self.paths = self.plan("" if is_folder else path.suffix)
        self._begun: dict[Feed, Path] = {}

    @abstractmethod
    def plan(self, suffix: str) -> dict[Input, Path]:
        """Each input's file or folder. `suffix` is empty if the user named a folder."""

    @property
    def files(self) -> Sequence[Path]:
        return list(dict.fromkeys(self.paths.values()))

    def stored_files(self, item: Input) -> list[Path]:
        """What is on disk of the input's output."""
        return [self.paths[item]] if self.paths[item].exists() else []

    def on_disk(self) -> list[Path]:
        return list(dict.fromkeys(file for item in self.inputs for file in self.stored_files(item)))

    def resume(self) -> None:
        stored = filter(self.stored_files, self.inputs)
        self.finished = {item for item in stored if not marker_path(self.paths[item]).exists()}

    def open(self) -> None:
        if self.folder != self.path and self.path not in self.paths.values():
            logging.getLogger(__name__).warning(
                f"The files of {self.path} go into the folder {self.folder}/."
            )
        # All at once: were this run stopped, a later resume would take an older run's files for its own.
        for item in self.wanted:
            for file in self.stored_files(item):
                file.unlink()

    def begin(self, item: Input) -> Path:
        """Mark the feed's output as unfinished, until `finish`."""
        path = self._begun[item.feed] = self.paths[item]
        path.parent.mkdir(parents=True, exist_ok=True)
        if item.is_file:  # a stream has no end, and cannot be resumed
            marker_path(path).touch()
        return path

    def finish(self, feed: Feed) -> None:
        if path := self._begun.pop(feed, None):
            marker_path(path).unlink(missing_ok=True)

    def in_folder(self, origins: Sequence[Origin], suffixes: Sequence[str]) -> list[Path]:
        return [self.folder / name for name in unique_names(origins, suffixes)]


class FeedSink(SeparateSink):
    """One file for each video, stream or folder of images."""

    usual_suffix: ClassVar[str]

    def __init__(self, path: Path, inputs: Sequence[Input], *, is_folder: bool = False) -> None:
        super().__init__(path, inputs, is_folder=is_folder)
        self.writers: dict[Feed, Any] = {}

    @abstractmethod
    def open_writer(self, path: Path, feed: Feed) -> Any:
        """Anything with a `close`."""

    def plan(self, suffix: str) -> dict[Input, Path]:
        feeds = list(dict.fromkeys(item.feed for item in self.inputs))
        origins, suffixes = [feed_origin(feed) for feed in feeds], [suffix or self.usual_suffix] * len(feeds)
        files = [self.path] if suffix and len(feeds) == 1 else self.in_folder(origins, suffixes)
        by_feed = dict(zip(feeds, files, strict=True))
        return {item: by_feed[item.feed] for item in self.inputs}

    def writer(self, item: Input) -> Any:
        if item.feed not in self.writers:
            self.writers[item.feed] = self.open_writer(self.begin(item), item.feed)
        return self.writers[item.feed]

    def finish(self, feed: Feed) -> None:
        if feed in self.writers:
            self.flush()
            self.writers.pop(feed).close()
        super().finish(feed)

    def close(self) -> None:
        with ExitStack() as stack:  # one that fails must not leave the others open
            for writer in self.writers.values():
                stack.callback(writer.close)


class FrameSink(SeparateSink):
    """One file for each image; for a video, a folder with one for each frame."""

    @abstractmethod
    def file_suffix(self, asked: str, origin: Origin) -> str:
        """The suffix of an input's files, given that of the path asked for."""

    @abstractmethod
    def content(self, frame: Frame, suffix: str) -> bytes: ...

    def plan(self, suffix: str) -> dict[Input, Path]:
        origins = [input_origin(item) for item in self.inputs]
        self._suffixes = {i: self.file_suffix(suffix, o) for i, o in zip(self.inputs, origins, strict=True)}
        first, *others = self.inputs
        is_one_image = first.is_still or (first.feed.kind == "arrays" and first.feed.frame_count == 1)
        if is_one_image and not others and self._suffixes[first] == suffix:
            return {first: self.path}
        endings = [end if item.is_still else "_frames" for item, end in self._suffixes.items()]
        return dict(zip(self.inputs, self.in_folder(origins, endings), strict=True))

    def stored_files(self, item: Input) -> list[Path]:
        """In a folder of frames, only the numbered files are ours."""
        if not (self._has_folder(item) and self.paths[item].is_dir()):
            return super().stored_files(item)
        files = self.paths[item].glob(f"*{self._suffixes[item]}")
        return [file for file in files if len(file.stem) >= 6 and file.stem.isdecimal()]

    def _has_folder(self, item: Input) -> bool:
        return not item.is_still and self.paths[item] != self.path

    def render(self, frame: Frame, item: Input) -> tuple[int, bytes]:
        return frame.index, self.content(frame, self._suffixes[item])

    def store(self, item: Input, rendered: tuple[int, bytes]) -> None:
        index, content = rendered
        path = self.paths[item]
        if self._has_folder(item):
            path = (self._begun.get(item.feed) or self.begin(item)) / f"{index:06d}{self._suffixes[item]}"
        path.parent.mkdir(parents=True, exist_ok=True)
        draft = marker_path(path)
        try:
            draft.write_bytes(content)
            draft.replace(path)
        except OSError:
            draft.unlink(missing_ok=True)
            raise

    def flush(self) -> None:
        """Each file is whole when `store` returns."""

    def close(self) -> None:
        """Nothing stays open."""
