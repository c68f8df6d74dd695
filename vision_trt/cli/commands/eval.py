"""`vision-trt eval`: accuracy against ground truth."""

import json
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import typer

import vision_trt as vt
from vision_trt.cli import options as shared
from vision_trt.cli.commands.keypoints import MaxKeypoints, Size, Spread, Threshold, open_extractor

AsJson = Annotated[bool, typer.Option("--json", help="Print the scores as JSON.")]


def register(app: typer.Typer) -> None:
    example = "Example: vision-trt eval coco instances_val2017.json --images val2017/ --model yolo26n"
    group = typer.Typer(
        help="Measure a model's accuracy on labelled data.", epilog=example, no_args_is_help=True
    )
    group.command(epilog=example)(coco)
    group.command(epilog="Example: vision-trt eval matching hpatches/ --model superpoint-lite")(matching)
    app.add_typer(group, name="eval")


def coco(
    annotations: Annotated[Path, typer.Argument(metavar="ANNOTATIONS", help="A COCO annotation file.")],
    images: Annotated[
        Path | None, typer.Option(help="The images' folder, if it is not near that file.")
    ] = None,
    model: shared.Model = "yolox-s",
    confidence: Annotated[float, typer.Option(help="The score that a detection must pass.")] = 0.001,
    iou: Annotated[float, typer.Option(help="The overlap that suppresses a box.")] = 0.7,
    as_json: AsJson = False,
    layout: shared.Layout = None,
    names: shared.Names = None,
    device: shared.Device = "auto",
    precision: shared.Precision = "fp16",
    size: shared.Size = None,
    batch: shared.Batch = None,
    streams: shared.Streams = None,
) -> None:
    """A detector's COCO mAP for boxes, and for masks or keypoints where it has them."""
    from vision_trt.evaluation.coco import evaluate_coco

    local: dict[str, Any] = {
        "layout": layout,
        "names": names,
        "size": shared.parse_size(size),
        "device": device,
    }
    local |= {"precision": precision, "batch": batch, "streams": streams}
    with (
        vt.TritonModel.from_address(model)
        if shared.is_served(model)
        else vt.YOLO(model, **local) as detector,
        _progress() as advance,
    ):
        scores = evaluate_coco(
            detector, annotations, images, confidence=confidence, iou=iou, on_progress=advance
        )
    if as_json:
        typer.echo(json.dumps({kind: asdict(score) for kind, score in scores.items()}))
        return
    typer.echo(f"{'':9}{'mAP 50-95':>11}{'mAP 50':>9}{'mAP 75':>9}")
    for kind, score in scores.items():
        typer.echo(f"{kind:9}{score.map:11.3f}{score.map50:9.3f}{score.map75:9.3f}")


def matching(
    folder: Annotated[
        Path, typer.Argument(metavar="FOLDER", help="Sequences in HPatches' layout: 1.png, 2.png, H_1_2, ...")
    ],
    model: shared.Model = "superpoint",
    matcher: Annotated[
        str, typer.Option(help="nearest, or LightGlue weights: a file or a zoo name.")
    ] = "nearest",
    max_keypoints: MaxKeypoints = None,
    threshold: Threshold = None,
    spread: Spread = False,
    as_json: AsJson = False,
    device: shared.Device = "auto",
    precision: shared.Precision = "fp16",
    size: Size = None,
) -> None:
    """How many matches, and homographies from them, are right."""
    from vision_trt.evaluation.matching import CORNER_PIXELS, CORRECT_PIXELS, evaluate_matching

    limits: dict[str, Any] = {"max_keypoints": max_keypoints, "threshold": threshold}
    placement: dict[str, Any] = {"device": device, "precision": precision, "batch": 1, "streams": 1}
    with (
        vt.NearestNeighbor(**placement)
        if matcher == "nearest"
        else vt.LightGlue(matcher, **placement) as pairing,
        open_extractor(model, limits, spread, size, **placement) as extractor,
        _progress() as advance,
    ):
        score = evaluate_matching(extractor, pairing, folder, on_progress=advance)
    typer.echo(
        json.dumps(asdict(score))
        if as_json
        else f"Matches within {CORRECT_PIXELS} px: {score.precision:.1%}\n"
        f"Correct matches a pair: {score.correct_matches:.0f}\n"
        f"Homographies within {CORNER_PIXELS} px: {score.homographies} of {score.pairs}"
    )


@contextmanager
def _progress() -> Iterator[Callable[[int, int], None]]:
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True, disable=not sys.stderr.isatty()) as bar:
        task = bar.add_task("Evaluating", total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)
