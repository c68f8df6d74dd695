"""Options that several commands share."""

import re
from pathlib import Path
from typing import Annotated, Any

import typer

from vision_trt.errors import InputError

Sources = Annotated[
    list[str],
    typer.Argument(
        metavar="SOURCE", help="Images, videos, folders, globs, camera numbers or stream addresses."
    ),
]
Model = Annotated[
    str,
    typer.Option(
        "--model", "-m", help="A file, a zoo name, hf://owner/repo/file or triton://host:port/name."
    ),
]
Outputs = Annotated[
    list[str] | None,
    typer.Option(
        "--output",
        "-o",
        metavar="OUT",
        help="A file, whose suffix picks the format, or a folder/. Repeatable. "
        "- is JSONL on standard output, the default.",
    ),
]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace existing outputs.")]
Resume = Annotated[bool, typer.Option("--resume", help="Continue the outputs, skipping finished inputs.")]
Show = Annotated[bool, typer.Option("--show", help="Open a preview window; q closes it.")]
Start = Annotated[float | None, typer.Option(metavar="SECONDS", help="Begin at this time of each video.")]
End = Annotated[float | None, typer.Option(metavar="SECONDS", help="Stop at this time of each video.")]
Every = Annotated[int, typer.Option(metavar="N", help="Take every Nth frame or image.")]
Decoder = Annotated[str, typer.Option(help="cpu, or nvdec or nvdec:N to decode video files on a GPU.")]
Device = Annotated[str, typer.Option(help="auto, cpu, cuda:N, or several as cuda:0,cuda:1.")]
Precision = Annotated[str, typer.Option(help="fp16 or fp32, on TensorRT. The CPU runs float32.")]
Size = Annotated[
    str | None,
    typer.Option(
        help="The network's input, for models with free sizes: 640, or 384x640 (height first), or fit."
    ),
]
Batch = Annotated[int | None, typer.Option(help="Images in one run. Chosen for the device by default.")]
Streams = Annotated[
    int | None, typer.Option(help="Runs in flight at once. Chosen for the device by default.")
]
Layout = Annotated[
    str | None, typer.Option(help="The detector's output layout, where the file does not show it.")
]
Names = Annotated[Path | None, typer.Option(help="Class names: one a line, or an Ultralytics YAML file.")]
Ray = Annotated[
    str | None,
    typer.Option(metavar="ADDRESS", help="Spread the files over a Ray cluster: host:port, or auto."),
]


def parse_size(text: str | None) -> Any:
    """As the models take it: None, "fit", a side, or (height, width)."""
    if text is None or text == "fit":
        return text
    if not re.fullmatch(r"[0-9]{1,6}([x,][0-9]{1,6})?", text.lower()):
        raise InputError(f"--size is {text!r}; give 640, 384x640 (height first) or fit.")
    sides = tuple(map(int, re.split("[x,]", text.lower())))
    return sides if len(sides) == 2 else sides[0]


def parse_list(text: str | None) -> list[str] | None:
    return None if text is None else [item.strip() for item in text.split(",")]


def is_served(model: str) -> bool:
    return re.match(r"triton(\+\w+)?://", model) is not None
