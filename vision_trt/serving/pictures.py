"""The picture in a request."""

from collections.abc import Mapping

import cv2

from vision_trt.arrays import Array
from vision_trt.errors import InputError, SourceError
from vision_trt.frames import Picture
from vision_trt.media.images import as_picture, decode_image, stated_size


class ShrunkPicture(Picture):
    """A picture of which the client sent only as many pixels as the network sees."""

    def __init__(self, small: Picture, width: int, height: int) -> None:
        self._small, self.width, self.height = small, width, height

    def bgr(self) -> Array:
        return cv2.resize(self._small.bgr(), (self.width, self.height))

    def resize_into(self, out: Array) -> None:
        self._small.resize_into(out)


def request_picture(inputs: Mapping[str, Array], max_pixels: int) -> Picture:
    """The bytes of IMAGE are only ever decoded, never taken for a path or an address."""
    if ("IMAGE" in inputs) == ("PIXELS" in inputs):
        raise InputError(f"The request has {' and '.join(inputs)}; give either IMAGE or PIXELS.")
    if (count := len(next(iter(inputs.values())))) != 1:
        raise InputError(f"The request has {count} images; send one in each, and Triton will batch them.")
    if "IMAGE" in inputs:
        data = inputs["IMAGE"][0, 0]
        _check_size(*stated_size(data), max_pixels)  # a few kilobytes can unpack to gigabytes
        picture = as_picture(decode_image(data))
    else:
        picture = as_picture(inputs["PIXELS"][0])
    if "SOURCE_SIZE" in inputs:
        width, height = inputs["SOURCE_SIZE"][0].tolist()
        if min(width, height) < 1:
            raise InputError(f"SOURCE_SIZE is {width}x{height}; give the image's width and height.")
        if (width, height) != (picture.width, picture.height):
            picture = ShrunkPicture(picture, width, height)
    _check_size(picture.width, picture.height, max_pixels)
    return picture


def _check_size(width: int, height: int, max_pixels: int) -> None:
    if width * height > max_pixels:
        raise SourceError(
            f"The image is {width}x{height}; this server takes at most {max_pixels:,} pixels (--max-pixels)."
        )
