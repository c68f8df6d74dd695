import json

import numpy as np
import onnx
import pytest
from typer.testing import CliRunner

import vision_trt as vt
from tests.devices import need
from tests.serving.servers import assert_same, noise
from vision_trt.cli.main import make_app
from vision_trt.models.darknet.graph import load_darknet
from vision_trt.serving import installation
from vision_trt.serving.config import Scheduling
from vision_trt.serving.manifest import Manifest
from vision_trt.serving.repository import export_models


def config_of(folder):
    """As Triton's own schema reads it."""
    config = need("tritonclient.grpc.model_config_pb2").ModelConfig()
    return need("google.protobuf.text_format").Parse((folder / "config.pbtxt").read_text(), config)


def files_in(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_the_command_writes_the_scheduling_that_was_asked_for(small, tmp_path):
    flags = (
        "--batch 4 --instances 3 --max-delay-ms 1.5 --max-queue 9 --timeout-seconds 2 --device cuda:1,cuda:2"
    )
    models = [f"--model={small}", "--model=points=superpoint-lite", "--max-keypoints=50"]
    CliRunner().invoke(
        make_app(), ["triton", "export", str(tmp_path), *models, *flags.split()], catch_exceptions=False
    )
    config = config_of(tmp_path / "model")
    (group,), batching = config.instance_group, config.dynamic_batching
    assert (config.backend, config.max_batch_size, group.count, group.gpus) == ("python", 4, 3, [1, 2])
    assert (batching.max_queue_delay_microseconds, batching.priority_levels) == (1500, 3)
    queue = batching.default_queue_policy
    assert (queue.max_queue_size, queue.default_timeout_microseconds) == (9, 2_000_000)
    assert [output.name for output in config_of(tmp_path / "points").output][:3] == [
        "KEYPOINTS",
        "SCORES",
        "DESCRIPTORS",
    ]
    assert Manifest.read(tmp_path / "points/1").options["max_keypoints"] == 50


@pytest.mark.parametrize(("device", "count"), [("cpu", 1), ("cuda:0", 2)])
def test_processes_do_not_fight_over_a_cpus_cores(small, tmp_path, device, count):
    export_models({"m": small}, tmp_path, device=device)
    assert config_of(tmp_path / "m").instance_group[0].count == count


def test_a_version_stands_alone_and_users_text_stays_data(small, local, tmp_path):
    source = tmp_path / 'a "b" \'); import os #.onnx'
    onnx.save(load_darknet(small), source, save_as_external_data=True, location="m.data", size_threshold=200)
    (version,) = export_models({"m": source}, tmp_path / "models")
    (tmp_path / "m.data").unlink()
    files, manifest = files_in(version.parent), Manifest.read(version)
    assert not any(
        text in files[name] for name in ("config.pbtxt", "1/model.py") for text in (b"import os", b"cat")
    )
    assert not any(bytes(tmp_path) in content for content in files.values())
    with vt.YOLO(version / manifest.file, device="cpu", **manifest.options) as detector:
        assert_same(detector(noise(1)), local(noise(1)))


@pytest.mark.parametrize("name", ["", "../up", "a b", 'a"', "$(x)", ".hidden", "*", "a\n"])
def test_a_name_that_triton_would_misread_is_refused(small, tmp_path, name):
    with pytest.raises(vt.InputError, match="NAME=PATH"):
        export_models({name: small}, tmp_path / "models")
    assert not list(tmp_path.iterdir())


def test_exporting_again_adds_a_version_and_loses_nothing(small, tmp_path):
    assert [export_models({"m": small}, tmp_path)[0].name for _ in range(2)] == ["1", "2"]
    before = files_in(tmp_path)
    with pytest.raises(vt.OutputError, match="--overwrite"):
        export_models({"other": small, "m": small}, tmp_path, Scheduling(batch=2))
    with pytest.raises(vt.ModelError):
        export_models({"other": small, "m": small.with_suffix(".names")}, tmp_path)
    assert files_in(tmp_path) == before
    assert export_models({"m": small}, tmp_path, Scheduling(batch=2), overwrite=True)[0].name == "3"
    assert config_of(tmp_path / "m").max_batch_size == 2


def test_a_newer_format_is_named_as_such(tmp_path):
    (tmp_path / "model.json").write_text(json.dumps({"version": 2}))
    with pytest.raises(vt.ModelError, match="newer vision_trt"):
        Manifest.read(tmp_path)


@pytest.mark.parametrize("family", ["detector", "extractor"])
def test_the_fused_graph_fits_its_config(small, tmp_path, family):
    model = small if family == "detector" else "superpoint-lite"
    (version,) = export_models({"m": model}, tmp_path, backend="onnxruntime")
    config, api = config_of(version.parent), need("tritonclient.grpc.model_config_pb2")

    def numpy_type(tensor):
        return need("tritonclient.utils").triton_to_np_dtype(api.DataType.Name(tensor.data_type)[5:])

    inputs = {
        x.name: np.ones([2, *(64 if side < 0 else side for side in x.dims)], numpy_type(x))
        for x in config.input
    }
    with vt.Engine(version / "model.onnx", device="cpu") as engine:
        outputs = engine(inputs)
    assert config.max_batch_size == 8 and outputs.keys() == {y.name for y in config.output}
    for y in config.output:
        assert outputs[y.name].dtype == numpy_type(y)
        assert all(side in (-1, real) for side, real in zip([2, *y.dims], outputs[y.name].shape, strict=True))


def test_a_plan_is_written_with_its_profiles(small, tmp_path, double):
    (version,) = export_models({"m": small}, tmp_path, backend="tensorrt")
    assert config_of(version.parent).instance_group[0].profile == ["0", "1"]
    with vt.Engine(version / "model.plan") as engine:
        assert [profile["image_bgr"].max[0] for profile in engine.profiles] == [1, 8]


def test_a_failed_set_up_leaves_nothing_and_says_why(triton, tmp_path, monkeypatch):
    python = tmp_path / "python"
    python.write_text('#!/bin/sh\nmkdir -p "$3"\necho ensurepip is not available\nexit 1\n')
    python.chmod(0o700)
    monkeypatch.setattr("sys.executable", str(python))
    with pytest.raises(vt.MissingDependencyError, match="ensurepip is not available"):
        installation.private_triton(tmp_path / "triton")
    assert {path.name for path in (tmp_path / "triton").iterdir()} <= {"lock"}
    assert (tmp_path / "triton").stat().st_mode & 0o777 == 0o700
