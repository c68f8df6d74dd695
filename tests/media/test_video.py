import os
import threading
import tracemalloc
from fractions import Fraction
from itertools import pairwise

import av
import numpy as np
import pytest
from av.packet import PacketSideData, packet_sidedata_type_from_literal
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.clips import number_in, numbered_image, read_clip, write_clip
from tests.media.reading import read, read_sound
from vision_trt.media import decoders, timeline
from vision_trt.media.sources import open_feeds

COUNT = 150
FIXED = "keyint=12:min-keyint=12:scenecut=0"
CLOSED = {"options": {"x264-params": f"{FIXED}:bframes=3:b-adapt=0"}}
OPEN = {"options": {"x264-params": f"{FIXED}:bframes=4:b-adapt=0:open-gop=1"}}
LONG = {"options": {"x264-params": "keyint=999:scenecut=0"}}
HEVC = {"x265-params": f"{FIXED}:bframes=4:b-adapt=0:open-gop=1:log-level=none:pools=none"}
KINDS = {
    "closed.mp4": CLOSED,
    "open.mp4": OPEN,
    "open.mkv": OPEN,
    "open.ts": OPEN,
    "open.avi": OPEN,
    "open.h264": OPEN,
    "fragmented.mp4": OPEN | {"container_options": {"movflags": "frag_keyframe+empty_moov"}},
    "refresh.mp4": {"options": {"x264-params": "keyint=12:intra-refresh=1:bframes=0"}},
    "refresh.ts": {"options": {"x264-params": "keyint=12:intra-refresh=1:bframes=0"}},
    "interlaced.ts": {"options": {"x264-params": f"{FIXED}:interlaced=1"}},
    "one-keyframe.mp4": LONG,
    "hevc.mp4": {"codec": "libx265", "options": HEVC | {"preset": "ultrafast"}},
    "mpeg4.avi": {"codec": "mpeg4", "max_b_frames": 2, "gop_size": 12},
    "mpeg2.mpg": {"codec": "mpeg2video", "max_b_frames": 2, "gop_size": 12},
    "mjpeg.avi": {"codec": "mjpeg", "pix_fmt": "yuvj420p"},
    "vp9.webm": {"codec": "libvpx-vp9", "gop_size": 12, "options": {"deadline": "realtime"}},
}


@pytest.fixture(scope="module")
def clips(tmp_path_factory):
    """By name: the path, and the images of a plain decode."""
    folder, made = tmp_path_factory.mktemp("clips"), {}
    images = [numbered_image(number) for number in range(COUNT)]

    def clip(name):
        if name not in made:
            path = write_clip(folder / name, images, **KINDS[name])
            made[name] = path, [image for _, image in read_clip(path)]
        return made[name]

    return clip


@pytest.fixture
def decoded(monkeypatch):
    """Grows by the thread's name for each packet that a decoder is given."""
    calls, send = [], decoders._send

    def counting(codec, packet):
        if packet is not None and packet.pts != -1:  # those only empty the decoder
            calls.append(threading.current_thread().name)
        return send(codec, packet)

    monkeypatch.setattr(decoders, "_send", counting)
    return calls


def assert_are(frames, numbers, plain):
    assert [frame.index for frame in frames] == list(numbers)
    assert [frame.time_seconds for frame in frames] == pytest.approx([number / 25 for number in numbers])
    assert all(np.array_equal(frame.image, plain[frame.index]) for frame in frames)


def remux(source, target, keep=lambda number: True, change=lambda number, packet: None):
    with av.open(source) as old, av.open(target, "w") as new:
        stream = new.add_stream_from_template(old.streams.video[0])
        for number, packet in enumerate(packet for packet in old.demux(video=0) if packet.size):
            if keep(number):
                change(number, packet)
                packet.stream = stream
                new.mux(packet)
    return target


def packet_places(path):
    with av.open(path) as container:
        return [(packet.pos, packet.size) for packet in container.demux(video=0) if packet.size]


@pytest.mark.parametrize("threads", [1, 3, 8])
@pytest.mark.parametrize("name", KINDS)
def test_gives_exactly_the_frames_of_a_plain_decode(clips, name, threads):
    path, plain = clips(name)
    assert [number_in(image) for image in plain] == list(range(COUNT))
    assert_are(read_sound(path, threads=threads), range(COUNT), plain)


