"""Class names: from a model's metadata, from a file or list of the user's, or COCO's."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, TypeAlias

from vision_trt.arrays import PathLike
from vision_trt.errors import InputError

NamesLike: TypeAlias = PathLike | Iterable[str] | Mapping[int, str]


def as_names(names: NamesLike) -> list[str]:
    """From a file, a list, or a mapping from class ids."""
    if isinstance(names, str | os.PathLike):
        return read_names(names)
    if isinstance(names, Mapping):
        by_text = {str(key): name for key, name in names.items()}
        if by_text.keys() != {str(i) for i in range(len(names))}:
            raise InputError(f"The class ids are {list(names)[:20]}; number them from 0, without gaps.")
        return [str(by_text[str(i)]) for i in range(len(names))]
    return [str(name) for name in names]


def read_names(path: PathLike) -> list[str]:
    """One name a line, or the `names` of an Ultralytics YAML or a JSON file."""
    try:
        text = Path(path).read_text(encoding="utf-8-sig")
    except OSError as error:
        raise InputError(f"Cannot read the class names {path}: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text; save it as UTF-8.") from error
    is_structured = Path(path).suffix.lower() in (".yaml", ".yml", ".json")
    names = (
        as_names(_structured(text, path))
        if is_structured
        else [line.strip() for line in text.strip().splitlines()]
    )
    if not names or "" in names:
        # Skipping a blank line, or counting it, would shift every later name.
        where = f"no name for class {names.index('')}" if names else "no names"
        raise InputError(f"{path} has {where}; give one name a line, with no blank line between.")
    return names


def class_ids(classes: Iterable[int | str] | int | str, names: list[str]) -> list[int]:
    """The ids of classes given by name or id."""
    wanted = []
    for item in classes if isinstance(classes, Iterable) and not isinstance(classes, str) else [classes]:
        named = [i for i, name in enumerate(names) if name == item]
        if not named and not (str(item).isdecimal() and (not names or int(item) < len(names))):
            known = ", ".join(names[:100]) or "numbered from 0"
            raise InputError(f"The model has no class {item!r}. Its classes are {known}.")
        wanted += named or [int(item)]
    return wanted


def _structured(text: str, path: PathLike) -> Any:
    import yaml

    try:
        content = yaml.load(text, yaml.BaseLoader)  # all text, so that a class called "no" or "007" stays so
    except yaml.YAMLError as error:
        raise InputError(f"{path} is not valid YAML or JSON: {' '.join(str(error).split())}") from error
    names = content.get("names", content) if isinstance(content, dict) else content
    values = names.values() if isinstance(names, dict) else names
    if not isinstance(names, dict | list) or not all(isinstance(name, str) for name in values):
        raise InputError(f"{path} has no list of class names; put one under `names:`.")
    return names
