"""Track points through a video or a generated clip, and say how it went."""

import shlex
import time
from collections.abc import Iterator
from contextlib import closing
from itertools import islice
from pathlib import Path

import numpy as np

from vision_trt.demo.accuracy import TrackErrors
from vision_trt.demo.clip import Clip
from vision_trt.errors import InputError
from vision_trt.media.sources import open_feeds
from vision_trt.models.superpoint.extractor import SuperPoint
from vision_trt.outputs.outputs import Outputs
from vision_trt.pipeline.pipeline import Pipeline
from vision_trt.tracking.points import PointTracker

_MODEL, _POINTS, _SIZE = "superpoint-lite", 300, 800
_CLOSE_PIXELS = 3


def run_demo(
    video: Path | None, output: Path, *, overwrite: bool, device: str, precision: str
) -> Iterator[str]:
    """Yields the lines of its report as they become known."""
    clip = None if video else Clip()
    source = clip.frames if clip else video
    feeds = open_feeds(source)
    if video and [feed.kind for feed in feeds] != ["video"]:
        raise InputError(f"{video} is not one video file. For other sources, use `vision-trt keypoints`.")
    outputs, errors = Outputs(output, feeds, overwrite=overwrite), clip and TrackErrors(clip)
    with (
        SuperPoint(
            _MODEL, max_keypoints=_POINTS, size=_SIZE, device=device, precision=precision
        ) as extractor,
        PointTracker(extractor) as tracker,
    ):
        runtime = "ONNX Runtime" if extractor.device == "cpu" else f"TensorRT, {precision}"
        yield f"Tracking points through {video or 'a generated clip'} with {_MODEL}."
        yield f"Device: {extractor.device} ({runtime})"
        pipeline = Pipeline(points=tracker)
        with closing(pipeline.run(source)) as frames:  # builds the engines, which is not part of the speed
            list(islice(frames, 2))
        began, count = time.perf_counter(), 0
        with closing(pipeline.run_into(outputs)) as frames:
            for frame in frames:
                count += 1
                if errors:
                    errors.add(frame["points"], frame.index)
        seconds = time.perf_counter() - began
    yield f"Speed: {count / seconds:.1f} frames/s over {count} frames, with drawing and encoding"
    if errors:
        yield (
            f"Tracking error: median {np.median(errors.pixels):.2f} px against the true motion, "
            f"{np.mean(errors.pixels <= _CLOSE_PIXELS):.1%} within {_CLOSE_PIXELS} px; "
            f"the mean track lasts {errors.mean_length:.0f} frames"
        )
    yield f"Wrote {output}."
    own = shlex.quote(str(video or "your-video.mp4"))
    yield f"Next: vision-trt keypoints {own} --model {_MODEL} --track -o tracks.mp4 -o tracks.jsonl"
