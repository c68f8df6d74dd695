"""Match points with LightGlue (Lindenberger and others, ICCV 2023)."""

import hashlib
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from vision_trt.arrays import Array, PathLike
from vision_trt.errors import InputError
from vision_trt.limits import check_range
from vision_trt.models.base import Placement, cached_graph
from vision_trt.models.checkpoints import read_checkpoint
from vision_trt.models.matching.matcher import SCORES, Chooser, Matcher, Pair, Placer
from vision_trt.models.zoo import resolve_model
from vision_trt.results.features import Features
from vision_trt.runtime.network import Network, read_model_bytes

if TYPE_CHECKING:
    import onnx


class LightGlue(Matcher):
    """A matcher from a `.pth` or `.safetensors` file, a zoo name, or `hf://owner/repo/file`.

    Its weights must have been trained for the extractor. It keeps mutual matches whose score is above
    `threshold`, which a call can change. Every layer runs on every point: there is no early exit.

        matches = vt.LightGlue("superpoint_lightglue.pth")(f0, f1)
    """

    max_points = 8192  # attention grows with the square
    pads_alike = True  # both images then go through each layer as one batch

    def __init__(
        self,
        model: PathLike = "lightglue",
        *,
        threshold: float = 0.1,
        device: str = "auto",
        precision: str = "fp16",
        batch: int | None = None,
        streams: int | None = None,
    ) -> None:
        super().__init__(Placement.choose(device, precision, batch, streams, gpu_batch=4))
        self.threshold = check_range("threshold", threshold, 0, 1)
        path = resolve_model(model)

        def make() -> tuple["onnx.ModelProto", dict[str, Any]]:
            from vision_trt.models.matching.transformer import lightglue_graph

            graph, width = lightglue_graph(read_checkpoint(path))
            return graph, {"descriptor_width": width}

        key = ["lightglue", hashlib.sha256(read_model_bytes(path)).hexdigest()]
        self._graph = cached_graph(str(path), key, make, self.device == "cpu")
        self.descriptor_width: int = self._graph.metadata["descriptor_width"]

    def __repr__(self) -> str:
        return f"LightGlue(descriptors of {self.descriptor_width}, {self.device})"

    def _check(self, pair: Pair) -> None:
        super()._check(pair)
        if all(pair) and pair[0].descriptors.shape[1] != self.descriptor_width:
            raise InputError(
                f"{self._graph.name} was trained on descriptors of {self.descriptor_width} numbers, and "
                f"these have {pair[0].descriptors.shape[1]}. Use its own extractor, or match by nearest "
                "neighbours."
            )

    def _rules(self, options: Mapping[str, Any]) -> tuple[Placer, Chooser]:
        if unknown := options.keys() - {"threshold"}:
            raise InputError(f"A call has no option {min(unknown)!r}; it has threshold.")
        threshold = check_range("threshold", options.get("threshold", self.threshold), 0, 1)
        return _centred, lambda rows: rows["is_mutual"] & (rows[SCORES] > threshold)

    def _network(self, width: int, has_keypoints: bool) -> Network:
        return self._graph


def _centred(features: Features) -> Array:
    half = np.array(features.image_size, np.float32) / 2
    return np.asarray((features.keypoints - half) / half.max())
