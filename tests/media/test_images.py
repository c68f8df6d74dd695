import io
import struct
import sys
import tracemalloc
import zlib

import cv2
import numpy as np
import pytest
from PIL import Image

from tests.clips import numbered_image
from vision_trt.errors import InputError, MissingDependencyError, SourceError
from vision_trt.media.images import as_picture, decode_image, read_image, stated_size

SCENE = numbered_image(1234)
GRAY = cv2.cvtColor(SCENE, cv2.COLOR_BGR2GRAY)
# What a camera stores, for each EXIF orientation, of a scene that is shown as `a`.
STORED = {
    1: lambda a: a,
    2: lambda a: a[:, ::-1],
    3: lambda a: a[::-1, ::-1],
    4: lambda a: a[::-1],
    5: lambda a: a.swapaxes(0, 1),
    6: np.rot90,
    7: lambda a: a[::-1, ::-1].swapaxes(0, 1),
    8: lambda a: np.rot90(a, -1),
}


def pil(bgr):
    return Image.fromarray(np.ascontiguousarray(bgr[..., ::-1]))


def encoded(image, kind, **options):
    file = io.BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()


def distance(a, b):
    assert a.shape == b.shape
    return np.abs(a.astype(int) - b).mean()


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".bmp", ".tif", ".ppm", ".webp"])
def test_ordinary_files_give_opencvs_pixels(tmp_path, suffix):
    cv2.imwrite(str(tmp_path / f"a{suffix}"), SCENE)
    expected = cv2.imread(str(tmp_path / f"a{suffix}"))
    path = (tmp_path / f"a{suffix}").rename(tmp_path / "写真 é.dat")
    assert np.array_equal(read_image(path), expected)
    assert np.array_equal(decode_image(path.read_bytes()), expected)


def test_every_png_type_and_real_jpegs_give_opencvs_pixels(testdata):
    paths = [*testdata.glob("awkward/png/*"), *testdata.glob("awkward/*/*.jpg"), *testdata.glob("**/*.mpo")]
    assert len(paths) > 50
    for path in paths:
        assert np.array_equal(read_image(path), cv2.imread(str(path))), path


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "TIFF", "WEBP"])
@pytest.mark.parametrize("orientation", STORED)
def test_exif_rotated_files_and_their_pil_images_come_out_upright(kind, orientation):
    exif = Image.Exif()
    exif[274] = orientation
    quality = {"JPEG": {"quality": 98, "subsampling": 0}, "WEBP": {"lossless": True}}.get(kind, {})
    data = encoded(pil(STORED[orientation](SCENE)), kind, exif=exif, **quality)
    assert distance(decode_image(data), SCENE) < 1.5
    assert distance(as_picture(Image.open(io.BytesIO(data))).bgr(), SCENE) < 1.5


@pytest.mark.parametrize(("mode", "kind"), [("CMYK", "JPEG"), ("CMYK", "TIFF"), ("P", "PNG"), ("P", "GIF")])
def test_cmyk_and_palette_files_show_the_scene(mode, kind):
    image = pil(SCENE).quantize() if mode == "P" else pil(SCENE).convert(mode)
    assert distance(decode_image(encoded(image, kind, quality=98)), SCENE) < 3
    assert distance(as_picture(image).bgr(), SCENE) < 3


@pytest.mark.parametrize(
    ("array", "expected"),
    [
        (GRAY, GRAY),
        (GRAY[..., None], GRAY),
        (np.dstack([SCENE, np.full_like(GRAY, 255)]), SCENE),
        (SCENE.astype(np.uint16) * 257, SCENE),
        (GRAY.astype(np.uint16) * 257, GRAY),
        (GRAY.astype(np.uint16) * 16, GRAY),
        (GRAY.astype(np.uint16) * 4, GRAY),
        (GRAY.astype(np.uint16), GRAY),
    ],
    ids=["gray", "one channel", "BGRA", "16-bit", "16-bit gray", "12 in 16", "10 in 16", "8 in 16"],
)
@pytest.mark.parametrize("suffix", [".png", ".tif"])
def test_an_array_its_file_and_its_pil_image_give_the_same(tmp_path, array, expected, suffix):
    path = tmp_path / f"a{suffix}"
    cv2.imwrite(str(path), array)
    with Image.open(path) as image:
        for picture in map(as_picture, (array, path, str(path), image)):
            assert np.array_equal(picture.gray(), GRAY)
            assert np.array_equal(picture.bgr(), expected if expected.ndim == 3 else np.dstack([GRAY] * 3))
            assert picture.bgr() is picture.bgr()


def test_plain_arrays_and_pictures_are_not_copied():
    picture = as_picture(SCENE)
    assert picture.bgr() is SCENE
    assert as_picture(GRAY).gray() is GRAY
    assert as_picture(picture) is picture