@pytest.mark.parametrize("name", KINDS)
@settings(max_examples=8)
@given(st.integers(0, COUNT - 1), st.integers(1, COUNT), st.integers(1, 40), st.sampled_from([1, 2, 8]))
def test_start_end_and_every_select_as_a_slice_does(clips, name, first, length, every, threads):
    path, plain = clips(name)
    frames = read_sound(path, start=first / 25, end=(first + length) / 25, every=every, threads=threads)
    assert_are(frames, range(COUNT)[first : first + length : every], plain)


@pytest.mark.parametrize("name", ["open.mp4", "hevc.mp4", "open.mkv", "open.ts"])
def test_every_start_is_exact_in_open_groups(clips, name):
    path, plain = clips(name)
    for first in range(105, 121):
        assert_are(read_sound(path, start=first / 25, end=(first + 2) / 25), [first, first + 1], plain)


@pytest.mark.parametrize("name", ["open.mp4", "open.mkv", "open.ts", "hevc.mp4", "mjpeg.avi"])
@pytest.mark.parametrize("options", [{"start": 5.5}, {"end": 0.3}, {"every": 72}], ids=str)
def test_what_is_not_selected_is_not_decoded(clips, decoded, name, options):
    assert read_sound(clips(name)[0], threads=1, **options)
    assert len(decoded) < 30


def test_an_mp4_is_not_even_read_up_to_the_start(clips, monkeypatch):
    numbered, coded = [], timeline.Coded
    monkeypatch.setattr(timeline, "Coded", lambda packet: numbered.append(packet) or coded(packet))
    assert read_sound(clips("open.mp4")[0], start=5.8)[0].index == 145
    assert len(numbered) < 60


@pytest.mark.parametrize("name", ["closed.mp4", "open.ts", "hevc.mp4"])
def test_many_threads_decode_groups_side_by_side(clips, decoded, name):
    read_sound(clips(name)[0], threads=8)
    assert all(thread.startswith("vision-trt-decode") for thread in decoded)
    assert len(decoded) >= COUNT


