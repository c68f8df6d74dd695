"""Formats that put all inputs in one file. They read a frame's fields and results, never its pixels."""

from abc import abstractmethod
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from vision_trt.errors import OutputError
from vision_trt.frames import Feed, Frame
from vision_trt.outputs.inputs import Input, source_key, source_text
from vision_trt.outputs.journal import Journal, Settings
from vision_trt.outputs.sink import Sink

STANDARD_OUTPUT = Path("-")


class SharedSink(Sink):
    """Keeps the journal. A source enters it only after its last frame has been flushed."""

    def __init__(self, path: Path, inputs: Sequence[Input]) -> None:
        super().__init__(path, inputs)
        self.kept: set[str] = set()  # finished sources, as the file spells them
        self.settings: Settings = {}
        self._journal: Journal | None = None
        self._unread = {item.feed for item in inputs if item.is_file}
        self._streams = {item.feed for item in inputs if not item.is_file}
        self._awaiting_end: dict[Feed, set[Input]] = defaultdict(set)
        self._awaiting_flush: list[Input] = []

    @property
    def files(self) -> Sequence[Path]:
        return [] if self.path == STANDARD_OUTPUT else [self.path]

    @property
    def is_pipe(self) -> bool:
        """Or a device: it is written to, but never replaced or read back."""
        return self.path == STANDARD_OUTPUT or self.path.is_fifo() or self.path.is_char_device()

    def resume(self) -> None:
        if self.is_pipe:
            raise OutputError(f"Cannot resume {self.path}, which cannot be read back; write to a file.")
        if not self.path.exists():
            return
        journal = Journal(self.path, self.settings)
        listed = journal.read()
        self.settings = journal.settings
        self.kept = self.stored_sources() if listed is None else listed
        keys = {source_key(source) for source in self.kept}
        self.finished = {item for item in self.inputs if source_key(item.source) in keys}
        if self.kept and not self.finished:
            raise OutputError(
                f"Cannot resume {self.path}: it holds other inputs, such as {min(self.kept)}. "
                "Give the same inputs from the same folder, or choose another output."
            )
        self._unread = {item.feed for item in self.inputs if item not in self.finished}

    def open(self) -> None:
        if not self.is_pipe:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            self._journal = Journal(self.path, self.settings)
            self._journal.start(self.kept)
        self.open_file()

    def render(self, frame: Frame, item: Input) -> tuple[Any, bool]:
        # Track ids would start again in the middle of a folder, so tracked images finish all together.
        stands_alone = item.is_still and all(
            getattr(result, "tracker_id", None) is None for result in frame.results.values()
        )
        return self.record(frame, item), stands_alone

    def store(self, item: Input, rendered: tuple[Any, bool]) -> None:
        record, stands_alone = rendered
        self.append(item, record)
        if stands_alone:
            self._awaiting_flush.append(item)
        else:
            self._awaiting_end[item.feed].add(item)

    def finish(self, feed: Feed) -> None:
        self._awaiting_flush += self._awaiting_end.pop(feed, ())
        self._unread.discard(feed)
        self._streams.discard(feed)

    def flush(self) -> None:
        whole, self._awaiting_flush = self._awaiting_flush, []
        self.flush_file()
        if self._journal and whole:
            self._journal.add(source_text(item.source) for item in whole)
        if self.is_in_order:
            self._drop_journal()

    def conclude(self) -> None:
        if not (self.is_in_order or self._unread or self._streams):
            self.put_in_order()
        self._drop_journal()

    @property
    def is_in_order(self) -> bool:
        """Whether the sources lie in input order, in a format that has an order."""
        return True

    def put_in_order(self) -> None:
        raise NotImplementedError

    def _drop_journal(self) -> None:
        if self._journal and not self._unread:
            self._journal.remove()
            self._journal = None

    @abstractmethod
    def stored_sources(self) -> set[str]:
        """The sources in a file that a complete run left."""

    @abstractmethod
    def open_file(self) -> None:
        """Open the file with only the `kept` sources in it."""

    @abstractmethod
    def record(self, frame: Frame, item: Input) -> Any: ...

    @abstractmethod
    def append(self, item: Input, record: Any) -> None: ...

    @abstractmethod
    def flush_file(self) -> None: ...
