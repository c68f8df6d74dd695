import os
import threading
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import vision_trt as vt
from tests.outputs.runs import make, records, run, tree
from vision_trt.media.sources import open_feeds
from vision_trt.outputs.names import Origin, unique_names
from vision_trt.outputs.outputs import Outputs


@pytest.mark.parametrize(
    ("inputs", "target", "expected"),
    [
        ("a.jpg", "new/out.jpg", "new/out.jpg"),
        ("a.jpg", "out", "out/a.jpg"),
        ("a.jpg", "v1.2/", "v1.2/a.jpg"),
        ("a.jpg", "labels.yolo", "labels/a.txt"),
        ("p/a.jpg p/b.PNG p/c.gif in.mp4", "out/", "out/a.jpg out/b.PNG out/c.jpg out/in.mp4"),
        ("p/a.jpg p/b.jpg", "out.mp4", "out.mp4"),
        ("p/a.jpg p/b.jpg", "out.png", "out/a.png out/b.png"),
        ("a.mp4 far/b.mp4", "out/", "out/a.mp4 out/b.mp4"),
        ("a.mp4 b.mp4", "tracks.txt", "tracks/a.txt tracks/b.txt"),
        ("a.mp4", "labels.yolo", "labels/a_frames/000000.txt labels/a_frames/000001.txt"),
        ("a.mp4", "out.JPG", "out/a_frames/000000.JPG out/a_frames/000001.JPG"),
        ("x/a.mp4 y/a.mp4 y/b.mp4", "out.mkv", "out/b.mkv out/x/a.mkv out/y/a.mkv"),
        ("p/a.jpg p/a.png", "out/", "out/a.jpg out/a.png"),
        ("p/a.jpg p/a.png", "labels.yolo", "labels/a.jpg.txt labels/a.png.txt"),
        ("x/img/1.jpg x/img/2.jpg y/img/1.jpg y/img/2.jpg", "mot.txt", "mot/x/img.txt mot/y/img.txt"),
        ("n" * 250 + ".jpg", "out/", "out/" + "n" * 250 + ".jpg"),
    ],
)
def test_outputs_are_named_by_the_documented_rule(inputs, target, expected):
    run(make(*inputs.split(), frames=2), target)
    assert [name for name in tree() if name not in inputs.split()] == expected.split()


def test_a_name_that_becomes_a_folder_is_announced(caplog):
    run(make("a.png", "b.png"), ["plain/", "one.mp4", "many.jpg"])
    assert caplog.messages == ["The files of many.jpg go into the folder many/."]


def test_arrays_give_an_image_or_a_video():
    image = np.zeros((64, 96, 3), np.uint8)
    run(image, "one.png")
    run([image, image], "out/")
    assert tree() == ["one.png", "out/arrays.mp4"]


WORDS = st.sampled_from(["a", "A", "a-2", "a.jpg", "b"])


@given(
    st.lists(st.builds(Origin, st.lists(WORDS, max_size=2).map(tuple), WORDS, st.sampled_from([".jpg", ""])))
)
def test_no_two_names_are_alike_in_any_letter_case(origins):
    assert len({name.casefold() for name in unique_names(origins, [".jpg"] * len(origins))}) == len(origins)


def test_nothing_changes_on_disk_before_the_first_frame():
    feeds = open_feeds(make("in.mp4", "old.png"))[:1]
    Path("old.jsonl").write_text("old")
    with pytest.raises(vt.ModelError), Outputs(["old.jsonl", "new/out.mp4", "x.h5"], feeds, overwrite=True):
        raise vt.ModelError
    assert sorted(map(str, Path().iterdir())) == ["in.mp4", "old.jsonl", "old.png"]
    assert Path("old.jsonl").read_text() == "old"


@pytest.mark.parametrize("target", ["out.jsonl", "out.mp4", "out/", "out.yolo"])
def test_an_existing_output_needs_overwrite(target):
    run(make("in.mp4"), target)
    before = tree()
    with pytest.raises(vt.OutputError, match=r"already exists.*--overwrite"):
        Outputs(target, open_feeds("in.mp4"))
    run("in.mp4", target, overwrite=True)
    assert tree() == before


def test_overwrite_leaves_none_of_an_older_run_and_all_of_the_user_s_files():
    run(make("in.mp4", frames=4), ["out.yolo", "out.jsonl"])
    Path("out/in_frames/classes.txt").touch()
    run(make("in.mp4", frames=1), ["out.yolo", "out.jsonl"], overwrite=True)
    assert (tree("out/in_frames"), len(records())) == (["000000.txt", "classes.txt"], 1)


def test_an_output_that_appears_while_the_model_loads_is_kept():
    feeds = open_feeds(make("a.png"))
    with pytest.raises(vt.OutputError, match="already exists"), Outputs("out.jsonl", feeds) as outputs:
        Path("out.jsonl").write_text("another run's")
        outputs.write(next(feeds[0].frames(threading.Event())))
    assert Path("out.jsonl").read_text() == "another run's"


@pytest.mark.parametrize("option", ["overwrite", "resume"])
@pytest.mark.parametrize("target", ["p/a.png", "p", "p/../p/", "soft.png", "hard.jsonl", "linked/"])
def test_an_input_is_never_an_output(target, option):
    make("p/a.png")
    Path("soft.png").symlink_to("p/a.png")
    Path("hard.jsonl").hardlink_to("p/a.png")
    Path("linked").symlink_to("p")
    with pytest.raises(vt.OutputError, match="is also the input"):
        Outputs(target, open_feeds("p"), **{option: True})


@pytest.mark.parametrize(
    ("targets", "message"),
    [
        (["out.xyz"], r"suffix \.xyz.*\.jsonl"),
        ([""], "empty"),
        (["-", "-"], "written twice"),
        (["out.csv", "folder.mp4/../out.csv"], "written twice"),
        (["out/", "out/in.mp4"], "written twice"),
        (["in.mp4/out.csv"], "not a folder"),
        (["folder.mp4"], "not an ordinary file"),
        (["n" * 300 + ".csv"], "too long"),
    ],
)
def test_bad_targets_are_refused_at_once(targets, message):
    Path("folder.mp4").mkdir()
    with pytest.raises(vt.OutputError, match=message):
        Outputs(targets, open_feeds(make("in.mp4")), overwrite=True)


@pytest.mark.skipif(os.geteuid() == 0, reason="root may write anywhere")
def test_read_only_places_are_refused_at_once():
    Path("locked").mkdir(0o555)
    Path("locked.csv").touch(0o444)
    for target in ("locked/new/out.csv", "locked.csv"):
        with pytest.raises(vt.OutputError, match=r"Cannot write in locked|read-only"):
            Outputs(target, open_feeds(make("a.png")), overwrite=True)
