"""The output layouts: how each is recognised, and the graph nodes that decode it."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from vision_trt.arrays import Array
from vision_trt.errors import InputError, ModelError
from vision_trt.models.yolo.letterbox import Fit
from vision_trt.models.yolo.signature import Signature, are_corners, are_scores

if TYPE_CHECKING:
    from vision_trt.graph.builder import Tensor

    Outputs = Mapping[str, Tensor]


@dataclass(frozen=True)
class Candidates:
    """What a layout decodes, for B images of A anchors each."""

    boxes: Tensor  # (B, A, 4): left, top, right, bottom, in canvas pixels
    scores: Tensor  # (B, A)
    classes: Tensor  # (B, A)
    class_count: int | None = None
    extras: Tensor | None = None  # (B, A, E): mask coefficients if there are prototypes, else keypoints


@dataclass(frozen=True)
class Layout:
    """One family's conventions. Pass your own as `layout=`, or to `vt.register_layout`."""

    name: str
    decode: Callable[[Outputs, Signature], Candidates]
    recognises: Callable[[Signature], bool] = lambda signature: False
    fit: Fit = "centre"
    rgb: bool = True
    white: float = 1.0  # the network's input value for a pixel of 255
    iou: float | None = 0.7  # None where the network has suppressed duplicates already


class UnknownLayoutError(ModelError):
    """A network that is no detector that we know."""


def corners(centres: Tensor, sizes: Tensor) -> Tensor:
    half = sizes / 2
    return centres.graph.concat([centres - half, centres + half], -1)


def _as_corners(boxes: Tensor, sample: Array) -> Tensor:
    return boxes if are_corners(sample) else corners(boxes[..., :2], boxes[..., 2:])


def _rows(s: Signature) -> Array:
    """The head's sample, or an empty one that nothing recognises."""
    return s.outputs[s.head][0] if s.head else np.zeros((0, 0))


def _head(outputs: Outputs, s: Signature) -> Tensor:
    if s.head is None:
        raise ValueError("it needs one output with three axes")
    return outputs[s.head]


def _class_count(s: Signature, columns: int) -> int:
    """Among the `columns` of class scores and extras."""
    is_pose = "kpt_shape" in s.metadata
    extras = int(np.prod(s.metadata["kpt_shape"])) if is_pose else s.mask_count
    # Without metadata, only the user's names tell a pose model's classes from its keypoints.
    unstated_pose = s.class_count and not extras and not are_scores(_by_anchor(s)[:, -columns:])
    return s.class_count if unstated_pose and s.class_count else columns - extras


def _by_anchor(s: Signature) -> Array:
    """The head's sample as (anchors, columns), whichever way it lies."""
    rows = _rows(s)
    return (
        rows.T
        if s.strides(rows.shape[1]) or (rows.shape[1] > len(rows) and not s.strides(len(rows)))
        else rows
    )


def _is_in_pixels(s: Signature, rows: Array) -> bool:
    return bool(rows.shape[1] > 4 and rows[:, :2].max() > max(s.size) / 2)


def _says_end_to_end(s: Signature) -> bool:
    return bool(s.metadata.get("end2end") or (s.operators is None and s.metadata.get("args", {}).get("nms")))


def _is_table(s: Signature) -> bool:
    """Whether the head's rows are a box, a score and a class id."""
    rows = _rows(s)
    return rows.shape[1] == 6 + s.mask_count and are_scores(rows[:, 4]) and not (rows[:, 5] % 1).any()


def _is_table_of_corners(s: Signature) -> bool:
    """A class score that is 0 everywhere looks like a class id, but beside it lie centres and sizes."""
    return _is_table(s) and are_corners(_rows(s))


def _is_ultralytics(s: Signature) -> bool:
    rows = _by_anchor(s)
    if "task" in s.metadata and s.head:
        return not _says_end_to_end(s)
    if not s.strides(len(rows)) or not _is_in_pixels(s, rows) or _is_table_of_corners(s):
        return False
    lies_as_yolox = rows.shape == _rows(s).shape
    if lies_as_yolox and ("Exp" in (s.operators or ()) or (rows[:, 4] == 1).all()):
        return False
    return are_scores(rows[:, 4 : 4 + _class_count(s, rows.shape[1] - 4)])


