import hashlib
import os
import subprocess
import sys
import threading
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from typer.testing import CliRunner

from tests.ports import closed_port
from vision_trt.cli.main import make_app
from vision_trt.errors import ModelError
from vision_trt.models import zoo
from vision_trt.models.zoo import resolve_model
from vision_trt.runtime.cache import CacheEntry
from vision_trt.runtime.network import Network

CONTENT = bytes(range(256)) * 1000


class Files(BaseHTTPRequestHandler):
    """Serves `files` with the headers of a release page and of the Hugging Face hub."""

    def do_HEAD(self):
        self.server.requests.append((self.command, self.path))
        body = self.server.files.get(self.path, b"")
        self.send_response(200 if body else 404)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("ETag", f'"{hashlib.sha256(body).hexdigest()}"')
        self.send_header("X-Repo-Commit", "a" * 40)
        self.end_headers()
        return body

    def do_GET(self):
        self.wfile.write(self.do_HEAD()[: self.server.cut_at])

    def log_message(self, *arguments):
        pass


def publish_at(monkeypatch, url):
    for name, entry in zoo.ZOO.items():
        if entry.folder_url:
            moved = replace(entry, folder_url=url, sha256=hashlib.sha256(CONTENT).hexdigest())
            monkeypatch.setitem(zoo.ZOO, name, moved)
    monkeypatch.setenv("HF_ENDPOINT", url)


@pytest.fixture(autouse=True)
def server(monkeypatch, tmp_path):
    """Every address leads here."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Files) as server:
        server.files, server.requests, server.cut_at = {"/yolox_s.onnx": CONTENT}, [], None
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        publish_at(monkeypatch, f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("VISION_TRT_CACHE", str(tmp_path / "cache"))
        monkeypatch.setenv("HF_HOME", str(tmp_path / "hub"))
        monkeypatch.setenv("HF_HUB_DISABLE_TELEMETRY", "1")
        for name in ("HF_TOKEN", "HF_HUB_OFFLINE"):
            monkeypatch.delenv(name, raising=False)
        monkeypatch.chdir(tmp_path)
        yield server
        server.shutdown()


def cached_files():
    return sorted(path.name for path in Path("cache").rglob("*") if path.is_file())


def command(*arguments):
    result = CliRunner().invoke(make_app(), ["models", *arguments], catch_exceptions=False)
    assert result.exit_code == 0
    return result.stdout


def fetch_in_a_process(address):
    """The hub's client reads its endpoint when it is imported."""
    program = [sys.executable, "-m", "vision_trt", "models", "fetch", address]
    return subprocess.run(program, capture_output=True, text=True, timeout=60)


def test_a_zoo_model_is_downloaded_and_its_licence_printed_once(server, capsys):
    assert resolve_model("yolox-s").read_bytes() == CONTENT
    assert "Apache-2.0" in capsys.readouterr().err
    assert resolve_model("yolox-s").read_bytes() == CONTENT
    assert (capsys.readouterr(), len(server.requests)) == (("", ""), 1)
    assert cached_files() == ["yolox_s.onnx"]


@pytest.mark.parametrize("fault", ["cut", "other content", "absent"])
def test_a_failed_download_leaves_nothing_and_says_what_to_do(server, tmp_path, fault):
    server.cut_at = 100_000 if fault == "cut" else None
    server.files["/yolox_s.onnx"] = {"cut": CONTENT, "other content": CONTENT[::-1], "absent": b""}[fault]
    with pytest.raises(ModelError, match={"other content": "SHA-256", "absent": "404"}.get(fault)) as caught:
        resolve_model("yolox-s")
    assert f"127.0.0.1:{server.server_port}/yolox_s.onnx" in str(caught.value)
    assert str(tmp_path / "cache/models/yolox_s.onnx") in str(caught.value)
    assert cached_files() == []


def test_a_damaged_download_is_fetched_again():
    resolve_model("yolox-s").write_bytes(CONTENT[:-1])
    assert resolve_model("yolox-s").read_bytes() == CONTENT


def test_without_a_network_the_bundled_model_is_named_but_never_substituted(monkeypatch):
    with closed_port() as port:
        publish_at(monkeypatch, f"http://127.0.0.1:{port}")
        with pytest.raises(ModelError, match=r"refused.* save it as (.*), or .*superpoint-lite") as caught:
            resolve_model("superpoint")
        by_hand = Path(str(caught.value).split(" save it as ")[1].split(", or ")[0])
        by_hand.write_bytes(CONTENT)
        assert resolve_model("superpoint") == by_hand


