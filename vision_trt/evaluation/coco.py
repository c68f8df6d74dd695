"""COCO's mean average precision, through pycocotools."""

import io
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import redirect_stdout
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from vision_trt.arrays import PathLike
from vision_trt.errors import InputError, import_extra
from vision_trt.evaluation.annotations import Annotations, read_annotations
from vision_trt.media.images import read_picture
from vision_trt.outputs.coco import coco_rows

Row = dict[str, Any]
# Ours: pycocotools' name for the kind, and the field that holds it.
_KINDS = {
    "boxes": ("bbox", "bbox"),
    "masks": ("segm", "segmentation"),
    "keypoints": ("keypoints", "keypoints"),
}


@dataclass(frozen=True)
class AveragePrecision:
    """Means over the categories: over the overlaps 0.5 to 0.95, at 0.5, and at 0.75."""

    map: float
    map50: float
    map75: float


def evaluate_coco(
    detector: Any,
    annotations: PathLike,
    images: PathLike | None = None,
    *,
    confidence: float = 0.001,
    iou: float = 0.7,
    on_progress: Callable[[int, int], object] | None = None,
) -> dict[str, AveragePrecision]:
    """Scores for "boxes", and for "masks" and "keypoints" where the model and the annotations have them.

    evaluate_coco(vt.YOLO("yolo26n.onnx"), "instances_val2017.json", "val2017/")["boxes"].map
    """
    import_extra("pycocotools", "eval", "COCO evaluation")
    truth = read_annotations(Path(annotations))
    paths = truth.image_paths(None if images is None else Path(images))
    categories = truth.category_by_class(detector.names)
    kinds = {kind for kind, (_, field) in _KINDS.items() if any(item.get(field) for item in truth.objects)}
    options = {"confidence": confidence, "iou": iou, "masks": "masks" in kinds}

    def detect(start: int) -> list[Row]:
        chunk = slice(start, start + detector.batch)
        pictures, rows = [read_picture(path) for path in paths[chunk]], []
        for image, picture, found in zip(
            truth.images[chunk], pictures, detector.predict(pictures, **options), strict=True
        ):
            _settle_size(image, picture.width, picture.height)
            if not detector.names and found.class_id.max(initial=0) >= len(categories):
                raise InputError(f"The model has more classes than {truth.path}. Name them with --names.")
            kinds.difference_update(kind for kind in ("masks", "keypoints") if getattr(found, kind) is None)
            rows += coco_rows(found[np.isin(found.class_id, list(categories))], image["id"], categories)
        return rows

    starts, rows = range(0, len(paths), detector.batch), []
    with ThreadPoolExecutor(detector.streams, thread_name_prefix="vt-eval") as workers:
        for start, more in zip(starts, workers.map(detect, starts), strict=True):
            rows += more
            if on_progress:
                on_progress(min(start + detector.batch, len(paths)), len(paths))
    with redirect_stdout(io.StringIO()):  # pycocotools narrates
        return {
            kind: _score(kind, truth, rows, list(categories.values())) for kind in _KINDS if kind in kinds
        }


def _settle_size(image: Row, width: int, height: int) -> None:
    stated = image.get("width") or width, image.get("height") or height
    if stated != (width, height):
        raise InputError(
            f"{image['file_name']} is {width}x{height} when upright, but was annotated as "
            f"{stated[0]}x{stated[1]}. Use the images as they were labelled: not resized, nor turned by EXIF."
        )
    image.update(width=width, height=height)


def _score(kind: str, truth: Annotations, rows: list[Row], category_ids: list[int]) -> AveragePrecision:
    from pycocotools.coco import COCO
    from pycocotools.cocoeval import COCOeval

    if not rows:
        return AveragePrecision(0, 0, 0)
    iou_type, field = _KINDS[kind]
    points = len(rows[0].get("keypoints", ())) // 3
    ground = COCO()
    ground.dataset = {
        "info": {},
        "images": truth.images,
        "annotations": [_scorable(item, kind, points) for item in truth.objects],
        "categories": [{"id": category} for category in truth.categories],
    }
    ground.createIndex()
    results = ground.loadRes(
        [{key: row[key] for key in ("image_id", "category_id", "score", field)} for row in rows]
    )
    scorer = COCOeval(ground, results, iou_type)
    settings = scorer.params
    settings.catIds = category_ids
    # Only objects of all sizes together are reported, and each further range costs as much again.
    settings.areaRng, settings.maxDets = settings.areaRng[:1], settings.maxDets[-1:]
    if kind == "keypoints" and points != len(settings.kpt_oks_sigmas):
        settings.kpt_oks_sigmas = np.full(points, 1 / points)  # as Ultralytics scores other skeletons
    scorer.evaluate()
    scorer.accumulate()
    precision = scorer.eval["precision"]  # by overlap first; -1 for categories without objects
    parts = [part[part >= 0] for part in (precision, precision[0], precision[5])]
    return AveragePrecision(*(float(part.mean()) if part.size else 0.0 for part in parts))


def _scorable(item: Row, kind: str, points: int) -> Row:
    """A copy. An object that was labelled with a box alone counts neither for nor against the model."""
    if kind == "masks" and not item.get("segmentation"):
        x, y, w, h = item["bbox"]
        return item | {"segmentation": [[x, y, x + w, y, x + w, y + h, x, y + h]], "iscrowd": 1}
    if kind == "keypoints" and not item.get("keypoints"):
        return item | {"keypoints": [0] * (3 * points), "num_keypoints": 0}
    if kind == "keypoints" and len(item["keypoints"]) != 3 * points:
        raise InputError(
            f"The model gives {points} keypoints, but the annotations have {len(item['keypoints']) // 3}."
        )
    return item.copy()
