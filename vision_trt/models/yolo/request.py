"""The options that shape a detector's graph."""

from dataclasses import dataclass
from typing import Any, Literal

from vision_trt.errors import InputError
from vision_trt.limits import MAX_CANVAS_SIDE, check_count
from vision_trt.models.yolo.layouts import BUILT_IN, LAYOUTS, Layout, named_layout


@dataclass(frozen=True)
class Request:
    size: tuple[int, int] | Literal["fit"] | None  # height, width
    layout: Layout | None
    class_count: int | None

    @classmethod
    def checked(cls, size: Any, layout: str | Layout | None, class_count: int | None) -> "Request":
        if size is not None and size != "fit":
            sides = size if isinstance(size, tuple | list) else (size, size)
            if len(sides) != 2:
                raise InputError(f"size is {size!r}; give a number, (height, width) or 'fit'.")
            size = tuple(check_count("size", side, 16, MAX_CANVAS_SIDE) for side in sides)
        return cls(size, None if layout is None else named_layout(layout), class_count)

    @property
    def key(self) -> list[Any] | None:
        """For the cache; None where a user's code may decide the graph."""
        if not all(layout in BUILT_IN for layout in ([self.layout] if self.layout else LAYOUTS.values())):
            return None
        return [self.size, self.layout and self.layout.name, self.class_count]
