"""The rows for SuperPoint and LightGlue. Both go from host arrays to host arrays."""

import re
import statistics
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import cv2
import numpy as np

import vision_trt as vt
from peers.contest import OURS, Contest, Entrant, Setup, repeated
from vision_trt.arrays import Array
from vision_trt.bench.timers import bare_seconds
from vision_trt.graph.builder import Graph
from vision_trt.models.checkpoints import read_checkpoint
from vision_trt.models.superpoint.network import find_network, heads
from vision_trt.runtime.network import Network

_POINTS, _SIZE = 1024, (640, 480)
_TRANSFORMERS_HEADS = {"P": "keypoint_decoder.conv_score_", "D": "descriptor_decoder.conv_descriptor_"}


def same_rows(ours: Array, theirs: Array) -> float:
    a, b = ({tuple(row) for row in np.rint(rows).tolist()} for rows in (ours, theirs))
    return 2 * len(a & b) / (len(a) + len(b))


def superpoint(setup: Setup) -> Contest | None:
    if not (path := setup.superpoint):
        return None
    image = cv2.cvtColor(next(setup.material.frames(1, _SIZE)), cv2.COLOR_BGR2GRAY)

    def ours() -> Entrant:
        model = vt.SuperPoint(path, max_keypoints=_POINTS, device=setup.device)
        return repeated(partial(model, image), lambda features: features.keypoints)

    entrants: dict[str, Callable[[], Entrant]] = {
        OURS: ours,
        "transformers": partial(_transformers, path, image, setup.device),
    }
    title, ceilings = f"SuperPoint, 640x480, {_POINTS} points", {"backbone": _backbone(path, setup.device)}
    return Contest(title, entrants, same_rows, ceilings, is_latency=True)


def lightglue(setup: Setup) -> Contest | None:
    if not (path := setup.lightglue) or not (setup.features or setup.superpoint):
        return None
    if setup.features:
        stored = np.load(setup.features)
        sides = [(stored[f"keypoints{side}"], stored[f"descriptors{side}"]) for side in "01"]
        pair = [
            vt.Features(xy, np.ones(len(xy)), values, tuple(stored["image_size"])) for xy, values in sides
        ]
    else:
        extractor = vt.SuperPoint(str(setup.superpoint), max_keypoints=_POINTS, device=setup.device)
        pair = extractor(list(setup.material.frames(2, _SIZE, step=30)))

    def ours() -> Entrant:
        return repeated(
            partial(vt.LightGlue(path, device=setup.device), *pair), lambda matches: matches.indices
        )

    entrants: dict[str, Callable[[], Entrant]] = {
        OURS: ours,
        "kornia": partial(_kornia, path, pair, setup.device, depth_confidence=-1, width_confidence=-1),
        "kornia with early exit and pruning": partial(_kornia, path, pair, setup.device),
    }
    return Contest(
        f"LightGlue, {len(pair[0])} by {len(pair[1])} points", entrants, same_rows, is_latency=True
    )


def _backbone(path: Path, device: str) -> Callable[[float], float]:
    g, shape = Graph(), (1, 1, *_SIZE[::-1])
    logits, descriptors, _ = heads(g.input("gray", np.float32, shape), *find_network(read_checkpoint(path)))
    g.output("logits", logits)
    g.output("descriptors", descriptors)
    engine = vt.Engine(
        Network("the backbone", "onnx", g.model().SerializeToString()), device=device, precision="fp16"
    )
    return lambda seconds: 1 / statistics.median(bare_seconds(engine, {"gray": shape}, seconds))


def _in_torch(device: str, forward: Callable[[], Any]) -> Entrant:
    import torch

    def call() -> Any:
        with torch.inference_mode(), torch.autocast("cuda", torch.float16, enabled=device != "cpu"):
            return forward()

    torch.backends.cudnn.benchmark = True
    return repeated(call)


def _transformers(path: Path, image: Array, device: str) -> Entrant:
    import torch
    from transformers import SuperPointConfig, SuperPointForKeypointDetection

    def renamed(name: str) -> str:
        block, rest = name[4], name[5:]
        return (_TRANSFORMERS_HEADS.get(block) or f"encoder.conv_blocks.{int(block) - 1}.conv_") + rest

    model = SuperPointForKeypointDetection(SuperPointConfig(keypoint_threshold=0.0005, max_keypoints=_POINTS))
    model.load_state_dict(
        {renamed(name): value for name, value in torch.load(path, weights_only=True).items()}
    )
    model = model.eval().to(device, memory_format=torch.channels_last)

    def forward() -> Array:
        found = model(torch.from_numpy(image).to(device)[None, None] / 255)
        keypoints, _, _ = (
            value[0].cpu().numpy() for value in (found.keypoints, found.scores, found.descriptors)
        )
        return np.asarray(keypoints * _SIZE)

    return _in_torch(device, forward)


def _kornia(path: Path, pair: list[vt.Features], device: str, **options: float) -> Entrant:
    import torch
    from kornia.feature import LightGlue

    model = LightGlue(None, input_dim=pair[0].descriptors.shape[1], mp=device != "cpu", **options)
    stored = torch.load(path, "cpu", weights_only=True)
    weights = {
        re.sub(r"^(self_attn|cross_attn)\.(\d+)", r"transformers.\2.\1", k): v for k, v in stored.items()
    }
    model.load_state_dict(weights, strict=False)
    model = model.eval().to(device)

    def forward() -> Array:
        images = {
            f"image{side}": {
                name: torch.as_tensor(getattr(features, name), dtype=torch.float32, device=device)[None]
                for name in ("keypoints", "descriptors", "image_size")
            }
            for side, features in enumerate(pair)
        }
        return np.asarray(model(images)["matches"][0].cpu().numpy())

    return _in_torch(device, forward)


ROWS = {"superpoint": superpoint, "lightglue": lightglue}
