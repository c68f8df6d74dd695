import os
import stat
import subprocess
import sys

import pytest

import vision_trt as vt
from tests.runtime.graphs import check_linear, linear, linear_inputs
from vision_trt.runtime.cache import CacheEntry, engine_folder
from vision_trt.runtime.gpu.library import load_tensorrt
from vision_trt.runtime.network import Network, read_network


def run(path, **options):
    with vt.Engine(path, **options) as engine:
        return engine(linear_inputs(2))


def entries():
    return [path for path in engine_folder().iterdir() if not path.suffix]


def test_an_engine_is_built_once_per_content_option_version_and_gpu(double, tmp_path):
    path = linear(tmp_path)
    run(path)
    run(path.rename(tmp_path / "renamed.onnx"), streams=2)
    run(linear(tmp_path), device="cuda:1")  # the same kind of card
    assert len(double.builds) == 1
    run(linear(tmp_path, 2).replace(path))
    run(path, precision="fp16")
    run(linear(tmp_path), profiles={"x": ((1, 4), (2, 4), (2, 4))})
    double.driver.names[0] = "Other GPU"
    run(path)
    double.version = sys.modules["tensorrt"].__version__ = "11.0.0"
    load_tensorrt.cache_clear()
    run(path)
    assert len(double.builds) == 6


@pytest.mark.parametrize("damage", [lambda data: data[:-1] + b"?", lambda data: data[:20], lambda data: b""])
def test_a_damaged_entry_is_rebuilt(double, tmp_path, damage):
    run(linear(tmp_path))
    for path in entries():
        path.write_bytes(damage(path.read_bytes()))
    for _ in range(2):
        check_linear(run(linear(tmp_path)), linear_inputs(2))
    assert len(double.builds) == 2


def test_a_whole_entry_that_tensorrt_refuses_is_rebuilt(double, tmp_path):
    run(linear(tmp_path))
    double.version += ".patched"
    check_linear(run(linear(tmp_path)), linear_inputs(2))
    assert len(double.builds) == 2


@pytest.mark.parametrize(("double", "kept"), [("classic", b"t"), ("rtx", b"k")], indirect=["double"])
def test_tensorrts_own_cache_is_kept(double, tmp_path, kept):
    run(linear(tmp_path))
    assert double.caches_loaded == []
    run(linear(tmp_path, "batch" if double.is_rtx else 2))
    assert double.caches_loaded == [kept]


def test_the_folder_is_private_even_if_it_was_not(double, tmp_path):
    engine_folder().mkdir()
    engine_folder().chmod(0o777)
    run(linear(tmp_path))
    assert {stat.S_IMODE(path.stat().st_mode) for path in [engine_folder(), *entries()]} == {0o700, 0o600}


def test_another_users_entries_are_not_loaded(double, tmp_path, monkeypatch, caplog):
    run(linear(tmp_path))
    monkeypatch.setattr(os, "getuid", lambda: engine_folder().stat().st_uid + 1)
    check_linear(run(linear(tmp_path)), linear_inputs(2))
    assert len(double.builds) == 2
    assert "another user" in caplog.text and "VISION_TRT_CACHE" in caplog.text


def test_a_failed_build_leaves_no_entry():
    entry = CacheEntry("model", "failing")
    with pytest.raises(ZeroDivisionError):
        entry.fetch(lambda: 1 / 0)
    assert entry.fetch(lambda: Network("model", "plan", b"made")).data == b"made"


def test_processes_that_start_together_build_once(tmp_path):
    program = """
import time
from vision_trt.runtime.cache import CacheEntry
from vision_trt.runtime.network import Network
def build():
    print("built", end=" ")
    time.sleep(0.5)
    return Network("model", "plan", b"plan")
print(CacheEntry("model", "together").fetch(build).data.decode())
"""
    processes = [
        subprocess.Popen([sys.executable, "-c", program], stdout=subprocess.PIPE, text=True) for _ in "abc"
    ]
    assert sorted(process.communicate()[0] for process in processes) == ["built plan\n", "plan\n", "plan\n"]


def test_format_1_stays_readable_and_a_later_one_is_named(tmp_path):
    stored = bytes.fromhex(
        "5649534e5f5452540100000026000000717fe5a4378d208bce381652c35c140597f2e9dc375055d5e12ba2686d781807"
        "7b226b696e64223a2022706c616e222c20226d65746164617461223a207b2261223a20317d7d706c616e"
    )
    (tmp_path / "old.engine").write_bytes(stored)
    network = read_network(tmp_path / "old.engine")
    assert (network.kind, network.data, network.metadata) == ("plan", b"plan", {"a": 1})
    (tmp_path / "new.engine").write_bytes(stored[:8] + b"\x02" + stored[9:])
    with pytest.raises(vt.ModelError, match="format 2, from a newer"):
        read_network(tmp_path / "new.engine")
