"""Match each point to the one with the nearest descriptor."""

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from vision_trt.arrays import Array
from vision_trt.errors import InputError
from vision_trt.limits import check_range
from vision_trt.models.base import Placement, cached_graph
from vision_trt.models.matching import matcher
from vision_trt.models.matching.matcher import PADDED, SCORES, Chooser, Matcher, Placer
from vision_trt.runtime.network import Network

if TYPE_CHECKING:
    import onnx

_RUNNER_UP = "runner_up"
_RANGES = {"ratio": (0, 1), "max_distance": (0, 2), "radius": (0.01, math.inf)}


class NearestNeighbor(Matcher):
    """Nearest descriptors, after scaling them to length 1. A match's score is their cosine.

    `mutual` keeps points that choose each other. `ratio` is Lowe's test against the second nearest, and
    `max_distance` (0 to 2) a limit on the distance itself. With `radius`, only points within so many pixels
    of each other are compared. A call can change all four. It always computes in float32.

        matches = vt.NearestNeighbor(ratio=0.9)(f0, f1)
    """

    def __init__(
        self,
        *,
        mutual: bool = True,
        ratio: float | None = None,
        max_distance: float | None = None,
        radius: float | None = None,
        device: str = "auto",
        precision: str = "fp32",
        batch: int | None = None,
        streams: int | None = None,
    ) -> None:
        super().__init__(Placement.choose(device, precision, batch, streams, gpu_batch=4))
        self._options: dict[str, Any] = {
            "mutual": mutual,
            "ratio": ratio,
            "max_distance": max_distance,
            "radius": radius,
        }
        self._rules({})

    def __repr__(self) -> str:
        given = "".join(f"{name}={value}, " for name, value in self._options.items() if value is not None)
        return f"NearestNeighbor({given}{self.device})"

    def _rules(self, options: Mapping[str, Any]) -> tuple[Placer | None, Chooser]:
        if unknown := options.keys() - self._options.keys():
            raise InputError(f"A call has no option {min(unknown)!r}; it has {', '.join(self._options)}.")
        given = {**self._options, **options}
        ratio, max_distance, radius = (
            None if given[name] is None else check_range(name, given[name], *limits)
            for name, limits in _RANGES.items()
        )

        def choose(rows: Mapping[str, Array]) -> Array:
            gap = (1 - rows[SCORES]).clip(0)  # half the squared distance
            kept: Array = rows[SCORES] > PADDED / 2  # some point was within the radius
            if given["mutual"]:
                kept &= rows["is_mutual"]
            if max_distance is not None:
                kept &= gap <= max_distance**2 / 2
            if ratio is not None:
                kept &= gap < ratio**2 * (1 - rows[_RUNNER_UP])
            return kept

        return None if radius is None else lambda features: features.keypoints / radius, choose

    def _network(self, width: int, has_keypoints: bool) -> Network:
        key = ["nearest", width, has_keypoints]
        return cached_graph("the nearest-neighbour matcher", key, lambda: (_graph(width, has_keypoints), {}))


def _graph(width: int, has_keypoints: bool) -> "onnx.ModelProto":
    from vision_trt.graph.builder import Graph
    from vision_trt.models.matching.tables import add_partners, both_sides
    from vision_trt.models.superpoint.decoding import unit

    g = Graph()
    first, second = (unit(x, 2) for x in both_sides(g, matcher.DESCRIPTORS, width))
    # Two more columns add both paddings within the product, which spares two passes over the table.
    rows, columns = (x.unsqueeze(2) for x in both_sides(g, matcher.PADDING))
    first, second = g.concat([first, rows, rows * 0 + 1], 2), g.concat([second, columns * 0 + 1, columns], 2)
    table = first @ second.transpose(0, 2, 1)
    if has_keypoints:  # in radii
        p, q = both_sides(g, matcher.KEYPOINTS, 2)
        dx, dy = (p[..., axis].unsqueeze(2) - q[..., axis].unsqueeze(1) for axis in (0, 1))
        table = table + (dx * dx + dy * dy > 1).cast(np.float32) * PADDED
    scores, partners = table.topk(2, axis=2)
    add_partners(table, scores[..., 0], partners[..., 0])
    g.output(_RUNNER_UP, scores[..., 1], ("batch", "rows"))
    return g.model()
