import contextlib
import io
import json
from dataclasses import astuple, replace

import cv2
import numpy as np
import pytest
from typer.testing import CliRunner

import vision_trt as vt
from tests.devices import need
from vision_trt.cli.main import make_app
from vision_trt.evaluation.coco import evaluate_coco
from vision_trt.models.yolo.letterbox import letterbox
from vision_trt.outputs.coco import coco_rows, usual_category_ids

CAT, DOG, ELSEWHERE = [10, 10, 30, 30], [40, 10, 60, 50], [70, 40, 79, 59]


@pytest.fixture(autouse=True)
def _pycocotools():
    need("pycocotools")


class Scripted:
    """Finds the same in every image."""

    batch = streams = 1

    def __init__(self, *rows, names=("cat", "dog"), **extras):
        boxes, classes = zip(*rows, strict=True) if rows else ([], [])
        self.names = names
        self.found = vt.Detections(boxes, np.linspace(0.9, 0.5, len(rows)), classes, names, **extras)

    def predict(self, pictures, **options):
        return [self.found] * len(pictures)


@pytest.fixture
def content(tmp_path):
    """As labelling tools write it: ids from 0, a category without objects, and no area or iscrowd."""
    (tmp_path / "images/sub").mkdir(parents=True)
    cv2.imwrite(str(tmp_path / "images/sub/a.png"), np.zeros((60, 80), np.uint8))
    return {
        "images": [{"id": "a", "file_name": "sub\\a.png", "width": 80, "height": 60}],
        "categories": [{"id": 0, "name": "pets"}, {"id": 7, "name": "Cat"}, {"id": 3, "name": "dog"}],
        "annotations": [
            {"id": 0, "image_id": "a", "category_id": 7, "bbox": [10, 10, 20, 20], "segmentation": []},
            {"id": 1, "image_id": "a", "category_id": 3, "bbox": [40, 10, 20, 40]},
        ],
    }


@pytest.fixture
def score(tmp_path, content):
    def run(detector):
        (tmp_path / "labels.json").write_text(json.dumps(content), "utf-8-sig")
        return {kind: astuple(s) for kind, s in evaluate_coco(detector, tmp_path / "labels.json").items()}

    return run


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        ([(CAT, 0), (DOG, 1)], (1, 1, 1)),
        ([(CAT, 1), (DOG, 0)], (0, 0, 0)),
        ([], (0, 0, 0)),
        ([(ELSEWHERE, 0), (CAT, 0), (DOG, 1)], (0.75, 0.75, 0.75)),  # the cat comes at a precision of a half
        (
            [([10, 10, 30, 22.4], 0), (DOG, 1)],
            (0.65, 1, 0.5),
        ),  # its overlap of 0.62 passes three of ten levels
    ],
)
def test_scores_are_those_worked_out_by_hand(score, rows, expected, capsys):
    assert score(Scripted(*rows)) == {"boxes": pytest.approx(expected)}
    assert capsys.readouterr().out == ""


def test_classes_are_paired_by_name_and_else_by_order(score, content, caplog):
    perfect = {"boxes": pytest.approx((1, 1, 1))}
    assert score(Scripted((CAT, 2), (DOG, 0), (ELSEWHERE, 1), names=("dog", "bird", "cat"))) == perfect
    assert not caplog.text
    assert score(Scripted((CAT, 0), names=("cat",))) == perfect
    assert "leave out 1 categories" in caplog.text
    with pytest.raises(vt.InputError, match="none of the classes"):
        score(Scripted(names=("car", "bus")))
    del content["categories"][0]
    for names in [(), ("dog", "kitten")]:
        assert score(Scripted((CAT, 1), (DOG, 0), names=names)) == perfect
    with pytest.raises(vt.InputError, match="more classes"):
        score(Scripted((CAT, 2), names=()))


