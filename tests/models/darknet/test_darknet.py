import json
import os
import struct
import subprocess

import numpy as np
import onnxruntime
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import vision_trt as vt
from tests.darknets import SMALL, random_weights, save
from vision_trt.models.darknet.graph import load_darknet


def run(cfg, images):
    session = onnxruntime.InferenceSession(load_darknet(cfg).SerializeToString())
    return session.run(["boxes", "confs"], {"input": images})


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def small_by_hand(image):
    """The logits of SMALL's last convolution."""
    bias, (scale, mean, variance), kernel, last_bias, last_kernel = random_weights(SMALL)
    windows = sliding_window_view(np.pad(image, ((0, 0), (1, 1), (1, 1))), (3, 3), (1, 2))[:, ::2, ::2]
    x = (np.einsum("chwij,fcij->hwf", windows, kernel) - mean) / np.sqrt(variance) * scale + bias
    first = x * np.tanh(np.log1p(np.exp(x)))
    half = first[..., 4:]
    x = sliding_window_view(np.pad(half, ((0, 1), (0, 1), (0, 0)), "edge"), (2, 2), (0, 1)).max((3, 4))
    x = x + first[..., :4]
    x = np.maximum(x, 0.1 * x).reshape(4, 2, 6, 2, 4).max((1, 3)).repeat(2, 0).repeat(2, 1)
    x = np.concatenate([first, x], 2)
    x[..., :4] += half
    return (x @ last_kernel[:, :, 0, 0].T + last_bias).reshape(8, 12, 2, 7)


@pytest.mark.parametrize("is_scaled", [False, True])
def test_every_layer_gives_what_its_formula_does(tmp_path, is_scaled):
    text = SMALL.replace("=linear", "=logistic") + "new_coords=1" if is_scaled else SMALL
    images = np.random.default_rng(1).random((2, 3, 16, 24), np.float32)
    boxes, confs = run(save(tmp_path, text), images)
    logits = small_by_hand(images[1])
    for index, (row, column, anchor) in enumerate(np.ndindex(8, 12, 2)):
        t = logits[row, column, anchor]
        centre = (sigmoid(t[:2]) * 1.2 - 0.1 + (column, row)) / (12, 8)
        size = (
            ((2 * sigmoid(t[2:4])) ** 2 if is_scaled else np.exp(t[2:4]))
            * [(6, 7), (2, 3)][anchor]
            / (24, 16)
        )
        assert boxes[1, index, 0] == pytest.approx([*(centre - size / 2), *(centre + size / 2)], abs=1e-5)
        assert confs[1, index] == pytest.approx(sigmoid(t[4]) * sigmoid(t[5:]), abs=1e-5)


def test_files_as_users_save_them_give_the_same_graph(tmp_path):
    clean, arrays = load_darknet(save(tmp_path, SMALL)), random_weights(SMALL)
    messy = "\ufeff# für Katzen\n" + SMALL.replace("=", " = ").replace(",", ",  ").replace(
        "\n", " # note\r\n"
    )
    messy = messy.replace("[convolutional]", "[conv]\n; old\nxnor=0") + "classes=99"
    assert load_darknet(save(tmp_path, messy, arrays)) == clean
    assert load_darknet(save(tmp_path, SMALL, arrays, header=struct.pack("<iiii", 0, 1, 0, 1000))) == clean


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("[upsample]", "[reorg]", r"\[reorg\] at line 32 .* not supported"),
        ("=mish", "=selu", "activation=selu"),
        ("pad=1", "pad=1\nantialiasing=1", "antialiasing=1"),
        ("pad=1", "pad=1\ndilation=2", "dilation=2"),
        ("momentum=0.9", "letter_box=1", "letter_box=1"),
        ("jitter=.3", "new_coords=1", "activation=logistic"),
        ("classes=2", "classes=3", "filters=16, not 14"),
        ("width=24", "width=22", "8x11 and 8x12"),
        ("width=24", "width=1e9", "width=1e9"),
        ("width=24\n", "", "no width="),
        ("filters=8", "filters=eight", "filters=eight"),
        ("filters=8", "filters=1000000", "needs more"),
        ("from=0", "from=7", "from=7"),
        ("from=0", "from=0,1", "from=0,1"),
        ("num=3", "num=4", "num=4"),
        ("groups=2", "groups=3", "groups=3"),
        ("jitter=.3", "[maxpool]", r"output of a \[yolo\]"),
        (SMALL[SMALL.index("[yolo]") :], "", r"no \[yolo\]"),
        ("[net]", "[tool]", "not a Darknet model"),
        ("size=3", "size 3", "Line 10"),
    ],
    ids=lambda text: text[:20],
)
def test_what_would_change_the_result_is_refused_by_name(tmp_path, old, new, message):
    with pytest.raises(vt.ModelError, match=message):
        load_darknet(save(tmp_path, SMALL.replace(old, new), random_weights(SMALL)))


