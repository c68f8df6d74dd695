"""One real server, as plain clients and as `TritonModel` see it."""

import json
import subprocess
import sys
from concurrent.futures import wait
from multiprocessing.shared_memory import SharedMemory

import cv2
import numpy as np
import pytest

import vision_trt as vt
from tests.conftest import TESTDATA
from tests.devices import need
from tests.ports import closed_port
from tests.serving.servers import assert_same, encoded, image_input, noise, serving, wait_for
from vision_trt.serving.config import Scheduling
from vision_trt.serving.repository import export_models
from vision_trt.stages import BatchModel

pytestmark = pytest.mark.slow
REAL = {"seg": "models/yolo26n-seg.onnx", "pose": "models/yolo11n-pose.onnx"}


@pytest.fixture(scope="module")
def server(triton, small, tmp_path_factory):
    folder = tmp_path_factory.mktemp("served")
    real = {name: TESTDATA / file for name, file in REAL.items() if TESTDATA.is_dir()}
    for models, scheduling in [
        ({"small": small, **real}, Scheduling(instances=1, max_pixels=3_000_000)),
        ({"points": "superpoint-lite"}, Scheduling(instances=1, batch=1)),
        ({"pairs": small}, Scheduling(instances=1, batch=2, max_delay_ms=20_000)),
    ]:
        export_models(models, folder / "written", scheduling, device="cpu")
    repository = (folder / "written").rename(folder / 'moved "here" $x')
    with serving(folder, "--repository", repository) as served:
        served.repository = repository
        yield served


@pytest.fixture
def http():
    return need("tritonclient.http")


@pytest.fixture(params=["http", "grpc"])
def url(request, server):
    return server.url if request.param == "http" else server.grpc_url


def test_two_plain_requests_run_as_one_batch_and_give_the_local_results(server, http, local):
    images = [noise(1), noise(2, 90, 70)]
    with server.http(concurrency=2) as client:
        before = client.get_inference_statistics("pairs")["model_stats"][0]
        pending = [client.async_infer("pairs", image_input(http, encoded(image))) for image in images]
        results = [request.get_result() for request in pending]

        def counted():
            now = client.get_inference_statistics("pairs")["model_stats"][0]
            counts = [now[name] - before[name] for name in ("inference_count", "execution_count")]
            return all(counts) and counts

        assert wait_for(counted) == [2, 1]
    for result, found in zip(results, local(images), strict=True):
        assert len(found) > 5
        assert np.array_equal(result.as_numpy("BOXES")[0], found.xyxy)
        assert np.array_equal(result.as_numpy("SCORES")[0], found.confidence)
        assert np.array_equal(result.as_numpy("CLASS_IDS")[0], found.class_id)


def test_batch_mates_keep_their_own_parameters(server, http, local):
    wishes = [{"confidence": 0.3, "classes": "cat"}, {"max_detections": 3, "iou": "0.1"}]
    with server.http(concurrency=2) as client:
        pending = [
            client.async_infer("pairs", image_input(http, encoded(noise(1))), parameters=p) for p in wishes
        ]
        first, second = (request.get_result().as_numpy("BOXES")[0] for request in pending)
    assert np.array_equal(first, local(noise(1), confidence=0.3, classes=["cat"]).xyxy)
    assert np.array_equal(second, local(noise(1), max_detections=3, iou=0.1).xyxy)


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("cut", "damaged"),
        ("empty", "not an image"),
        ("path", "not an image"),
        ("address", "not an image"),
        ("huge", "9000x9000.*at most"),
        ("threshold", "confidence is 7"),
        ("word", "masks is 'no'"),
        ("mask path", "no parameter 'mask'"),
    ],
)
def test_a_bad_request_fails_alone(server, http, local, tmp_path, fault, message):
    good, path = encoded(noise(1)), tmp_path / "good.png"
    path.write_bytes(good)
    data = {
        "cut": good[:500],
        "empty": b"",
        "path": bytes(path),
        "address": f"http://{server.url}/v2".encode(),
    }
    if fault == "huge":
        data[fault] = encoded(np.zeros((9000, 9000), np.uint8))
    parameters = {"threshold": {"confidence": 7}, "word": {"masks": "no"}, "mask path": {"mask": f'"{path}"'}}
    errors = server.counter("vision_trt_errors_total", model="pairs")
    with server.http(concurrency=2) as client:
        bad = client.async_infer(
            "pairs", image_input(http, data.get(fault, good)), parameters=parameters.get(fault)
        )
        mate = client.async_infer("pairs", image_input(http, good))
        with pytest.raises(http.InferenceServerException, match=rf"\[400\].*{message}"):
            bad.get_result()
        assert np.array_equal(mate.get_result().as_numpy("BOXES")[0], local(noise(1)).xyxy)
    assert server.counter("vision_trt_errors_total", model="pairs") == errors + 1


