"""Still images, from files, bytes, arrays and PIL."""

import io
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any, BinaryIO

import cv2
import numpy as np

from vision_trt.arrays import Array, PathLike
from vision_trt.errors import InputError, MissingDependencyError, SourceError, import_extra
from vision_trt.frames import Picture
from vision_trt.media.addresses import printable
from vision_trt.media.gpu_picture import gpu_picture, gpu_stack
from vision_trt.media.jpeg_header import jpeg_size
from vision_trt.media.pixels import ArrayPicture, check_size, pil_pixels, plain_pixels
from vision_trt.runtime.gpu.interop import is_on_gpu

IMAGE_SUFFIXES = frozenset(
    {".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".bmp", ".tif", ".tiff", ".webp", ".gif"}
    | {".pbm", ".pgm", ".ppm", ".pnm", ".jp2", ".avif", ".heic", ".heif"}
)
# By Pillow's names. OpenCV decodes these, to give the very pixels that the models' references see, and
# a whole file has this mark after its header.
_OPENCV_FORMATS = {"JPEG": b"\xff\xd9", "PNG": b"IEND", "BMP": b"", "PPM": b"", "TIFF": b""}
_PILLOW_FORMATS = ("GIF", "WEBP", "JPEG2000", "AVIF")  # not every OpenCV build reads or rotates these
_HEIF_BRANDS = (b"ftypheic", b"ftypheix", b"ftyphevc", b"ftypmif1", b"ftypmsf1")


def read_image(path: PathLike) -> Array:
    """The upright image in a file, as (height, width, 3) BGR uint8."""
    return read_picture(path).bgr()


def decode_image(data: bytes, name: str = "the image") -> Array:
    """As `read_image`, from a file's bytes. Errors call it `name`."""
    return _decode(io.BytesIO(data), name).bgr()


def as_picture(image: Any) -> Picture:
    """An array, path, PIL image or picture as a picture. A gray or BGR uint8 array is not copied."""
    if is_on_gpu(image):
        return gpu_picture(image)
    if is_array(image):
        return ArrayPicture(plain_pixels(host_array(image)))
    if isinstance(image, Picture):
        return image
    if isinstance(image, str | os.PathLike):
        return read_picture(image)
    if is_pil_image(image):
        try:
            return ArrayPicture(pil_pixels(image))
        except OSError as error:  # PIL reads its file only now
            raise SourceError(f"Cannot read the PIL image: {error}.") from error
    raise InputError(f"A {type(image).__name__} is not an image; give a NumPy array, a path or a PIL image.")


def borrowed(image: Any) -> Any:
    """A GPU array as a picture, and any other image as it is, for another thread to read.

    Only in the thread that made such an array does its library know which stream to wait for.
    """
    return gpu_picture(image) if is_on_gpu(image) else image


def is_array(value: Any) -> bool:
    """Of NumPy or of another library, on the host or on a GPU. A column of paths is not one."""
    if hasattr(value, "__dlpack__") or is_on_gpu(value):
        return True
    return hasattr(value, "__array__") and len(getattr(value, "shape", ())) > 1


def host_array(value: Any) -> Array:
    """An array that is not on a GPU as NumPy's, without a copy."""
    try:
        return np.asarray(value) if hasattr(value, "__array__") else np.from_dlpack(value)
    except (BufferError, RuntimeError, TypeError) as error:
        raise InputError(f"The image cannot be read as a NumPy array: {error}") from error


def as_stack(array: Any) -> Iterable[Any] | None:
    """The images of an array with four axes; None if it has another number, and so is one image."""
    if hasattr(array, "shape") and len(array.shape) != 4:
        return None
    if is_on_gpu(array):
        return gpu_stack(array)
    stack = array if hasattr(array, "__array__") else host_array(array)  # one on disk stays there
    return stack if len(stack.shape) == 4 else None


def is_pil_image(value: object) -> bool:
    return hasattr(value, "getexif")  # spares the import


def read_picture(path: PathLike) -> Picture:
    try:
        with Path(path).expanduser().open("rb") as file:
            return _decode(file, str(path))
    except OSError as error:
        reason = error.strerror
    # Outside the handler: the path may be an address with a password, which the cause would repeat.
    raise SourceError(f"Cannot read {printable(str(path))}: {reason}. Give the path of an image file.")


def image_format(start: bytes) -> str | None:
    """The format of the file that begins with these 32 bytes, if it is an image that can be read."""
    from PIL import Image

    if start[4:12] in _HEIF_BRANDS and b"avif" not in start:
        return "HEIF"
    for load_plugins in (Image.preinit, Image.init):  # the second is slow, and JPEG and PNG do without
        load_plugins()
        for name in (*_OPENCV_FORMATS, *_PILLOW_FORMATS):
            accepts = Image.OPEN[name][1] if name in Image.OPEN else None
            if accepts and accepts(start) is True:
                return name
    return None


def _decode(file: BinaryIO, name: str) -> Picture:
    from PIL import Image

    try:
        return ArrayPicture(_pixels(file))
    except MissingDependencyError:
        raise
    except (InputError, Image.DecompressionBombError) as error:
        raise SourceError(f"Cannot read {name}. {error}") from None
    except Exception as error:  # the decoders raise a dozen kinds on bad bytes
        raise SourceError(
            f"Cannot read {name}: it is cut short or damaged. Copy or save it again."
        ) from error


def stated_size(data: bytes) -> tuple[int, int]:
    """The width and height in a file's header, or zeros if it has none that can be read."""
    try:
        return _header(io.BytesIO(data), str(image_format(data[:32])))[1]
    except Exception:  # decoding fails on the same header, and says why
        return 0, 0


def _header(file: BinaryIO, kind: str) -> tuple[Any, tuple[int, int]]:
    """The opened image, if a library has read the header, and the size."""
    from PIL import Image

    if kind == "JPEG":
        return None, jpeg_size(file)
    if kind == "HEIF":
        image = import_extra("pillow_heif", "heic", "Reading HEIC").open_heif(file, bgr_mode=True)
    else:  # not Image.open, which warns of and refuses sizes below our limit
        image = Image.OPEN[kind][0](file, "")
    return image, image.size


def _pixels(file: BinaryIO) -> Array:
    kind = image_format(file.read(32))
    if kind is None:
        raise InputError("It is not an image in a known format; give JPEG, PNG, TIFF, WebP or the like.")
    file.seek(0)
    image, size = _header(file, kind)
    check_size(*size)
    if kind == "HEIF":
        return plain_pixels(np.array(image))
    if kind in _PILLOW_FORMATS:
        return pil_pixels(image)
    header_end = file.tell()
    file.seek(0)
    data = file.read()
    if data.rfind(_OPENCV_FORMATS[kind], header_end) < 0:  # OpenCV 4 would fill the rest with gray
        raise EOFError("no end mark")
    pixels = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_ANYCOLOR | cv2.IMREAD_ANYDEPTH)
    if pixels is None:
        raise ValueError("OpenCV could not decode it")
    return plain_pixels(pixels)