@pytest.mark.parametrize(
    "view",
    [SCENE[5:40, 7:80], SCENE[::-1, ::-1], SCENE[..., ::-1], SCENE[::2, ::3], np.asfortranarray(SCENE)],
)
def test_views_resize_as_their_copies_do(view):
    canvas = np.zeros((30, 40, 3), np.uint8)
    as_picture(view).resize_into(canvas[5:25, 4:34])
    assert np.array_equal(canvas[5:25, 4:34], cv2.resize(view.copy(), (30, 20)))


@pytest.mark.parametrize(
    ("value", "words"),
    [
        (SCENE / 255, "float64.*255"),
        (SCENE.astype(np.int32), "int32"),
        (GRAY > 9, "bool"),
        (SCENE.transpose(2, 0, 1), "transpose"),
        (SCENE[None], r"\(1, 64, 96, 3\)"),
        (SCENE[:0], "96x0"),
        (np.broadcast_to(np.uint8(0), (60000, 60000)), "60000x60000"),
        (Image.new("F", (4, 4)), "float32"),
        (None, "NoneType"),
    ],
)
def test_arrays_that_could_be_misread_are_refused(value, words):
    with pytest.raises(InputError, match=words):
        as_picture(value)


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "BMP", "TIFF", "WEBP", "GIF", "PPM", "JPEG2000"])
@pytest.mark.parametrize("share", [0.01, 0.5, 0.9])
def test_a_truncated_file_is_an_error(kind, share):
    data = encoded(pil(SCENE), kind)
    with pytest.raises(SourceError, match="Cannot read upload"):
        decode_image(data[: int(len(data) * share)], "upload")


def test_a_thumbnails_end_does_not_hide_that_a_jpeg_is_truncated():
    data = encoded(pil(SCENE), "JPEG", comment=encoded(pil(SCENE[:8, :8]), "JPEG"))
    assert decode_image(data + b"a camera's trailer").shape == SCENE.shape
    with pytest.raises(SourceError, match="cut short"):
        decode_image(data[:-300])


def png_claiming(width, height):
    data = encoded(pil(SCENE), "PNG")
    header = b"IHDR" + struct.pack(">II", width, height) + data[24:29]
    return data[:12] + header + struct.pack(">I", zlib.crc32(header)) + data[33:]


def jpeg_claiming(width, height):
    return encoded(pil(SCENE), "JPEG").replace(
        *(struct.pack(">BHH", 8, *x) for x in ((64, 96), (height, width)))
    )


def test_oversize_is_refused_from_the_header(monkeypatch):
    monkeypatch.delattr(cv2, "imdecode")
    for data in (png_claiming(60000, 60000), jpeg_claiming(60000, 60000)):
        with pytest.raises(SourceError, match=r"60000x60000.*268,435,456"):
            decode_image(data)


@pytest.mark.parametrize("claiming", [png_claiming, jpeg_claiming])
def test_an_oversize_file_is_not_read_into_memory(tmp_path, claiming):
    with (path := tmp_path / "huge").open("wb") as file:
        file.write(claiming(60000, 60000))
        file.truncate(2**27)
    tracemalloc.start()
    with pytest.raises(SourceError, match="60000x60000"):
        read_image(path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2**24


@pytest.mark.filterwarnings("error")
def test_a_200_megapixel_header_is_within_the_limit(monkeypatch):
    monkeypatch.setattr(cv2, "imdecode", lambda *_: SCENE)
    assert decode_image(png_claiming(16320, 12240)) is SCENE
    assert decode_image(jpeg_claiming(16320, 12240)) is SCENE


@pytest.mark.parametrize("progressive", [False, True])
def test_a_jpegs_size_is_not_its_thumbnails(progressive):
    thumbnail = encoded(pil(SCENE[:8, :16]), "JPEG")
    whole = encoded(pil(SCENE), "JPEG", progressive=progressive, comment=thumbnail)
    assert stated_size(whole) == (96, 64)
    assert stated_size(whole[: len(thumbnail) + 40]) == (0, 0)


def test_files_that_are_no_images_are_named(tmp_path):
    (tmp_path / "empty.jpg").touch()
    (tmp_path / "page.jpg").write_text("<html>Not found</html>")
    for name, words in [("empty.jpg", "not an image"), ("page.jpg", "not an image"), ("no.jpg", "No such")]:
        with pytest.raises(SourceError, match=f"{name}.*{words}"):
            read_image(tmp_path / name)


def test_heic_is_read_upright_or_names_its_extra(monkeypatch):
    pillow_heif = pytest.importorskip("pillow_heif")
    image, file = pil(STORED[6](SCENE)), io.BytesIO()
    exif = Image.Exif()
    exif[274] = 6
    heif = pillow_heif.from_bytes("RGB", image.size, image.tobytes())
    heif.save(file, quality=-1, chroma=444, exif=exif.tobytes())
    assert distance(decode_image(file.getvalue()), SCENE) < 2
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    with pytest.raises(MissingDependencyError, match=r"\[heic\]"):
        decode_image(file.getvalue())
