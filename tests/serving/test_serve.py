"""The life of `vision-trt serve`: its flags, its recovery and its end."""

import json
import os
import re
import shlex
import signal
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from typer.testing import CliRunner

import vision_trt as vt
from tests.devices import need
from tests.ports import free_ports
from tests.serving.servers import assert_same, command_line, encoded, image_input, noise, serving, wait_for
from vision_trt.cli.main import make_app
from vision_trt.serving.config import Scheduling
from vision_trt.serving.repository import export_models

STUB = "triton_python_backend_stub"
# The flags of a public address, on a socket that stays on loopback.
AS_IF_PUBLIC = (
    "-c",
    "from vision_trt.serving.settings import Settings; Settings.is_public = True;"
    "from vision_trt.cli.main import main; main()",
)


def small_model(small, instances=1):
    return "--model", f"small={small}", "--device", "cpu", "--instances", instances


def traces_of(served):
    """A function that lists what is left of the server's processes, shared memory and folders."""
    pids = served.descendants()
    regions = {
        name for pid in pids for name in re.findall(r"/dev/shm/\S+", Path(f"/proc/{pid}/maps").read_text())
    }
    folders = re.findall(r"--model-repository=([^\0]*)/model-repository", command_line(pids[0]))
    folders.append(Path(folders[0], "model-repository").resolve())
    assert len(pids) > 1 and regions
    return lambda: [*filter(command_line, pids), *filter(os.path.exists, [*regions, *folders])]


def listeners(pids):
    inodes = {
        re.sub(r"\D", "", str(fd.readlink())) for pid in pids for fd in Path(f"/proc/{pid}/fd").iterdir()
    }
    rows = [
        line.split()
        for name in ("tcp", "tcp6")
        for file in Path("/proc/net").glob(name)
        for line in file.read_text().splitlines()
    ]
    return [row[1].partition(":")[0] for row in rows if row[3] == "0A" and row[9] in inodes]


@pytest.mark.slow
def test_32_clients_lose_nothing_to_damaged_images_or_a_killed_model_process(triton, small, local, tmp_path):
    files = [encoded(noise(seed)) for seed in range(20)]
    expected = local([noise(seed) for seed in range(20)], max_detections=10)

    def client(number):
        good = bad = 0
        with vt.TritonModel(
            served.grpc_url if number % 2 else served.url, "small", max_detections=10
        ) as model:
            connected.append(number)
            while time.monotonic() < end:
                if (index := (number + good + bad) % 20) == 0:
                    with pytest.raises(vt.SourceError, match="damaged"):
                        model(files[0][:300])
                    bad += 1
                else:
                    assert_same(model(files[index]), expected[index])
                    good += 1
        return good, bad

    with serving(tmp_path, *small_model(small, instances=2)) as served, ThreadPoolExecutor(32) as clients:
        end, connected = time.monotonic() + 30, []
        results = clients.map(client, range(32))
        wait_for(lambda: len(connected) == 32 and served.counter("vision_trt_images_total") > 500)
        first = served.descendants(STUB)
        os.kill(first[0], signal.SIGKILL)
        good, bad = np.sum(list(results), axis=0)
        assert bad > 20 and served.counter("vision_trt_images_total") >= good
        assert len(served.descendants(STUB)) == 2
        assert served.log.read_text().count("has died") == 1 and not any(map(command_line, first))


@pytest.mark.slow
def test_a_full_queue_refuses_and_sigterm_drains_it_and_leaves_nothing(triton, small, local, tmp_path):
    http = need("tritonclient.http")
    flags = "--max-queue", 2, "--max-delay-ms", 2500, "--log-format", "ISO8601", "--verbose"
    with serving(tmp_path, *small_model(small), *flags) as served:
        left = traces_of(served)
        assert set(listeners([served.process.pid, *served.descendants()])) <= {
            "0100007F",
            "0000000000000000FFFF00000100007F",
        }
        with served.http(concurrency=3) as client:
            pending = [client.async_infer("small", image_input(http, encoded(noise(1)))) for _ in range(3)]
            with pytest.raises(http.InferenceServerException, match="maximum queue size"):
                pending.pop().get_result()
            served.process.terminate()
            for request in pending:
                assert np.array_equal(request.get_result().as_numpy("BOXES")[0], local(noise(1)).xyxy)
            assert served.process.wait(25) == 0  # an idle connection does not hold it for the whole grace

    assert left() == []
    assert re.search(r"^\d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ I ", served.log.read_text(), re.M)


