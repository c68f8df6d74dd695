"""What the host must know to run a fused extractor. It is stored with the graph, and in our engine files."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, fields
from typing import Any

from vision_trt.arrays import Shape
from vision_trt.errors import InputError, ModelError

FAMILY, VERSION = "superpoint", 1
# The fused graph's tensors, named so as not to clash with a prebuilt engine's in a chain.
IMAGE, MASK, THRESHOLD = "image_gray", "allowed_pixels", "least_score"
KEYPOINTS, SCORES, DESCRIPTORS = "points_xy", "point_scores", "point_descriptors"

CELL = 8  # pixels to one output of the network
MIN_SIDE = 2 * CELL  # a smaller image is all border
DEFAULT_KEYPOINTS = 1024
# The threshold that goes with each way to sample descriptors: Magic Leap's, and rpautrat's.
THRESHOLDS = {"corners": 0.0005, "centres": 0.005}


@dataclass(frozen=True)
class Request:
    """The options that shape the graph. None leaves one to the file."""

    max_keypoints: int | None
    spread: bool | None
    sampling: str | None

    def __post_init__(self) -> None:
        if self.sampling not in (None, *THRESHOLDS):
            raise InputError(f"sampling is {self.sampling!r}; give {' or '.join(THRESHOLDS)}.")


@dataclass(frozen=True)
class Description:
    threshold: float  # the default
    max_keypoints: int
    descriptor_width: int
    spread: bool = False
    sampling: str | None = None  # None where the network picks its points itself
    outputs: tuple[str, str, str] = (KEYPOINTS, SCORES, DESCRIPTORS)
    descriptors_first: bool = False  # (D, K), where the network picks its points itself
    batch: int | None = None  # where the network has a fixed one
    fixed_size: tuple[int | None, int | None] = (None, None)  # height, width
    min_side: int = MIN_SIDE

    def input_shapes(self, batch: int, height: int, width: int) -> dict[str, Shape]:
        image = batch, height, width
        return {IMAGE: image, MASK: image, THRESHOLD: (batch, 1)} if self.sampling else {IMAGE: image}

    def metadata(self) -> dict[str, Any]:
        return {"family": FAMILY, "version": VERSION, **asdict(self)}

    @classmethod
    def from_metadata(cls, metadata: Mapping[str, Any], name: str) -> "Description":
        if metadata["family"] != FAMILY:
            raise ModelError(f"{name} is a {metadata['family']} engine, not a SuperPoint one.")
        if metadata["version"] > VERSION:
            raise ModelError(f"{name} is from a newer vision_trt. Upgrade, or rebuild it.")
        return cls(**{field.name: metadata[field.name] for field in fields(cls)})
