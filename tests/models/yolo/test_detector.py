"""`vt.YOLO` as users call it, on generated models."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import vision_trt as vt
from tests.tiny_models import Head, scene, tiny_detector

TWO = scene(red=(0, 0), blue=(2, 1))


def summary(found):
    return sorted(zip(found.labels, found.xyxy.round(2).tolist(), strict=True))


@pytest.fixture
def model(tmp_path):
    return tiny_detector(tmp_path / "tiny.onnx")


def test_boxes_are_in_source_pixels(device, model, tmp_path):
    cv2.imwrite(str(tmp_path / "two.png"), TWO)
    wide = np.vstack([scene((64, 192), 64, green=(1, 0))] * 2)[:128]
    tall = scene((256, 128), 128, red=(0, 1))
    with vt.YOLO(model, device=device) as detector:
        assert summary(detector(TWO)) == [("blue", [64, 32, 96, 64]), ("red", [0, 0, 32, 32])]
        from_file, doubled, padded = detector([tmp_path / "two.png", wide, tall])
        assert summary(from_file) == summary(detector(TWO[None])[0])
        assert summary(doubled) == [("green", [64, 0, 128, 64]), ("green", [64, 64, 128, 128])]
        assert summary(padded) == [("red", [0, 128, 128, 256])]
        assert (len(detector(scene())), detector([])) == (0, [])


@pytest.mark.parametrize("batch", [1, 4, "batch"])
def test_results_do_not_depend_on_batch_mates(device, tmp_path, batch):
    pool = [
        TWO,
        scene(),
        scene(green=(1, 1)),
        scene((128, 192), 64, red=(2, 0)),
        scene((1, 1)),
        scene((300, 7)),
    ]
    with vt.YOLO(tiny_detector(tmp_path / "m.onnx", batch=batch), device=device, batch=3) as detector:
        alone = [detector(image) for image in pool]

        @settings(max_examples=25)
        @given(st.lists(st.integers(0, len(pool) - 1), max_size=8))
        def check(picks):
            for pick, found in zip(picks, detector([pool[pick] for pick in picks]), strict=True):
                assert summary(found) == summary(alone[pick])
                np.testing.assert_allclose(found.confidence, alone[pick].confidence, atol=1e-3)

        check()
    assert [len(found) for found in alone] == [2, 0, 1, 1, 0, 0]


def test_a_model_that_cannot_take_batches_runs_one_image_at_a_time(device, tmp_path):
    head = Head()
    mixed = head.scores + head.input.mean(0, 1, 2, 3) * 0.2  # a batch's images would affect each other
    path = head.save(tmp_path / "m.onnx", {"output0": head.g.concat([head.boxes, mixed], 1)}, task="detect")
    with vt.YOLO(path, device=device, batch=4) as detector:
        assert (detector.batch, detector.streams > 1) == (1, True)
        assert detector([TWO, scene(), TWO])[2].confidence.tolist() == detector(TWO).confidence.tolist() != []


def test_many_threads_get_their_own_answers(device, model):
    images = [scene(red=(i % 3, i % 2)) for i in range(60)]
    with vt.YOLO(model, device=device, streams=2) as detector, ThreadPoolExecutor(8) as threads:
        corners = [found.xyxy[0, :2].tolist() for found in threads.map(detector, images)]
    assert corners == [[32 * (i % 3), 32 * (i % 2)] for i in range(60)]


def test_options_apply_to_the_model_or_to_one_call(model):
    dim = TWO.copy()
    dim[:32, :32, 2] = 225
    detector = vt.YOLO(model, classes=["blue"])
    assert detector(dim).labels == ["blue"]
    assert detector(dim, classes=[0, "2"]).labels == ["blue", "red"]
    assert detector(dim, classes=["red", "blue"], confidence=0.8).labels == ["blue"]
    assert detector(dim, classes=range(3), max_detections=1).labels == ["blue"]
    assert detector(dim, classes="red").labels == ["red"]
    detector.confidence = 0.99
    assert len(detector(dim)) == 0


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"confidence": 25}, "confidence is 25"),
        ({"iou": float("nan")}, "iou is nan"),
        ({"classes": ["pink"]}, "no class 'pink'.*red, green, blue"),
        ({"classes": [3]}, "no class 3"),
        ({"size": 128}, "fixed size 64x96"),
        ({"size": "fit"}, "fixed size 64x96"),
        ({"size": "large"}, "size is 'large'"),
        ({"layout": "yolo"}, "layout is 'yolo'.*yolox"),
        ({"names": ["a", "b"]}, "2 names.*3 classes"),
        ({"batch": 0}, "batch is 0"),
    ],
)
def test_a_wrong_option_is_named(model, options, message):
    with pytest.raises(vt.InputError, match=message):
        vt.YOLO(model, **options)


def test_a_misspelt_option_of_a_call_is_refused(model):
    with pytest.raises(vt.InputError, match=r"no option 'conf'.*confidence"):
        vt.YOLO(model)(TWO, conf=0.5)


def test_free_sizes_take_a_size_or_fit_the_source(device, tmp_path):
    path, strip = tiny_detector(tmp_path / "free.onnx", size=None, batch="batch"), scene((32, 96), red=(1, 0))
    with vt.YOLO(path, device=device, size=(128, 192)) as detector:
        assert len(detector(TWO)) == 8
    with vt.YOLO(path, device=device, size="fit") as detector:
        assert [summary(found) for found in detector([strip, TWO, strip])][::2] == [
            [("red", [32, 0, 64, 32])]
        ] * 2
    with pytest.raises(vt.InputError, match="multiples of 32"):
        vt.YOLO(path, device=device, size=100)


@pytest.mark.parametrize(
    ("names", "channels"), [(["red"], 3), ([f"c{i}" for i in range(1000)], 3), (["bright"], 1)]
)
def test_one_class_a_thousand_and_gray(tmp_path, names, channels):
    image = scene(red=(1, 1))
    image[32:, 32:64] |= 255 * (channels == 1)
    found = vt.YOLO(tiny_detector(tmp_path / "m.onnx", names, channels=channels))(image)
    assert summary(found) == [(names[0], [32, 32, 64, 64])]


def test_a_checkpoint_is_not_unpickled(tmp_path):
    (tmp_path / "best.pt").write_bytes(b"cos\nsystem\n(S'false'\ntR.")
    with pytest.raises(vt.ModelError, match=r"^[^\n]*yolo export model=\S*best.pt format=onnx$"):
        vt.YOLO(tmp_path / "best.pt")


def test_a_changed_file_is_not_served_from_the_cache(tmp_path):
    for names in (["a", "b", "c"], ["x", "y", "z"]):
        assert vt.YOLO(tiny_detector(tmp_path / "m.onnx", names))(scene(red=(0, 0))).labels == names[:1]


def test_a_warm_start_imports_neither_onnx_nor_a_gpu_library(model):
    vt.YOLO(model, device="cpu").close()
    program = f"""
import sys, vision_trt as vt
assert "numpy" not in sys.modules
vt.YOLO({str(model)!r}, device="cpu")
print([name for name in ("onnx", "av", "cuda", "tensorrt", "tensorrt_rtx") if name in sys.modules])
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "[]\n"
