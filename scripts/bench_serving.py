"""Throughput and latency of a served model beside the same model in this process.

    python scripts/bench_serving.py yolov8n.onnx in.mp4 [--rounds 3] [--seconds 10] [-- SERVE_OPTION...]

It starts `vision-trt serve` on loopback. The ways take turns, and each one's best round is reported.
"""

import argparse
import subprocess
import sys
from collections.abc import Generator, Iterator
from contextlib import ExitStack, closing, contextmanager
from statistics import median
from threading import Thread
from typing import Any

import cv2

import vision_trt as vt
from vision_trt.bench.sweep import describe_hardware
from vision_trt.bench.timers import call_seconds, item_rate
from vision_trt.media.images import decode_image
from vision_trt.models.catalog import open_model


@contextmanager
def serving(arguments: list[str]) -> Iterator[None]:
    command = [sys.executable, "-m", "vision_trt", "serve", *arguments]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        assert server.stderr
        try:
            for line in server.stderr:
                print(line, end="", file=sys.stderr)
                if line.startswith("Ready on"):
                    break
            else:
                sys.exit("The server did not start.")
            Thread(target=sys.stderr.writelines, args=(server.stderr,), daemon=True).start()
            yield
        finally:
            server.terminate()
            server.wait()


def endless(model: Any, source: str) -> Generator[Any, None, None]:
    while True:
        yield from vt.Pipeline(result=model).run(source)


def measure(model: Any, source: str, image: Any, jpeg: bytes, seconds: float) -> tuple[float, float, float]:
    """Frames a second through a pipeline, and median milliseconds for an array and for a JPEG."""
    frames = endless(model, source)
    next(frames)  # the queue is full at the start and at the end alike, and neither is timed
    rate = item_rate((frame for frame in frames), seconds)
    frames.close()
    is_served = isinstance(model, vt.TritonModel)
    calls = (lambda: model(image)), (lambda: model(jpeg if is_served else decode_image(jpeg)))
    array_ms, jpeg_ms = (median(call_seconds(call, seconds / 4)) * 1e3 for call in calls)
    return rate, array_ms, jpeg_ms


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("source", help="a video or a folder of images")
    parser.add_argument("more", nargs="*", metavar="SERVE_OPTION")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--port", type=int, default=18000)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=10)
    given = parser.parse_intermixed_args()
    with closing(vt.Pipeline().run(given.source)) as frames:
        image = next(frames).image
    jpeg = cv2.imencode(".jpg", image)[1].tobytes()
    with ExitStack() as stack:
        local = open_model(given.model, device=given.device)
        stack.enter_context(local)
        stack.enter_context(
            serving(
                [f"--model=m={given.model}", f"--device={given.device}", f"--port={given.port}", *given.more]
            )
        )
        ways = {"local": local} | {
            name: stack.enter_context(vt.TritonModel(url, "m"))
            for name, url in {
                "HTTP": f"127.0.0.1:{given.port}",
                "gRPC": f"grpc://127.0.0.1:{given.port + 1}",
            }.items()
        }
        rounds = [
            {name: measure(model, given.source, image, jpeg, given.seconds) for name, model in ways.items()}
            for _ in range(given.rounds)
        ]
    best = {
        name: [
            pick(figures[name][column] for figures in rounds) for column, pick in enumerate((max, min, min))
        ]
        for name in ways
    }
    print(f"{local!r}, {image.shape[1]}x{image.shape[0]}, {describe_hardware(local.device)}\n")
    print("| Way | Frames/s | Of local | One array, ms | Added | One JPEG, ms | Added |\n" + "|---" * 7 + "|")
    for name, (rate, *times) in best.items():
        latencies = " | ".join(
            f"{ms:.1f} | {ms - base:+.1f}" for ms, base in zip(times, best["local"][1:], strict=True)
        )
        print(f"| {name} | {rate:.1f} | {rate / best['local'][0]:.0%} | {latencies} |")


if __name__ == "__main__":
    main()
