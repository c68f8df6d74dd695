"""What the resize graph makes of a picture, on any device."""

import numpy as np

from tests.double.networks import HalfAwareSession
from vision_trt.models.resize_graph import BILINEAR_TAPS, BYTES, CANVAS, resize_graph, tables

PAD = 114


class Painter:
    """The graph on ONNX Runtime, over a download of the picture's bytes."""

    def __init__(self):
        self._sessions = {
            n: HalfAwareSession(resize_graph(n, BILINEAR_TAPS, PAD).SerializeToString()) for n in (1, 3)
        }

    def __call__(self, picture, width, height, channels=3, window=None):
        given = tables(
            picture.storage, height, width, channels, BILINEAR_TAPS, window or (0, 0, width, height)
        )
        canvas = self._sessions[channels].run(given | {BYTES: picture.memory.to_host(picture.gpu)})[CANVAS]
        return canvas if channels == 3 else canvas[..., 0]


def difference(a, b):
    assert a.shape == b.shape
    return np.abs(a.astype(int) - b)
