"""The hidden file beside an unfinished output. An output without one is whole."""

import json
import os
import zlib
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeAlias

from vision_trt.errors import OutputError

Settings: TypeAlias = Mapping[str, Any]  # the model and options that decide the results, by name

_HEADER = {"format": "vision-trt journal", "version": 1}
_MAX_NAME_BYTES = 200  # file systems allow 255


def marker_path(output: Path) -> Path:
    name = os.fsencode(output.name)
    return output.with_name(
        f".{output.name if len(name) <= _MAX_NAME_BYTES else zlib.crc32(name)}.unfinished"
    )


class Journal:
    """The marker of a file that many inputs share. It lists the sources that are whole in that file."""

    def __init__(self, output: Path, settings: Settings) -> None:
        self.path = marker_path(output)
        self.settings = json.loads(json.dumps(settings, default=str))  # as they are read back
        self._output = output

    def read(self) -> set[str] | None:
        """None if the output has no journal. Refuses one of other settings, and adopts any not given."""
        if not self.path.exists():
            return None
        entries = []
        with suppress(ValueError):  # the last line may be cut
            for line in self.path.read_bytes().splitlines():
                entries.append(json.loads(line))
        recorded = entries[0].pop("settings", {}) if entries and isinstance(entries[0], dict) else {}
        if entries and entries[0] != _HEADER:
            raise OutputError(f"{self.path} is from a newer vision_trt; upgrade, or use --overwrite.")
        for name, value in self.settings.items():
            if recorded.get(name, value) != value:
                raise OutputError(
                    f"Cannot resume {self._output}: it was begun with {name} {recorded[name]}, not {value}. "
                    "Give the same again, or use --overwrite."
                )
        self.settings = recorded | self.settings
        return set(entries[1:])

    def start(self, sources: Iterable[str]) -> None:
        draft = self.path.with_suffix(".new")
        draft.write_text(_lines([_HEADER | {"settings": self.settings}, *sources]))
        draft.replace(self.path)

    def add(self, sources: Iterable[str]) -> None:
        with self.path.open("a") as file:
            file.write(_lines(sources))

    def remove(self) -> None:
        self.path.unlink(missing_ok=True)


def _lines(entries: Iterable[object]) -> str:
    return "".join(f"{json.dumps(entry)}\n" for entry in entries)