def test_two_images_in_one_request_are_refused(server, http):
    with server.http() as client, pytest.raises(http.InferenceServerException, match="send one in each"):
        client.infer("small", image_input(http, encoded(noise(1)), encoded(noise(2))))


def test_health_metadata_index_and_request_ids(server, http):
    with server.http() as client:
        assert client.is_server_live() and client.is_server_ready() and client.is_model_ready("small")
        outputs = {
            output["name"]: output["shape"] for output in client.get_model_metadata("small")["outputs"]
        }
        assert outputs.keys() == {"BOXES", "SCORES", "CLASS_IDS", "IMAGE_SIZE", "ABOUT"}
        assert outputs["BOXES"] == [-1, -1, 4]
        assert {"name": "points", "version": "1", "state": "READY"} in client.get_model_repository_index()
        result = client.infer("small", image_input(http, encoded(noise(1))), request_id="frame 7")
        assert result.get_response()["id"] == "frame 7"
        with pytest.raises(http.InferenceServerException, match="not allowed"):
            client.load_model("small")  # it could bring code along, so it needs --control explicit


def test_an_image_can_come_through_shared_memory(server, http, local):
    image, memory = noise(3), SharedMemory(create=True, size=noise(3).nbytes)
    memory.buf[:] = image.tobytes()
    try:
        with server.http() as client:
            client.register_system_shared_memory("image", f"/{memory.name}", image.nbytes)
            pixels = http.InferInput("PIXELS", [1, *image.shape], "UINT8").set_shared_memory(
                "image", image.nbytes
            )
            assert np.array_equal(client.infer("small", [pixels]).as_numpy("BOXES")[0], local(image).xyxy)
            client.unregister_system_shared_memory("image")
    finally:
        memory.close()
        memory.unlink()


def test_our_counters_reach_prometheus(server):
    def counts():
        return np.array(
            [server.counter(f"vision_trt_{n}_total", model="small") for n in ("images", "detections")]
        )

    before = counts()
    with vt.TritonModel(server.url, "small") as model:
        results = model([noise(1), noise(2), noise(3)])
    assert (counts() - before).tolist() == [3, sum(map(len, results))]
    for stage in ("decode", "prepare", "engine", "finish", "respond"):
        assert server.counter("vision_trt_stage_seconds_total", model="small", stage=stage) > 0


def test_an_urgent_request_overtakes_and_an_impatient_one_gives_up(server):
    image, order = noise(1, 720, 960), []
    with vt.TritonModel(server.url, "points", streams=16) as model:
        idle = [model.submit(image, priority=3) for _ in range(12)]
        for future in idle:
            future.add_done_callback(order.append)
        wait_for(lambda: server.counter("nv_inference_pending_request_count", model="points") >= 6)
        impatient = model.submit(image, priority=3, queue_seconds=0.001)
        model(image, priority=1)
        assert len(order) < 11
        with pytest.raises(vt.ModelError, match="waited too long"):
            impatient.result()
        wait(idle)


def test_the_client_gives_the_local_results_for_every_kind_of_input(url, local, tmp_path):
    path = tmp_path / "a.jpg"
    cv2.imwrite(str(path), noise(1))
    images = [path, noise(2, 700, 500), noise(3, 9, 11), noise(4)[..., 0], noise(5)[::-1, ::2]]
    with vt.TritonModel(url, "small") as model:
        assert isinstance(model, BatchModel)
        assert (model.names, model.confidence) == (local.names, 0.25)
        for served, found in zip(model(images), local(images), strict=True):
            assert_same(served, found)
        assert_same(model.submit(path.read_bytes()).result(), local(path))
        assert_same(model(np.stack([noise(1), noise(2)]))[1], local(noise(2)))
        score = (
            float(local(noise(1)).confidence[4]) - 1e-7
        )  # which six decimals would not tell from the score
        for options in (
            {"confidence": score},
            {"confidence": 1},
            {"classes": {local.names[1]}},
            {"classes": np.arange(1)},
        ):
            assert_same(model(noise(1), **options), local(noise(1), **options))


def test_defaults_yield_to_a_calls_options(server, local):
    with vt.TritonModel.from_address(
        f"triton+{server.grpc_url}/small", confidence=0.3, classes=["cat"], iou=None
    ) as model:
        assert model.confidence == 0.3
        assert_same(model(noise(1)), local(noise(1), confidence=0.3, classes=["cat"]))
        assert_same(model(noise(1), confidence=0.1), local(noise(1), confidence=0.1, classes=["cat"]))


