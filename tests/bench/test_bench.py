"""The benchmark's arithmetic and reports. Speed itself is not asserted."""

import json
from types import SimpleNamespace

import cv2
import pytest

from tests.clips import write_clip
from tests.devices import need
from tests.tiny_models import tiny_detector
from vision_trt.bench import timers
from vision_trt.bench.sweep import Benchmark, Setting
from vision_trt.timing import StageClock


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=0.0)
    clock.perf_counter = lambda: clock.now
    monkeypatch.setattr(timers, "time", clock)
    return clock


def test_warming_up_is_not_timed(clock):
    costs = iter([9, 9, 9] + [0.25] * 99)
    assert timers.call_seconds(lambda: setattr(clock, "now", clock.now + next(costs)), 2) == [0.25] * 8


def test_a_rate_counts_the_time_of_closing(clock):
    def items():
        try:
            while True:
                clock.now += 0.125
                yield
        finally:
            clock.now += 1.875

    assert timers.item_rate(items(), 1) == 9 / 3


def test_the_best_setting_is_the_leanest_of_the_fastest():
    settings = [Setting(b, s, rate, 0, 0, None) for b, s, rate in [(1, 1, 50), (4, 2, 99), (16, 4, 100)]]
    assert Benchmark("", "", "", None, None, settings).best == settings[1]


def test_stages_are_nvtx_ranges(monkeypatch):
    events = []
    monkeypatch.setattr(need("nvtx"), "push_range", lambda name, domain: events.append(name))
    monkeypatch.setattr(need("nvtx"), "pop_range", lambda domain: events.append("end"))
    stages = StageClock()
    with stages("prepare"):
        pass
    assert (events, list(stages.take_seconds()), stages.take_seconds()) == (
        ["prepare", "end"],
        ["prepare"],
        {},
    )


@pytest.mark.parametrize("model", ["m.onnx", "superpoint-lite"])
def test_the_command_writes_a_table_json_and_a_plot(cli, device, tmp_path, monkeypatch, model):
    need("matplotlib")
    monkeypatch.chdir(tmp_path)
    tiny_detector(tmp_path / "m.onnx")
    source = write_clip("in.mp4", 8) if model != "m.onnx" else ""
    sweep = "--batch 1 --batch 2 --streams 2 --seconds 0.02"
    status, out, _ = cli(f"bench {model} {source} --device {device} {sweep} -o b.json -o b.png")
    result = json.loads((tmp_path / "b.json").read_text())
    assert status == 0 and f"Best: --batch {result['best']['batch']} --streams 2" in out
    assert [(setting["batch"], setting["streams"]) for setting in result["settings"]] == [(1, 2), (2, 2)]
    assert list(result["latency"]["stage_ms"]) == ["prepare", "engine", "finish"]
    assert (result["best"]["device_memory_mb"] is None) == (device == "cpu")
    assert (result["decoding_images_per_second"] is None) == (not source)
    assert cv2.imread("b.png").std() > 10
    assert "exists" in cli(f"bench {model} -o b.json")[2]
