"""Each run on two real nodes is compared, byte for byte, with a local one."""

import json
import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import cv2
import h5py
import numpy as np
import pytest

import vision_trt as vt
from tests.clips import write_clip
from tests.outputs.runs import eventually, points, records, tree
from tests.ports import closed_port
from tests.tiny_models import scene, tiny_detector
from vision_trt.cluster.run import run_on_ray
from vision_trt.runtime.cpu import core_count

pytestmark = pytest.mark.slow

SHARED = ["o.jsonl", "o.csv", "o.json"]
TARGETS = [*SHARED, "drawn/", "labels.yolo"]
SOURCES = ["a.mp4", "photos", "b.mp4"]


@pytest.fixture(autouse=True)
def _files(nodes, tmp_path, monkeypatch):
    """The cluster was started in another folder, so every relative path here is a test too."""
    monkeypatch.chdir(tmp_path)
    tiny_detector(tmp_path / "m.onnx")
    Path("photos").mkdir()
    for number in range(24):
        cv2.imwrite(f"photos/{number}.png", scene(red=(number % 3, 0), blue=(number // 12, 1)))
    for name, count in (("a.mp4", 40), ("b.mp4", 25)):
        write_clip(name, [scene(green=(number // 20, 1)) for number in range(count)])


def below(folder, targets=TARGETS):
    return [f"{folder}/{target}" for target in targets]


def contents(folder):
    return {name: Path(folder, name).read_bytes() for name in tree(folder)}


def opener(hazard=lambda frame: None, track=False):
    def open_pipeline():
        model = vt.YOLO("m.onnx", device="cpu")
        return vt.Pipeline(objects=vt.ByteTrack(model) if track else model, hazard=hazard)

    return open_pipeline


def run_locally(sources, targets, **options):
    return sum(1 for _ in opener(**options)().run(sources, outputs=below("local", targets)))


def test_the_command_gives_the_files_summary_and_status_of_a_local_run(nodes, cli):
    Path("photos/7.png").write_bytes(b"no image")

    def detect(folder, option=""):
        outputs = " ".join(f"-o {target}" for target in below(folder))
        return cli(f"detect {' '.join(SOURCES)} -m m.onnx {outputs} {option}")

    local, spread = detect("local"), detect("ray", f"--ray {nodes.address}")
    assert contents("ray") == contents("local")
    for status, out, err in (local, spread):
        assert (status, out, err.count("photos/7.png")) == (3, "", 1)
        assert err.splitlines()[-1].startswith("88 frames in ") and "1 unreadable" in err
    assert not [name for name in tree() if "/." in f"/{name}"]


def test_keypoints_gives_the_file_of_a_local_run(nodes, cli):
    cv2.imwrite("mask.png", scene() * 0 + 255)
    command = f"keypoints {' '.join(SOURCES)} -m superpoint-lite --mask mask.png"
    assert cli(f"{command} -o local.jsonl")[0] == cli(f"{command} -o ray.jsonl --ray {nodes.address}")[0] == 0
    written = Path("ray.jsonl").read_bytes()
    assert written == Path("local.jsonl").read_bytes() and b'"keypoints":[[' in written


def test_a_node_killed_in_mid_video_costs_no_result_and_repeats_none(nodes):
    doomed = nodes.second.node_id

    def stall(frame):
        import ray

        if frame.index == 10 and ray.get_runtime_context().get_node_id() == doomed:
            Path("stalled").touch()
            time.sleep(600)
        time.sleep(0.25 * (frame.index == 5))  # so that the driver holds records of the lost attempt
        deadline = time.monotonic() + 60
        while frame.index == 20 and not Path("stalled").exists() and time.monotonic() < deadline:
            time.sleep(0.01)  # the other node must not take all the work

    killer = threading.Thread(target=lambda: (eventually(Path("stalled").exists), nodes.kill_second()))
    killer.start()
    sources, targets = ["a.mp4", "b.mp4", "photos"], [*TARGETS, "mot.txt", "film.mp4"]
    try:
        count = run_on_ray(opener(stall, True), sources, outputs=below("ray", targets), address=nodes.address)
    finally:
        killer.join()
        nodes.second = nodes.add()
    assert Path("stalled").exists()
    assert count == run_locally(sources, targets, track=True) == 89
    assert contents("ray") == contents("local")


def test_an_image_that_kills_workers_is_skipped_alone_and_standard_output_stays_jsonl(nodes, capfd):
    def crash(frame):
        if frame.source == "photos/4.png":
            with Path("crashes").open("a") as file:
                file.write("x")
            os.kill(os.getpid(), signal.SIGKILL)

    errors, options = [], {"address": nodes.address}
    count = run_on_ray(
        opener(crash), "photos", outputs=[*below("ray"), "-"], on_error=errors.append, **options
    )
    assert [str(error).split(":")[0] for error in errors] == ["Skipped photos/4.png"]
    assert (count, Path("crashes").read_text()) == (23, "xxx")
    printed = [json.loads(line)["source"] for line in capfd.readouterr().out.splitlines()]
    expected = [f"photos/{number}.png" for number in range(24) if number != 4]
    assert [line["source"] for line in records("ray/o.jsonl")] == expected
    assert sorted(printed) == sorted(expected)

    assert run_on_ray(opener(), "photos", outputs=below("ray"), resume=True, **options) == 1
    run_locally("photos", TARGETS)
    assert contents("ray") == contents("local")


def test_a_terminated_command_is_resumed(nodes, cli):
    write_clip("long.mp4", [scene(red=(number % 3, 0)) for number in range(1500)])
    command = "detect photos long.mp4 -m m.onnx -o {0}/o.jsonl -o {0}/out/"
    arguments = [sys.executable, "-m", "vision_trt", *command.format("ray").split(), "--ray", nodes.address]
    with subprocess.Popen(arguments, stderr=subprocess.PIPE, text=True) as process:
        try:
            eventually(Path("ray/out/.long.mp4.unfinished").exists)
            process.terminate()
            errors = process.communicate(timeout=60)[1]
        finally:
            process.kill()
    assert (process.returncode, errors) == (128 + signal.SIGTERM, "")
    assert 0 < len(records("ray/o.jsonl")) <= 24
    assert cli(f"{command.format('ray')} --ray {nodes.address} --resume")[0] == 0
    assert cli(command.format("local"))[0] == 0
    assert contents("ray") == contents("local")


def test_each_worker_opens_one_pipeline_within_its_share_and_descriptors_reach_hdf5(nodes):
    features = points()

    def open_pipeline():
        with Path("opened").open("a") as file:
            print(core_count(), cv2.getNumThreads(), file=file)
        eventually(lambda: Path("opened").read_text().count("\n") >= 2)
        return vt.Pipeline(points=lambda frame: features, threads=lambda frame: frame.feed.threads)

    run_on_ray(
        open_pipeline, ["photos", "b.mp4"], outputs=["o.h5", "o.jsonl"], address=nodes.address, every=2
    )
    assert Path("opened").read_text() == "1 1\n" * 2
    assert [line["results"]["threads"] for line in records("o.jsonl")] == [1] * 25
    with h5py.File("o.h5") as file:
        assert (len(file["photos"]), len(file["b.mp4"])) == (12, 13)
        np.testing.assert_array_equal(file["b.mp4/000024/descriptors"], features.descriptors.T)


def test_a_model_that_cannot_load_fails_with_its_own_message_and_replaces_nothing(nodes, cli):
    Path("m.onnx").write_bytes(b"no model")
    Path("o.jsonl").write_text("mine")
    command = "detect photos -m m.onnx -o o.jsonl --overwrite"
    status, _, message = cli(f"{command} --ray {nodes.address}")
    assert (status, "", message) == cli(command)
    assert (status, Path("o.jsonl").read_text()) == (1, "mine")


def test_what_ray_cannot_do_is_refused(nodes, cli):
    model = vt.YOLO("m.onnx", device="cpu")
    with closed_port() as port:
        for open_pipeline, sources, address, message in [
            (opener(), f"rtsp://127.0.0.1:{port}/a", nodes.address, "Ray spreads files, and rtsp"),
            (opener(), scene(), nodes.address, "Ray spreads files, and arrays"),
            (vt.Pipeline(objects=model), "photos", nodes.address, "give a function"),
            (lambda: vt.Pipeline(objects=model), "photos", nodes.address, "Open the models inside"),
            (opener(), "photos", f"127.0.0.1:{port}", "Cannot join .*refused"),
            (opener(), "photos", "", "give host:port"),
        ]:
            with pytest.raises(vt.InputError, match=message):
                run_on_ray(open_pipeline, sources, outputs="o.jsonl", address=address)
    assert "leave out --show" in cli(f"detect photos -m m.onnx --show --ray {nodes.address}")[2]
    assert not Path("o.jsonl").exists()


def test_each_gpu_gets_one_worker(nodes):
    """Ray counts and hands out GPUs that are only declared."""

    def open_pipeline():
        Path(f"gpu-{os.environ['CUDA_VISIBLE_DEVICES']}").touch(exist_ok=False)
        eventually(lambda: len(list(Path().glob("gpu-*"))) == 2)
        return vt.Pipeline()

    node = nodes.add(num_gpus=2)
    try:
        assert run_on_ray(open_pipeline, "photos", outputs="o.jsonl", address=nodes.address) == 24
    finally:
        nodes.cluster.remove_node(node, allow_graceful=False)
    assert sorted(path.name for path in Path().glob("gpu-*")) == ["gpu-0", "gpu-1"]