def _ultralytics(outputs: Outputs, s: Signature) -> Candidates:
    head, sample = _head(outputs, s), _by_anchor(s)
    head = head.transpose(0, 2, 1) if sample.shape == _rows(s).shape else head  # (B, columns, A)
    count = _class_count(s, sample.shape[1] - 4)
    scores = head[:, 4 : 4 + count]
    extras = head[:, 4 + count :].transpose(0, 2, 1) if sample.shape[1] > 4 + count else None
    boxes = _as_corners(head[:, :4].transpose(0, 2, 1), sample[:, :4])
    return Candidates(boxes, scores.max(1), scores.argmax(1), count, extras)


def _is_end_to_end(s: Signature) -> bool:
    rows = _rows(s)
    if "task" in s.metadata and s.head:
        return _says_end_to_end(s)
    # A row for every anchor has had no suppression, whatever its columns.
    is_dense = s.strides(len(rows)) or s.strides(len(rows), 3)
    return not is_dense and _is_table(s)


def _end_to_end(outputs: Outputs, s: Signature) -> Candidates:
    head = _head(outputs, s)
    extras = head[..., 6:] if _rows(s).shape[1] > 6 else None
    return Candidates(head[..., :4], head[..., 4], head[..., 5], None, extras)


def _has_objectness(s: Signature, per_cell: int) -> bool:
    rows = _rows(s)
    if "task" in s.metadata or rows.shape[1] < 6 or not s.strides(len(rows), per_cell):
        return False
    return are_scores(rows[:, 4 : 5 + _class_count(s, rows.shape[1] - 5)]) and not _is_table_of_corners(s)


def _is_yolov5(s: Signature) -> bool:
    is_yolov6 = _has_objectness(s, 1) and bool((_rows(s)[:, 4] == 1).all())
    return (_has_objectness(s, 3) or is_yolov6) and _is_in_pixels(s, _rows(s))


def _yolov5(outputs: Outputs, s: Signature) -> Candidates:
    head, columns = _head(outputs, s), _rows(s).shape[1]
    count = _class_count(s, columns - 5)
    scores, extras = head[..., 5 : 5 + count], head[..., 5 + count :] if columns > 5 + count else None
    boxes = corners(head[..., :2], head[..., 2:4])
    return Candidates(boxes, head[..., 4] * scores.max(2), scores.argmax(2), count, extras)


def _is_yolox(s: Signature) -> bool:
    if not _has_objectness(s, 1) or _is_yolov5(s):
        return False
    return not _is_in_pixels(s, _rows(s)) or s.operators is None or "Exp" in s.operators


