"""What is kept beside a served model's file, and what that model tells its clients."""

from __future__ import annotations

import json
from dataclasses import asdict, dataclass, fields
from pathlib import Path
from typing import Any

from vision_trt.errors import ModelError

FORMAT_VERSION = 1


@dataclass(frozen=True)
class Manifest:
    """`model.json` in a version's folder. Users' text is kept here, as data, and in no config or code."""

    file: str
    options: dict[str, Any]  # of the model's constructor
    max_pixels: int

    def write(self, folder: Path) -> None:
        (folder / "model.json").write_text(
            json.dumps({"version": FORMAT_VERSION, **asdict(self)}, indent=2) + "\n"
        )

    @classmethod
    def read(cls, folder: Path) -> Manifest:
        path = folder / "model.json"
        return cls(**_known_fields(cls, path.read_bytes(), str(path)))


@dataclass(frozen=True)
class About:
    """The output ABOUT. Every response has it, since a new version may bring other classes."""

    kind: str  # "detections" or "features"
    capacity: int  # images that the model's processes work on at once
    confidence: float | None = None
    names: tuple[str, ...] = ()
    canvas: dict[str, Any] | None = None  # how a detector fits an image: fit, width, height, channels, stride

    @classmethod
    def of(cls, model: Any, capacity: int) -> About:
        if not hasattr(model, "names"):
            return cls("features", capacity)
        canvas = {
            name: getattr(model.description, name)
            for name in ("fit", "width", "height", "channels", "stride")
        }
        return cls("detections", capacity, model.confidence, model.names, canvas)

    def to_json(self) -> bytes:
        return json.dumps({"version": FORMAT_VERSION, **asdict(self)}).encode()

    @classmethod
    def from_json(cls, text: bytes) -> About:
        content = _known_fields(cls, text, "The served model")
        return cls(names=tuple(content.pop("names")), **content)


def _known_fields(kind: type[Any], text: bytes, name: str) -> dict[str, Any]:
    try:
        content = json.loads(text)
        if content["version"] > FORMAT_VERSION:
            raise ModelError(
                f"{name} is in format {content['version']}, from a newer vision_trt. Upgrade this one."
            )
        return {field.name: content[field.name] for field in fields(kind)}
    except (ValueError, KeyError, TypeError) as error:
        raise ModelError(f"{name} is damaged ({error!r}). Export the model again.") from error
