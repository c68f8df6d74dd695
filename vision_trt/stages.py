"""What a pipeline asks of its stages. A plain function of the frame is a stage too."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol, runtime_checkable

from vision_trt.frames import Frame, Picture


@runtime_checkable
class BatchModel(Protocol):
    """A stage without state. It is called from several threads, on pictures from any mix of feeds."""

    @property
    def batch(self) -> int:
        """How many pictures it likes in one call."""

    @property
    def streams(self) -> int:
        """How many calls it can work on at once."""

    def predict(self, pictures: Sequence[Picture]) -> Sequence[Any]:
        """One result per picture."""


@runtime_checkable
class Tracker(Protocol):
    """A stage that follows a model's results from frame to frame."""

    @property
    def model(self) -> BatchModel:
        """Runs ahead, in batches."""

    def follow(self) -> Callable[[Any, Frame], Any]:
        """Fresh state for one feed.

        It is called in frame order with the model's result and the frame, which holds the results of the
        stages named before this one, and returns the stage's result.
        """
