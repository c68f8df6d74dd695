"""A real detector of a few hundred bytes, in every layout.

It reports each 32-pixel cell of its canvas that is filled with pure red, green or blue, as class 0, 1 or 2.
"""

import numpy as np
import onnx

from vision_trt.graph.builder import Graph

NAMES = ["red", "green", "blue"]
BGR = {"red": (0, 0, 255), "green": (0, 255, 0), "blue": (255, 0, 0)}
STRIDES = (8, 16, 32)


def scene(size=(64, 96), cell=32, **cells):
    """A black BGR image of (height, width), with `red=(column, row)` and so on filled."""
    image = np.zeros((*size, 3), np.uint8)
    for colour, (x, y) in cells.items():
        image[y * cell : (y + 1) * cell, x * cell : (x + 1) * cell] = BGR[colour]
    return image


class Head:
    """`scores` (B, classes, A), and `boxes` (B, 4, A) as centres and sizes, one anchor a cell."""

    def __init__(self, size=(64, 96), batch=1, classes=3, channels=3, is_bgr_255=False):
        self.g = g = Graph()
        self.size, self.batch = size, batch
        self.input = image = g.input("images", np.float32, (batch, channels, *(size or ("height", "width"))))
        if is_bgr_255:
            image = image.take([2, 1, 0], 1) / 255
        weight = np.where(np.eye(classes, channels), 20.0, -20.0)[..., None, None]
        scores, boxes = [], []
        for stride in STRIDES:
            pooled = image.op("AveragePool", kernel_shape=(stride,) * 2, strides=(stride,) * 2)
            logits = pooled.conv(weight, np.full(classes, -17.0 if stride == 32 else -40.0))
            scores.append(self.flat(logits.op("Sigmoid"), classes))
            ones = pooled[:, :1] * 0 + 1
            x, y = ((ones.op("CumSum", np.int64(axis)) - 0.5) * stride for axis in (3, 2))
            boxes.append(self.flat(g.concat([x, y, ones * stride, ones * stride], 1), 4))
        self.scores, self.boxes = g.concat(scores, 2), g.concat(boxes, 2)

    def flat(self, tensor, channels):
        return tensor.reshape(self.batch if isinstance(self.batch, int) else 0, channels, -1)

    @property
    def corners(self):
        half = self.boxes[:, 2:] / 2
        return self.g.concat([self.boxes[:, :2] - half, self.boxes[:, :2] + half], 1)

    def rows(self, *parts):
        return self.g.concat(parts, 1).transpose(0, 2, 1)

    def save(self, path, outputs, **metadata):
        for name, tensor in outputs.items():
            self.g.output(name, tensor)
        model = self.g.model()
        onnx.helper.set_model_props(model, {key: str(value) for key, value in metadata.items()})
        onnx.save(model, path)
        return path


def tiny_detector(path, names=NAMES, **options):
    """In Ultralytics' raw layout, at 64x96 unless `size` says otherwise (None: free)."""
    head = Head(classes=len(names), **options)
    output = head.g.concat([head.boxes, head.scores], 1)
    return head.save(path, {"output0": output}, task="detect", names=dict(enumerate(names)), imgsz=[64, 96])
