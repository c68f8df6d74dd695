import logging
import shutil
import ssl
import subprocess
import threading
import time
import traceback
from contextlib import closing
from itertools import islice, pairwise

import av
import cv2
import pytest

from tests.clips import number_in, numbered_image, read_clip, write_clip
from tests.media.reading import read, read_sound
from tests.media.servers import AUTHORIZATION, PASSWORD
from vision_trt.errors import SourceError
from vision_trt.media.images import as_picture
from vision_trt.media.sources import open_feeds
from vision_trt.media.video_writer import VideoWriter

both = pytest.mark.parametrize("scheme", ["http", "rtsp"])


@pytest.fixture(autouse=True)
def _no_password_is_logged(caplog):
    """With FFmpeg's log as talkative as it gets."""
    caplog.set_level(1)
    av.logging.set_level(av.logging.TRACE)
    yield
    av.logging.set_level(None)
    text = "".join(record.getMessage() for record in caplog.get_records("call"))
    assert PASSWORD not in text
    assert AUTHORIZATION not in text


def watch(address, stop=None, **options):
    (feed,) = open_feeds(address, **options)
    return feed, closing(feed.frames(stop or threading.Event()))


def wait_until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def told(error):
    return "".join(traceback.format_exception(error)) + repr(error.__context__)


@both
def test_a_stream_goes_on_after_its_server_is_restarted(serve, scheme, caplog):
    camera = serve(scheme)
    feed, frames = watch(camera.address())
    with frames as frames:
        seen = list(islice(frames, 3))
        camera.stop()
        wait_until(lambda: "Reconnecting" in caplog.text)
        last_sent = camera.sent
        camera.start()
        while number_in(seen[-1].image) <= last_sent + 2:
            seen.append(next(frames))
    for a, b in pairwise(seen):
        assert a.index < b.index
        assert number_in(a.image) < number_in(b.image)
        assert a.time_seconds < b.time_seconds
    assert all(frame.image[40:].mean() > 100 for frame in seen)
    assert seen[0].source == feed.name == f"{scheme}://127.0.0.1:{camera.port}/live"
    assert any(
        record.levelno == logging.WARNING and feed.name in record.getMessage() for record in caplog.records
    )


@both
def test_a_slow_reader_gets_the_newest_frame_and_a_count_of_the_rest(serve, scheme):
    camera = serve(scheme)
    feed, frames = watch(camera.address())
    with frames as frames:
        first = next(frames)
        wait_until(lambda: feed.dropped >= first.index + 5)
        camera.stop()
        settled = feed.dropped
        second = next(frames)
    assert second.index > settled >= first.index + 5
    assert number_in(second.image) - number_in(first.image) == second.index - first.index


@both
@pytest.mark.slow
def test_a_stalled_stream_times_out_and_is_connected_again(serve, scheme, caplog):
    camera = serve(scheme)
    with watch(camera.address(), timeout_seconds=1)[1] as frames:
        next(frames)
        camera.stalled = True
        wait_until(lambda: "Reconnecting" in caplog.text)
        last_sent, camera.stalled = camera.sent, False
        assert any(number_in(frame.image) > last_sent for frame in islice(frames, 3))


def test_a_stalled_stream_neither_holds_up_another_nor_a_stop(serve):
    stalled, running, stop = serve("http"), serve("http"), threading.Event()
    stalled.stalled = True
    feeds = open_feeds([stalled.address(), running.address()], timeout_seconds=600)
    got = []
    waiter = threading.Thread(target=lambda: got.extend(feeds[0].frames(stop)))
    waiter.start()
    with closing(feeds[1].frames(stop)) as frames:
        assert len(list(islice(frames, 3))) == 3
    stop.set()
    waiter.join(30)
    assert (waiter.is_alive(), got) == (False, [])


def test_a_stream_that_stays_away_ends_in_an_error(serve):
    camera = serve("http")
    feed, frames = watch(camera.address(), reconnect_seconds=0.2)
    with frames as frames:
        seen = [next(frames)]
        camera.stop()
        *more, error = frames
    assert f"Lost {feed.name} after frame {(seen + more)[-1].index}" in str(error)
    assert feed.dropped == (seen + more)[-1].index - len(more)
    assert PASSWORD not in told(error)


@both
def test_a_wrong_address_or_login_is_an_error_at_once(serve, scheme):
    camera = serve(scheme)
    with watch(camera.address(password=PASSWORD + "x"))[1] as frames:
        (refused,) = frames
    camera.stop()
    with watch(camera.address())[1] as frames:
        (absent,) = frames
    assert "login was refused" in str(refused)
    assert "Connection refused" in str(absent)
    assert PASSWORD not in told(refused) + told(absent)


@pytest.mark.parametrize("opener", [open_feeds, as_picture])
@pytest.mark.parametrize("start", ["rtsp:/", "rtps://", ""])
def test_a_mistyped_address_is_not_repeated_with_its_password(opener, start):
    with pytest.raises(SourceError, match="/live") as caught:
        opener(f"{start}admin:{PASSWORD}@127.0.0.1/live")
    assert PASSWORD not in str(caught.value) + repr(caught.value.__context__)


