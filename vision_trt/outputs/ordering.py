"""Put a file's records into input order, in one pass and without parsing them."""

import struct
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from itertools import accumulate
from pathlib import Path
from tempfile import SpooledTemporaryFile
from typing import BinaryIO

_ENTRY = struct.Struct("qq")  # a record's rank, and its length
_MAX_INDEX_BYTES_IN_MEMORY = 2**20


class RecordIndex:
    """Notes the rank of each record's input as a file grows. Memory grows with inputs, not with records."""

    def __init__(self, folder: Path, separator: bytes) -> None:
        self.is_in_order = True
        self._separator = separator
        self._entries = SpooledTemporaryFile(_MAX_INDEX_BYTES_IN_MEMORY, dir=str(folder))  # noqa: SIM115
        self._bytes_by_rank: Counter[int] = Counter()
        self._last_rank = -1

    def add(self, rank: int, length: int) -> None:
        self.is_in_order &= rank >= self._last_rank
        self._last_rank = rank
        self._bytes_by_rank[rank] += length + len(self._separator)
        self._entries.write(_ENTRY.pack(rank, length))

    def copy_in_order(self, source: BinaryIO, target: BinaryIO) -> None:
        """From and to the files' current positions. Records of one rank keep their order."""
        ranks = sorted(self._bytes_by_rank)
        *starts, end = accumulate((self._bytes_by_rank[rank] for rank in ranks), initial=target.tell())
        places = dict(zip(ranks, starts, strict=True))
        for rank, length in self._read():
            target.seek(places[rank])
            places[rank] += target.write(source.read(length) + self._separator)
            source.read(len(self._separator))
        target.truncate(target.seek(end - len(self._separator)))

    def close(self) -> None:
        with suppress(OSError):  # what a full disk kept it from writing is not needed
            self._entries.close()

    def _read(self) -> Iterator[tuple[int, ...]]:
        self._entries.seek(0)
        return map(_ENTRY.unpack, iter(partial(self._entries.read, _ENTRY.size), b""))
