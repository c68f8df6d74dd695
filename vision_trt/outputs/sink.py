"""What every output format does."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, TypeVar

from vision_trt.errors import OutputError
from vision_trt.frames import Feed, Frame
from vision_trt.outputs.inputs import Input

Result = TypeVar("Result")


class Sink(ABC):
    """One format at one path. Making one plans its files and touches nothing.

    `render` is a function of the frame alone and may run on any thread. The methods that write are called
    from one thread at a time: `open`, then `store` in frame order, `finish` after each feed, `conclude` and
    `close`.
    """

    title: ClassVar[str]  # the format, in messages
    is_slow: ClassVar[bool] = False  # rendering is worth other threads
    backlog: ClassVar[int] = 256  # how many rendered frames may wait to be stored
    flush_seconds: ClassVar[float] = 0.01

    def __init__(self, path: Path, inputs: Sequence[Input]) -> None:
        self.path, self.inputs = path, inputs
        self.finished: set[Input] = set()  # what an earlier run completed, and this one passes over

    @property
    @abstractmethod
    def files(self) -> Sequence[Path]:
        """Every path that it would write."""

    @cached_property
    def wanted(self) -> set[Input]:
        """The inputs that this run writes. Known after `resume`."""
        return set(self.inputs) - self.finished

    def on_disk(self) -> list[Path]:
        """What is already there in the place of its files."""
        return [path for path in self.files if path.exists()]

    @abstractmethod
    def resume(self) -> None:
        """Set `finished` from what is on disk, changing nothing there."""

    @abstractmethod
    def open(self) -> None:
        """Remove all that is on disk of inputs that are not finished."""

    @abstractmethod
    def render(self, frame: Frame, item: Input) -> Any:
        """What `store` is to write."""

    @abstractmethod
    def store(self, item: Input, rendered: Any) -> None: ...

    @abstractmethod
    def finish(self, feed: Feed) -> None:
        """The feed was read to its end."""

    @abstractmethod
    def flush(self) -> None:
        """Make what was stored outlive the process."""

    def conclude(self) -> None:  # noqa: B027 (most formats have nothing left to do)
        """After the last flush, whether or not every feed has ended."""

    @abstractmethod
    def close(self) -> None: ...

    def only_result(self, frame: Frame, kind: type[Result]) -> Result:
        """For formats that have no place for a stage's name."""
        found = [result for result in frame.results.values() if isinstance(result, kind)]
        if len(found) != 1:
            stages = ", ".join(f"{name} ({type(value).__name__})" for name, value in frame.results.items())
            raise OutputError(
                f"{self.path}: {self.title} holds one stage's {kind.__name__}, but the results are "
                f"{stages or 'empty'}. Write .jsonl, which holds everything."
            )
        return found[0]