def test_the_weights_folder_comes_first(server, monkeypatch, tmp_path):
    monkeypatch.setenv("VISION_TRT_WEIGHTS", str(tmp_path / "mine"))
    for name, file in [("yolox-s", "yolox_s.onnx"), ("x.onnx", "x.onnx"), ("hf://a/b/x.onnx", "a/b/x.onnx")]:
        path = tmp_path / "mine" / file
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(b"mine")
        assert resolve_model(name) == path
    with pytest.raises(ModelError, match="no model file"):
        resolve_model("elsewhere/x.onnx")
    assert server.requests == []


def test_a_file_wins_over_a_zoo_name_and_a_folder_does_not():
    Path("yolox-s").write_bytes(b"mine")
    Path("superpoint-lite").mkdir()
    assert resolve_model("yolox-s") == Path("yolox-s")
    assert resolve_model("superpoint-lite").samefile(
        Path(__file__).parents[2] / "weights/superpoint-lite.safetensors"
    )


@pytest.mark.parametrize(
    "name", ["yolox", "", "x" * 5000, "~nobody-here/x", None, "hf://a/b", "hf://a/b/../../x", "hf://a/b//x"]
)
def test_an_unknown_name_is_refused_with_the_choices(server, name):
    with pytest.raises(ModelError, match="hf://owner/repo/file"):
        resolve_model(name)
    assert server.requests == []


def test_a_cache_that_cannot_be_written_is_explained():
    Path("cache").write_text("a file")
    with pytest.raises(ModelError, match="Set VISION_TRT_CACHE"):
        resolve_model("yolox-s")


@pytest.mark.slow
def test_a_hub_file_comes_once_with_its_darknet_weights(server):
    server.files = {"/a/b/resolve/v2/sub/m.cfg": b"[net]", "/a/b/resolve/v2/sub/m.weights": CONTENT}
    path = Path(fetch_in_a_process("hf://a/b@v2/sub/m.cfg").stdout.strip())
    assert (path.read_bytes(), path.with_suffix(".weights").read_bytes()) == (b"[net]", CONTENT)
    server.requests.clear()
    assert (resolve_model("hf://a/b@v2/sub/m.cfg"), server.requests) == (path, [])
    assert cached_files() == ["m.cfg", "m.weights"]


@pytest.mark.slow
def test_hub_failures_are_one_line(monkeypatch):
    assert "HF_TOKEN" in fetch_in_a_process("hf://a/b/none.onnx").stderr
    with closed_port() as port:
        publish_at(monkeypatch, f"http://127.0.0.1:{port}")
        (line,) = fetch_in_a_process("hf://a/b/m.onnx").stderr.splitlines()
    assert f"127.0.0.1:{port}/a/b/resolve/main/m.onnx" in line
    assert cached_files() == []


def test_a_fetched_model_loads_no_download_library():
    resolve_model("yolox-s")
    code = (
        "import sys; from vision_trt.models.zoo import resolve_model; resolve_model('yolox-s');"
        "print({'pooch', 'requests', 'huggingface_hub', 'onnx'} & set(sys.modules))"
    )
    environment = os.environ | {"VISION_TRT_WEIGHTS": "cache/models"}
    assert subprocess.check_output([sys.executable, "-c", code], env=environment).strip() == b"set()"


def test_the_command_lists_fetches_and_cleans_only_what_is_ours():
    def row():
        return next(line for line in command().splitlines() if line.startswith("yolox-s "))

    assert row().endswith("not fetched")
    path = command("fetch", "yolox-s").strip()
    assert row().endswith(path)
    CacheEntry("engine", "key").write(Network("engine", "plan", b"plan"))
    for folder in ("models", "engines"):
        Path("cache", folder, "mine.onnx").write_bytes(b"mine")
    command("clean", "--engines")
    assert cached_files() == ["mine.onnx", "mine.onnx", "yolox_s.onnx"]
    assert command("clean") == "Freed 0.3 MB.\n"
    assert cached_files() == ["mine.onnx", "mine.onnx"]
