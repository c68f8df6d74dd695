"""Options that `serve` and `triton export` share."""

from pathlib import Path
from typing import Annotated

import typer

from vision_trt.errors import InputError

Models = Annotated[
    list[str] | None,
    typer.Option(
        "--model",
        "-m",
        metavar="NAME=PATH",
        help="A model file or zoo name, and the name to serve it by. Repeatable.",
    ),
]
Batch = Annotated[int, typer.Option(help="The most requests in one run of the network.")]
Instances = Annotated[
    int | None, typer.Option(help="Processes for each model. Default: 2 on each GPU, or 1 on the CPU.")
]
MaxDelay = Annotated[float, typer.Option(help="How long a request waits for others to fill its batch.")]
MaxQueue = Annotated[
    int, typer.Option(help="Waiting requests of one priority, beyond which more are refused.")
]
Timeout = Annotated[float, typer.Option(help="How long a request may wait in the queue.")]
MaxKeypoints = Annotated[
    int | None, typer.Option(help="The most points that a request can ask for. Default: 1024.")
]
MaxPixels = Annotated[int, typer.Option(help="Larger images are refused.")]


def parse_models(specs: list[str] | None) -> dict[str, str]:
    """Without `NAME=`, a model is named after its file."""
    if not specs:
        raise InputError("Give a model, as --model yolo=yolo26n.onnx.")
    models: dict[str, str] = {}
    for spec in specs:
        name, equals, path = spec.partition("=")
        if not equals or "/" in name:
            name, path = Path(spec).stem, spec
        if name in models:
            raise InputError(f"Two models are called {name!r}; give each its own name, as NAME=PATH.")
        models[name] = path
    return models