def test_lanes_keep_to_their_memory_and_leave_long_groups_to_one_decoder(tmp_path, decoded, monkeypatch):
    path = tmp_path / "a.ts"
    path.write_bytes(b"".join(write_clip(path, 200, **kind).read_bytes() for kind in (OPEN, LONG)))
    monkeypatch.setattr(decoders, "_LANE_BYTES", 120 * 96 * 64 * 3 // 2)
    (feed,) = open_feeds(path, threads=16)
    frames = feed.frames(threading.Event())
    first = next(frames)
    assert len(decoded) <= 120
    assert_are([first, *frames], range(400), [image for _, image in read_clip(path)])
    assert decoded[0] != decoded[-1] == threading.current_thread().name


@pytest.mark.parametrize(
    "times",
    [
        [0, 0.04, 0.3, 0.31, 0.5, 1.7, 1.72, 1.9],
        [Fraction(1001 * i, 30000) for i in range(8)],
        [7 + i / 25 for i in range(8)],
    ],
    ids=["variable", "30000/1001", "late start"],
)
@pytest.mark.parametrize("suffix", [".mp4", ".ts"])
def test_times_count_from_the_first_frame(tmp_path, times, suffix):
    path = write_clip(tmp_path / f"a{suffix}", 8, times=times)
    expected = [float(time - times[0]) for time in times]
    assert [frame.time_seconds for frame in read_sound(path)] == pytest.approx(expected, abs=1e-6)
    assert [frame.index for frame in read_sound(path, start=expected[5] - 0.001)] == [5, 6, 7]


def test_the_feed_knows_its_rate_and_length_by_the_first_frame(clips):
    feed = read_sound(clips("open.mp4")[0], start=2, every=5)[0].feed
    assert (feed.frame_rate, feed.frame_count) == (5, 20)


def test_an_mp4_with_b_frames_stamped_in_decoding_order_loses_nothing(clips, tmp_path):
    def restamp(number, packet):
        packet.pts = packet.dts = number * packet.duration

    path, plain = clips("closed.mp4")
    assert_are(read_sound(remux(path, tmp_path / "a.mp4", change=restamp)), range(COUNT), plain)


@pytest.mark.parametrize("hidden", [5, 40])
def test_frames_that_an_edit_list_hides_are_not_counted(clips, tmp_path, hidden):
    def shift(number, packet):
        packet.pts -= hidden * packet.duration
        packet.dts -= hidden * packet.duration

    path, plain = clips("open.mp4")
    path = remux(path, tmp_path / "trimmed.mp4", change=shift)
    assert_are(read_sound(path), range(COUNT - hidden), plain[hidden:])
    assert_are(read_sound(path, start=4), range(100, COUNT - hidden), plain[hidden:])


@pytest.mark.parametrize("suffix", [".ts", ".mkv"])
def test_a_recording_that_begins_inside_a_group_starts_at_its_first_whole_frame(clips, tmp_path, suffix):
    path, plain = clips(f"open{suffix}")
    path = remux(path, tmp_path / f"cut{suffix}", keep=lambda number: number >= 5)
    assert_are(read_sound(path), range(COUNT - 12), plain[12:])


@pytest.mark.parametrize("threads", [1, 8])
def test_joined_recordings_may_change_size_and_clock(tmp_path, threads):
    parts = [
        write_clip(tmp_path / "part.ts", 40, size=size, **CLOSED).read_bytes()
        for size in [(96, 64), (144, 80)]
    ]
    (tmp_path / "joined.ts").write_bytes(b"".join(parts))
    frames = read_sound(tmp_path / "joined.ts", threads=threads)
    assert [(f.width, f.image.shape[1], number_in(f.image)) for f in frames] == [
        (width, width, number) for width in (96, 144) for number in range(40)
    ]
    assert [frame.time_seconds for frame in frames] == pytest.approx([i / 25 for i in range(80)])


@pytest.mark.parametrize("options", [{"threads": 1}, {"threads": 8}, {"start": 5.6}, {"every": 50}], ids=str)
def test_an_mp4_may_announce_a_new_size_just_once(clips, tmp_path, options):
    wide = write_clip(tmp_path / "wide.mp4", COUNT, size=(144, 80), **CLOSED)
    with (
        av.open(clips("closed.mp4")[0]) as a,
        av.open(wide) as b,
        av.open(tmp_path / "ab.mp4", "w") as joined,
    ):
        stream, extradata = (
            joined.add_stream_from_template(a.streams[0]),
            b.streams[0].codec_context.extradata,
        )
        packets = [*list(a.demux())[:48], *list(b.demux())[48:COUNT]]
        notice = PacketSideData(packet_sidedata_type_from_literal("new_extradata"), len(extradata))
        notice.update(extradata)
        packets[48].set_sidedata(notice)
        for packet in packets:
            packet.stream = stream
        joined.mux(packets)
    frames = read_sound(tmp_path / "ab.mp4", **options)
    assert frames[-1].index >= 100
    assert all((number_in(f.image), f.width) == (f.index, 96 if f.index < 48 else 144) for f in frames)


@pytest.mark.parametrize("threads", [1, 4, 8])
@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.avi", "a.ts"])
@pytest.mark.parametrize("into_packet", [0, 10])
def test_a_truncated_file_gives_its_frames_and_says_where_it_ends(tmp_path, name, threads, into_packet):
    index_first = {"movflags": "faststart"} if name == "a.mp4" else None
    path = write_clip(tmp_path / name, 60, options={"bf": "0", "g": "12"}, container_options=index_first)
    os.truncate(path, packet_places(path)[40][0] + into_packet + (name == "a.ts"))
    frames, errors = read(path, threads=threads)
    assert [number_in(frame.image) for frame in frames[:40]] == list(range(40))
    assert f"{path} is cut short after frame {frames[-1].index} (1." in errors[-1]


@pytest.mark.parametrize("threads", [1, 4, 8])
@pytest.mark.parametrize("spoilt", [0, 50, COUNT - 3])
def test_a_damaged_packet_costs_only_the_frames_that_lean_on_it(clips, tmp_path, threads, spoilt):
    path, plain = clips("closed.mp4")
    data, (position, size) = bytearray(path.read_bytes()), packet_places(path)[spoilt]
    data[position : position + size] = b"\xff" * size
    (tmp_path / "a.mp4").write_bytes(data)
    with av.open(tmp_path / "a.mp4") as container:
        container.streams.video[0].codec_context.thread_count = 1
        decodable = sum(len(list(filter(None, decoders._send(p.stream, p)))) for p in container.demux())
    frames, errors = read(tmp_path / "a.mp4", threads=threads)
    assert len(frames) >= decodable
    clean = [number for number in range(COUNT) if number // 12 != spoilt // 12]
    assert_are([frame for frame in frames if frame.index in clean], clean, plain)
    assert len(errors) == 1
    assert "a.mp4 is damaged a" in errors[0]


@pytest.mark.parametrize("name", ["open.mkv", "open.ts", "closed.mp4", "mpeg4.avi"])
def test_a_hole_in_the_file_is_reported_and_reading_goes_on(tmp_path, name):
    clusters = {"cluster_time_limit": "400"} if name == "open.mkv" else None
    path = write_clip(tmp_path / name, COUNT, container_options=clusters, **KINDS[name])
    plain = [image for _, image in read_clip(path)]
    data, places = bytearray(path.read_bytes()), packet_places(path)
    start, end = places[57][0] + (0 if name == "open.ts" else places[57][1] // 2), places[64][0]
    data[start:end] = bytes(end - start)
    path.write_bytes(data)
    frames, errors = read(path)
    assert "is damaged after frame" in errors[0]
    assert number_in(frames[-1].image) == COUNT - 1
    if name.endswith(".avi"):
        assert "timed too early" in errors[-1]
    else:
        assert frames[-1].time_seconds == pytest.approx((COUNT - 1) / 25)
    assert_are(frames[:45], range(45), plain)


def test_a_matroska_file_that_is_unreadable_from_the_middle_on_says_so(tmp_path):
    path = write_clip(tmp_path / "a.mkv", 100, options={"bf": "0"})
    middle = packet_places(path)[40][0] - 3
    path.write_bytes(path.read_bytes()[:middle].ljust(path.stat().st_size, b"\0"))
    frames, (error,) = read(path)
    assert f"ends early, after frame {frames[-1].index}" in error


@pytest.mark.parametrize("name", ["one-keyframe.mp4", "open.mkv", "open.ts", "mpeg4.avi", "vp9.webm"])
@settings(max_examples=10)
@given(st.randoms(use_true_random=True))
def test_random_damage_neither_raises_nor_disorders(clips, name, random):
    data, path = bytearray(clips(name)[0].read_bytes()), clips(name)[0].with_stem("spoilt")
    for _ in range(8):
        data[random.randrange(len(data))] = random.randrange(256)
    path.write_bytes(data)
    frames, errors = read(path, threads=random.choice([1, 8]))
    assert frames or errors
    assert all(a.index < b.index for a, b in pairwise(frames))


def test_files_without_frames_say_why(clips, tmp_path):
    (tmp_path / "empty.mp4").touch()
    (tmp_path / "no-index.mp4").write_bytes(clips("open.mp4")[0].read_bytes()[:5000])
    (tmp_path / "notes.txt").write_text("Some notes.\n" * 500)
    for name, words in [("empty.mp4", "not a video"), ("no-index.mp4", "index"), ("notes.txt", "no video")]:
        frames, (error,) = read(tmp_path / name)
        assert (frames, name in error, words in error) == ([], True, True)
    frames, (error,) = read(clips("open.mp4")[0], start=9)
    assert (frames, "lasts 6.00 s" in error) == ([], True)


def test_a_file_named_like_an_address_is_a_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert len(read_sound(write_clip("concat:12%d.mp4", 3))) == 3


@pytest.mark.parametrize("threads", [2, 8])
def test_stopping_ends_the_feed_and_its_threads(clips, threads):
    before, stop = set(threading.enumerate()), threading.Event()
    frames = open_feeds(clips("open.mp4")[0], threads=threads)[0].frames(stop)
    next(frames)
    stop.set()
    assert list(frames) == []
    assert set(threading.enumerate()) <= before


@pytest.mark.slow
@pytest.mark.parametrize("threads", [1, 8])
def test_memory_is_flat_from_2000_to_20000_frames(tmp_path, threads):
    part = write_clip(tmp_path / "part.ts", [numbered_image(0, (32, 32))] * 100, **CLOSED).read_bytes()
    (tmp_path / "long.ts").write_bytes(part * 200)
    used = []
    tracemalloc.start()
    try:
        for frame in open_feeds(tmp_path / "long.ts", threads=threads)[0].frames(threading.Event()):
            if frame.index in (2000, 19_000):
                used.append(tracemalloc.get_traced_memory()[0])
    finally:
        tracemalloc.stop()
    assert frame.index == 19_999
    assert used[1] < used[0] + 100_000


def test_phone_clips_give_a_plain_decodes_times(testdata):
    for path in testdata.glob("awkward/video/*"):
        with av.open(path) as container:
            times = [frame.time for frame in container.decode(video=0)]
        assert [f.time_seconds for f in read_sound(path)] == pytest.approx(
            [time - times[0] for time in times]
        )
    assert read_sound(testdata / "awkward/video/dolbyVision-hdr.MOV")[0].image.shape == (1280, 720, 3)
