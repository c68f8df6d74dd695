"""The host's side alone: every run of the network is replaced by one real frame's stored answer."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from peers.contest import OURS, Contest, Entrant, Setup, repeated, streamed
from peers.detection import same_boxes
from peers.detectors import SIDE, Ours
from vision_trt.arrays import Array
from vision_trt.bench.timers import item_rate
from vision_trt.frames import Picture


class _Painted(Picture):
    """A picture that costs nothing to resize, which leaves the Python."""

    width = height = SIDE

    def bgr(self) -> Array:
        return np.zeros((SIDE, SIDE, 3), np.uint8)

    def resize_into(self, out: Array) -> None:
        pass


def _without_network(setup: Setup) -> Ours:
    """With a GPU's batch and streams."""
    ours = Ours(setup.detector, "cpu", batch=8, streams=3)  # type: ignore[arg-type]
    backend: Any = ours.model.engine._first
    stored: dict[str, Array] = {}
    run = backend.run
    backend.run = lambda inputs: stored.update(run(inputs)) or stored
    ours.model([setup.material.image] * 8)
    backend.run = lambda inputs: stored
    return ours


def _row(title: str, make: Callable[[Setup, Ours], Entrant], setup: Setup, **contest: Any) -> Contest | None:
    if not setup.detector:
        return None
    return Contest(
        f"No network: {title}", {OURS: lambda: make(setup, _without_network(setup))}, same_boxes, **contest
    )


def _array(setup: Setup, ours: Ours) -> Entrant:
    return repeated(partial(ours.model, setup.material.image), lambda _: ours.detect(setup.material.image))


def _stream(sources: Callable[[Setup], Any], suffix: str, setup: Setup, ours: Ours) -> Entrant:
    run = partial(ours.run, sources(setup), setup.material.folder / f"out{suffix}")
    return streamed(run, partial(ours.detect, setup.material.image))


def _video(title: str, source: Callable[[Setup], Any], suffix: str, setup: Setup) -> Contest | None:
    name, bare = (
        ("encoder", setup.material.encode) if suffix == ".mp4" else ("decoder", setup.material.decode)
    )
    return _row(
        title, partial(_stream, source, suffix), setup, ceilings={name: lambda s: item_rate(bare(), 2 * s)}
    )


def _pictures(setup: Setup) -> list[Picture]:
    return [_Painted()] * 100_000


ROWS: dict[str, Callable[[Setup], Contest | None]] = {
    "host-python": partial(
        _row, "Python a frame, source to JSONL", partial(_stream, _pictures, ".jsonl"), is_latency=True
    ),
    "host-array": partial(_row, "1080p array to detections", _array, is_latency=True),
    "host-video": partial(_video, "1080p H.264 to JSONL", lambda setup: [setup.material.clip], ".jsonl"),
    "host-videos": partial(_video, "16 such files", lambda setup: setup.material.clips, ".jsonl"),
    "host-annotated": partial(_video, "to annotated video", lambda setup: [setup.material.clip], ".mp4"),
    "host-folder": partial(
        _row, "folder of JPEGs", partial(_stream, lambda setup: [setup.material.jpegs], ".jsonl")
    ),
}
