"""Against Ultralytics' own answers."""

import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import vision_trt as vt
from tests.devices import need

ALL = ["yolov8n", "yolo26n-e2e", "yolo26n-seg", "yolo11n-pose", "yolov5n", "yolox_nano"]


def column(rows, key):
    return np.array([row[key] for row in rows])


def overlaps(a, b):
    sides = np.minimum(a[:, None, 2:], b[:, 2:]) - np.maximum(a[:, None, :2], b[:, :2])
    common = sides.clip(0).prod(2)
    return common / ((a[:, 2:] - a[:, :2]).prod(1)[:, None] + (b[:, 2:] - b[:, :2]).prod(1) - common)


@pytest.mark.slow
@pytest.mark.parametrize("name", ALL[:4])
def test_every_image_gives_the_references_detections(testdata, name):
    expected = json.loads((testdata / f"expected/{name}.json").read_text())
    assert len(expected) == (14 if "seg" in name else 52)
    with vt.YOLO(testdata / f"models/{name}.onnx", device="cpu", batch=4) as detector:
        results = detector([testdata / path for path in expected])
    for (path, rows), found in zip(expected.items(), results, strict=True):
        assert found.class_id.tolist() == column(rows, "class_id").tolist(), path
        np.testing.assert_allclose(found.xyxy, column(rows, "box").reshape(-1, 4), atol=0.05, rtol=0)
        np.testing.assert_allclose(found.confidence, column(rows, "score"), atol=0.001, rtol=0)
        for number, row in enumerate(rows):
            if "pose" in name:
                np.testing.assert_allclose(
                    found.keypoints[number, :, :2], np.array(row["keypoints"])[:, :2], atol=0.1, rtol=0
                )
                np.testing.assert_allclose(
                    found.keypoints[number, :, 2], np.array(row["keypoints"])[:, 2], atol=0.001
                )
            if "seg" in name:
                iou = need("pycocotools.mask").iou([found.masks.rle(number)], [row["mask"]], [0]).item()
                assert iou > 0.98, (path, number)


@pytest.mark.slow
@pytest.mark.parametrize("name", ALL)
def test_fp16_keeps_the_answers_and_rtx_builds_both_precisions(testdata, rtx_builds, name):
    path, image = testdata / f"models/{name}.onnx", testdata / "images/bus.jpg"
    with vt.YOLO(path, device="cpu") as detector:
        exact = detector(image, confidence=0.5)
        assert detector.description.batch is None  # freed, and checked against single runs
    assert {"bus", "person"} >= set(exact.labels) >= {"person"}
    with vt.YOLO(path, device="cuda:0", precision="fp16") as detector:
        half = detector(image)
    twins = overlaps(exact.xyxy, half.xyxy).argmax(1)
    np.testing.assert_allclose(half.xyxy[twins], exact.xyxy, atol=2)
    np.testing.assert_allclose(half.confidence[twins], exact.confidence, atol=0.02)
    assert not np.array_equal(half.confidence[twins], exact.confidence)
    vt.YOLO(path, device="cuda:0", precision="fp32").close()
    assert len(rtx_builds()) == 2


@pytest.mark.slow
@pytest.mark.parametrize("size", ["fit", (384, 640)])
def test_a_canvas_of_the_sources_shape_finds_the_same_people(testdata, rtx_builds, size):
    path, image = testdata / "models/yolov8n.onnx", testdata / "images/zidane.jpg"
    rows = json.loads((testdata / "expected/yolov8n.json").read_text())["images/zidane.jpg"][:2]
    with vt.YOLO(path, size=size, device="cuda:0") as detector:
        assert (overlaps(column(rows, "box"), detector(image).xyxy).max(1) > 0.9).all()
    assert len(rtx_builds()) == 1


@pytest.mark.gpu
def test_eight_threads_on_two_streams_give_the_results_of_one(testdata, real_gpu):
    images = sorted((testdata / "coco/images").iterdir())
    with vt.YOLO(testdata / "models/yolov8n.onnx", device=real_gpu, streams=2) as detector:
        alone = [detector(image) for image in images]
        with ThreadPoolExecutor(8) as threads:
            for found, expected in zip(threads.map(detector, images), alone, strict=True):
                np.testing.assert_array_equal(found.xyxy, expected.xyxy)
