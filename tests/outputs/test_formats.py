import csv
import json
import os
from dataclasses import dataclass
from pathlib import Path

import cv2
import h5py
import numpy as np
import pytest
from pycocotools import mask as coco_mask
from pycocotools.coco import COCO

import vision_trt as vt
from tests.clips import number_in, read_clip
from tests.outputs.runs import make, objects, points, records, run, tree
from vision_trt.drawing.strokes import PALETTE

POSE = [[[24, 32, 0.9], [48, 16, 0.25]]] * 2


def two_part_masks():
    pixels = np.zeros((2, 64, 96), bool)
    pixels[0, 16:25, 12:30] = pixels[0, 35:48, 20:36] = pixels[1, 5, 60] = True
    return vt.Masks.from_arrays(pixels, (96, 64))


def csv_rows():
    with Path("out.csv").open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def test_jsonl_has_a_line_for_each_frame_in_the_documented_form():
    run(make("in.mp4"), "out.jsonl", {"objects": objects(tracker_id=[3, 4])[:1]})
    box = {"box": [12, 16, 36, 48], "score": 0.9, "class_id": 0, "label": "person", "track_id": 3}
    place = {"source": "in.mp4", "width": 96, "height": 64}
    assert records() == [place | {"frame": n, "time": n / 25, "detections": [box]} for n in range(4)]
    assert tree() == ["in.mp4", "out.jsonl"]


def test_standard_output_gets_jsonl_even_for_an_empty_image(capsys):
    run(make("a.png"), "-", {"objects": objects()[:0]})
    line = json.loads(capsys.readouterr().out)
    assert line == {"source": "a.png", "frame": 0, "time": None, "width": 96, "height": 64, "detections": []}


def test_jsonl_keeps_every_stage():
    @dataclass
    class Zone:
        file: Path
        area: np.float32

    results = {
        "objects": objects(masks=two_part_masks(), keypoints=POSE),
        "points": points(tracker_id=[7, 8]),
        "faces": objects()[1:],
        "mine": {1: np.eye(2)[:, 0], "zone": Zone(Path("z"), np.float32(2)), "nan": np.nan, "set": {5}},
    }
    run(make("a.png"), "out.jsonl", results)
    [line] = records()
    assert np.array_equal(coco_mask.decode(line["detections"][0]["mask"]), two_part_masks()[0])
    assert line["detections"][0]["keypoints"] == POSE[0]
    assert (line["keypoints"], line["track_ids"]) == ([[1.5, 2, 0.5], [30, 40, 0.25]], [7, 8])
    assert line["results"]["faces"]["detections"][0]["label"] == "dog"
    assert line["results"]["mine"] == {"1": [1, 0], "zone": {"file": "z", "area": 2}, "nan": None, "set": [5]}


@pytest.mark.parametrize(
    ("target", "results", "message"),
    [
        ("out.jsonl", {"mine": object()}, "mine is not JSON"),
        ("out.json", {"points": points()}, "COCO results holds one stage's Detections"),
        ("out.txt", {"a": objects(), "b": objects()}, r"a \(Detections\), b"),
        ("out.h5", {"objects": objects()}, "HDF5 holds one stage's Features"),
        ("out.csv", {"count": 2}, "CSV holds"),
    ],
)
def test_a_format_that_cannot_hold_the_results_says_so_and_replaces_nothing(target, results, message):
    Path(target).write_text("old")
    with pytest.raises(vt.OutputError, match=message):
        run(make("a.png"), ["out.png", target], results, overwrite=True)
    assert (Path(target).read_text(), tree()) == ("old", ["a.png", target])


def test_csv_has_a_row_for_each_object_and_point():
    run(make("in.mp4", frames=2), "out.csv", {"objects": objects(tracker_id=[3, 4]), "points": points()})
    rows = [",".join(row.values()) for row in csv_rows()]
    assert len(rows) == 8
    assert rows[5] == "in.mp4,1,0.04,objects,48.0,0.0,96.0,32.0,0.5,1,dog,4"
    assert rows[6] == "in.mp4,1,0.04,points,1.5,2.0,1.5,2.0,0.5,,,"


def test_csv_text_stays_text_in_a_spreadsheet():
    risky = ["=1+1", "+a", "-a", "@a", " =a", "\ta", "'a", "007", "1e5", "3/4", "50%", "MARCH1", "True"]
    plain = ['a,"b"\nc', "行人", "e", "may", "R2D2", "7up"]
    names = risky + plain
    found = vt.Detections(np.ones((len(names), 4)), np.ones(len(names)), range(len(names)), names)
    run(make("=cmd.png"), "out.csv", {"objects": found})
    assert [row["label"] for row in csv_rows()] == [f"'{name}" for name in risky] + plain
    assert csv_rows()[0]["source"] == "'=cmd.png"


