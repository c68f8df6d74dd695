import dataclasses
import os
import pickle
import threading
import time
from pathlib import Path

import pytest

import vision_trt as vt
from tests.clips import read_clip
from tests.outputs.runs import eventually, make, objects, records, run, tree
from vision_trt.media.sources import open_feeds
from vision_trt.outputs.annotated import VideoSink
from vision_trt.outputs.outputs import Outputs


def frames_of(feed):
    return [dataclasses.replace(f, results={"objects": objects()}) for f in feed.frames(threading.Event())]


def test_a_line_reaches_the_disk_without_waiting_for_the_next_frame():
    [feed] = open_feeds(make("in.mp4"))
    paths = [Path("out.jsonl"), Path("out.txt"), Path("out.json")]
    with Outputs(paths, [feed]) as outputs:
        outputs.write(frames_of(feed)[0])
        eventually(lambda: all(path.exists() and b"0.9" in path.read_bytes() for path in paths))
        assert len(records()) == 1


def test_a_stalled_encoder_holds_the_caller_back_and_then_catches_up(monkeypatch):
    [feed], gate, store, accepted = (
        open_feeds(make("in.mp4", frames=30)),
        threading.Event(),
        VideoSink.store,
        [],
    )
    monkeypatch.setattr(VideoSink, "store", lambda *arguments: (gate.wait(), store(*arguments)))
    with Outputs("out.mp4", [feed]) as outputs:
        caller = threading.Thread(target=lambda: accepted.extend(map(outputs.write, frames_of(feed))))
        caller.start()
        eventually(lambda: len(accepted) >= VideoSink.backlog)
        time.sleep(0.1)
        held_at = len(accepted)
        gate.set()
        caller.join()
    assert (held_at, len(read_clip("out.mp4"))) == (VideoSink.backlog, 30)


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
def test_one_failing_output_stops_the_run_and_leaves_the_others_whole():
    Path("full.csv").symlink_to("/dev/full")
    [feed], threads = open_feeds(make("in.mp4")), set(threading.enumerate())
    frame = frames_of(feed)[0]
    with (
        pytest.raises(vt.OutputError, match=r"full\.csv: No space left"),
        Outputs(["out.jsonl", "out.mp4", "full.csv"], [feed]) as outputs,
    ):
        for _ in range(1000):
            outputs.write(frame)
    assert 0 < len(records()) == len(read_clip("out.mp4")) < 1000
    assert set(threading.enumerate()) <= threads


def test_a_named_pipe_is_written_to_and_not_replaced():
    os.mkfifo("out.json")
    received = []
    reader = threading.Thread(target=lambda: received.append(Path("out.json").read_text()), daemon=True)
    reader.start()
    run(make("a.png"), "out.json")
    reader.join()
    assert received[0].startswith("[\n{") and received[0].endswith("}\n]\n")
    assert Path("out.json").is_fifo()


def test_another_process_can_write_one_feed_s_files_under_the_names_of_the_whole_run():
    feeds = open_feeds(make("x/a.mp4", "y/a.mp4", frames=1))
    for sink in pickle.loads(pickle.dumps(Outputs(["out/", "out.txt", "out.yolo"], feeds).sinks)):
        item = sink.inputs[1]
        sink.store(item, sink.render(frames_of(item.feed)[0], item))
        sink.finish(item.feed)
        sink.close()
    assert tree("out") == ["y/a.mp4", "y/a.txt", "y/a_frames/000000.txt"]