def test_end_and_every_apply_to_a_stream(serve):
    frames = read_sound(serve("rtsp").address(), end=0.9, every=3)
    assert frames
    assert all(frame.index % 3 == 0 and frame.time_seconds < 0.9 for frame in frames)


def test_an_address_of_a_file_gives_every_frame_and_its_sound(serve, tmp_path):
    camera = serve("http")
    camera.files["/a"] = write_clip(tmp_path / "a.mp4", 60, beeps=[1]).read_bytes()
    frames = read_sound(camera.address("/a"))
    assert [(f.index, number_in(f.image)) for f in frames] == [(i, i) for i in range(60)]
    assert (frames[0].feed.kind, frames[0].feed.dropped) == ("video", 0)
    with VideoWriter(tmp_path / "out.mp4", frames[0].feed) as writer:
        for frame in frames:
            writer.write(frame.image, frame)
    with av.open(tmp_path / "out.mp4") as container:
        assert [stream.type for stream in container.streams] == ["video", "audio"]
    assert PASSWORD.encode() not in (tmp_path / "out.mp4").read_bytes()
    assert len(read_clip(tmp_path / "out.mp4")) == 60


def test_an_address_of_an_image_gives_one_frame(serve):
    camera = serve("http")
    camera.files["/a.jpg"] = cv2.imencode(".jpg", numbered_image(9))[1].tobytes()
    assert [number_in(frame.image) for frame in read_sound(camera.address("/a.jpg"))] == [9]


def playlist(segment, ending="#EXT-X-ENDLIST\n"):
    return f"#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXT-X-MEDIA-SEQUENCE:0\n#EXTINF:1,\n{segment}\n{ending}"


def test_a_finished_playlist_is_a_file_and_a_live_one_is_paced(serve, tmp_path):
    camera = serve("http")
    camera.files["/a.ts"] = write_clip(tmp_path / "a.ts", 25, options={"bf": "0"}).read_bytes()
    camera.files["/done.m3u8"] = playlist("a.ts").encode()
    camera.files["/live.m3u8"] = playlist("a.ts", "").encode()
    assert [number_in(frame.image) for frame in read_sound(camera.address("/done.m3u8"))] == list(range(25))
    feed, frames = watch(camera.address("/live.m3u8"))
    with frames as frames:
        assert len({number_in(frame.image) for frame in islice(frames, 2)}) == 2
    assert feed.kind == "live"


def test_a_playlist_on_disk_reaches_no_network_and_a_served_one_no_file(serve, tmp_path):
    camera = serve("http")
    segment = write_clip(tmp_path / "a.ts", 25)
    camera.files = {"/a.ts": segment.read_bytes(), "/list.m3u8": playlist(f"file:{segment}").encode()}
    for name, entry in [("local.m3u8", "a.ts"), ("remote.m3u8", f"http://127.0.0.1:{camera.port}/a.ts")]:
        (tmp_path / name).write_text(playlist(entry))
    assert len(read_sound(tmp_path / "local.m3u8")) == 25
    frames, errors = read(tmp_path / "remote.m3u8")
    assert (frames, len(errors), camera.requests) == ([], 1, [])
    frames, errors = read(camera.address("/list.m3u8"))
    assert (frames, len(errors)) == ([], 1)


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl to make a certificate")
def test_https_needs_a_trusted_certificate(serve, tmp_path, monkeypatch):
    certificate, key = tmp_path / "certificate.pem", tmp_path / "key.pem"
    request = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=camera -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*request.split(), "-out", certificate, "-keyout", key], check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    camera = serve("https", tls)
    camera.files["/a.ts"] = write_clip(tmp_path / "a.ts", 5).read_bytes()
    frames, (error,) = read(camera.address("/a.ts"))
    assert (frames, camera.requests, "SSL_CERT_FILE" in error) == ([], [], True)
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
    assert len(read_sound(camera.address("/a.ts"))) == 5


class Webcam:
    """Stands in for cv2.VideoCapture: each opening gives the next list of frame numbers, then fails."""

    def __init__(self, *openings):
        self.openings = list(openings)
        self.opened = self.released = 0

    def __call__(self, source, backend):
        self.opened += 1
        self.numbers = self.openings.pop(0) if self.openings else None
        return self

    def isOpened(self):
        return self.numbers is not None

    def get(self, _):
        return 30.0

    def read(self):
        return (True, numbered_image(self.numbers.pop(0))) if self.numbers else (False, None)

    def release(self):
        self.released += 1


@pytest.mark.parametrize("source", [3, "3"])
def test_a_camera_that_is_unplugged_is_opened_again(monkeypatch, source):
    monkeypatch.setattr(cv2, "VideoCapture", webcam := Webcam([7], [8] * 10**4))
    feed, frames = watch(source)
    with frames as frames:
        assert 8 in [number_in(frame.image) for frame in islice(frames, 2)]
    wait_until(lambda: webcam.released == webcam.opened == 2)
    assert (feed.name, feed.kind, feed.frame_rate) == ("camera 3", "live", 30)


def test_a_missing_camera_is_an_error(monkeypatch):
    monkeypatch.setattr(cv2, "VideoCapture", Webcam())
    assert read(0) == ([], ["Cannot open camera 0. Check that it is plugged in, allowed and not in use."])
