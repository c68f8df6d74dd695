"""Which arrays are images, and the one rule that brings each kind to 8-bit gray or BGR."""

from typing import Any

import cv2
import numpy as np

from vision_trt.arrays import Array, Shape
from vision_trt.errors import InputError
from vision_trt.frames import Picture
from vision_trt.limits import MAX_PIXELS


class ArrayPicture(Picture):
    """A picture over a gray or BGR uint8 array, which it does not copy."""

    def __init__(self, pixels: Array) -> None:
        self.height, self.width = pixels.shape[:2]
        self._pixels = pixels
        self._converted: dict[str, Array] = {}

    def bgr(self) -> Array:
        if self._pixels.ndim == 3:
            return self._pixels
        if not self._converted:  # setdefault, so that racing threads end up with one array
            self._converted.setdefault("bgr", cv2.cvtColor(self._pixels, cv2.COLOR_GRAY2BGR))
        return self._converted["bgr"]

    def gray(self) -> Array:
        return self._pixels if self._pixels.ndim == 2 else super().gray()


def check_size(width: int, height: int) -> None:
    if not 0 < width * height <= MAX_PIXELS:
        raise InputError(f"The image is {width}x{height}; give one of 1 to {MAX_PIXELS:,} pixels.")


def check_image(shape: Shape, dtype: np.dtype[Any]) -> None:
    """Refuse an array that is no image, wherever it lies."""
    if len(shape) != 2 and (len(shape) != 3 or shape[2] not in (1, 3, 4)):
        hint = ""
        if len(shape) == 3 and shape[0] in (1, 3, 4):
            hint = (
                " If its channels come first, pass image.transpose(1, 2, 0), or in PyTorch permute(1, 2, 0)."
            )
        raise InputError(
            f"The image has shape {shape}; give (height, width) gray, (height, width, 3) BGR "
            f"or (height, width, 4) BGRA.{hint}"
        )
    check_size(shape[1], shape[0])
    if dtype.kind != "u" or dtype.itemsize > 2:
        raise InputError(
            f"The image holds {dtype} values, whose range is not known; give uint8 or uint16. "
            "For values from 0 to 1, that is (image * 255).round().astype('uint8'), or in PyTorch .byte()."
        )


def plain_pixels(array: Array) -> Array:
    """`array` as (height, width) or (height, width, 3) uint8: itself, if it is that already."""
    check_image(array.shape, array.dtype)
    if array.ndim == 3 and array.shape[2] != 3:
        array = np.ascontiguousarray(array[..., 0] if array.shape[2] == 1 else array[..., :3])
    if array.dtype == np.uint8:
        return array
    # Cameras store 10 or 12 bits in 16. The top byte of those would be a black picture.
    brightest = int(array.max())
    depth = next(bits for bits in (8, 10, 12, 16) if brightest < 1 << bits)
    return (array >> (depth - 8)).astype(np.uint8)


def pil_pixels(image: Any) -> Array:
    """The upright pixels of a PIL image, as `plain_pixels` gives them."""
    from PIL import ImageOps

    check_size(*image.size)
    image = ImageOps.exif_transpose(image)
    if image.mode in ("1", "L", "LA"):
        return np.array(image.convert("L"))
    if image.mode[0] in "IF":
        values = np.array(image)
        # Pillow widens some 16-bit files to 32 bits.
        widened = image.mode == "I" and values.min() >= 0 and values.max() < 1 << 16
        return plain_pixels(values.astype(np.uint16) if widened else values)
    return cv2.cvtColor(np.asarray(image.convert("RGBA")), cv2.COLOR_RGBA2BGR)
