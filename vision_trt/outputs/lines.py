"""Text files that grow by whole lines."""

import select
import shutil
import sys
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO, ClassVar

from vision_trt.errors import OutputError
from vision_trt.outputs.inputs import Input, source_key
from vision_trt.outputs.journal import marker_path
from vision_trt.outputs.ordering import RecordIndex
from vision_trt.outputs.shared import STANDARD_OUTPUT, SharedSink


class LineFile:
    """Appends to a file, pipe or standard output. A file ends in a whole line even when the disk fills."""

    def __init__(self, path: Path, *, keep: bool = False, footer: bytes = b"") -> None:
        """`footer` ends the file after every flush, and the next lines replace it."""
        self._is_ours = path != STANDARD_OUTPUT
        self._file: Any = path.open("r+b" if keep else "wb", buffering=0) if self._is_ours else _raw_stdout()
        self._is_file = self._is_ours and path.is_file()
        self._size = self._file.seek(0, 2) if self._is_file else 0
        self._footer = footer
        self._waiting: list[bytes] = []

    def append(self, lines: bytes) -> None:
        self._waiting.append(lines)

    def flush(self) -> None:
        lines, self._waiting = b"".join(self._waiting), []
        if not self._is_file:
            self._write(lines)
            return
        try:
            self._file.seek(self._size)
            self._write(lines + self._footer)
        except OSError:
            with suppress(OSError):
                self._file.truncate(self._file.seek(self._size))
                self._write(self._footer)
            raise
        self._size += len(lines)

    def close(self) -> None:
        """Does not flush: after a failure there would be a gap."""
        if self._is_ours and not self._file.closed:
            with self._file:
                self._write(b"" if self._is_file else self._footer)

    def _write(self, content: bytes) -> None:
        rest = memoryview(content)
        while rest:
            count = self._file.write(rest)
            if count is None:  # a parent such as Node.js left the pipe non-blocking
                select.select([], [self._file], [])
            rest = rest[count:]


def _raw_stdout() -> Any:
    """Below Python's buffer, which would fail again at exit once the pipe has closed."""
    sys.stdout.flush()
    buffer = getattr(sys.stdout, "buffer", None) or open(1, "wb", 0, closefd=False)  # noqa: SIM115
    return getattr(buffer, "raw", buffer)


class LinesSink(SharedSink):
    """A shared text file whose records each name their source."""

    header: ClassVar[bytes] = b""
    separator: ClassVar[bytes] = b""  # between two records
    footer: ClassVar[bytes] = b""

    def __init__(self, path: Path, inputs: Sequence[Input]) -> None:
        super().__init__(path, inputs)
        self._ranks = {item: rank for rank, item in enumerate(inputs)}
        self._index: RecordIndex | None = None
        self._has_records = False

    @abstractmethod
    def read_records(self, file: BinaryIO) -> Iterator[tuple[str, bytes]]:
        """Each record after the header: its source, and the bytes that `append` takes for it."""

    def stored_sources(self) -> set[str]:
        return {source for source, _ in self._records(is_whole=True)}

    def open_file(self) -> None:
        if not self.is_pipe:
            self._index = RecordIndex(self.path.parent, self.separator)
        if self.kept:
            by_key = {source_key(item.source): self._ranks[item] for item in self.finished}
            ranks = {source: by_key.get(source_key(source), -1) for source in self.kept}  # others come first
            with self._replacement() as file:
                records = self._records(is_whole=False)
                file.writelines(self._next(ranks[name], lines) for name, lines in records if name in ranks)
        self._file = LineFile(self.path, keep=bool(self.kept), footer=self.footer)
        self._file.append(b"" if self.kept else self.header)

    def append(self, item: Input, record: bytes) -> None:
        if record:
            self._file.append(self._next(self._ranks[item], record))

    def flush_file(self) -> None:
        self._file.flush()

    @property
    def is_in_order(self) -> bool:
        return self._index is None or self._index.is_in_order

    def put_in_order(self) -> None:
        assert self._index is not None
        self._file.close()
        try:
            with self._replacement() as ordered, self.path.open("rb") as file:
                file.seek(len(self.header))
                self._index.copy_in_order(file, ordered)
                ordered.write(self.footer)
        except OSError as error:
            raise OutputError(
                f"{self.path} holds every result, but a copy in input order failed: {error.strerror}. "
                "Make room for the copy and run again with --resume."
            ) from error

    def close(self) -> None:
        if self._index:
            self._index.close()
        self._file.close()

    def _next(self, rank: int, record: bytes) -> bytes:
        """What the file grows by."""
        if self._index:
            self._index.add(rank, len(record))
        separator, self._has_records = self.separator if self._has_records else b"", True
        return separator + record

    @contextmanager
    def _replacement(self) -> Iterator[BinaryIO]:
        """A new file, after its header. It takes the file's place once whole, so a kill loses nothing."""
        real = self.path.resolve()
        draft = marker_path(real).with_suffix(".kept")
        try:
            with draft.open("wb") as file:
                shutil.copymode(real, draft)
                file.write(self.header)
                yield file
            draft.replace(real)
        finally:
            draft.unlink(missing_ok=True)

    def _records(self, *, is_whole: bool) -> Iterator[tuple[str, bytes]]:
        with self.path.open("rb") as file:
            try:
                if file.read(len(self.header)) not in (self.header, b""):
                    raise ValueError("another header")
                yield from self.read_records(file)
            except (ValueError, LookupError, TypeError) as error:
                if is_whole or file.read(1):  # only the last line of a killed run may be cut
                    raise OutputError(
                        f"Cannot resume {self.path}: it is not {self.title} as vision_trt writes it. "
                        "Choose another output, or use --overwrite."
                    ) from error
