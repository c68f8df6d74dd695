"""An annotated picture that shows itself in Jupyter."""

from dataclasses import dataclass
from typing import Any

from vision_trt.arrays import Array
from vision_trt.drawing.overlay import draw
from vision_trt.frames import Frame, preview_jpeg


@dataclass(frozen=True, eq=False, repr=False)
class View:
    image: Array  # BGR

    def _repr_jpeg_(self) -> bytes:
        return preview_jpeg(self.image)

    def __repr__(self) -> str:
        return f"View({self.image.shape[1]}x{self.image.shape[0]})"


def view(image: Array | Frame, *results: Any) -> View:
    """A BGR image with `results` drawn, or a frame with its own: `vt.view(image, detector(image))`."""
    if isinstance(image, Frame):
        return View(draw(image.image, *image.results.values(), *results))
    return View(draw(image, *results))
