"""Video decoded on a GPU, against the CPU's decoder."""

import logging
import sys
from fractions import Fraction
from importlib.util import find_spec
from pathlib import Path

import av
import cv2
import numpy as np
import pytest

import vision_trt as vt
from tests.clips import numbered_image, write_clip
from tests.double import nvdec as double_nvdec
from tests.double.canvases import Painter, difference
from tests.media.reading import read, read_sound
from tests.media.test_video import CLOSED, KINDS, remux
from tests.media.test_video_picture import CODINGS, RGB
from tests.tiny_models import scene, tiny_detector
from vision_trt.media import gpu_decoder
from vision_trt.media.gpu_picture import GpuPicture
from vision_trt.media.sources import open_feeds

COUNT = 50
SUITED = ["closed.mp4", "open.mp4", "open.mkv", "open.ts", "fragmented.mp4", "hevc.mp4", "hevc.ts"]
UNSUITED = {
    "deep.mp4": {"pix_fmt": "yuv420p10le"},
    "444.mp4": {"pix_fmt": "yuv444p"},
    "rare-matrix.mp4": {"colorspace": 7},
} | {name: KINDS[name] for name in ("interlaced.ts", "open.avi", "mpeg4.avi", "vp9.webm")}


@pytest.fixture(scope="module")
def clips(tmp_path_factory):
    folder, kinds = tmp_path_factory.mktemp("clips"), KINDS | UNSUITED | {"hevc.ts": KINDS["hevc.mp4"]}
    images = [numbered_image(number) for number in range(COUNT)]
    return lambda name: path if (path := folder / name).exists() else write_clip(path, images, **kinds[name])


@pytest.fixture
def library(double, monkeypatch):
    library = double_nvdec.Library(double.driver)
    monkeypatch.setitem(sys.modules, "PyNvVideoCodec", library.module())
    return library


@pytest.fixture(params=["double", pytest.param("real", marks=pytest.mark.gpu)])
def any_nvdec(request):
    request.getfixturevalue("library" if request.param == "double" else "real_gpu")
    pytest.importorskip("PyNvVideoCodec")


@pytest.fixture(scope="module")
def paint():
    return Painter()


def on_gpu(path, decoder="nvdec", **options):
    """The indices of the frames that stay on the GPU, once all are seen to equal the CPU's."""
    (frames, errors), (expected, expected_errors) = (
        read(path, decoder=decoder, **options),
        read(path, **options),
    )
    assert expected and errors == expected_errors
    assert [(f.index, f.time_seconds) for f in frames] == [(f.index, f.time_seconds) for f in expected]
    for frame, other in zip(frames, expected, strict=True):
        np.testing.assert_array_equal(frame.image, other.image)
    return [frame.index for frame in frames if isinstance(frame.picture, GpuPicture)]


@pytest.mark.parametrize("name", SUITED)
def test_frames_are_the_cpus_whatever_is_selected(any_nvdec, clips, name, caplog):
    assert on_gpu(clips(name)) == list(range(COUNT))
    assert on_gpu(clips(name), start=27 / 25, end=41 / 25, every=2) == list(range(27, 41, 2))
    assert on_gpu(clips(name), start=23 / 25, end=25 / 25) == [23, 24]
    assert on_gpu(clips(name), every=40) == [0, 40]
    assert not caplog.records


@pytest.mark.parametrize("name", UNSUITED)
def test_other_streams_take_the_cpu(any_nvdec, clips, name, caplog):
    with caplog.at_level(logging.INFO, "vision_trt"):
        assert on_gpu(clips(name)) == []
    assert [(record.levelname, name in record.message) for record in caplog.records] == [("INFO", True)]


@pytest.mark.parametrize("name", ["open.mp4", "hevc.ts"])
@pytest.mark.parametrize("kind", ["raise", "drop", "repeat"])
@pytest.mark.parametrize("index", [1, 22, 24, 25, COUNT - 1])
def test_the_cpu_takes_over_without_losing_or_repeating_a_frame(library, clips, caplog, name, kind, index):
    library.fault = kind, index
    stayed = on_gpu(clips(name))
    assert stayed == list(range(len(stayed))) and index - 10 < len(stayed) <= index
    assert [record.levelname for record in caplog.records] == ["WARNING"]
    assert f"from frame {len(stayed)} of {clips(name)}" in caplog.text


@pytest.mark.parametrize("threads", [1, 8])
def test_it_takes_over_a_selection_too(library, clips, threads):
    library.fault = "drop", 31
    assert on_gpu(clips("open.mp4"), start=1.0, every=3, threads=threads) == [25, 28]