def _yolox(outputs: Outputs, s: Signature) -> Candidates:
    found, head = _yolov5(outputs, s), _head(outputs, s)
    if _is_in_pixels(s, _rows(s)):
        return found
    strides = s.strides(len(_rows(s)))
    if strides is None:
        raise ValueError("it needs one row for each cell of the feature pyramid")
    height, width = s.size
    cells = np.array([(x, y, n) for n in strides for y in range(height // n) for x in range(width // n)])
    grid, stride = cells[:, :2], cells[:, 2:]
    return replace(found, boxes=corners((head[..., :2] + grid) * stride, head[..., 2:4].op("Exp") * stride))


def _boxes_and_scores(s: Signature) -> tuple[str, str] | None:
    """The names of a pair (B, A, [1,] 4) and (B, A, classes). With four classes, only values tell which."""
    names = list(s.outputs)
    pairs = [
        (boxes, scores)
        for boxes, scores in ((names, names[::-1]) if len(names) == 2 else ())
        if s.outputs[scores].ndim == 3
        and s.outputs[boxes].shape[1:] in [(s.outputs[scores].shape[1], *tail) for tail in ((4,), (1, 4))]
        and are_scores(s.outputs[scores])
    ]
    return pairs[0] if len(pairs) == 1 else None


def _has_pair(s: Signature, in_pixels: bool) -> bool:
    pair = _boxes_and_scores(s)
    return pair is not None and bool(np.median(s.outputs[pair[0]]) > 2) == in_pixels


def _pair(outputs: Outputs, s: Signature) -> Candidates:
    pair = _boxes_and_scores(s)
    if pair is None:
        raise ValueError("it needs two outputs, boxes and class scores")
    boxes, scores = _as_corners(outputs[pair[0]].reshape(0, -1, 4), s.outputs[pair[0]]), outputs[pair[1]]
    return Candidates(boxes, scores.max(2), scores.argmax(2), s.outputs[pair[1]].shape[2])


def _normalised(
    decode: Callable[[Outputs, Signature], Candidates],
) -> Callable[[Outputs, Signature], Candidates]:
    def in_pixels(outputs: Outputs, s: Signature) -> Candidates:
        found = decode(outputs, s)
        return replace(found, boxes=found.boxes * (s.size[::-1] * 2))

    return in_pixels


def _plugin_outputs(s: Signature) -> tuple[str, str, str, str] | None:
    """The names of count, boxes, scores and classes. Exporters name and order them as they like."""
    counts = [name for name, array in s.outputs.items() if array.size == 1 and array.dtype.kind == "i"]
    boxes = [name for name in s.named(3) if s.outputs[name].shape[2] == 4]
    rest = [name for name in s.named(2) if name not in counts]
    scores = [name for name in rest if s.outputs[name].dtype.kind == "f"]
    if len(scores) > 1:
        scores = [name for name in scores if "score" in name.lower() or "conf" in name.lower()]
    if (len(s.outputs), len(counts), len(boxes), len(rest), len(scores)) != (4, 1, 1, 2, 1):
        return None
    return counts[0], boxes[0], scores[0], next(name for name in rest if name not in scores)


def _plugin(outputs: Outputs, s: Signature) -> Candidates:
    names = _plugin_outputs(s)
    if names is None:
        raise ValueError("it needs four outputs: count, boxes, scores and classes")
    count, boxes, scores, classes = (outputs[name] for name in names)
    is_valid = count.reshape(-1, 1) > np.arange(s.outputs[names[1]].shape[1])
    return Candidates(boxes, scores.graph.where(is_valid, scores, 0), classes)


def _is_plugin(s: Signature) -> bool:
    return _plugin_outputs(s) is not None


def _is_unlabelled_plugin(s: Signature) -> bool:
    """Such an engine does not show how it wants its pixels, so the user must say."""
    return _is_plugin(s) and "task" not in s.metadata


_YOLOX = Layout("yolox", _yolox, _is_yolox, fit="corner", rgb=False, white=255, iou=0.45)
_YOLOV4 = Layout("yolov4", _normalised(_pair), lambda s: _has_pair(s, False), fit="stretch", iou=0.45)
BUILT_IN = (
    Layout("ultralytics", _ultralytics, _is_ultralytics),
    Layout("end-to-end", _end_to_end, _is_end_to_end, iou=None),
    Layout("yolov5", _yolov5, _is_yolov5, iou=0.45),
    _YOLOX,
    _YOLOV4,
    Layout("boxes-scores", _pair, lambda s: _has_pair(s, True)),
    Layout("efficientnms", _plugin, _is_plugin, iou=None),
    replace(_YOLOX, name="efficientnms-yolox", decode=_plugin, recognises=_is_unlabelled_plugin, iou=None),
    Layout("efficientnms-yolov4", _normalised(_plugin), _is_unlabelled_plugin, fit="stretch", iou=None),
)
LAYOUTS = {layout.name: layout for layout in BUILT_IN}


def register_layout(layout: Layout) -> None:
    """Let `vt.YOLO` recognise it, and take its name as `layout=`."""
    if any(layout.name == built_in.name for built_in in BUILT_IN):
        raise InputError(f"The layout {layout.name!r} is built in; choose another name.")
    LAYOUTS[layout.name] = layout


def named_layout(layout: str | Layout) -> Layout:
    if isinstance(layout, Layout):
        return layout
    if layout not in LAYOUTS:
        raise InputError(f"layout is {layout!r}; give one of {', '.join(LAYOUTS)}.")
    return LAYOUTS[layout]


def recognise(signature: Signature, name: str) -> Layout:
    """The one layout that fits. It is never a guess between two."""
    fitting = [layout for layout in LAYOUTS.values() if layout.recognises(signature)]
    if len(fitting) == 1:
        return fitting[0]
    outputs = ", ".join(f"{name} {array.shape}" for name, array in signature.outputs.items())
    choices = ", ".join(layout.name for layout in fitting or LAYOUTS.values())
    if fitting:
        raise ModelError(
            f"{name} ({outputs}) fits several layouts. Give layout= (--layout), one of: {choices}."
        )
    raise UnknownLayoutError(
        f"The outputs of {name} ({outputs}) fit no known detector. If it is one, give its class names as "
        f"names= (--names) and layout= (--layout), one of: {choices}."
    )
