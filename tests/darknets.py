"""Darknet models with seeded random weights. SMALL is a detector that takes no time to load or run."""

import re
import struct

import numpy as np

SMALL = """[net]
width=24
height=16
channels=3
momentum=0.9

[convolutional]
batch_normalize=1
filters=8
size=3
stride=2
pad=1
activation=mish

[route]
layers=-1
groups=2
group_id=1

[maxpool]
size=2
stride=1

[shortcut]
from=0
activation=leaky

[maxpool]
size=2
stride=2

[upsample]
stride=2

[route]
layers=0,-1

[shortcut]
from=1

[convolutional]
filters=14
size=1
activation=linear

[yolo]
mask=2,0
anchors=2,3,4,5,6,7
num=3
classes=2
scale_x_y=1.2
jitter=.3
"""


def random_weights(text):
    """For each convolution: bias, (scale, mean, variance) if it has them, and kernel."""
    rng, channels, arrays = np.random.default_rng(0), [3], []
    for kind, body in re.findall(r"\[(\w+)\]([^\[]*)", re.sub(r"#.*| ", "", text))[1:]:
        options = dict(line.split("=") for line in body.split())
        groups, count = int(options.get("groups", 1)), channels[-1]
        if kind == "route":
            count = sum(channels[i + (i >= 0)] for i in map(int, options["layers"].split(","))) // groups
        if kind == "convolutional":
            count, size = int(options["filters"]), int(options["size"])
            arrays.append(rng.normal(0, 0.1, count))
            if "batch_normalize" in options:
                arrays.append(rng.uniform([[0.9], [-0.1], [0.8]], [[1.5], [0.1], [1.2]], (3, count)))
            kernel = rng.standard_normal((count, channels[-1] // groups, size, size), np.float32)
            arrays.append(kernel / np.float32(kernel[0].size ** 0.5))
        channels.append(count)
    return arrays


def save(folder, text, arrays=None, header=struct.pack("<iiiq", 0, 2, 5, 1000)):  # noqa: B008
    cfg = folder / "model.cfg"
    cfg.write_bytes(text.encode())
    with cfg.with_suffix(".weights").open("wb") as file:
        file.write(header)
        for array in random_weights(text) if arrays is None else arrays:
            file.write(array.astype("<f4").tobytes())
    return cfg
