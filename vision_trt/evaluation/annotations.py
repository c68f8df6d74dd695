"""A COCO annotation file, as labelling tools write it, in the form that pycocotools scores rightly."""

import json
import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from vision_trt.errors import InputError

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Annotations:
    """Images and objects are numbered anew from 1: pycocotools never matches an object whose id is 0."""

    path: Path
    images: list[dict[str, Any]]
    objects: list[dict[str, Any]]
    categories: dict[int, str]  # names, in the order of their ids

    def image_paths(self, folder: Path | None) -> list[Path]:
        """Without a folder: beside the file, in `images/`, or where COCO's own download puts them."""
        here, split = self.path.parent, self.path.stem.rpartition("_")[2]
        places = (
            [folder]
            if folder
            else [here, here / "images", here.parent / split, here.parent / "images" / split]
        )
        names = [image["file_name"] for image in self.images]
        found = next((place for place in places if (place / names[0]).is_file()), places[0])
        if missing := [name for name in names if not (found / name).is_file()]:
            raise InputError(
                f"{len(missing)} of the {len(names)} images of {self.path} are not in {found}, such as "
                f"{missing[0]}. Give their folder with --images."
            )
        return [found / name for name in names]

    def category_by_class(self, names: Sequence[str]) -> dict[int, int]:
        """By name; or by order, where the counts are equal and no name speaks against it."""
        id_by_name = {_plain(name): category for category, name in self.categories.items()}
        by_name = {i: id_by_name[_plain(name)] for i, name in enumerate(names) if _plain(name) in id_by_name}
        by_order = dict(enumerate(self.categories))
        unmatched = {item["category_id"] for item in self.objects} - set(by_name.values())
        if not unmatched:
            return by_name
        listed = ", ".join(sorted(self.categories[category] for category in unmatched)[:5])
        if len(names) in (0, len(by_order)) and by_name.items() <= by_order.items():
            _log.warning(
                f"The model does not name {listed}; its classes are taken in the order of the category ids."
            )
            return by_order
        if not by_name:
            raise InputError(
                f"The model has none of the classes of {self.path} ({listed}). Name them with --names."
            )
        _log.warning(
            f"The scores leave out {len(unmatched)} categories that the model lacks, such as {listed}."
        )
        return by_name


def read_annotations(path: Path) -> Annotations:
    try:
        content = json.loads(path.read_bytes())
        categories = dict(sorted((item["id"], str(item["name"])) for item in content["categories"]))
        numbers = {image["id"]: number for number, image in enumerate(content["images"], 1)}
        images = [
            image | {"id": number, "file_name": image["file_name"].replace("\\", "/")}
            for number, image in enumerate(content["images"], 1)
        ]
        objects = [
            _complete(item) | {"id": number, "image_id": numbers[item["image_id"]]}
            for number, item in enumerate(content["annotations"], 1)
            if item["image_id"] in numbers  # subsets are often made by cutting the list of images alone
        ]
        unknown = {item["category_id"] for item in objects} - categories.keys()
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Give a COCO annotation file.") from error
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        problem = f"{error} is missing" if isinstance(error, KeyError) else error
        raise InputError(
            f"{path} is not COCO JSON with images, annotations and categories ({problem})."
        ) from error
    if len(numbers) < len(images):
        raise InputError(f"Some images of {path} share an id; give each its own.")
    if unknown:
        raise InputError(f"{path} has objects of category {unknown.pop()!r}; add it to the categories.")
    if not objects:
        raise InputError(f"{path} has no annotated objects to score against.")
    return Annotations(path, images, objects, categories)


def _complete(item: dict[str, Any]) -> dict[str, Any]:
    """With the fields that many tools leave out."""
    left, top, width, height = map(float, item["bbox"])
    visible = sum(flag > 0 for flag in (item.get("keypoints") or [])[2::3])
    filled = {"bbox": [left, top, width, height], "area": item.get("area") or width * height}
    return {"iscrowd": 0, "num_keypoints": visible} | item | filled


def _plain(name: str) -> str:
    return " ".join(name.casefold().replace("_", " ").split())