@pytest.mark.slow
def test_explicit_control_loads_unloads_and_recovers(triton, small, local, tmp_path):
    with serving(tmp_path, *small_model(small), f"--model=other={small}", "--control", "explicit") as served:
        with served.http() as client:
            client.unload_model("small")
            client.unload_model("other")
            wait_for(lambda: not client.is_model_ready("small") and not served.descendants(STUB))
            client.load_model("small")
        with vt.TritonModel(served.url, "small") as model:
            for victim in (STUB, "bin/tritonserver"):
                os.kill(served.descendants(victim)[0], signal.SIGKILL)
                assert_same(model(noise(1)), local(noise(1)))
                if victim == STUB:
                    wait_for(lambda: "Ready again" in served.log.read_text())
                    assert len(served.descendants(STUB)) == 1  # the other stays unloaded
        left = traces_of(served)
        served.process.send_signal(signal.SIGINT)
        assert served.process.wait() == 0
    assert left() == []


@pytest.mark.slow
def test_a_public_server_keeps_loading_and_shared_memory_closed_and_writes_its_trace(
    triton, small, local, tmp_path, monkeypatch
):
    """This one is found on the PATH."""
    http, grpc = need("tritonclient.http"), need("tritonclient.grpc")
    program = tmp_path / "tritonserver"
    command = [
        "env",
        *map("=".join, triton.environment.items()),
        triton.program,
        f"--backend-directory={triton.backends}",
    ]
    program.write_text(f'#!/bin/sh\necho from the PATH\nexec {shlex.join(map(str, command))} "$@"\n')
    program.chmod(0o700)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("VISION_TRT_ADMIN_KEY", "sesame")
    trace = tmp_path / "my trace.json"
    flags = "--control", "explicit", "--trace", trace, "--trace-every", 1
    with serving(tmp_path, *small_model(small), *flags, program=AS_IF_PUBLIC) as served:
        assert "from the PATH" in served.log.read_text()
        with served.http() as web, grpc.InferenceServerClient(f"127.0.0.1:{served.port + 1}") as rpc:
            for client in (web, rpc):
                for method, arguments in [
                    (client.load_model, ["small"]),
                    (client.unload_model, ["small"]),
                    (client.register_system_shared_memory, ["region", "/vision_trt_test", 8]),
                    (client.get_log_settings, []),
                ]:
                    with pytest.raises(http.InferenceServerException, match="restricted"):
                        method(*arguments)
            web.load_model("small", headers={"admin-key": "sesame"})
            assert (
                len(rpc.get_model_repository_index({"triton-grpc-protocol-admin-key": "sesame"}).models) == 1
            )
        with vt.TritonModel(served.url, "small") as model:
            assert_same(model(noise(1), request_id="mine"), local(noise(1)))
    assert any(entry.get("request_id") == "mine" for entry in json.loads(trace.read_text()))


@pytest.mark.slow
def test_a_model_that_cannot_load_ends_the_command(triton, small, tmp_path):
    (version,) = export_models({"small": small}, tmp_path / "models", Scheduling(instances=1))
    (version / "network.weights").write_bytes(b"\0" * 100)
    with (
        pytest.raises(AssertionError, match=r"(?s)has 100 bytes.*Error: Triton"),
        serving(tmp_path, "--repository", tmp_path / "models"),
    ):
        pass


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("", "Give a model"),
        ("model.onnx", "--model NAME=model.onnx"),
        ("--model a=x.onnx --model a=y.onnx", "Two models"),
        ("--model a=x.onnx", "no model file x.onnx"),
        ("--repository .", "holds no model"),
        ("--repository . --batch 4", "--batch does not go with --repository"),
        ("--control none", "poll or explicit"),
        ("--host 0.0.0.0 --control explicit", "VISION_TRT_ADMIN_KEY"),
        ("--trace mine.json", "mine.json exists"),
        ("--port 65535", "port is 65535"),
    ],
)
def test_mistakes_are_refused_before_anything_starts(tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("VISION_TRT_ADMIN_KEY", raising=False)
    Path("mine.json").touch()
    with pytest.raises(vt.VisionError, match=message):
        CliRunner().invoke(
            make_app(), ["serve", f"--port={free_ports(3)}", *arguments.split()], catch_exceptions=False
        )


def test_a_port_in_use_is_named():
    port = free_ports(3)
    with (
        socket.create_server(("127.0.0.1", port + 1)),
        pytest.raises(vt.InputError, match=f"{port + 1}.*in use"),
    ):
        CliRunner().invoke(make_app(), ["serve", f"--port={port}"], catch_exceptions=False)
