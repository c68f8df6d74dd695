"""Each exporter's layout gives the same detections, from ONNX and from a prebuilt engine."""

import json

import cv2
import numpy as np
import onnx
import pytest

import vision_trt as vt
from tests.tiny_models import NAMES, STRIDES, Head, scene, tiny_detector
from vision_trt.graph.builder import Graph
from vision_trt.models.yolo import layouts

IMAGE = scene(red=(0, 0), blue=(2, 1))
EXPECTED = [(0, [0, 0, 32, 32]), (2, [64, 32, 96, 64])]


def summary(found):
    return sorted(zip(found.class_id.tolist(), found.xyxy.round(1).tolist(), strict=True))


def objectness(h):
    return h.scores.max(1, keepdims=True)


def yolov5(h):
    rows = h.rows(h.boxes, objectness(h), h.scores)
    return {"output": h.g.concat([rows] * 3, 1)}


def yolox(h):
    cells = np.array([(x, y, n) for n in STRIDES for y in range(64 // n) for x in range(96 // n)]).T
    offsets, logs = h.boxes[:, :2] / cells[2] - cells[:2], (h.boxes[:, 2:] / cells[2]).op("Log")
    return {"output": h.rows(offsets, logs, objectness(h), h.scores)}


def yolox_decoded(h):
    return {"output": h.rows(h.boxes[:, :2], h.boxes[:, 2:].op("Log").op("Exp"), objectness(h), h.scores)}


def end_to_end(h):
    rows = h.rows(h.corners, objectness(h), h.scores.argmax(1, keepdims=True).cast(np.float32))
    return {"output0": rows[:, -10:]}


def suppressed(g, boxes, scores, **attributes):
    """The rows that ONNX's own NMS keeps: (batch, class, anchor)."""
    return g.op("NonMaxSuppression", boxes, scores, [100], [0.5], [0.6], dtype=np.int64, **attributes)


def yolov7_with_nms(h):
    """Boxes are shifted by class before the node, and the result is (N, 7)."""
    g, (rows,) = h.g, yolov5(h).values()
    boxes, scores = layouts.corners(rows[..., :2], rows[..., 2:4]), rows[..., 5:] * rows[..., 4:5]
    best, classes = scores.max(2, keepdims=True), scores.argmax(2, keepdims=True).cast(np.float32)
    picks = suppressed(g, boxes + classes * 640, best.transpose(0, 2, 1))
    kept = g.concat([boxes, classes, best], 2)[0].take(picks[:, 2], 0)
    return {"output": g.concat([picks[:, :1].cast(np.float32), kept], 1)}


def ultralytics_with_nms(h):
    """Corner boxes, and the weak ones are dropped before the node."""
    g, rows = h.g, h.rows(h.corners, h.scores)[0]
    strong = rows.take((rows[:, 4:].max(1) > 0.6).op("NonZero", dtype=np.int64)[0], 0).unsqueeze(0)
    picks = suppressed(g, strong[..., :4], strong[..., 4:].transpose(0, 2, 1))
    return {"output0": strong.take(picks[:, 2], 1)[..., :6]}


def plugin_node(h):
    names = ["num_dets", "det_boxes", "det_scores", "det_classes"]
    outputs = h.g.ops("EfficientNMS_TRT", h.rows(h.boxes), h.rows(h.scores), dtypes=["i4", "f4", "f4", "i4"])
    h.g.model().graph.node[-1].domain = "TRT"
    h.g.model().opset_import.append(onnx.helper.make_opsetid("TRT", 1))
    return dict(zip(names, outputs, strict=True))


EXPORTS = {  # name: (the layout that it has, its outputs)
    "raw": ("ultralytics", lambda h: {"output0": h.g.concat([h.boxes, h.scores], 1)}),
    "transposed": ("ultralytics", lambda h: {"output0": h.rows(h.boxes, h.scores)}),
    "end-to-end": ("end-to-end", end_to_end),
    "v5": ("yolov5", yolov5),
    "v5 with its levels": ("yolov5", lambda h: yolov5(h) | {"level": h.scores.reshape(1, 3, 1, 1, -1)}),
    "v6": ("yolov5", lambda h: {"outputs": h.rows(h.boxes, objectness(h) * 0 + 1, h.scores)}),
    "yolox": ("yolox", yolox),
    "yolox decoded": ("yolox", yolox_decoded),
    "v4": (
        "yolov4",
        lambda h: {"boxes": (h.rows(h.corners) / ([96, 64] * 2)).unsqueeze(2), "confs": h.rows(h.scores)},
    ),
    "pair": ("boxes-scores", lambda h: {"scores": h.rows(h.scores), "boxes": h.rows(h.corners)}),
    "v7 nms": ("yolov5", yolov7_with_nms),
    "ultralytics nms": ("ultralytics", ultralytics_with_nms),
    "plain nms": (
        "boxes-scores",
        lambda h: {"picks": suppressed(h.g, h.rows(h.boxes), h.scores, center_point_box=1)},
    ),
    "plugin nms": ("boxes-scores", plugin_node),
}


def export(path, name, **options):
    layout, outputs = EXPORTS[name]
    head = Head(is_bgr_255=layout == "yolox", **options)
    return head.save(path, outputs(head), **({"task": "detect"} if name == "ultralytics nms" else {}))


@pytest.mark.parametrize("classes", [1, 2, 3])
@pytest.mark.parametrize("name", EXPORTS)
def test_a_file_is_recognised_by_its_outputs(tmp_path, name, classes):
    with vt.YOLO(export(tmp_path / "model.onnx", name, classes=classes)) as detector:
        assert detector.description.layout == EXPORTS[name][0]
        assert [summary(found) for found in detector([IMAGE] * 2)] == [EXPECTED[: 1 + (classes == 3)]] * 2


@pytest.mark.parametrize("name", ["raw", "end-to-end", "v5", "yolox", "v4"])
def test_a_prebuilt_engine_is_chained_with_our_steps_in_one_graph(double, tmp_path, name):
    (tmp_path / "model.engine").write_bytes(
        double.plan(onnx.load(export(tmp_path / "m.onnx", name, batch=2)))
    )
    with vt.YOLO(tmp_path / "model.engine", streams=1) as detector:
        assert [summary(found) for found in detector([IMAGE, scene(), IMAGE] * 2)] == [
            EXPECTED,
            [],
            EXPECTED,
        ] * 2
        double.driver.calls.clear()
        assert summary(detector(IMAGE)) == EXPECTED
        assert (double.driver.calls["cuGraphLaunch"], double.driver.calls["cuMemcpyHtoDAsync"]) == (1, 0)


def test_an_ultralytics_engine_brings_its_names_and_free_sizes(double, tmp_path):
    model = onnx.load(tiny_detector(tmp_path / "m.onnx", size=None, batch="batch"))
    plan = double.plan(model, [{"images": [(1, 3, 32, 32), (2, 3, 64, 96), (4, 3, 128, 192)]}])
    header = json.dumps({"task": "detect", "names": dict(enumerate(NAMES)), "args": {"nms": False}}).encode()
    (tmp_path / "model.engine").write_bytes(len(header).to_bytes(4, "little") + header + plan)
    with vt.YOLO(tmp_path / "model.engine") as detector:
        assert [sorted(found.labels) for found in detector([IMAGE] * 5)] == [["blue", "red"]] * 5
        assert detector.batch == 4


def test_an_ambiguous_engine_is_refused_with_the_choices(double, tmp_path):
    (tmp_path / "m.engine").write_bytes(double.plan(onnx.load(export(tmp_path / "m.onnx", "yolox decoded"))))
    with pytest.raises(vt.ModelError, match=r"several layouts.*layout=.*ultralytics, yolox\.$"):
        vt.YOLO(tmp_path / "m.engine")
    with vt.YOLO(tmp_path / "m.engine", layout="yolox") as detector:
        assert summary(detector(IMAGE)) == EXPECTED


@pytest.mark.parametrize("has_metadata", [True, False])
def test_keypoints_follow_their_box(tmp_path, has_metadata):
    h = Head(classes=1)
    output = h.g.concat([h.boxes, h.scores, h.boxes[:, :2], h.scores, h.corners[:, :2], h.scores * 0], 1)
    metadata = {"task": "pose", "kpt_shape": [2, 3], "names": {0: "red"}} if has_metadata else {}
    path = h.save(tmp_path / "pose.onnx", {"output0": output}, **metadata)
    if not has_metadata:
        with pytest.raises(vt.ModelError, match="names="):
            vt.YOLO(path)
    found, nothing = vt.YOLO(path, names=["red"])([scene((128, 192), 64, red=(1, 1)), scene()])
    np.testing.assert_allclose(found.keypoints, [[[96, 96, 0.953], [64, 64, 0]]], atol=1e-3)
    assert nothing.keypoints.shape == (0, 2, 3)


def test_masks_are_cut_to_their_box_and_empty_ones_drop_it(device, tmp_path):
    h = Head()
    prototypes = h.input.op("AveragePool", kernel_shape=(4, 4), strides=(4, 4))[:, :2] - 0.5  # none for blue
    path = h.save(
        tmp_path / "seg.onnx", {"a": h.g.concat([h.boxes, h.scores, h.scores[:, :2]], 1), "b": prototypes}
    )
    image = scene(red=(0, 0), blue=(2, 1))
    image[:32, 32:40] = image[0, 0]
    with vt.YOLO(path, device=device) as detector:
        found = detector(image)
        assert (found.class_id.tolist(), found.masks[0][:32, :32].mean() > 0.99) == ([0], True)
        assert found.masks[0].sum() == found.masks[0][:32, :32].sum()
        assert detector(image, masks=False).masks is None and len(detector(scene()).masks) == 0


def test_what_is_no_detector_is_refused(tmp_path):
    h = Head()
    with pytest.raises(vt.ModelError, match=r"logits \(1, 3\).*no known detector"):
        vt.YOLO(h.save(tmp_path / "classifier.onnx", {"logits": h.scores.max(2)}))
    with pytest.raises(vt.ModelError, match="does not have the yolov5 layout"):
        vt.YOLO(tmp_path / "classifier.onnx", layout="yolov5")
    h = Head()
    with pytest.raises(vt.ModelError, match="task 'obb'"):
        vt.YOLO(h.save(tmp_path / "obb.onnx", {"output0": h.g.concat([h.boxes, h.scores], 1)}, task="obb"))


def test_a_user_adds_a_layout_without_editing_the_package(tmp_path, monkeypatch):
    def decode(outputs, signature):
        table = outputs["table"].transpose(0, 2, 1)
        return vt.Candidates(boxes=table[..., 1:], scores=table[..., 0], classes=table[..., 0] * 0)

    h = Head()
    path = h.save(tmp_path / "own.onnx", {"table": h.g.concat([objectness(h), h.corners], 1)})
    expected = [(0, box) for _, box in EXPECTED]
    assert summary(vt.YOLO(path, layout=vt.Layout("own", decode))(IMAGE)) == expected
    monkeypatch.setitem(layouts.LAYOUTS, "own", None)
    vt.register_layout(vt.Layout("own", decode, recognises=lambda signature: "table" in signature.outputs))
    assert summary(vt.YOLO(path, layout="own")(IMAGE)) == expected


@pytest.mark.slow
def test_rtx_builds_every_decoder_and_the_steps_around_an_engine(rtx_builds, double, tmp_path):
    for name in ("transposed", "v4", "pair", "yolox decoded", "v7 nms", "plugin nms"):
        vt.YOLO(export(tmp_path / "model.onnx", name)).close()
    (tmp_path / "m.engine").write_bytes(double.plan(onnx.load(export(tmp_path / "m.onnx", "v5"))))
    vt.YOLO(tmp_path / "m.engine").close()
    assert len(rtx_builds()) == 8


class TestRealDetectionsThroughARewrittenHead:
    @pytest.fixture
    def v5(self, testdata):
        g = Graph()
        (rows,) = g.inline(
            onnx.load(testdata / "models/yolov5n.onnx"), g.input("input", "f4", (1, 3, 640, 640))
        ).values()
        image = cv2.imread(str(testdata / "images/bus.jpg"))[200:1010]
        expected = vt.YOLO(testdata / "models/yolov5n.onnx", device="cpu")(
            image
        )  # square, so every fit agrees
        assert len(expected) >= 3
        return (
            g,
            layouts.corners(rows[..., :2], rows[..., 2:4]),
            rows[..., 5:] * rows[..., 4:5],
            image,
            expected,
        )

    def check(self, found, expected):
        assert found.class_id.tolist() == expected.class_id.tolist()
        np.testing.assert_allclose(found.xyxy, expected.xyxy, atol=0.05)
        np.testing.assert_allclose(found.confidence, expected.confidence, atol=1e-3)

    @pytest.mark.slow
    def test_yolov4s_boxes_and_confs(self, v5, tmp_path):
        g, boxes, scores, image, expected = v5
        g.output("boxes", (boxes / 640).unsqueeze(2))
        g.output("confs", scores)
        onnx.save(g.model(), tmp_path / "v4.onnx")
        self.check(vt.YOLO(tmp_path / "v4.onnx", device="cpu")(image), expected)

    @pytest.mark.slow
    def test_an_efficientnms_engine(self, v5, tmp_path, double, rtx_builds):
        g, boxes, scores, image, expected = v5
        best, classes = scores.max(2, keepdims=True), scores.argmax(2, keepdims=True).cast("f4")
        picks = g.op(
            "NonMaxSuppression",
            boxes + classes * 999,
            best.transpose(0, 2, 1),
            [20],
            [0.45],
            [0.25],
            dtype="i8",
        )[:, 2]
        stale = g.concat([picks] + [best.argmax(1)[0]] * 20, 0)[
            :20
        ]  # rows past the count look like detections
        g.output("count", picks.size(0).cast("i4").reshape(1, 1))
        g.output("b", boxes.take(stale, 1).reshape(1, 20, 4))
        g.output("s", best.take(stale, 1).reshape(1, 20))
        g.output("c", classes.take(stale, 1).reshape(1, 20).cast("i4"))
        (tmp_path / "nms.engine").write_bytes(double.plan(g.model()))
        with pytest.raises(
            vt.ModelError, match="one of: efficientnms, efficientnms-yolox, efficientnms-yolov4"
        ):
            vt.YOLO(tmp_path / "nms.engine")
        with vt.YOLO(tmp_path / "nms.engine", layout="efficientnms") as detector:
            self.check(detector(image), expected)
        assert len(rtx_builds()) == 2
