from pathlib import Path

import h5py
import numpy as np
import pytest

import vision_trt as vt
from tests.clips import read_clip
from tests.outputs.runs import make, objects, points, records, run, tree

RESULTS = {"objects": objects(names=["=two\nlines", "b"]), "points": points()}
TARGETS = ["o.jsonl", "o.csv", "o.json", "o.h5", "mot.txt", "labels.yolo", "drawn/", "film.mp4"]


def contents(folder):
    """The bytes of each file, but for the formats whose layout depends on how they were written."""

    def content(path):
        if path.suffix == ".h5":
            with h5py.File(path) as file:
                names = []
                file.visit(names.append)
                return names
        return len(read_clip(path)) if path.suffix == ".mp4" else path.read_bytes()

    return {name: content(Path(folder, name)) for name in tree(folder)}


@pytest.mark.parametrize("interruptions", [[1], [8], [8, 2]])
def test_a_resumed_run_ends_with_the_files_of_an_unbroken_one(interruptions):
    sources = make("short.mp4", frames=1) + make("long.mp4", "=1.png", "=2.png", "=3.png", frames=6)
    run(sources, [f"whole/{target}" for target in TARGETS], RESULTS)
    targets = [f"broken/{target}" for target in TARGETS]
    for count in interruptions:
        with pytest.raises(KeyboardInterrupt):
            run(sources, targets, RESULTS, interrupt_after=count, resume=True)
    read = run(sources, targets, RESULTS, resume=True)
    assert contents("broken") == contents("whole")
    assert not any("unfinished" in name for name in tree())
    assert interruptions == [1] or read == ["long.mp4"] * 6
    assert run(sources, targets, RESULTS, resume=True) == []
    assert contents("broken") == contents("whole")


@pytest.mark.parametrize("target", ["o.jsonl", "o.csv", "o.json", "o.h5", "labels.yolo", "drawn/"])
def test_only_unfinished_and_new_images_are_read(target):
    sources = make("p/1.png", "p/2.png", "p/3.png")
    with pytest.raises(KeyboardInterrupt):
        run("p", target, RESULTS, interrupt_after=2)
    assert run("p", target, RESULTS, resume=True) == sources[2:]
    make("p/0.png")
    assert run(Path("p").absolute(), target, RESULTS, resume=True) == [str(Path("p/0.png").absolute())]


def test_an_added_output_is_filled_without_repeating_the_others():
    sources = make("a.png", "b.png")
    run(sources, "out.jsonl")
    run(sources, ["out.jsonl", "out/"], resume=True)
    assert (len(records()), tree("out")) == (2, sources)


@pytest.mark.parametrize("target", ["o.jsonl", "o.csv", "o.json"])
@pytest.mark.parametrize("lost_bytes", [1, 5, 30, 70])
def test_a_record_that_a_kill_cut_is_written_again(target, lost_bytes):
    sources = make("a.png", "b.png", "c.png")
    run(sources, f"whole/{target}", RESULTS)
    path, journal = Path("broken", target), Path("broken", f".{target}.unfinished")
    with pytest.raises(KeyboardInterrupt):
        run(sources, path, RESULTS, interrupt_after=2)
    path.write_bytes(path.read_bytes()[:-lost_bytes])
    journal.write_bytes(journal.read_bytes()[:-4])
    assert run(sources, path, RESULTS, resume=True) == sources[1:]
    assert contents("broken") == contents("whole")


def test_tracked_images_start_again_so_that_ids_are_not_reused():
    sources, results = make("1.png", "2.png", "3.png"), {"objects": objects(tracker_id=[1, 2])}
    with pytest.raises(KeyboardInterrupt):
        run(sources, "out.jsonl", results, interrupt_after=2)
    assert (
        run(sources, "out.jsonl", results, resume=True) == [line["source"] for line in records()] == sources
    )


def test_an_older_run_s_files_are_not_taken_for_an_interrupted_overwrite_s():
    sources = make("a.png", "b.png")
    run(sources, "out/")
    with pytest.raises(KeyboardInterrupt):
        run(sources, "out/", interrupt_after=1, overwrite=True)
    assert run(sources, "out/", resume=True) == ["b.png"]


@pytest.mark.parametrize("target", ["o.jsonl", "o.csv", "o.json", "o.h5"])
def test_a_file_of_another_run_or_program_is_refused_and_kept(target):
    run(make("a.png"), target, RESULTS)
    with pytest.raises(vt.OutputError, match=r"other inputs, such as a\.png"):
        run(make("b.png"), target, RESULTS, resume=True)
    Path(target).write_text('[{"mine": 1}]\n')
    with pytest.raises(vt.OutputError, match=target):
        run("a.png", target, RESULTS, resume=True)
    assert Path(target).read_text() == '[{"mine": 1}]\n'


def test_other_settings_cannot_continue_an_interrupted_file():
    sources, settings = make("a.png", "b.png", "c.png"), {"model": Path("m.onnx"), "size": (32, 64)}
    for given in (settings, None):  # a run that states none keeps those on record
        with pytest.raises(KeyboardInterrupt):
            run(sources, "o.csv", interrupt_after=1, resume=True, settings=given)
    with pytest.raises(vt.OutputError, match=r"begun with model m\.onnx, not n\.onnx"):
        run(sources, "o.csv", resume=True, settings=settings | {"model": "n.onnx"})
    assert run(sources, "o.csv", resume=True, settings=settings) == ["c.png"]


def test_a_newer_journal_is_refused():
    run(make("a.png"), "o.csv")
    Path(".o.csv.unfinished").write_text('{"format": "vision-trt journal", "version": 2}\n')
    with pytest.raises(vt.OutputError, match="newer"):
        run("a.png", "o.csv", resume=True)


def test_what_cannot_be_resumed_is_refused():
    make("a.png")
    for sources, targets, options, message in [
        ("a.png", "-", {}, "cannot be read back"),
        ("a.png", [], {}, "name it with -o"),
        ("a.png", "o.csv", {"overwrite": True}, "give one of them"),
        (np.zeros((8, 8, 3), np.uint8), "o.csv", {}, "not a file"),
    ]:
        with pytest.raises(vt.OutputError, match=message):
            run(sources, targets, resume=True, **options)