@pytest.mark.parametrize(
    ("fault", "reason"), [("open", "not supported"), (("spoil", 0), "differs from FFmpeg")]
)
def test_a_decoder_that_does_not_open_or_is_wrong_is_not_used(library, clips, caplog, fault, reason):
    library.fault = fault
    assert on_gpu(clips("closed.mp4")) == []
    assert reason in caplog.text


def test_a_change_of_size_is_not_hidden(any_nvdec, tmp_path):
    parts = [write_clip(tmp_path / f"{w}.ts", 20, size=(w, 64), **KINDS["closed.mp4"]) for w in (128, 96)]
    (tmp_path / "joined.ts").write_bytes(b"".join(part.read_bytes() for part in parts))
    assert 10 < len(on_gpu(tmp_path / "joined.ts")) <= 20


def test_frames_that_a_trimmed_file_hides_stay_hidden(any_nvdec, clips, tmp_path):
    def trim(number, packet):
        packet.pts, packet.dts = (stamp - 5 * packet.duration for stamp in (packet.pts, packet.dts))

    assert on_gpu(remux(clips("closed.mp4"), tmp_path / "a.mp4", change=trim)) == list(range(COUNT - 5))


def test_a_file_cut_short_is_reported_as_on_the_cpu(library, clips, tmp_path):
    data = clips("fragmented.mp4").read_bytes()
    (tmp_path / "a.mp4").write_bytes(data[: len(data) * 2 // 3])
    assert 10 < len(on_gpu(tmp_path / "a.mp4")) < COUNT


def test_the_packets_kept_for_the_cpu_are_bounded(library, clips, monkeypatch):
    monkeypatch.setattr(gpu_decoder, "_MOST_HISTORY_BYTES", clips("one-keyframe.mp4").stat().st_size // 2)
    assert 0 < len(on_gpu(clips("one-keyframe.mp4"))) < COUNT
    monkeypatch.setattr(gpu_decoder, "_MOST_HISTORY_BYTES", clips("closed.mp4").stat().st_size // 2)
    assert len(on_gpu(clips("closed.mp4"))) == COUNT


def check_canvases(paint, path):
    picture, host = (read_sound(path, decoder=decoder)[0].picture for decoder in ("nvdec", "cpu"))
    np.testing.assert_array_equal(picture.bgr(), host.bgr())
    np.testing.assert_array_equal(paint(picture, host.width, host.height, 1), host.gray())
    whole = paint(picture, host.width, host.height)
    assert difference(whole, host.bgr()).max() <= 3  # how far FFmpeg's conversion is from the formulas
    for size in [(31, 23), (70, 60), (150, 131)]:
        assert difference(paint(picture, *size), cv2.resize(whole, size)).max() <= 1


@pytest.mark.parametrize("coding", CODINGS)
def test_the_graph_gives_the_colours_of_the_standards(any_nvdec, paint, tmp_path, coding):
    matrix, color_range, values = CODINGS[coding]
    frame = av.VideoFrame(64, 48, "yuv420p")
    for plane, value in zip(frame.planes, values, strict=True):
        np.frombuffer(plane, np.uint8)[:] = value
    with av.open(tmp_path / "a.mp4", "w") as container:
        stream = container.add_stream("libx264", 25, {"qp": "1", "bf": "0"}, width=64, height=48)
        stream.codec_context.colorspace, stream.codec_context.color_range = matrix, color_range
        container.mux(stream.encode(frame) + stream.encode(None))
    (decoded,) = read_sound(tmp_path / "a.mp4", decoder="nvdec")
    assert np.abs(paint(decoded.picture, 16, 12) - np.array(RGB[::-1])).max() <= 1


@pytest.mark.parametrize("codec", ["closed.mp4", "hevc.mp4"])
@pytest.mark.parametrize(("matrix", "color_range"), [(2, 0), (6, 1), (1, 1), (9, 1), (5, 2), (1, 2)])
def test_the_graph_follows_the_colour_matrix_and_range(
    any_nvdec, paint, tmp_path, codec, matrix, color_range
):
    tags = {"colorspace": matrix, "color_range": color_range}
    image = np.random.default_rng(0).integers(0, 256, (16, 24, 3), np.uint8).repeat(9, 0).repeat(7, 1)
    check_canvases(paint, write_clip(tmp_path / "a.mp4", [image] * 6, **KINDS[codec], **tags))


@pytest.mark.parametrize("mirrored", [False, True])
@pytest.mark.parametrize("degrees", [0, 90, 180, 270])
def test_the_graph_turns_frames_upright(any_nvdec, paint, tmp_path, degrees, mirrored):
    if not hasattr(av.VideoStream, "set_display_rotation"):
        pytest.skip("this PyAV cannot write a rotation")
    check_canvases(paint, write_clip(tmp_path / "a.mp4", 6, rotation=(degrees, mirrored), **CLOSED))


def test_the_graph_makes_pixels_square(any_nvdec, paint, tmp_path):
    path = write_clip(tmp_path / "a.mp4", 6, sample_aspect_ratio=Fraction(3, 2), **CLOSED)
    picture, host = (read_sound(path, decoder=decoder)[0].picture for decoder in ("nvdec", "cpu"))
    assert (picture.width, picture.height) == (144, 64)
    assert difference(paint(picture, 144, 64), host.bgr()).max() <= 3


@pytest.mark.parametrize(("device", "downloads"), [("cuda:1", 0), ("cuda:0", 60), ("cpu", 60)])
def test_a_pipeline_detects_in_frames_that_stay_on_the_gpu(library, tmp_path, device, downloads):
    images = [scene((128, 192), 64, green=(i % 3, i % 2)) for i in range(60)]
    path = write_clip(tmp_path / "a.mp4", images, **KINDS["open.mp4"])
    with vt.YOLO(tiny_detector(tmp_path / "a.onnx"), device=device, batch=1, streams=1) as detector:
        frames = vt.Pipeline(objects=detector).run(path, decoder="nvdec:1")
        boxes = [frame["objects"].xyxy[:, :2].tolist() for frame in frames]
    assert boxes == [[[i % 3 * 64, i % 2 * 64]] for i in range(60)]
    calls = library.driver.calls
    assert calls["cuMemcpyDtoH"] == 1 + downloads  # the first frame is compared with FFmpeg's
    assert calls["cuMemAlloc"] < 25


@pytest.mark.gpu
def test_a_real_pipeline_at_1080p(real_gpu, tmp_path, caplog):
    pytest.importorskip("PyNvVideoCodec")
    images = [cv2.resize(scene(green=(i % 3, i % 2)), (1620, 1080)) for i in range(60)]
    path = write_clip(tmp_path / "a.mp4", images, **KINDS["open.mp4"])
    with vt.YOLO(tiny_detector(tmp_path / "a.onnx"), device=real_gpu) as detector:
        frames = list(vt.Pipeline(objects=detector).run(path, decoder="nvdec"))
    assert all(isinstance(frame.picture, GpuPicture) for frame in frames), caplog.text
    boxes = [frame["objects"].xyxy[:, :2].tolist() for frame in frames]
    assert boxes == [[[i % 3 * 540, i % 2 * 540]] for i in range(60)]


def test_a_decoder_that_is_not_there_is_refused_at_once(library, clips, monkeypatch, tmp_path):
    path = clips("closed.mp4")
    with pytest.raises(vt.InputError, match="'gpu'; give cpu, nvdec"):
        open_feeds(path, decoder="gpu")
    with pytest.raises(vt.DeviceError, match="no cuda:2"):
        open_feeds(path, decoder="nvdec:2")
    monkeypatch.setitem(sys.modules, "PyNvVideoCodec", None)
    with pytest.raises(vt.MissingDependencyError, match=r"\.\[nvdec\]"):
        open_feeds(path, decoder="nvdec")
    monkeypatch.delitem(sys.modules, "PyNvVideoCodec")
    (tmp_path / "PyNvVideoCodec.py").write_text("raise RuntimeError('Driver version is too old')")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(vt.DeviceError, match=r"too old.*update the NVIDIA driver"):
        open_feeds(path, decoder="nvdec")


def test_the_double_has_no_name_that_the_package_lacks():
    if (spec := find_spec("PyNvVideoCodec")) is None:
        pytest.skip("needs PyNvVideoCodec's files")
    # It cannot be imported without a driver, so the names are looked up in its compiled module.
    compiled = max(Path(spec.origin).parent.glob("PyNvVideoCodec_*")).read_bytes()
    create = double_nvdec.Library.CreateDecoder.__code__
    names = {create.co_name, *create.co_varnames[1 : create.co_argcount]}
    for kind in double_nvdec.CLASSES:
        names |= {kind.__name__, *getattr(kind, "__members__", (n for n in vars(kind) if n[0] != "_"))}
    assert len(names) > 20
    assert {name for name in names if name.encode() + b"\0" not in compiled} == set()
