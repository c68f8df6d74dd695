import pickle
import subprocess
import sys
import threading
from pathlib import Path

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.clips import number_in, numbered_image, write_clip
from tests.media.reading import read, read_feed, read_sound
from vision_trt.errors import InputError, SourceError
from vision_trt.media import stills
from vision_trt.media.addresses import printable
from vision_trt.media.sources import open_feeds
from vision_trt.media.stills import ImageFeed

ORDERED = ["a1.jpg", "A2.PNG", "a10.JPG", "b [1].jpg", "фильм2.jpg", "Фильм11.jpeg"]


@pytest.fixture
def folder(tmp_path):
    for number, name in enumerate(ORDERED):
        (tmp_path / name).write_bytes(cv2.imencode(".png", numbered_image(number))[1])
    for stray in (".DS_Store", "._a1.jpg", "notes.txt", "Thumbs.db"):
        (tmp_path / stray).write_text("stray")
    (tmp_path / "album.jpg").mkdir()
    return tmp_path


def names(feed):
    return [path.name for path in feed.paths]


def test_a_folder_gives_its_images_in_natural_order(folder):
    frames = read_sound(folder)
    assert [frame.source for frame in frames] == [str(folder / name) for name in ORDERED]
    assert [(number_in(f.image), f.index, f.time_seconds) for f in frames] == [(i, 0, None) for i in range(6)]


def test_a_folders_stills_are_one_feed_and_each_video_another(folder):
    write_clip(folder / "a10.mp4", 2)
    write_clip(folder / "a3.MOV", 2)
    feeds = open_feeds(str(folder))
    assert [(feed.kind, names(feed)) for feed in feeds] == [
        ("images", ORDERED),
        ("video", ["a3.MOV"]),
        ("video", ["a10.mp4"]),
    ]


def test_a_glob_ignores_the_suffixs_case_and_spans_folders(folder):
    (folder / "album.jpg" / "z.jpg").write_bytes((folder / "a1.jpg").read_bytes())
    (feed,) = open_feeds(f"{folder}/**/*.jpg")
    assert (feed.name, names(feed)) == (
        str(folder),
        ["a1.jpg", "a10.JPG", "b [1].jpg", "фильм2.jpg", "z.jpg"],
    )


def test_neighbouring_files_share_a_feed_and_each_is_read_once(folder, monkeypatch):
    monkeypatch.chdir(folder)
    Path("link.jpg").symlink_to("a1.jpg")
    Path("scan").write_bytes(Path("a1.jpg").read_bytes())
    (feed,) = open_feeds(["a1.jpg", "a10.JPG", "A2.PNG", "b [1].jpg", folder / "a1.jpg", "link.jpg", "scan"])
    assert names(feed) == [*ORDERED[:4], "scan"]


def test_an_unreadable_file_is_named_and_the_rest_are_read(folder):
    (folder / "a5.jpg").write_bytes(b"\xff\xd8\xff\xe0")
    (folder / "a6.jpg").symlink_to("gone.jpg")
    frames, errors = read(folder)
    assert len(frames) == 6
    assert ["a5.jpg" in errors[0], "a6.jpg" in errors[1], len(errors)] == [True, True, 2]


def test_images_are_read_only_a_little_ahead(folder, monkeypatch):
    opened, real = [], stills.read_picture
    monkeypatch.setattr(stills, "read_picture", lambda path: opened.append(path) or real(path))
    frames = ImageFeed([folder / "a1.jpg"] * 500, "many", threads=2).frames(threading.Event())
    for _ in range(10):
        next(frames)
    frames.close()
    assert 10 <= len(opened) <= 15


def test_file_feeds_pickle_and_a_subset_can_be_rebuilt(folder):
    write_clip(folder / "v.mp4", 10)
    images, video = pickle.loads(pickle.dumps(open_feeds(folder, every=2, start=0.1)))
    assert [frame.index for frame in read_feed(video)[0]] == [3, 5, 7, 9]
    subset = ImageFeed(images.paths[1:], images.name)
    assert [number_in(frame.image) for frame in read_feed(subset)[0]] == [2, 4]
    assert open_feeds([subset]) == [subset]


