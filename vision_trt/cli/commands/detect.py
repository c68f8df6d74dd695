"""`vision-trt detect`."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated, Any

import typer

import vision_trt as vt
from vision_trt.cli import options as shared


def register(app: typer.Typer) -> None:
    app.command(epilog="Example: vision-trt detect in.mp4 --model yolo26n --track -o out.mp4 -o out.jsonl")(
        detect
    )


def detect(
    sources: shared.Sources,
    model: shared.Model = "yolox-s",
    outputs: shared.Outputs = None,
    confidence: Annotated[float, typer.Option(help="The score that a detection must pass.")] = 0.25,
    iou: Annotated[
        float | None, typer.Option(help="The overlap that suppresses a box. Default: the family's.")
    ] = None,
    classes: Annotated[str | None, typer.Option(help="Keep only these names or ids, as person,car.")] = None,
    max_detections: Annotated[int, typer.Option(help="The most detections in one image.")] = 300,
    track: Annotated[bool, typer.Option("--track", help="Give each object an id that follows it.")] = False,
    layout: shared.Layout = None,
    names: shared.Names = None,
    start: shared.Start = None,
    end: shared.End = None,
    every: shared.Every = 1,
    decoder: shared.Decoder = "cpu",
    overwrite: shared.Overwrite = False,
    resume: shared.Resume = False,
    show: shared.Show = False,
    device: shared.Device = "auto",
    precision: shared.Precision = "fp16",
    size: shared.Size = None,
    batch: shared.Batch = None,
    streams: shared.Streams = None,
    ray: shared.Ray = None,
) -> None:
    """Find objects, with masks or poses where the model has them."""
    from vision_trt.cli.running import run_sources

    limits: dict[str, Any] = {"confidence": confidence, "iou": iou, "classes": shared.parse_list(classes)}
    limits["max_detections"] = max_detections
    form: dict[str, Any] = {
        "layout": layout,
        "names": names,
        "size": shared.parse_size(size),
        "precision": precision,
    }
    local: dict[str, Any] = form | {"device": device, "batch": batch, "streams": streams}
    is_served = shared.is_served(model)

    @contextmanager
    def open_pipeline() -> Iterator[Any]:
        with (
            vt.TritonModel.from_address(model, **limits)
            if is_served
            else vt.YOLO(model, **limits, **local) as found
        ):
            yield vt.Pipeline(objects=vt.ByteTrack(found) if track else found)

    run_sources(
        open_pipeline,
        sources,
        outputs,
        overwrite=overwrite,
        resume=resume,
        show=show,
        ray=ray,
        device="cpu" if is_served else device,
        settings={"model": model, "track": track, **limits, **form},
        start=start,
        end=end,
        every=every,
        decoder=decoder,
    )