def test_masks_and_other_skeletons_are_scored_where_they_were_labelled(score, content):
    masks = np.zeros((2, 60, 80), bool)
    masks[0, 10:30, 10:22] = masks[0, 10:18, 22] = True  # 248 of the cat's 400 pixels
    points = np.tile([[12, 12, 1], [25, 25, 1]], (2, 1, 1))
    detector = Scripted((CAT, 0), (DOG, 1), masks=vt.Masks.from_arrays(masks, (80, 60)), keypoints=points)
    assert score(detector).keys() == {"boxes"}
    content["annotations"][0] |= {
        "segmentation": [[10, 10, 30, 10, 30, 30, 10, 30]],
        "keypoints": [12, 12, 2, 25, 25, 2],
    }
    scores = score(detector)
    assert (scores["masks"], scores["keypoints"]) == (pytest.approx((0.3, 1, 0)), pytest.approx((1, 1, 1)))
    assert score(Scripted((CAT, 0))).keys() == {"boxes"}


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda c: c["images"][0].update(width=60, height=80), "80x60 when upright"),
        (lambda c: c["images"][0].update(file_name="b.png"), r"b\.png.*--images"),
        (lambda c: c["images"].append(c["images"][0]), "share an id"),
        (lambda c: c["annotations"][0].pop("bbox"), "'bbox' is missing"),
        (lambda c: c["annotations"][0].update(category_id=9), "category 9"),
        (lambda c: c["annotations"].clear(), "no annotated objects"),
        (lambda c: c.update(images=3), "not COCO JSON"),
    ],
)
def test_annotations_that_would_give_a_wrong_score_are_refused(score, content, damage, message):
    damage(content)
    with pytest.raises(vt.InputError, match=message):
        score(Scripted((CAT, 0)))


def printed_map(testdata, model):
    arguments = [f"{testdata}/coco/instances_val2017.json", f"--model={testdata}/models/{model}.onnx"]
    done = CliRunner().invoke(
        make_app(), ["eval", "coco", *arguments, "--device=cpu"], catch_exceptions=False
    )
    kind, *figures = done.stdout.splitlines()[1].split()
    assert kind == "boxes"
    return [float(x) for x in figures[:2]]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "expected"),
    [("yolov8n", (0.434, 0.580)), ("yolo26n-e2e", (0.474, 0.620)), ("yolov5n", (0.324, 0.486))],
)
def test_the_command_reproduces_the_references_map(testdata, model, expected):
    assert printed_map(testdata, model) == pytest.approx(expected, abs=0.005)


@pytest.mark.slow
def test_yolox_differs_from_its_reference_map_only_by_the_letterboxs_rounding(testdata, monkeypatch):
    """The package truncates the scaled size, as YOLOX does, and misses this figure: see docs/accuracy.md."""

    def rounding(*arguments):
        return replace(letterbox(*arguments), scaled=letterbox("centre", *arguments[1:]).scaled)

    monkeypatch.setattr("vision_trt.models.yolo.detector.letterbox", rounding)
    assert printed_map(testdata, "yolox_nano") == pytest.approx((0.334, 0.495), abs=0.005)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "labels", "kind", "iou_type"),
    [
        ("yolo26n-seg", "instances", "masks", "segm"),
        ("yolo11n-pose", "person_keypoints", "keypoints", "keypoints"),
    ],
)
def test_masks_and_keypoints_score_as_in_plain_pycocotools(testdata, tmp_path, model, labels, kind, iou_type):
    content, file = json.loads((testdata / f"coco/{labels}_val2017.json").read_text()), tmp_path / "few.json"
    content["images"] = content["images"][:8]
    file.write_text(json.dumps(content))
    with vt.YOLO(testdata / f"models/{model}.onnx", device="cpu", confidence=0.05) as detector:
        ours = evaluate_coco(detector, file, testdata / "coco/images", confidence=0.05)[kind]
        results = {
            image["id"]: detector(testdata / "coco/images" / image["file_name"])
            for image in content["images"]
        }
    with contextlib.redirect_stdout(io.StringIO()):
        truth = need("pycocotools.coco").COCO(file)
        rows = [
            row
            for number, found in results.items()
            for row in coco_rows(found, number, usual_category_ids(found))
        ]
        plain = need("pycocotools.cocoeval").COCOeval(truth, truth.loadRes(rows), iou_type)
        plain.evaluate(), plain.accumulate(), plain.summarize()
    assert ours.map > 0.1
    assert astuple(ours) == pytest.approx(plain.stats[:3], abs=1e-6)


@pytest.mark.gpu
@pytest.mark.parametrize(
    "model", ["yolov8n", "yolo26n-e2e", "yolov5n", "yolox_nano", "yolo26n-seg", "yolo11n-pose"]
)
def test_fp16_keeps_the_map(testdata, real_gpu, model):
    labels, scores = (
        testdata / f"coco/{'person_keypoints' if 'pose' in model else 'instances'}_val2017.json",
        [],
    )
    for precision in ("fp32", "fp16"):
        with vt.YOLO(testdata / f"models/{model}.onnx", device=real_gpu, precision=precision) as detector:
            scores.append({kind: score.map for kind, score in evaluate_coco(detector, labels).items()})
    assert scores[1] == pytest.approx(scores[0], abs=0.005)