def test_pycocotools_reads_coco_results():
    names = ["person", *map(str, range(78)), "toothbrush"]
    found = objects(names=names, class_id=[11, 79], masks=two_part_masks(), keypoints=POSE)
    run(make("000139.png", "000285.png"), "out.json", {"objects": found})
    truth = COCO()
    truth.dataset = {"info": {}, "images": [{"id": 139}, {"id": 285}], "categories": []}
    truth.createIndex()
    loaded = truth.loadRes("out.json")
    first, second = loaded.imgToAnns[285]
    assert (first["category_id"], second["category_id"]) == (13, 90)  # stop sign, toothbrush
    assert (first["bbox"], first["score"]) == ([12, 16, 24, 32], 0.9)
    assert first["keypoints"] == [24, 32, 0.9, 48, 16, 0.25]
    assert np.array_equal(coco_mask.decode(first["segmentation"]), two_part_masks()[0])


def test_coco_image_ids_never_repeat():
    run(make("a/1.png", "b/01.png", "b/2.png", "b/x.png", "7.mp4", frames=2), "out.json")
    rows = json.loads(Path("out.json").read_text())
    assert {row["image_id"] for row in rows} == {"1", "01", 2, "x", "7/000000", "7/000001"}
    assert {row["category_id"] for row in rows} == {1, 2}


def test_coco_results_without_objects_are_an_empty_list():
    run(make("a.png"), "out.json", {"objects": objects()[:0]})
    assert json.loads(Path("out.json").read_text()) == []


@pytest.mark.parametrize(
    ("found", "text"),
    [
        (objects(), "0 0.25 0.5 0.25 0.5\n1 0.75 0.25 0.5 0.5\n"),
        (objects(keypoints=POSE)[0], "0 0.25 0.5 0.25 0.5 0.25 0.5 2 0.5 0.25 0\n"),
        (objects(keypoints=POSE)[:0], ""),
    ],
)
def test_yolo_labels_are_fractions_of_the_image(found, text):
    run(make("a.png"), "a.txt", {"objects": found})
    assert Path("a.txt").read_text() == text


def test_a_yolo_polygon_covers_all_parts_of_its_mask():
    run(make("a.png"), "a.txt", {"objects": objects(masks=two_part_masks())})
    lines = Path("a.txt").read_text().splitlines()
    parts, dot = (np.rint(np.array(line.split()[1:], float).reshape(-1, 2) * [96, 64]) for line in lines)
    filled = cv2.fillPoly(np.zeros((64, 96), np.uint8), [parts.astype(np.int32)], 1)
    assert filled[two_part_masks()[0]].all()
    assert filled.sum() - two_part_masks()[0].sum() <= 20  # the bridge
    assert dot.tolist() == [[48, 0], [96, 0], [96, 32], [48, 32]]


def test_mot_counts_frames_from_one():
    run(make("in.mp4"), "tracks.txt", {"objects": objects(tracker_id=[3, 4])})
    rows = np.loadtxt("tracks.txt", delimiter=",")
    assert rows[0].tolist() == [1, 3, 12, 16, 24, 32, 0.9, -1, -1, -1]
    assert rows[:, 0].tolist() == [1, 1, 2, 2, 3, 3, 4, 4]


def test_mot_numbers_stills_by_position_even_past_an_unreadable_one():
    make("img/10.png", "img/20.png", "img/30.png")
    Path("img/20.png").write_text("damaged")
    run("img", "det.txt")
    assert np.loadtxt("det.txt", delimiter=",")[::2, :2].tolist() == [[1, -1], [3, -1]]


def test_hdf5_is_laid_out_as_hloc_reads_it():
    run(make("set/db/1.png", "set/query/2.png", "set/in.mp4"), "out.h5", {"points": points()})
    with h5py.File("out.h5") as file:
        for name in ("db/1.png", "query/2.png", "in.mp4/000003"):
            assert file[name]["keypoints"][:].tolist() == [[1.5, 2], [30, 40]]
            assert file[name]["descriptors"][:].tolist() == [[1, 0], [0, 0.5], [0, 0.5]]
            assert file[name]["scores"][:].tolist() == [0.5, 0.25]
            assert file[name]["image_size"][:].tolist() == [96, 64]


def test_video_frames_are_annotated_and_in_order():
    run(make("in.mp4", frames=40), "out.mp4", {"objects": vt.Detections([[4, 60, 90, 62]], [0.9], [0])})
    images = [image for _, image in read_clip("out.mp4")]
    assert [number_in(image) for image in images] == list(range(40))
    assert all(np.abs(image[59, 5:20].mean(axis=0) - PALETTE[0]).max() < 60 for image in images)


def test_an_image_is_what_draw_gives():
    run(make("a.png"), "out.png")
    assert np.array_equal(cv2.imread("out.png"), vt.draw(cv2.imread("a.png"), objects()))


def test_an_image_too_large_for_its_format_is_named():
    with pytest.raises(vt.OutputError, match=r"17000x2, too large for \.webp"):
        run(np.zeros((2, 17000, 3), np.uint8), "out.webp")


@pytest.mark.skipif(os.uname().sysname != "Linux", reason="other systems refuse such names")
def test_a_file_name_that_is_not_utf8_is_written_and_resumed():
    sources, targets = (
        make(os.fsdecode(b"caf\xe9.png")),
        ["out.jsonl", "out.csv", "out.json", "out.h5", "out/"],
    )
    results = {"objects": objects(), "points": points()}
    run(sources, targets, results)
    assert records()[0]["source"] == r"caf\xe9.png"
    assert run(sources, targets, results, resume=True) == []