def test_the_client_raises_the_local_errors(url, tmp_path):
    (tmp_path / "cut.png").write_bytes(encoded(noise(1))[:500])
    with vt.TritonModel(url, "small") as model:
        for image, options, kind, message in [
            (tmp_path / "cut.png", {}, vt.SourceError, r"cut\.png.*damaged"),
            (tmp_path / "none.png", {}, vt.SourceError, r"none\.png"),
            (np.zeros((2000, 2000), np.uint8), {}, vt.SourceError, "at most 3,000,000 pixels"),
            (noise(1), {"classes": ["bird"]}, vt.InputError, "no class 'bird'"),
            (noise(1), {"timeout": 3}, vt.InputError, "queue_seconds"),
            (noise(1), {"priority": 9}, vt.InputError, "priority is 9"),
        ]:
            with pytest.raises(kind, match=message):
                model(image, **options)
    with pytest.raises(vt.InputError, match="closed"):
        model(noise(1))
    with pytest.raises(vt.InputError, match="confidence is 2"):
        vt.TritonModel(url, "small", confidence=2)
    with pytest.raises(vt.ModelError, match="unknown model"):
        vt.TritonModel(url, "absent")


@pytest.mark.parametrize("scheme", ["triton", "triton+grpc"])
def test_an_absent_server_is_reported_at_once(http, scheme):
    with closed_port() as port, pytest.raises(vt.ModelError, match=rf"127\.0\.0\.1:{port}.*vision-trt serve"):
        vt.TritonModel.from_address(f"{scheme}://127.0.0.1:{port}/small")


@pytest.mark.parametrize(
    "address", ["triton://127.0.0.1", "triton+ftp://127.0.0.1/a", "triton://me:secret@127.0.0.1/a"]
)
def test_a_malformed_address_is_refused(address):
    with pytest.raises(vt.InputError, match="host:port") as caught:
        vt.TritonModel.from_address(address)
    assert "secret" not in str(caught.value)


@pytest.mark.parametrize("name", REAL)
def test_masks_and_poses_arrive_whole(server, testdata, name):
    images = [testdata / "images/bus.jpg", cv2.imread(str(testdata / "images/zidane.jpg")), noise(1) * 0]
    with vt.TritonModel(server.url, name) as model, vt.YOLO(testdata / REAL[name], device="cpu") as detector:
        results = model(images)
        assert [len(found) > 1 for found in results] == [True, True, False]
        for served, found in zip(results, detector(images), strict=True):
            assert_same(served, found)
        assert model(images[0], masks=False).masks is None


def test_keypoints_are_the_local_ones(url):
    image, mask = cv2.GaussianBlur(noise(1, 120, 160), (0, 0), 1), np.tri(120, 160, dtype=bool)
    with vt.TritonModel(url, "points") as model, vt.SuperPoint("superpoint-lite", device="cpu") as extractor:
        assert len(model(image)) > 20
        for options in ({}, {"max_keypoints": 7}, {"threshold": 1}, {"mask": mask}):
            assert_same(model(image, **options), extractor(image, **options))


def test_tracking_a_video_through_the_server_gives_the_local_file(server, small, testdata, tmp_path):
    def lines(model):
        command = [
            "detect",
            next((testdata / "video").glob("*.mp4")),
            "--end",
            "1",
            "--track",
            "--classes",
            "cat",
        ]
        program = [sys.executable, "-m", "vision_trt", *command, "--device", "cpu", "--model", model]
        return [json.loads(line) for line in subprocess.check_output(program).splitlines()]

    served = lines(f"triton://{server.url}/small")
    assert served == lines(small)
    assert served[-1]["detections"][0]["track_id"] > 0


def test_a_new_version_takes_over_with_its_own_classes_and_size(server, small, tmp_path):
    wider = tmp_path / "wider.cfg"
    wider.write_text(small.read_text().replace("width=24", "width=48"))
    wider.with_suffix(".weights").write_bytes(small.with_suffix(".weights").read_bytes())
    with server.http() as client:
        export_models({"changing": small}, server.repository, Scheduling(instances=1), device="cpu")
        wait_for(lambda: client.is_model_ready("changing"))
        with (
            vt.TritonModel(server.url, "changing") as model,
            vt.YOLO(wider, names=["a", "b"], device="cpu") as new,
        ):
            export_models(
                {"changing": wider},
                server.repository,
                Scheduling(instances=1),
                device="cpu",
                names=["a", "b"],
            )
            wait_for(lambda: client.is_model_ready("changing", "2"))
            assert_same(model(noise(1)), new(noise(1)))
            assert model.names == ("a", "b")
