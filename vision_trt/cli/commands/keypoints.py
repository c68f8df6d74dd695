"""`vision-trt keypoints`."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Annotated, Any

import typer

import vision_trt as vt
from vision_trt.cli import options as shared
from vision_trt.errors import InputError

MaxKeypoints = Annotated[int | None, typer.Option(help="The most points in one image. Default: 1024.")]
Threshold = Annotated[
    float | None, typer.Option(help="The score that a point must pass. Default: the model's.")
]
Spread = Annotated[bool, typer.Option("--spread", help="Cover the image evenly, not only its best corners.")]
Size = Annotated[
    str | None, typer.Option(help="Shrink images whose longer side is over this. Default: 2048.")
]


def register(app: typer.Typer) -> None:
    example = "vision-trt keypoints in.mp4 --model superpoint-lite --track -o out.mp4 -o out.jsonl"
    app.command(epilog=f"Example: {example}")(keypoints)


def open_extractor(
    model: str, limits: dict[str, Any], spread: bool, size: str | None, **placement: Any
) -> Any:
    """A local or a served one. `limits` are the options that both take."""
    if not shared.is_served(model):
        return vt.SuperPoint(
            model, **limits, spread=spread or None, size=shared.parse_size(size), **placement
        )
    if spread or size:
        raise InputError("--spread and --size belong to the server's model; leave them out.")
    return vt.TritonModel.from_address(model, **limits)


def keypoints(
    sources: shared.Sources,
    model: shared.Model = "superpoint",
    outputs: shared.Outputs = None,
    max_keypoints: MaxKeypoints = None,
    threshold: Threshold = None,
    spread: Spread = False,
    mask: Annotated[Path | None, typer.Option(help="An image that is black where no point may lie.")] = None,
    track: Annotated[bool, typer.Option("--track", help="Give each point an id and a trail.")] = False,
    detector: Annotated[str | None, typer.Option(help="A YOLO model to run on the same frames.")] = None,
    ignore: Annotated[
        str | None, typer.Option(help="Drop points in the detector's boxes of these classes, as person,car.")
    ] = None,
    start: shared.Start = None,
    end: shared.End = None,
    every: shared.Every = 1,
    decoder: shared.Decoder = "cpu",
    overwrite: shared.Overwrite = False,
    resume: shared.Resume = False,
    show: shared.Show = False,
    device: shared.Device = "auto",
    precision: shared.Precision = "fp16",
    size: Size = None,
    batch: shared.Batch = None,
    streams: shared.Streams = None,
    ray: shared.Ray = None,
) -> None:
    """Find SuperPoint keypoints. An .h5 output holds their descriptors too, in hloc's layout."""
    from vision_trt.cli.running import run_sources
    from vision_trt.tracking.points import PointFilter, PointTracker

    classes = shared.parse_list(ignore) or []
    if classes and not detector:
        raise InputError("--ignore needs boxes; name a model for them, as in --detector yolox-s.")
    limits: dict[str, Any] = {"max_keypoints": max_keypoints, "threshold": threshold, "mask": mask}
    placement: dict[str, Any] = {"device": device, "precision": precision, "batch": batch, "streams": streams}

    @contextmanager
    def open_pipeline() -> Iterator[Any]:
        with ExitStack() as opened:
            stages = {}
            if detector:
                stages["objects"] = opened.enter_context(
                    vt.YOLO(detector, classes=classes or None, **placement)
                )
            extractor = opened.enter_context(open_extractor(model, limits, spread, size, **placement))
            if track:
                yield vt.Pipeline(
                    **stages, points=opened.enter_context(PointTracker(extractor, ignore=classes))
                )
            else:
                yield vt.Pipeline(**stages, points=PointFilter(extractor, ignore=classes))

    settings = {"model": model, "detector": detector, "ignore": ignore, "track": track, "spread": spread}
    run_sources(
        open_pipeline,
        sources,
        outputs,
        overwrite=overwrite,
        resume=resume,
        show=show,
        ray=ray,
        device="cpu" if shared.is_served(model) and not detector else device,
        settings={**settings, **limits, "size": size, "precision": precision},
        start=start,
        end=end,
        every=every,
        decoder=decoder,
    )
