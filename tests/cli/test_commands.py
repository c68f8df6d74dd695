"""`detect`, `build`, `inspect` and `doctor`, as users type them."""

import json
import os
import subprocess
import sys

import cv2
import numpy as np
import pytest
import typer

import vision_trt as vt
from tests.clips import opencv_count_and_rate, write_clip
from tests.devices import need
from tests.runtime.graphs import plus_one
from tests.tiny_models import scene, tiny_detector
from vision_trt.cli.main import make_app


@pytest.fixture(autouse=True)
def _files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tiny_detector(tmp_path / "m.onnx")
    cv2.imwrite("a.png", scene(red=(0, 0), blue=(2, 1)))


def test_detect_writes_jsonl_to_standard_output_by_default(cli):
    status, out, err = cli("detect a.png --model m.onnx --classes blue")
    box = {"box": [64, 32, 96, 64], "score": pytest.approx(0.953, abs=1e-3), "class_id": 2, "label": "blue"}
    assert json.loads(out) == {
        "source": "a.png",
        "frame": 0,
        "time": None,
        "width": 96,
        "height": 64,
        "detections": [box],
    }
    assert (status, "frames/s" in err) == (0, True)


def test_detect_writes_a_video_and_a_line_for_every_frame(cli, device, tmp_path):
    write_clip("in.mp4", [scene(red=(0, 0))] * 9 + [scene()] * 3)
    assert cli(f"detect in.mp4 -m m.onnx --device {device} --track -o out.mp4 -o out.jsonl")[:2] == (0, "")
    lines = [json.loads(line) for line in (tmp_path / "out.jsonl").read_text().splitlines()]
    assert [[found["track_id"] for found in line["detections"]] for line in lines] == [[1]] * 9 + [[]] * 3
    assert opencv_count_and_rate("out.mp4") == (12, 25)


def test_an_unreadable_file_is_named_and_the_status_says_so(cli, tmp_path):
    (tmp_path / "0.png").write_bytes(b"")
    status, out, err = cli("detect . -m m.onnx")
    assert (status, len(out.splitlines()), "0.png" in err) == (3, 1, True)


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("detect absent.mp4 -m m.onnx", "absent.mp4"),
        ("detect a.png -m absent.onnx -o new.jsonl", "absent.onnx"),
        ("detect a.png -m absent.onnx -o a.png --overwrite", "a.png"),
        ("detect a.png -m m.onnx --size big", "--size is 'big'"),
        ("detect a.png -m m.onnx --classes cat", "no class 'cat'"),
        ("detect a.png -m m.onnx --device tpu", "device is 'tpu'"),
        ("build m.onnx -o m.onnx --overwrite", "also an input"),
        ("build m.onnx -o a.png", "--overwrite"),
        ("build m.onnx --shape x=1,2", "--shape is"),
    ],
)
def test_a_mistake_is_one_line_and_changes_nothing(cli, tmp_path, command, message):
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    status, out, err = cli(command)
    assert (status, out, len(err.splitlines()), message in err) == (1, "", 1, True), err
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


@pytest.mark.parametrize("flags", ["", "--raw"])
def test_a_built_engine_loads_with_no_other_file(cli, gpu, tmp_path, flags):
    assert cli(f"build m.onnx {flags}")[0] == 0
    (tmp_path / "m.onnx").unlink()
    with vt.YOLO("m.engine") as detector:
        assert [sorted(found.labels) for found in detector(["a.png"] * 9)] == [["blue", "red"]] * 9
    assert "YOLO(ultralytics, 64x96, 3 classes, cuda:0)" in cli("inspect m.engine")[1]


def test_an_engine_from_elsewhere_says_what_it_was_built_for(cli, double):
    cli("build m.onnx")
    double.driver.names[0] = "Other GPU"
    status, _, err = cli("detect a.png -m m.engine")
    assert (
        status == 1
        and "built for TensorRT 10.3.0 on Double GPU" in err
        and "this is TensorRT 10.3.0 on Other" in err
    )


def test_any_network_builds_to_a_bare_plan(cli, double, tmp_path):
    plus_one(tmp_path, ("n", "w"))
    assert "--shape" in cli("build plus-one.onnx")[2]
    assert cli("build plus-one.onnx --bare --shape x=1x1:1x4:2x8")[0] == 0
    assert (tmp_path / "plus-one.plan").read_bytes().startswith(b"ftrt")
    with vt.Engine("plus-one.plan") as engine:
        assert engine({"x": np.zeros((1, 2), np.float32)})["y"].tolist() == [[1, 1]]


def test_rtx_builds_an_engine_from_the_command_line(tmp_path):
    need("tensorrt_rtx")
    subprocess.run([sys.executable, "-m", "vision_trt", "build", "m.onnx"], check=True)
    assert b'"built_for": "TensorRT' in (tmp_path / "m.engine").read_bytes()[:2000]


def test_inspect_shows_tensors_metadata_and_layout(cli, tmp_path):
    out = cli("inspect m.onnx")[1]
    assert "images float32 (1, 3, 64, 96)" in out and "task: detect" in out and "YOLO(ultralytics" in out
    assert "vt.Engine only" in cli(f"inspect {plus_one(tmp_path, (2,))}")[1]


def test_doctor_tries_the_gpu_and_names_what_is_missing(cli, double, monkeypatch):
    status, out, _ = cli("doctor")
    assert status == 0 and "cuda:1 Double GPU (compute capability 8.9)" in out and "ran on cuda:0" in out
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "cuda.bindings.driver", None)
        status, out, _ = cli("doctor")
    assert status == 1 and 'pip install ".[tensorrt]"' in out and "ran on cpu" in out


def commands(group, path=""):
    for name, command in getattr(group, "commands", {}).items():
        yield f"{path}{name}"
        yield from commands(command, f"{path}{name} ")


@pytest.mark.parametrize("command", ["", *commands(typer.main.get_command(make_app()))])
def test_every_help_has_an_example(cli, command):
    status, out, _ = cli(f"{command} --help")
    assert status == 0 and "Example" in out and f"vision-trt {command}" in out[out.index("Example") :]


def test_help_imports_nothing_heavy():
    program = (
        "import sys; from vision_trt.cli.main import make_app; make_app(); print('numpy' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "False\n"


def test_a_missing_libgl_names_its_package(tmp_path):
    (tmp_path / "cv2.py").write_text("raise ImportError('libGL.so.1: cannot open shared object file')")
    for arguments in (["-m", "vision_trt", "detect", "a.png"], ["-c", "import vision_trt as vt; vt.YOLO"]):
        environment = os.environ | {"PYTHONPATH": str(tmp_path)}
        done = subprocess.run([sys.executable, *arguments], capture_output=True, text=True, env=environment)
        assert done.returncode == 1 and "apt-get install libgl1" in done.stderr.splitlines()[-1]


@pytest.mark.gpu
def test_the_main_job_on_tensorrt(cli, testdata, real_gpu, tmp_path):
    command = f"detect {testdata}/pets09/vtest.avi --model {testdata}/models/yolov8n.onnx --device {real_gpu}"
    assert cli(f"{command} -o out.mp4 -o out.jsonl")[0] == 0
    assert (
        len((tmp_path / "out.jsonl").read_text().splitlines()) == opencv_count_and_rate("out.mp4")[0] == 795
    )


def test_an_extractor_given_to_detect_is_named_as_such(cli, tmp_path):
    cv2.imwrite(str(tmp_path / "a.png"), scene())
    status, _, errors = cli(f"detect {tmp_path / 'a.png'} --model superpoint-lite")
    assert status == 1 and "as an extractor's file does" in errors
