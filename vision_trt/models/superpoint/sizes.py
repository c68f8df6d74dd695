"""Which size each image is run at, and the few tiers of sizes that engines are built for."""

from dataclasses import dataclass, replace
from typing import Any, TypeAlias

from vision_trt.errors import InputError
from vision_trt.limits import check_count
from vision_trt.models.base import Placement
from vision_trt.models.superpoint.description import IMAGE, MIN_SIDE, Description
from vision_trt.runtime.backend import Profile, ShapeRange

Size: TypeAlias = tuple[int, int]  # height, width

# Each tier's longest side, and the size that it is tuned for.
_TIERS = {800: (480, 640), 1280: (720, 1280), 2048: (1080, 1920), 4096: (2160, 3840)}
DEFAULT_SIZE, MAX_SIZE = 2048, max(_TIERS)
# The full network needs about 256 bytes a pixel in fp16. These cap a tier's batch and streams.
_PIXELS_IN_A_RUN, _PIXELS_ON_A_GPU, _PIXELS_ON_THE_CPU = 2**23, 2**24, 2**22


def as_limit(size: Any) -> Size | None:
    if size is None:
        return None
    sides = size if isinstance(size, tuple | list) else (size, size)
    if len(sides) != 2:
        raise InputError(f"size is {size!r}; give the longest side, or (height, width).")
    height, width = (check_count("size", side, MIN_SIDE, MAX_SIZE) for side in sides)
    return height, width


@dataclass(frozen=True)
class Sizes:
    """The range that a network takes. Images are resized into it; padding would change the answers."""

    smallest: Size
    largest: Size

    @classmethod
    def of_graph(cls, d: Description, limit: Size | None) -> "Sizes":
        (height, width), most = d.fixed_size, limit or (DEFAULT_SIZE, DEFAULT_SIZE)
        return cls((height or d.min_side, width or d.min_side), (height or most[0], width or most[1]))

    @classmethod
    def of_engine(cls, profiles: list[Profile], limit: Size | None) -> "Sizes":
        low, _, high = max((profile[IMAGE] for profile in profiles), key=lambda r: r.max[1] * r.max[2])
        most = limit or high[1:]
        return cls((low[1], low[2]), (min(high[1], most[0]), min(high[2], most[1])))

    def check(self, limit: Size | None, name: str) -> None:
        if limit and any(side < low for side, low in zip(limit, self.smallest, strict=True)):
            raise InputError(
                f"size is {limit[0]}x{limit[1]}, but {name} takes no less than "
                f"{self.smallest[0]}x{self.smallest[1]}. Leave size out, or export the model at that size."
            )

    def canvas(self, height: int, width: int) -> Size:
        scale = min(1, self.largest[0] / height, self.largest[1] / width)
        return max(round(height * scale), self.smallest[0]), max(round(width * scale), self.smallest[1])

    def tier(self, canvas: Size) -> int:
        return next((side for side in _TIERS if side >= max(canvas)), max(canvas))

    def tiers(self) -> list[int]:
        first, last = self.tier(self.smallest), self.tier(self.largest)
        return [*(side for side in _TIERS if first <= side < last), last]

    def plan(self, tier: int, d: Description, placement: Placement) -> tuple[Placement, list[Profile]]:
        """A tier's streams, with one profile for a single image's latency and one for batches."""
        high = [min(tier, side) for side in self.largest]
        usual = _TIERS.get(tier, high)
        best = [min(max(side, a), b) for side, a, b in zip(usual, self.smallest, high, strict=True)]
        pixels = high[0] * high[1]
        batch = d.batch or max(1, min(placement.batch, _PIXELS_IN_A_RUN // pixels))
        room = _PIXELS_ON_THE_CPU if placement.device == "cpu" else _PIXELS_ON_A_GPU
        streams = max(1, min(placement.streams, room // (batch * pixels)))
        profiles = []
        for few, many in [(batch, batch)] if d.batch else [(1, 1), (2, batch)][: min(batch, 2)]:
            shapes = (
                d.input_shapes(few, *self.smallest),
                d.input_shapes(many, *best),
                d.input_shapes(many, *high),
            )
            profiles.append({name: ShapeRange(*(by_name[name] for by_name in shapes)) for name in shapes[0]})
        return replace(placement, streams=streams), list(profiles)
