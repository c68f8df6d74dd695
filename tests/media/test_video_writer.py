import subprocess
import sys
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pytest

from tests.clips import number_in, numbered_image, opencv_count_and_rate, read_clip, write_clip
from tests.media.reading import read, read_sound
from vision_trt.errors import OutputError
from vision_trt.media.video_writer import VIDEO_SUFFIXES, VideoWriter

BEEPS = [0.5, 2, 3.1, 13]


def copy(source, target, **options):
    frames = read_sound(source, **options)
    with VideoWriter(target, frames[0].feed) as writer:
        for frame in frames:
            writer.write(frame.image, frame)
    return target


def duration(path):
    with av.open(path) as container:
        stream = container.streams.video[0]
        return float(stream.duration * stream.time_base)


def sound(path):
    """When each beep starts and when the sound ends, in seconds from the first frame."""
    with av.open(path) as container:
        zero = next(container.decode(video=0)).time
    with av.open(path) as container:
        frames = list(container.decode(audio=0))
    times = np.concatenate([frame.time - zero + np.arange(frame.samples) / frame.rate for frame in frames])
    loud = times[np.abs(np.concatenate([frame.to_ndarray()[0] for frame in frames])) > 0.3]
    return loud[np.diff(loud, prepend=-9) > 0.2].tolist(), times[-1]


@pytest.mark.parametrize("suffix", VIDEO_SUFFIXES)
def test_a_closed_file_is_an_ordinary_one(tmp_path, suffix):
    rate = Fraction(30000, 1001)
    path = copy(write_clip(tmp_path / "in.mp4", 100, rate=rate), tmp_path / f"out{suffix}")
    times, images = zip(*read_clip(path), strict=True)
    assert [number_in(image) for image in images] == list(range(100))
    assert times == pytest.approx([i / rate for i in range(100)], abs=1e-3)
    assert opencv_count_and_rate(path) == pytest.approx((100, rate), abs=0.01)
    with av.open(path) as container:
        stream = container.streams.video[0]
        assert (stream.codec_context.codec.id, stream.codec_context.pix_fmt) == (
            av.Codec("vp9" if suffix == ".webm" else "h264").id,
            "yuv420p",
        )
        assert container.duration / 1e6 == pytest.approx(100 / rate, abs=1e-3)
        assert stream.frames == (100 if suffix in (".mp4", ".mov") else 0)
        container.seek(3_000_000)
        assert 25 < number_in(next(container.decode(stream)).to_ndarray(format="bgr24")) <= 90


@pytest.mark.parametrize(
    ("options", "numbers", "seconds"),
    [
        ({}, range(8), 1.94),
        ({"every": 3}, [0, 3, 6], 1.94),
        ({"start": 0.25, "end": 1.71}, [2, 3, 4, 5], 1.42),
        ({"start": 0.5, "end": 0.6}, [4], 1.2),
    ],
)
def test_variable_times_and_the_duration_are_kept(tmp_path, options, numbers, seconds):
    times = [0, 0.04, 0.3, 0.31, 0.5, 1.7, 1.72, 1.9]
    source = write_clip(tmp_path / "in.mkv", 8, times=[5 + time for time in times])
    path = copy(source, tmp_path / "out.mp4", **options)
    assert [(time, number_in(image)) for time, image in read_clip(path)] == [
        (pytest.approx(times[number] - times[numbers[0]]), number) for number in numbers
    ]
    assert duration(path) == pytest.approx(seconds, abs=1e-3)


@pytest.fixture(scope="module")
def talkies(tmp_path_factory):
    """14 s at 5 frames a second. The transport stream's clock begins at 100 s."""
    folder = tmp_path_factory.mktemp("talkies")
    for name, codec, first in [("a.mp4", "aac", 0), ("a.mov", "pcm_s16le", 0), ("a.ts", "aac", 100)]:
        times, beeps = [first + i / 5 for i in range(70)], [first + beep for beep in BEEPS]
        write_clip(folder / name, 70, rate=5, times=times, beeps=beeps, audio_codec=codec)
    return folder


@pytest.mark.parametrize("suffix", [".mp4", ".mkv", ".webm"])
@pytest.mark.parametrize("name", ["a.mp4", "a.mov", "a.ts"])
@pytest.mark.parametrize(("start", "end", "every"), [(0, 2.4, 1), (1.2, 3.4, 4), (12.2, 14, 1)])
def test_sound_is_kept_in_step(talkies, tmp_path, name, suffix, start, end, every):
    beeps, sound_end = sound(copy(talkies / name, tmp_path / f"a{suffix}", start=start, end=end, every=every))
    assert beeps == pytest.approx([beep - start for beep in BEEPS if start < beep < end], abs=0.005)
    assert sound_end == pytest.approx(end - start, abs=0.05)


