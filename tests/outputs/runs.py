"""Inputs on disk, and a small stand-in for the pipeline's loop."""

import dataclasses
import json
import threading
import time
from itertools import zip_longest
from pathlib import Path

import cv2

import vision_trt as vt
from tests.clips import numbered_image, write_clip
from vision_trt.media.sources import open_feeds
from vision_trt.outputs.outputs import Outputs


def make(*names, frames=4):
    """96x64 images and clips, in the current folder."""
    for number, name in enumerate(map(Path, names)):
        name.parent.mkdir(parents=True, exist_ok=True)
        if name.suffix == ".mp4":
            write_clip(name, frames)
        else:
            name.write_bytes(cv2.imencode(".png", numbered_image(number))[1])
    return list(names)


def objects(**extras):
    fields = {"confidence": [0.9, 0.5], "class_id": [0, 1], "names": ["person", "dog"]} | extras
    return vt.Detections([[12, 16, 36, 48], [48, 0, 96, 32]], **fields)


def points(**extras):
    return vt.Features([[1.5, 2], [30, 40]], [0.5, 0.25], [[1, 0, 0], [0, 0.5, 0.5]], (96, 64), **extras)


def run(sources, targets, results=None, interrupt_after=None, **options):
    """Write the feeds turn by turn, as a pipeline does. Returns each frame's source."""
    read = []
    with Outputs(targets, open_feeds(sources), **options) as outputs:
        turns = zip_longest(*([*feed.frames(threading.Event()), feed] for feed in outputs.feeds))
        for item in (item for turn in turns for item in turn):
            if isinstance(item, vt.Frame):
                if len(read) == interrupt_after:
                    raise KeyboardInterrupt
                outputs.write(dataclasses.replace(item, results=results or {"objects": objects()}))
                read.append(item.source)
            elif item in outputs.feeds:
                outputs.finish(item)
    return read


def tree(folder="."):
    """Every file below, hidden ones included."""
    return sorted(path.relative_to(folder).as_posix() for path in Path(folder).rglob("*") if path.is_file())


def records(path="out.jsonl"):
    return [json.loads(line) for line in Path(path).read_bytes().splitlines()]


def eventually(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)
