"""Our Prometheus counters, served on one page with Triton's.

They do not go through the Python backend's own metrics, whose calls corrupt the heap of Triton 2.51 after a
few thousand requests. Each model process adds to a small mapped file instead, and `serve` sums the files.
"""

import os
import threading
import uuid
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np

from vision_trt.arrays import Array
from vision_trt.serving.liveness import FOLDER_VARIABLE

_HELP = {
    "images": "Images that got a result",
    "detections": "Objects or keypoints found",
    "errors": "Requests that failed; Triton's own statistics count them as successes",
    "stage_seconds": "Time in each stage, summed over the model's processes",
}
_STAGES = ("decode", "prepare", "engine", "finish", "respond")
_SLOTS = ("images", "detections", "errors", *_STAGES)


class Counters:
    """Of one model process. Its file outlives it, so that no sum ever falls."""

    def __init__(self, model: str, version: str) -> None:
        self._values = np.zeros(len(_SLOTS))
        if folder := os.environ.get(FOLDER_VARIABLE):
            draft = Path(folder, f"{model}@{version}@{uuid.uuid4().hex}.draft")
            self._values = np.asarray(np.memmap(draft, np.float64, "w+", shape=len(_SLOTS)))
            draft.rename(draft.with_suffix(".counts"))

    def add(self, slot: str, amount: float) -> None:
        self._values[_SLOTS.index(slot)] += amount


def counters_text(folder: Path) -> str:
    sums: defaultdict[str, Array] = defaultdict(lambda: np.zeros(len(_SLOTS)))
    for file in sorted(folder.glob("*.counts")):
        model, version, _ = file.name.rsplit("@", 2)
        sums[f'model="{model}",version="{version}"'] += np.fromfile(file)
    lines = []
    for name, text in _HELP.items():
        family = f"vision_trt_{name}_total"
        slots = {name: ""} if name in _SLOTS else {stage: f',stage="{stage}"' for stage in _STAGES}
        lines += [f"# HELP {family} {text}", f"# TYPE {family} counter"]
        lines += [
            f"{family}{{{labels}{more}}} {values[_SLOTS.index(slot)]}"
            for labels, values in sums.items()
            for slot, more in slots.items()
        ]
    return "\n".join(lines) + "\n"


@contextmanager
def metrics_page(address: tuple[str, int], content: Callable[[], bytes]) -> Iterator[None]:
    class Handler(BaseHTTPRequestHandler):
        timeout = 10

        def do_GET(self) -> None:
            with suppress(OSError):  # the scraper has left
                if self.path.partition("?")[0].rstrip("/") != "/metrics":
                    self.send_error(404)
                    return
                body = content()
                self.send_response(200)
                self.send_header("Content-Type", "text/plain; version=0.0.4; charset=utf-8")
                self.send_header("Content-Length", str(len(body)))
                self.end_headers()
                self.wfile.write(body)

        def log_message(self, format: str, *args: object) -> None:
            pass

    with ThreadingHTTPServer(address, Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.1,), name="vt-metrics", daemon=True).start()
        try:
            yield
        finally:
            server.shutdown()
