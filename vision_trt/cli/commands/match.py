"""`vision-trt match`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import vision_trt as vt
from vision_trt.cli import options as shared
from vision_trt.cli.commands.keypoints import MaxKeypoints, Size, Spread, Threshold, open_extractor
from vision_trt.errors import InputError, OutputError

if TYPE_CHECKING:
    from vision_trt.arrays import Array
    from vision_trt.results.features import Features, Matches

FORMAT_VERSION = 1
_NEAREST = "nearest"


def register(app: typer.Typer) -> None:
    example = "vision-trt match a.jpg b.jpg --model superpoint-lite -o matches.jpg -o matches.json"
    app.command(epilog=f"Example: {example}")(match)


def match(
    first: Annotated[Path, typer.Argument(metavar="A", help="An image.")],
    second: Annotated[Path, typer.Argument(metavar="B", help="Another view of the same scene.")],
    model: shared.Model = "superpoint",
    matcher: Annotated[
        str, typer.Option(help="nearest, or LightGlue weights: a file or a zoo name.")
    ] = _NEAREST,
    outputs: Annotated[
        list[str] | None,
        typer.Option(
            "--output",
            "-o",
            metavar="OUT",
            help="An image or a .json file. Repeatable. - is JSON on standard output, the default.",
        ),
    ] = None,
    max_keypoints: MaxKeypoints = None,
    threshold: Threshold = None,
    spread: Spread = False,
    ratio: Annotated[float | None, typer.Option(help="Lowe's ratio test for nearest, such as 0.9.")] = None,
    intrinsics: Annotated[
        str | None, typer.Option(metavar="FX,FY,CX,CY", help="Estimate the camera's pose, not a homography.")
    ] = None,
    overwrite: shared.Overwrite = False,
    device: shared.Device = "auto",
    precision: shared.Precision = "fp16",
    size: Size = None,
) -> None:
    """Match two images. It marks the matches that agree on a homography or a pose."""
    import orjson

    from vision_trt.cli.files import write_output
    from vision_trt.geometry import camera_matrix
    from vision_trt.media.images import read_image
    from vision_trt.outputs.annotated import encoded_image
    from vision_trt.outputs.inputs import source_text

    outputs = outputs or ["-"]
    files = _checked_files(outputs, [first, second, model, matcher], overwrite)
    if ratio is not None and matcher != _NEAREST:
        raise InputError("--ratio is for --matcher nearest; leave it out with LightGlue.")
    camera = None if intrinsics is None else camera_matrix(shared.parse_list(intrinsics))
    images = read_image(first), read_image(second)
    limits: dict[str, Any] = {"max_keypoints": max_keypoints, "threshold": threshold}
    placement: dict[str, Any] = {"device": device, "precision": precision, "streams": 1}
    with (
        vt.NearestNeighbor(ratio=ratio, batch=1, **placement)
        if matcher == _NEAREST
        else vt.LightGlue(matcher, batch=1, **placement) as pairing,
        open_extractor(model, limits, spread, size, **placement) as extractor,
    ):
        f0, f1 = extractor(images)
        matches = pairing(f0, f1)
    inliers, geometry = _geometry(f0, f1, matches, camera)
    record = {
        "version": FORMAT_VERSION,
        "images": [_image_record(source_text(str(path)), f) for path, f in ((first, f0), (second, f1))],
        "matches": matches.indices,
        "scores": matches.scores,
        "inliers": inliers,
        **geometry,
    }
    text = orjson.dumps(
        record, lambda array: array.tolist(), orjson.OPT_SERIALIZE_NUMPY | orjson.OPT_APPEND_NEWLINE
    )
    contents = [
        text
        if file.suffix.lower() == ".json"
        else encoded_image(
            vt.draw_matches(*images, f0, f1, matches, inliers), file.suffix, f"The picture for {file}"
        )
        for file in files
    ]
    for file, content in zip(files, contents, strict=True):
        write_output(file, content, overwrite)
    if "-" in outputs:
        typer.echo(text, nl=False)
    kind = "homography" if camera is None else "pose"
    verdict = f"{inliers.sum()} agree on a {kind}" if inliers.any() else f"no {kind} was found"
    typer.echo(f"{len(f0)} and {len(f1)} points, {len(matches)} matches; {verdict}.", err=True)


def _checked_files(outputs: list[str], inputs: list[Path | str], overwrite: bool) -> list[Path]:
    from vision_trt.cli.files import check_output
    from vision_trt.outputs.annotated import IMAGE_SUFFIXES

    files = list({Path(name).resolve(): Path(name) for name in outputs if name != "-"}.values())
    for file in files:
        if file.suffix.lower() not in (".json", *IMAGE_SUFFIXES):
            raise OutputError(
                f"Cannot write matches to {file}; use .json or one of {' '.join(IMAGE_SUFFIXES)}."
            )
        check_output(file, inputs, overwrite)
    return files


def _geometry(
    f0: "Features", f1: "Features", matches: "Matches", camera: "Array | None"
) -> tuple["Array", dict[str, Any]]:
    if camera is None:
        plane = vt.estimate_homography(f0, f1, matches)
        return plane.inliers, {"homography": plane.matrix}
    pose = vt.estimate_pose(f0, f1, matches, camera)
    return pose.inliers, {"rotation": pose.rotation, "translation": pose.translation}


def _image_record(source: str, features: "Features") -> dict[str, Any]:
    import numpy as np

    width, height = features.image_size
    points = np.column_stack([features.keypoints, features.scores])
    return {"source": source, "width": width, "height": height, "keypoints": points}
