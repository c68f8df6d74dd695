"""A file whose old bytes change only on `commit`.

HDF5 rewrites its index in place whenever its cache is full, and crashes the process when a write fails. Left
to itself it loses the whole file to a kill or a full disk. Through this, it loses what came after a commit.
"""

import io
import os
from pathlib import Path
from typing import Any


class StagedFile(io.RawIOBase):
    """Writes past the committed end go to disk, where nothing refers to them yet. Others wait in memory."""

    def __init__(self, path: Path, *, keep: bool) -> None:
        self._disk = path.open("r+b" if keep else "w+b", buffering=0)
        self._size = self._committed_size = self._disk.seek(0, os.SEEK_END)
        self._position = 0
        self._patches: dict[tuple[int, int], bytes] = {}  # by start and end, oldest first
        self._error: OSError | None = None

    def check(self) -> None:
        """Raise the error that was kept from the writer."""
        if self._error:
            raise self._error

    def commit(self) -> None:
        self.check()
        self._disk.truncate(max(self._size, self._committed_size))
        self._committed_size = self._size
        for (start, _), content in self._patches.items():
            self._write_at(start, content)
        self._patches.clear()
        self._disk.truncate(self._size)

    def close(self) -> None:
        """Drops all that was not committed."""
        if not self.closed:
            super().close()
            with self._disk:
                self._disk.truncate(self._committed_size)

    def write(self, buffer: Any) -> int:
        start, end = self._position, self._position + len(buffer)
        on_disk = end if self._error else min(max(start, self._committed_size), end)
        try:
            self._write_at(on_disk, memoryview(buffer)[on_disk - start :])
        except OSError as error:
            self._error, on_disk = error, end
        if on_disk > start:
            self._patches.pop((start, on_disk), None)
            self._patches[start, on_disk] = bytes(memoryview(buffer)[: on_disk - start])
        self._position, self._size = end, max(self._size, end)
        return len(buffer)

    def readinto(self, buffer: Any) -> int:
        view = memoryview(buffer).cast("B")
        start, end = self._position, self._position + len(view)
        self._disk.seek(start)
        view[:] = self._disk.read(len(view)).ljust(len(view), b"\0")
        for (first, last), content in self._patches.items():
            low, high = max(start, first), min(end, last)
            if low < high:
                view[low - start : high - start] = content[low - first : high - first]
        self._position = end
        return len(view)

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def truncate(self, size: int | None = None) -> int:
        self._size = self._position if size is None else size
        return self._size

    def _write_at(self, start: int, content: Any) -> None:
        self._disk.seek(start)
        while content:
            content = content[self._disk.write(content) :]
