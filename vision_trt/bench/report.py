"""A benchmark as a table, as JSON and as a plot."""

import io
import json
from dataclasses import asdict
from typing import Any

from vision_trt.bench.sweep import Benchmark
from vision_trt.errors import import_extra


def as_table(result: Benchmark) -> str:
    latency, best = result.latency, result.best
    stages = ", ".join(f"{stage} {ms:.2f}" for stage, ms in latency.stage_ms.items())
    lines = [
        f"Model     {result.model}",
        f"Source    {result.source}",
        f"Hardware  {result.hardware}",
        f"Latency   median {latency.median_ms:.2f} ms ({stages}); p99 {latency.p99_ms:.2f} ms; "
        f"bare engine {latency.bare_engine_ms:.2f} ms",
    ]
    if result.decoding_images_per_second is not None:
        lines.append(f"Decoding  {result.decoding_images_per_second:.1f} images/s with no model")
    lines += ["", "batch  streams  images/s  bare engine  host MB  device MB"]
    lines += [
        f"{s.batch:5}  {s.streams:7}  {s.images_per_second:8.1f}  {s.bare_engine_images_per_second:11.1f}  "
        f"{s.host_memory_mb:7.0f}  {'-' if s.device_memory_mb is None else round(s.device_memory_mb):>9}"
        for s in result.settings
    ]
    return "\n".join([*lines, "", f"Best: --batch {best.batch} --streams {best.streams}"])


def as_json(result: Benchmark) -> bytes:
    return json.dumps({**asdict(result), "best": asdict(result.best)}, indent=2).encode() + b"\n"


def as_figure(result: Benchmark) -> Any:
    """A Matplotlib figure of throughput by batch and streams."""
    figure = import_extra("matplotlib.figure", "bench", "Plotting").Figure(
        figsize=(7, 4), layout="constrained"
    )
    axes = figure.subplots()
    for streams in sorted({setting.streams for setting in result.settings}):
        row = [setting for setting in result.settings if setting.streams == streams]
        axes.plot(
            [s.batch for s in row], [s.images_per_second for s in row], "o-", label=f"{streams} stream(s)"
        )
    ceiling = max(setting.bare_engine_images_per_second for setting in result.settings)
    axes.axhline(ceiling, color="gray", linestyle="--", label="bare engine at its best")
    axes.set(
        xlabel="batch", ylabel="images a second", ylim=(0, None), xticks=[s.batch for s in result.settings]
    )
    axes.set_title(f"{result.model}\n{result.hardware}", fontsize=10, parse_math=False)
    axes.legend()
    return figure


def as_png(result: Benchmark) -> bytes:
    picture = io.BytesIO()
    as_figure(result).savefig(picture, format="png", dpi=120)
    return picture.getvalue()


FORMATS = {".json": as_json, ".png": as_png}