def test_files_share_the_threads(tmp_path):
    paths = [tmp_path / f"{i}.mp4" for i in range(40)]
    for path in paths:
        path.touch()
    assert [open_feeds(paths[:count], threads=32)[0].threads for count in (1, 4, 40)] == [32, 8, 2]


def test_arrays_are_copied_because_callers_reuse_buffers():
    def camera(buffer):
        for number in range(5):
            buffer[:] = numbered_image(number)
            yield buffer

    frames = read_sound(camera(numbered_image(0)), every=2)
    assert [(frame.index, number_in(frame.image)) for frame in frames] == [(0, 0), (2, 2), (4, 4)]


def test_an_iterable_of_paths_keeps_their_names(folder):
    assert [frame.source for frame in read_sound(folder.glob("a1.*"))] == [str(folder / "a1.jpg")]


def test_an_array_a_list_and_a_stack_are_each_one_feed():
    images = [numbered_image(1), numbered_image(2)]
    assert [len(read_sound(source)) for source in (images[0], images, np.stack(images))] == [1, 2, 2]
    assert [feed.name for feed in open_feeds([iter(images), images])] == ["arrays", "arrays (2)"]


@pytest.mark.parametrize(
    ("source", "options", "error", "words"),
    [
        ("gone.mp4", {}, SourceError, "gone.mp4.*does not exist"),
        ("", {}, SourceError, "does not exist"),
        ("x" * 5000, {}, SourceError, "does not exist"),
        ("album.jpg", {}, SourceError, "holds no images"),
        ("*.webp", {}, SourceError, "No image or video matches"),
        ("ftp://127.0.0.1/a.mp4", {}, SourceError, "rtsp"),
        ([], {}, InputError, "empty"),
        (1.5, {}, InputError, "float"),
        (-1, {}, InputError, "camera number is -1"),
        (np.zeros((4, 4), float), {}, InputError, "float64"),
        ("a1.jpg", {"start": 1}, InputError, "no source is one"),
        (0, {"start": -1}, InputError, "start is -1"),
        (0, {"start": float("nan")}, InputError, "start is nan"),
        (0, {"start": 2, "end": 2}, InputError, "not after start"),
        (0, {"every": 0}, InputError, "every is 0"),
        ([f"rtsp://127.0.0.1/{i}" for i in range(257)], {}, InputError, "at most 256"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_mistakes_are_refused_before_any_work(folder, monkeypatch, source, options, error, words):
    monkeypatch.chdir(folder)
    with pytest.raises(error, match=words):
        open_feeds(source, **options)


@pytest.mark.parametrize(
    ("address", "shown"),
    [
        ("rtsp://admin:hunter2@cam:554/live?channel=1", "rtsp://cam:554/live?channel=1"),
        ("rtsp:/admin:hunter2@cam/live", "rtsp:/cam/live"),
        ("admin:hunter2@cam/live", "cam/live"),
        ("https://hunter2@cam/a", "https://cam/a"),
        ("http://cam/a.cgi?user=me&pwd=hunter2&size=2", "http://cam/a.cgi?user=me&pwd=***&size=2"),
        ("http://cam/a?X-Amz-Signature=hunter2", "http://cam/a?X-Amz-Signature=***"),
        ("rtsp://cam/user=me_password=hunter2_channel=1", "rtsp://cam/user=me_password=***"),
        ("https://site/@someone/a.mp4", "https://site/@someone/a.mp4"),
        ("photos/logo@2x.png", "photos/logo@2x.png"),
        ("logo@2x.png", "logo@2x.png"),
        ("/a/12:30/logo@2x.png", "/a/12:30/logo@2x.png"),
        (r"C:\photos\logo@2x.png", r"C:\photos\logo@2x.png"),
    ],
)
def test_names_hide_logins_and_nothing_else(address, shown):
    assert printable(address) == shown


@given(st.text("ab1@:/#?&= \n"))
def test_no_password_survives_in_a_name(password):
    assert printable(f"rtsp://admin:{password}@cam/live") == "rtsp://cam/live"


def test_reading_images_does_not_load_ffmpeg(folder):
    code = (
        "import sys; from vision_trt.media import sources, video_writer;"
        "sources.open_feeds(sys.argv[1]); assert 'av' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code, folder], check=True)
