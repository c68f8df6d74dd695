from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction

import av
import cv2
import numpy as np
import pytest

from tests.clips import numbered_image, write_clip
from tests.media.reading import read_sound
from vision_trt.media.video_picture import Presentation

LOSSLESS = {"options": {"qp": "0"}}
RGB = (200, 60, 30)
# That colour's Y, Cb and Cr, worked out from the standards' formulas.
CODINGS = {
    "601": (6, 1, (101, 94, 192)),
    "untagged": (2, 0, (101, 94, 192)),
    "709": (1, 1, (91, 101, 191)),
    "2020": (9, 1, (98, 97, 191)),
    "601 full": (5, 2, (98, 89, 200)),
    "709 full": (1, 2, (88, 97, 199)),
}


def shrunk(picture, width, height):
    canvas = np.full((height + 6, width + 10, 3), 114, np.uint8)
    picture.resize_into(canvas[2:-4, 3:-7])
    window = canvas[2:-4, 3:-7].copy()
    canvas[2:-4, 3:-7] = 114
    assert (canvas == 114).all()
    return window


def difference(a, b):
    assert a.shape == b.shape
    return np.abs(a.astype(int) - b)


def first_picture(path):
    return read_sound(path, end=0.001)[0].picture


@pytest.mark.parametrize("pixel_format", ["yuv420p", "yuv444p", "yuv420p10le"])
@pytest.mark.parametrize("coding", CODINGS)
def test_the_colour_matrix_and_range_are_honoured(tmp_path, coding, pixel_format):
    matrix, color_range, values = CODINGS[coding]
    frame = av.VideoFrame(64, 48, pixel_format)
    for plane, value in zip(frame.planes, values, strict=True):
        deep = "10" in pixel_format
        np.frombuffer(plane, np.uint16 if deep else np.uint8)[:] = value * 4 if deep else value
    with av.open(tmp_path / "a.mp4", "w") as container:
        stream = container.add_stream("libx264", 25, width=64, height=48, pix_fmt=pixel_format, **LOSSLESS)
        stream.codec_context.colorspace, stream.codec_context.color_range = matrix, color_range
        container.mux(stream.encode(frame) + stream.encode(None))
    picture = first_picture(tmp_path / "a.mp4")
    assert np.abs(shrunk(picture, 16, 12) - np.array(RGB[::-1])).max() <= 1
    assert np.abs(picture.bgr() - np.array(RGB[::-1])).max() <= 3
    luma = values[0] if color_range == 2 else round((values[0] - 16) * 255 / 219)
    assert (picture.gray() == luma).all()


@pytest.mark.parametrize("mirrored", [False, True])
@pytest.mark.parametrize("degrees", [0, 90, 180, 270])
def test_rotated_and_mirrored_clips_come_out_upright(tmp_path, degrees, mirrored):
    if not hasattr(av.VideoStream, "set_display_rotation"):
        pytest.skip("this PyAV cannot write a rotation")
    stored = numbered_image(5)
    shown = np.rot90(stored, degrees // 90)[:, :: -1 if mirrored else 1]
    picture = first_picture(
        write_clip(tmp_path / "a.mp4", [stored], rotation=(degrees, mirrored), **LOSSLESS)
    )
    assert (picture.height, picture.width) == shown.shape[:2]
    assert difference(picture.bgr(), shown).mean() < 3
    assert difference(picture.gray(), cv2.cvtColor(shown.copy(), cv2.COLOR_BGR2GRAY)).mean() < 1
    assert difference(shrunk(picture, 20, 24), cv2.resize(shown.copy(), (20, 24))).mean() < 3


def test_non_square_pixels_are_stretched_square(tmp_path):
    scene = numbered_image(5, (128, 64))
    path = write_clip(tmp_path / "a.mp4", [cv2.resize(scene, (96, 64))], sample_aspect_ratio=Fraction(4, 3))
    picture = first_picture(path)
    assert (picture.width, picture.height, picture.gray().shape) == (128, 64, (64, 128))
    assert difference(picture.bgr(), scene).mean() < 6
    assert difference(shrunk(picture, 32, 16), cv2.resize(scene, (32, 16))).mean() < 6


@pytest.mark.parametrize("pixel_format", ["yuv420p", "yuv422p", "yuv444p", "yuv444p12le", "bgr0", "gray"])
def test_odd_sizes_and_rarer_formats_show_the_scene(tmp_path, pixel_format):
    scene = numbered_image(5, (97, 65))
    scene = np.dstack([scene[..., 1]] * 3) if pixel_format == "gray" else scene
    picture = first_picture(write_clip(tmp_path / "a.mkv", [scene], codec="ffv1", pix_fmt=pixel_format))
    assert difference(picture.bgr(), scene).mean() < 3
    assert difference(shrunk(picture, 30, 20), cv2.resize(scene, (30, 20))).mean() < 3
    assert picture.bgr().flags.c_contiguous


@pytest.mark.parametrize("size", [(49, 33), (96, 64), (200, 120), (20, 40)])
def test_a_shrink_of_less_than_two_equals_opencvs(tmp_path, size):
    picture = first_picture(write_clip(tmp_path / "a.mp4", 1))
    assert np.array_equal(shrunk(picture, *size), cv2.resize(picture.bgr(), size))


@pytest.mark.parametrize("size", [(960, 540), (640, 360), (416, 234), (640, 540), (320, 180)])
def test_a_larger_shrink_stays_near_opencvs_without_a_full_conversion(testdata, tmp_path, monkeypatch, size):
    photo = cv2.resize(cv2.imread(str(testdata / "images/bus.jpg")), (1920, 1080))
    picture = first_picture(write_clip(tmp_path / "a.mp4", [photo], options={"preset": "ultrafast"}))
    with monkeypatch.context() as patch:
        patch.delattr(Presentation, "to_bgr")
        small = shrunk(picture, *size)
    apart = difference(small, cv2.resize(picture.bgr(), size))
    assert apart.mean() < 1.5
    assert np.percentile(apart, 99) <= 4
    assert np.array_equal(shrunk(picture, *size), small)


@pytest.mark.parametrize("ratio", [2, 3, 4, 5])
def test_noise_is_sampled_where_opencv_samples_it(tmp_path, ratio):
    noise = np.dstack([np.random.default_rng(0).integers(0, 256, (60, 120), np.uint8)] * 3)
    picture = first_picture(write_clip(tmp_path / "a.mp4", [noise], **LOSSLESS))
    size = (120 // ratio, 60 // ratio)
    assert difference(shrunk(picture, *size), cv2.resize(picture.bgr(), size)).max() <= 3


def test_threads_get_one_and_the_same_array(tmp_path):
    frames = read_sound(write_clip(tmp_path / "a.mp4", 10))
    with ThreadPoolExecutor(4) as pool:
        images = list(pool.map(lambda frame: frame.image, frames * 4))
    assert all(image is frame.image for image, frame in zip(images, frames * 4, strict=True))
