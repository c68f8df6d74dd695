"""Which frames of a video or stream are wanted."""

import math
import sys
from dataclasses import dataclass

from vision_trt.errors import InputError
from vision_trt.limits import check_count, check_range

_SLACK_SECONDS = 1e-6  # so that a frame at 3/10 s is not before 0.1 * 3


@dataclass(frozen=True)
class Selection:
    """From `start` up to but not including `end`, in seconds: the first frame, then each `every`th."""

    start: float = 0.0
    end: float = math.inf
    every: int = 1

    def __post_init__(self) -> None:
        check_range("start", self.start, 0, 10**9)
        check_range("end", self.end, 0, math.inf)
        check_count("every", self.every, 1, sys.maxsize)
        if self.end <= self.start:
            raise InputError(f"end is {self.end}, which is not after start ({self.start}); give a later end.")


class Picker:
    """Applies a selection to one run of frames, which it must be shown in order."""

    def __init__(self, selection: Selection) -> None:
        self._selection = selection
        self._first: int | None = None
        self.finished = False

    def wants(self, index: int, seconds: float) -> bool:
        seconds += _SLACK_SECONDS
        self.finished = seconds >= self._selection.end
        if self.finished or seconds < self._selection.start:
            return False
        if self._first is None:
            self._first = index
        return (index - self._first) % self._selection.every == 0
