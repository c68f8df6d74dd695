"""The rows for YOLO."""

import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any

import cv2
import numpy as np

import vision_trt as vt
from peers.contest import OURS, Contest, Entrant, Setup, repeated, streamed
from peers.detectors import SIDE, Detector, Ours, Ultralytics, detectors, fixed_profile, ultralytics_files
from vision_trt.arrays import Array
from vision_trt.bench.timers import bare_rate, bare_seconds, item_rate

_MASKS = 20


def same_boxes(ours: Array, theirs: Array) -> float:
    """The share of both sides' boxes that have a twin: the same class, and IoU above 0.9."""
    if not len(ours) or not len(theirs):
        return 0.0
    common = (
        (np.minimum(ours[:, None, 2:4], theirs[:, 2:4]) - np.maximum(ours[:, None, :2], theirs[:, :2]))
        .clip(0)
        .prod(2)
    )
    areas = [(boxes[:, 2:4] - boxes[:, :2]).prod(1) for boxes in (ours, theirs)]
    twins = (common > 0.9 * (areas[0][:, None] + areas[1] - common)) & (ours[:, None, 4] == theirs[:, 4])
    return float(np.concatenate([twins.any(0), twins.any(1)]).mean())


@cache
def bare_network(setup: Setup, path: Path, is_latency: bool) -> Callable[[float], float]:
    """The export as it is, with nothing fused in: one image at a time, or at our batch and streams."""
    with vt.YOLO(path, device=setup.device) as ours:
        batch, streams = (1, 1) if is_latency or not fixed_profile(path, 1) else (ours.batch, ours.streams)
    engine = vt.Engine(
        path, device=setup.device, precision="fp16", streams=streams, profiles=fixed_profile(path, batch)
    )
    shapes = dict.fromkeys(engine.inputs, (batch, 3, SIDE, SIDE))
    if is_latency:
        return lambda seconds: 1 / statistics.median(bare_seconds(engine, shapes, seconds))
    return lambda seconds: batch * bare_rate(engine, shapes, seconds)


def array(setup: Setup) -> Contest | None:
    if not setup.detector:
        return None

    def entrant(make: Callable[[], Detector]) -> Entrant:
        return repeated(partial(make().detect, setup.material.image))

    entrants = {name: partial(entrant, make) for name, make in detectors(setup, setup.detector, (1,)).items()}
    ceilings = {"network": bare_network(setup, setup.detector, True)}
    return Contest("1080p array to detections", {**entrants}, same_boxes, ceilings, is_latency=True)


def files(title: str, source: str, suffix: str, setup: Setup, **ours: Any) -> Contest | None:
    """With options of our own, the row is not like for like, so it has no peers."""
    if not setup.detector or (ours and not fixed_profile(setup.detector, 1)):
        return None
    material, found = setup.material, getattr(setup.material, source)
    sources: Sequence[Path] = found if isinstance(found, list) else [found]

    def entrant(make: Callable[[], Detector]) -> Entrant:
        run = partial(make().run, sources, material.folder / f"out{suffix}")
        return streamed(run, partial(make().detect, material.image))

    makers = {OURS: cache(partial(Ours, setup.detector, setup.device, **ours))}
    entrants = {
        n: partial(entrant, m)
        for n, m in (makers if ours else detectors(setup, setup.detector, (1, 8))).items()
    }
    ceilings = {} if ours else {"network": bare_network(setup, setup.detector, False)}
    if source != "jpegs":
        ceilings["decoder"] = lambda seconds: item_rate(material.decode(), seconds)
    if suffix == ".mp4":
        ceilings["encoder"] = lambda seconds: item_rate(material.encode(), seconds)
    return Contest(title, {**entrants}, same_boxes, ceilings)


def masks(setup: Setup) -> Contest | None:
    """Ours are on the host and compact; the peer's stay where it leaves them."""
    if not (path := setup.segmenter):
        return None
    image = setup.material.crowd

    def ours() -> Entrant:
        model = vt.YOLO(path, device=setup.device, confidence=0.01, max_detections=_MASKS)
        return repeated(partial(model, image), lambda found: np.asarray(found.masks).any(0))

    def peer(file: Callable[[], Path]) -> Entrant:
        model = Ultralytics(file(), setup.device, conf=0.01, max_det=_MASKS, retina_masks=True)
        return repeated(partial(model.predict, image), lambda result: result.masks.data.cpu().numpy().any(0))

    entrants = {OURS: ours} | {
        n: partial(peer, file) for n, file in ultralytics_files(setup, path, None, 1).items()
    }
    ceilings = {"network": bare_network(setup, path, True)}
    return Contest(
        f"1080p array to {_MASKS} masks", entrants, lambda a, b: (a & b).sum() / (a | b).sum(), ceilings, True
    )


def warm_start(setup: Setup) -> Contest | None:
    if not (path := setup.detector):
        return None
    image = setup.material.folder / "first.jpg"
    cv2.imwrite(str(image), setup.material.image)

    def entrant(program: str, file: Callable[[], Path]) -> Entrant:
        command = [sys.executable, "-c", program, str(file()), str(image), setup.device]

        def rate(seconds: float) -> float:
            start = time.perf_counter()
            subprocess.run(command, check=True, capture_output=True)
            return 1 / (time.perf_counter() - start)

        return Entrant(lambda: subprocess.check_output(command).split()[-1], rate)

    start = "import sys; _, model, image, device = sys.argv; "
    ours = start + "import vision_trt as vt; print(len(vt.YOLO(model, device=device)(image)))"
    theirs = (
        start + "import ultralytics; print(len(ultralytics.YOLO(model)(image, device=device, rect=False)[0]))"
    )
    entrants = {
        n: partial(entrant, theirs, file)
        for n, file in ultralytics_files(setup, path, setup.checkpoint, 1).items()
    }
    entrants[OURS] = partial(entrant, ours, lambda: path)
    return Contest("Warm start to first result", {**entrants}, lambda a, b: float(a == b), is_latency=True)


ROWS: dict[str, Callable[[Setup], Contest | None]] = {
    "array": array,
    "video": partial(files, "1080p H.264 to JSONL", "clip", ".jsonl"),
    "fit": partial(files, "The same with `--size fit`", "clip", ".jsonl", size="fit"),
    "annotated": partial(files, "1080p H.264 to annotated video", "clip", ".mp4"),
    "videos": partial(files, "16 such files to JSONL", "clips", ".jsonl"),
    "folder": partial(files, "Folder of JPEGs of mixed sizes", "jpegs", ".jsonl"),
    "masks": masks,
    "start": warm_start,
}
