"""The real command, stopped in every way."""

import json
import signal
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import cv2
import h5py
import pytest

from tests.clips import read_clip, write_clip
from tests.outputs.runs import eventually, make, points, records, run, tree
from tests.tiny_models import scene, tiny_detector

pytestmark = pytest.mark.slow

LONG = 1500  # frames: more than a pipe and the queues hold, so a run whose stdout is not read cannot end
FILES = ["-o", "o.jsonl", "-o", "o.json", "-o", "o.csv", "-o", "out/", "-o", "mot.txt"]
MAIN = "from vision_trt.cli.main import main; main()"
# A test run in the background inherits an ignored SIGINT.
SETUP = "import resource, signal; signal.signal(signal.SIGINT, signal.default_int_handler)"


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("inputs")
    tiny_detector(folder / "model.onnx")
    for name, count in (("short.mp4", 5), ("long.mp4", LONG)):
        write_clip(folder / name, [scene(red=(number % 3, number % 2)) for number in range(count)])
    return [folder / "short.mp4", folder / "long.mp4", "--model", folder / "model.onnx"]


@contextmanager
def python(code, *arguments, max_file_bytes=None):
    limit = f"resource.setrlimit(resource.RLIMIT_FSIZE, ({max_file_bytes},) * 2)" if max_file_bytes else ""
    root = f"import sys; sys.path.insert(0, {str(Path(__file__).parents[2])!r})"
    command = [sys.executable, "-B", "-c", "\n".join([SETUP, root, limit, code]), *arguments]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        try:
            yield process
        finally:
            process.kill()


def detect(*arguments, **options):
    return python(MAIN, "detect", *arguments, "--device", "cpu", **options)


def wait_until_midway(process):
    """The short video is finished, and the long one is under way."""
    for _ in range(250):
        assert process.stdout.readline(), process.stderr.read()
    eventually(lambda: "short.mp4" in Path(".o.jsonl.unfinished").read_text())
    eventually(lambda: Path("out/short.mp4").exists() and not Path("out/.short.mp4.unfinished").exists())


def playable_frames(path):
    """As a player does, it stops at a packet that was cut."""
    return sum(iter(cv2.VideoCapture(path).grab, False))


def frames_in_jsonl(name):
    return [line["frame"] for line in records("o.jsonl") if line["source"].endswith(name)]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_after_a_signal_the_video_plays_and_every_line_is_whole(inputs, number):
    with detect(*inputs, *FILES, "-o", "-") as process:
        wait_until_midway(process)
        process.send_signal(number)
        errors = process.communicate(timeout=60)[1]
    assert (process.returncode, "Traceback" in errors) == (128 + number, False)
    frames = frames_in_jsonl("long.mp4")
    assert frames == list(range(len(frames))) and 245 <= len(frames) < LONG
    assert len(frames) - len(read_clip("out/long.mp4")) in (0, 1)
    assert json.loads(Path("o.json").read_text())[-1]["frame"] >= len(frames) - 2


def test_after_a_kill_the_outputs_can_be_read_and_resumed(inputs):
    with detect(*inputs, *FILES, "-o", "-") as process:
        wait_until_midway(process)
        process.kill()
    assert Path("o.jsonl").read_text().count("\n") >= 200
    assert playable_frames("out/long.mp4") >= 100
    finished_at = Path("out/short.mp4").stat().st_mtime_ns
    with detect(*inputs, *FILES, "--resume", "--confidence", "0.5") as process:
        assert "begun with confidence 0.25, not 0.5" in process.communicate(timeout=60)[1]
    with detect(*inputs, *FILES, "--resume") as process:
        assert process.wait(120) == 0, process.stderr.read()
    assert Path("out/short.mp4").stat().st_mtime_ns == finished_at
    assert (frames_in_jsonl("short.mp4"), frames_in_jsonl("long.mp4")) == (list(range(5)), list(range(LONG)))
    assert len(read_clip("out/long.mp4")) == LONG
    count = sum(len(line["detections"]) for line in records("o.jsonl"))
    assert (
        len(json.loads(Path("o.json").read_text()))
        == Path("o.csv").read_bytes().count(b"\n") - 1
        == count
        > 0
    )
    assert tree() == [
        "mot/long.txt",
        "mot/short.txt",
        "o.csv",
        "o.json",
        "o.jsonl",
        "out/long.mp4",
        "out/short.mp4",
    ]


@pytest.mark.parametrize(
    ("target", "room", "read"),
    [
        ("o.jsonl", 100_000, records),
        ("o.json", 100_000, lambda path: json.loads(Path(path).read_text())),
        ("o.mp4", 20_000, playable_frames),
    ],
)
def test_a_full_disk_is_one_line_of_error_and_leaves_whole_records(inputs, target, room, read):
    with detect(*inputs[1:], "-o", target, max_file_bytes=room) as process:
        errors = process.communicate(timeout=60)[1]
    assert (process.returncode, errors.count("\n")) == (1, 1)
    assert f"Cannot write {target}: File too large" in errors
    assert read(target)


def test_a_closed_pipe_is_one_line_of_error(inputs):
    with detect(*inputs) as process:
        assert json.loads(process.stdout.readline())["frame"] == 0
        process.stdout.close()
        assert process.wait(60) == 1
        assert process.stderr.read() == "Error: Cannot write standard output: its reader closed the pipe.\n"


def test_a_full_disk_leaves_hdf5_readable_and_resumable():
    sources, results = make(*(f"{number}.png" for number in range(30))), {"points": points()}
    run(sources[:2], "o.h5", results)
    code = f"from tests.outputs.runs import *; run({sources}, 'o.h5', dict(p=points()), resume=True)"
    with python(code, max_file_bytes=30_000) as process:
        assert "OutputError: Cannot write o.h5: File too large" in process.communicate(timeout=60)[1]
    assert process.returncode == 1
    assert not set(run(sources, "o.h5", results, resume=True)) & set(sources[:2])
    with h5py.File("o.h5") as file:
        assert [file[name]["scores"][0] for name in sources] == [0.5] * 30