@pytest.mark.parametrize("suffix", [".mp4", ".webm"])
def test_a_phone_clip_keeps_its_stereo_sound(testdata, tmp_path, suffix):
    source = testdata / "awkward/video/VID_20191220_170832.mp4"
    loudness = []
    for path in (source, copy(source, tmp_path / f"a{suffix}", every=20)):
        with av.open(path) as container:
            samples = np.hstack([frame.to_ndarray() for frame in container.decode(audio=0)])
        loudness.append(samples[:, 4800:67200].std(axis=1))
    assert loudness[1] == pytest.approx(loudness[0], rel=0.1)
    assert len(loudness[1]) == 2


@pytest.mark.parametrize("suffix", VIDEO_SUFFIXES)
def test_colours_survive_and_are_tagged(tmp_path, suffix):
    image = np.full((720, 1280, 3), (30, 60, 200), np.uint8)
    with av.open(copy([image], tmp_path / f"a{suffix}")) as container:
        frame = next(container.decode(video=0))
    assert (frame.colorspace in (5, 6), frame.color_range) == (True, 1)  # BT.601, limited
    planes = [bytes(plane)[0] for plane in frame.planes]
    assert planes == pytest.approx([101, 94, 192], abs=1)


def test_stills_of_odd_and_changing_sizes_play_at_25_a_second(tmp_path):
    images = [numbered_image(1, (97, 65)), numbered_image(2, (196, 132)), np.full((66, 40, 3), 255, np.uint8)]
    times, (odd, larger, narrow) = zip(*read_clip(copy(images, tmp_path / "a.mp4")), strict=True)
    assert times == pytest.approx([0, 0.04, 0.08])
    assert odd.shape == (66, 98, 3)
    assert np.abs(odd[:65, :97].astype(int) - images[0]).mean() < 6
    assert number_in(larger) == 2
    assert (narrow[:, :27].max() < 9, narrow[:, 31:67].min() > 246, narrow[:, 71:].max() < 9) == (True,) * 3


KILLED = """
import os, sys, threading
from vision_trt.media.sources import open_feeds
from vision_trt.media.video_writer import VideoWriter
(feed,) = open_feeds(sys.argv[1], end=12)
writers = [VideoWriter(path, feed) for path in sys.argv[2:]]
for frame in feed.frames(threading.Event()):
    for writer in writers:
        writer.write(frame.image, frame)
os.kill(os.getpid(), 9)
"""


@pytest.mark.parametrize("beeps", [None, [1]])
def test_all_but_the_last_seconds_survive_a_kill(tmp_path, beeps):
    source = write_clip(tmp_path / "in.mp4", 300, beeps=beeps)
    paths = [tmp_path / f"a{suffix}" for suffix in VIDEO_SUFFIXES]
    assert subprocess.run([sys.executable, "-c", KILLED, source, *paths]).returncode == -9
    for path in paths:
        numbers = [number_in(frame.image) for frame in read(path)[0]]
        assert numbers == list(range(max(len(numbers), 300 - 3 * 25))), path


def test_an_error_in_the_caller_still_leaves_a_whole_file(tmp_path):
    frames = read_sound(write_clip(tmp_path / "in.mp4", 50))
    with pytest.raises(KeyboardInterrupt), VideoWriter(tmp_path / "a.mp4", frames[0].feed) as writer:
        for frame in frames[:10]:
            writer.write(frame.image, frame)
        raise KeyboardInterrupt
    assert duration(tmp_path / "a.mp4") == pytest.approx(0.4)
    with pytest.raises(OutputError, match="closed"):
        writer.write(frame.image, frame)


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
@pytest.mark.parametrize("count", [2, 100])
@pytest.mark.parametrize("suffix", VIDEO_SUFFIXES)
def test_a_full_disk_is_an_error(tmp_path, suffix, count):
    (tmp_path / f"a{suffix}").symlink_to("/dev/full")
    with pytest.raises(OutputError, match=f"a{suffix}: No space left"):
        copy([numbered_image(0)] * count, tmp_path / f"a{suffix}")


@pytest.mark.parametrize(
    ("name", "width", "words"),
    [("a.gif", 8, "ends in .mp4"), ("no/a.mp4", 8, "No such"), ("a.mp4", 40000, "40000x8")],
)
def test_what_cannot_be_written_is_named(tmp_path, name, width, words):
    with pytest.raises(OutputError, match=words):
        copy([np.zeros((8, width, 3), np.uint8)], tmp_path / name)
    assert list(tmp_path.iterdir()) == []
