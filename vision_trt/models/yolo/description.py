"""What the host must know to run a fused detector. It is stored with the graph, and in our engine files."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, fields
from typing import Any

from vision_trt.models.yolo.letterbox import Fit
from vision_trt.runtime.backend import Profile, ShapeRange

FAMILY = "yolo"
# The fused graph's tensors, named so as not to clash with a prebuilt engine's in a chain.
IMAGE, BOXES, SCORES, CLASSES = "image_bgr", "boxes_xyxy", "best_scores", "best_classes"
EXTRAS, PROTOTYPES = "anchor_extras", "mask_prototypes"


@dataclass(frozen=True)
class Description:
    layout: str
    fit: Fit
    iou: float | None  # the default; None where no suppression is needed
    height: int
    width: int
    channels: int
    stride: int  # not 0 where each image gets the smallest canvas that is a multiple of it
    batch: int | None  # where the network has a fixed one
    class_count: int | None
    names: list[str]
    keypoint_columns: int  # 2 or 3 for a pose model, else 0

    def metadata(self) -> dict[str, Any]:
        return {"family": FAMILY, **asdict(self)}

    @classmethod
    def from_metadata(cls, metadata: Mapping[str, Any]) -> "Description":
        return cls(**{field.name: metadata[field.name] for field in fields(cls)})

    def profiles(self, batch: int) -> list[Profile]:
        """One tuned for a single image's latency, and one for full batches."""
        largest = self.height, self.width, self.channels
        smallest = usual = largest
        if self.stride:
            smallest = self.stride, self.stride, self.channels
            wide = self.width * 9 // 16
            usual = min(wide + -wide % self.stride, self.height), self.width, self.channels
        batches = [(self.batch, self.batch)] if self.batch else [(1, 1), (2, batch)][: min(batch, 2)]
        return [
            {IMAGE: ShapeRange((low, *smallest), (high, *usual), (high, *largest))} for low, high in batches
        ]
