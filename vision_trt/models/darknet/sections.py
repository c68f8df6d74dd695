"""The sections of a `.cfg`, read as Darknet reads them."""

from collections.abc import Collection
from dataclasses import dataclass, field
from math import isfinite
from pathlib import Path

from vision_trt.errors import ModelError
from vision_trt.runtime.network import read_model_bytes

_ALIASES = {"network": "net", "conv": "convolutional", "max": "maxpool"}


@dataclass
class Section:
    """It notes which options were read, so that none is passed over in silence."""

    kind: str
    place: str  # for messages
    options: dict[str, str] = field(default_factory=dict)
    _read: set[str] = field(default_factory=set)

    def error(self, problem: str) -> ModelError:
        return ModelError(f"[{self.kind}] at {self.place} {problem}.")

    def text(self, name: str, default: object = None) -> str:
        self._read.add(name)
        if default is None and name not in self.options:
            raise self.error(f"has no {name}=; add it")
        return self.options.get(name, str(default))

    def numbers(self, name: str, default: object = None) -> list[float]:
        text = self.text(name, default)
        try:
            values = [float(item) for item in text.rstrip(",").split(",")]
        except ValueError:
            values = []
        if not values or not all(map(isfinite, values)):
            raise self.error(f"has {name}={text}; give numbers")
        return values

    def wholes(self, name: str, low: int, high: int, default: object = None) -> list[int]:
        values = self.numbers(name, default)
        if not all(value.is_integer() and low <= value <= high for value in values):
            raise self.error(
                f"has {name}={self.text(name, default)}; give whole numbers from {low} to {high}"
            )
        return [int(value) for value in values]

    def whole(self, name: str, low: int, high: int, default: int | None = None) -> int:
        values = self.wholes(name, low, high, default)
        if len(values) > 1:
            raise self.error(f"has {name}={self.text(name)}; only one value is supported")
        return values[0]

    def refuse_unread(self, harmless: Collection[str]) -> None:
        """An option that is 0 is switched off."""
        for name, value in self.options.items():
            if name not in self._read and name not in harmless and value != "0":
                raise self.error(f"has {name}={value}, which is not supported. Export the model to ONNX")


def read_sections(cfg: Path) -> list[Section]:
    """`[net]` comes first. Blanks count for nothing, and of a repeated option the first holds."""
    sections: list[Section] = []
    for number, raw in enumerate(read_model_bytes(cfg).decode("utf-8-sig", "replace").splitlines(), 1):
        line = "".join(raw.partition("#")[0].partition(";")[0].split())
        name, equals, value = line.partition("=")
        if line.startswith("[") and line.endswith("]"):
            sections.append(Section(_ALIASES.get(line[1:-1], line[1:-1]), f"line {number} of {cfg}"))
        elif equals and sections:
            sections[-1].options.setdefault(name, value)
        elif line:
            raise ModelError(
                f"Line {number} of {cfg} is {raw[:40]!r}; give UTF-8 [sections] and name=value lines."
            )
    if not sections or sections[0].kind != "net":
        raise ModelError(f"{cfg} does not start with [net], so it is not a Darknet model.")
    return sections
