"""A complete run leaves its sources in input order, however their frames came."""

import errno
import json
from pathlib import Path

import pytest

import vision_trt as vt
from tests.outputs.runs import make, objects, records, run, tree
from vision_trt.outputs import ordering

TARGETS = ["o.jsonl", "o.csv", "o.json"]
RESULTS = {"objects": objects(names=["two\nlines,", "é"])}


@pytest.fixture
def sources():
    return make("z.mp4", "p/2.png", "p/10.png", "a.mp4", frames=3)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("index_bytes", [20, 2**20])
def test_interleaved_sources_end_as_if_read_one_by_one(sources, target, index_bytes, monkeypatch):
    monkeypatch.setattr(ordering, "_MAX_INDEX_BYTES_IN_MEMORY", index_bytes)
    assert run(sources, target, RESULTS)[:3] == ["z.mp4", "p/2.png", "a.mp4"]
    for count in range(1, len(sources) + 1):
        run(sources[:count], f"serial/{target}", RESULTS, resume=True)
    assert Path(target).read_bytes() == Path("serial", target).read_bytes()
    assert not [name for name in tree() if name.startswith(".")]


def test_the_order_is_that_of_the_inputs_and_then_of_the_frames(sources):
    run(sources, TARGETS)
    frames = [("z.mp4", 0), ("z.mp4", 1), ("z.mp4", 2), ("p/2.png", 0), ("p/10.png", 0)]
    frames += [("a.mp4", 0), ("a.mp4", 1), ("a.mp4", 2)]
    assert [(line["source"], line["frame"]) for line in records("o.jsonl")] == frames
    assert [(row["source"], row["frame"]) for row in json.loads(Path("o.json").read_text())][::2] == frames


def test_a_link_and_permissions_outlive_the_copy_and_a_file_in_order_is_not_copied(sources):
    Path("real").touch(0o600)
    Path("o.jsonl").symlink_to("real")
    before = Path("real").stat()
    run(sources[0], "o.jsonl", overwrite=True)
    assert Path("real").stat().st_ino == before.st_ino
    run(sources, "o.jsonl", overwrite=True)
    assert (Path("o.jsonl").is_symlink(), Path("real").stat().st_mode) == (True, before.st_mode)
    assert records("real")[1]["source"] == "z.mp4"


@pytest.mark.parametrize("target", TARGETS)
def test_without_room_for_the_copy_nothing_is_lost_and_resume_puts_it_in_order(sources, target, monkeypatch):
    def fill_the_disk(index, source, draft):
        draft.write(source.read(50))
        raise OSError(errno.ENOSPC, "No space left on device")

    Path("damaged.png").write_bytes(b"no image")  # is read again, and gives no frame
    sources.append("damaged.png")
    run(sources, f"whole/{target}", RESULTS)
    with monkeypatch.context() as patch, pytest.raises(vt.OutputError, match=r"every result.*No space left"):
        patch.setattr(ordering.RecordIndex, "copy_in_order", fill_the_disk)
        run(sources, f"full/{target}", RESULTS)
    whole, full = Path("whole", target), Path("full", target)
    assert sorted(full.read_bytes()) == sorted(whole.read_bytes()) and full.read_bytes() != whole.read_bytes()
    assert tree("full") == [f".{target}.unfinished", target]
    assert run(sources, full, RESULTS, resume=True) == []
    assert (full.read_bytes(), tree("full")) == (whole.read_bytes(), [target])