def test_weights_that_do_not_fit_are_refused(tmp_path):
    arrays = random_weights(SMALL)
    size = 20 + 4 * sum(array.size for array in arrays)
    for wrong, message in [
        (arrays[:-1], "needs more"),
        ([*arrays, np.zeros(1)], f"has {size + 4:,} bytes, but model.cfg needs {size:,}"),
        ([*arrays[:-1], arrays[-1] * np.nan], "not numbers"),
    ]:
        with pytest.raises(vt.ModelError, match=message):
            vt.YOLO(save(tmp_path, SMALL, wrong))
    (tmp_path / "model.weights").rename(tmp_path / "model_best.weights")
    with pytest.raises(vt.ModelError, match=r"model\.weights.*model_best\.weights"):
        vt.YOLO(tmp_path / "model.cfg")


def test_names_come_from_the_file_beside_it_that_fits(tmp_path, caplog):
    cfg = save(tmp_path, SMALL)
    (tmp_path / "voc.names").write_text("a\nb\nc\n")
    (tmp_path / "obj.names").write_text("cat\nit's a dog\n")
    assert vt.YOLO(cfg, device="cpu").names == ("cat", "it's a dog")
    (tmp_path / "old.names").write_text("x\ny\n")
    assert not load_darknet(cfg).metadata_props
    assert "obj.names and old.names" in caplog.text
    (tmp_path / "model.names").write_text("left\nright\n")
    assert vt.YOLO(cfg, device="cpu").names == ("left", "right")
    (tmp_path / "model.names").write_text("one\n")
    with pytest.raises(vt.ModelError, match="1 names"):
        load_darknet(cfg)


def test_yolo_fastest_gives_opencvs_detections(testdata, device):
    expected = json.loads((testdata / "expected/yolo-fastest.json").read_text())
    with vt.YOLO(testdata / "models/yolo-fastest-1.1-xl.cfg", device=device, precision="fp32") as detector:
        results = detector([testdata / name for name in expected])
    for found, rows in zip(results, expected.values(), strict=True):
        assert found.class_id.tolist() == [row["class_id"] for row in rows]
        assert found.xyxy.ravel() == pytest.approx([side for row in rows for side in row["box"]], abs=0.1)
        assert found.confidence == pytest.approx([row["score"] for row in rows], abs=1e-3)


def at_416(testdata, folder, name):
    return save(folder, (testdata / f"models/{name}.cfg").read_text().replace("=608", "=416"))


@pytest.mark.slow
def test_yolov4_builds_under_tensorrt_rtx(testdata, tmp_path, rtx_builds):
    with vt.YOLO(
        at_416(testdata, tmp_path, "yolov4"), device="cuda:0", precision="fp16", batch=16
    ) as detector:
        assert detector.batch == 16
    (plan,) = rtx_builds()
    assert 120e6 < len(plan.data) < 200e6  # 64 million weights of two bytes


OPENCV = """
import sys, cv2, numpy as np
net = cv2.dnn.readNetFromDarknet("model.cfg", "model.weights")
net.setInput(np.load("images.npy"))
np.save("rows.npy", np.concatenate(net.forward(net.getUnconnectedOutLayersNames())))
"""


@pytest.mark.slow
@pytest.mark.skipif("OPENCV4_PYTHON" not in os.environ, reason="set OPENCV4_PYTHON to a Python with OpenCV 4")
@pytest.mark.parametrize("name", ["yolov4", "yolov4-tiny"])
def test_random_weights_match_opencvs_reader(testdata, tmp_path, name):
    cfg = at_416(testdata, tmp_path, name)
    images = np.random.default_rng(1).random((1, 3, 416, 416), np.float32)
    np.save(tmp_path / "images.npy", images)
    subprocess.run([os.environ["OPENCV4_PYTHON"], "-c", OPENCV], cwd=tmp_path, check=True)
    rows, (boxes, confs) = np.load(tmp_path / "rows.npy"), run(cfg, images)
    corners = np.hstack([rows[:, :2] - rows[:, 2:4] / 2, rows[:, :2] + rows[:, 2:4] / 2])
    kept = rows[:, 5:] > 0  # it zeroes the scores under 0.2
    assert kept.mean() > 0.3 and confs.std() > 0.01
    assert np.abs(boxes[0, :, 0] - corners).max() * 416 < 0.1
    assert np.abs(confs[0] - rows[:, 5:])[kept].max() < 1e-4
    assert confs[0][~kept].max() < 0.2001
