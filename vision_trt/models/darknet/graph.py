"""A Darknet detector as an ONNX model with YOLOv4's outputs."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx

from vision_trt.errors import ModelError
from vision_trt.graph.builder import Graph, Tensor
from vision_trt.limits import MAX_CANVAS_SIDE
from vision_trt.models.darknet.files import Weights, names_beside
from vision_trt.models.darknet.layers import LAYERS, MAX_CHANNELS, Layers, Map
from vision_trt.models.darknet.sections import Section, read_sections

# Options that only training reads, and those of Darknet's own NMS, which is done our way.
_HARMLESS = frozenset(
    """
    assisted_excitation atss beta_nms burnin_update cls_normalizer counters_per_class delta_normalizer
    dont_update dropblock dropblock_size_abs dropblock_size_rel focal_loss ignore_thresh iou_loss
    iou_normalizer iou_thresh iou_thresh_kind jitter label_smooth_eps learning_rate max max_delta nms_kind
    obj_normalizer objectness_smooth onlyforward probability random resize show_details stopbackward
    train_only_bn truth_thresh uc_normalizer
    """.split()  # noqa: SIM905
)


@dataclass(frozen=True)
class _Head:
    boxes: Tensor  # (batch, count, 4): corners from 0 to 1
    scores: Tensor  # (batch, count, classes)
    count: int
    classes: int


def load_darknet(cfg: Path) -> onnx.ModelProto:
    """From RGB in 0 to 1, (batch, C, H, W), to `boxes` (batch, A, 1, 4) and `confs` (batch, A, classes)."""
    net, *sections = read_sections(cfg)
    if net.whole("letter_box", 0, 1, 0):
        raise net.error(
            "has letter_box=1, but Darknet models are given stretched images; remove it to accept that"
        )
    height, width = (net.whole(side, 1, MAX_CANVAS_SIDE) for side in ("height", "width"))
    channels, g, weights = net.whole("channels", 1, 3, 3), Graph(), Weights(cfg)
    image = g.input("input", np.float32, ("batch", channels, height, width))
    layers, heads = Layers(Map(image, channels, (height, width)), weights), []
    for section in sections:
        if section.kind == "yolo":
            with g.float32():
                heads.append(_decode(section, layers.last(section), width, height))
            layers.add(section, None)
        elif section.kind in LAYERS:
            layers.add(section, LAYERS[section.kind](section, layers))
        else:
            raise section.error(f"is not supported; the layers that are: {', '.join(LAYERS)}, yolo")
        section.refuse_unread(_HARMLESS)
    if len(counts := {head.classes for head in heads}) != 1:
        found = f"[yolo] layers with {sorted(counts)} classes" if heads else "no [yolo] layer"
        raise ModelError(f"{cfg} has {found}; a detector's [yolo] layers all have the same classes=.")
    weights.check_used_up()
    count, classes = sum(head.count for head in heads), heads[0].classes
    with g.float32():
        g.output("boxes", g.concat([head.boxes for head in heads], 1).unsqueeze(2), ("batch", count, 1, 4))
        g.output("confs", g.concat([head.scores for head in heads], 1), ("batch", count, classes))
    if names := names_beside(cfg, classes):
        onnx.helper.set_model_props(g.model(), {"names": repr(dict(enumerate(names)))})
    return g.model()


def _decode(section: Section, x: Map, width: int, height: int) -> _Head:
    """Each cell predicts, for each of its anchors: x, y, w, h, objectness and the classes."""
    classes, sides = section.whole("classes", 1, MAX_CHANNELS, 20), section.numbers("anchors")
    total = section.whole("num", 1, 1000, 1)
    if len(sides) < 2 * total:
        raise section.error(f"has num={total} but {len(sides)} numbers in anchors=; give two for each")
    mask = section.wholes("mask", 0, total - 1, ",".join(map(str, range(total))))
    if x.channels != (needed := len(mask) * (5 + classes)):
        raise section.error(
            f"has classes={classes}, so the layer before needs filters={needed}, not {x.channels}"
        )
    is_squashed = section.whole("new_coords", 0, 1, 0)  # Scaled-YOLOv4: the layer before has the sigmoid
    if is_squashed and x.activation != "logistic":
        raise section.error("has new_coords=1, so the layer before needs activation=logistic")
    reach = section.numbers("scale_x_y", 1)[0]  # how far a centre can go, in cells

    rows, columns = x.size
    count = rows * columns * len(mask)
    cells = np.indices((rows, columns, len(mask))).reshape(3, count).T  # row, column, anchor
    anchors = np.reshape(sides[: 2 * total], (total, 2))[mask][cells[:, 2]] / (width, height)
    grid = np.array([columns, rows])

    def squashed(logits: Tensor) -> Tensor:
        return logits if is_squashed else logits.op("Sigmoid")

    t = x.value.transpose(0, 2, 3, 1).reshape(0, count, 5 + classes)
    centre = squashed(t[..., :2]) * (reach / grid) + (cells[:, [1, 0]] - (reach - 1) / 2) / grid
    wh = t[..., 2:4]
    half = wh * wh * (2 * anchors) if is_squashed else wh.op("Exp") * (anchors / 2)
    boxes = t.graph.concat([centre - half, centre + half], 2)
    return _Head(boxes, squashed(t[..., 4:5]) * squashed(t[..., 5:]), count, classes)
