"""Run models over images and video."""

import atexit
from collections.abc import Callable, Generator, Iterable
from contextlib import ExitStack, closing
from typing import Any, TypeAlias

from vision_trt.arrays import PathLike
from vision_trt.errors import InputError, SourceError
from vision_trt.frames import Feed, Frame
from vision_trt.media.sources import open_feeds
from vision_trt.outputs.outputs import Outputs
from vision_trt.pipeline.flow import Flow
from vision_trt.stages import BatchModel, Tracker

Stage: TypeAlias = BatchModel | Tracker | Callable[[Frame], Any]
ErrorHandler: TypeAlias = Callable[[SourceError], object]
Step: TypeAlias = Callable[[Any, Frame], Any]


class Pipeline:
    """Named stages over one decode: models, trackers, and functions of the frame.

    Models run ahead in batches. Trackers and functions run in frame order, in the caller's thread, and see
    the results of the stages before them.

        for frame in vt.Pipeline(objects=detector, count=lambda frame: len(frame["objects"])).run("in.mp4"):
            print(frame.time_seconds, frame["count"])
    """

    def __init__(self, **stages: Stage) -> None:
        self.stages = stages
        self._models: dict[str, BatchModel] = {}
        for name, stage in stages.items():
            if isinstance(stage, Tracker):
                self._models[name] = stage.model
            elif isinstance(stage, BatchModel):
                self._models[name] = stage
            elif not callable(stage):
                raise InputError(f"Stage {name!r} is {stage!r}; give a model, a tracker or a function.")

    def run(
        self,
        sources: Any,
        *,
        outputs: PathLike | Iterable[PathLike] = (),
        overwrite: bool = False,
        resume: bool = False,
        show: bool = False,
        on_error: ErrorHandler | None = None,
        **reading: Any,
    ) -> Generator[Frame, None, None]:
        """Yield each frame with its results, in order within each source, and write it to `outputs`.

        A source is an image, video, folder, glob, camera, stream or iterable of arrays; give one or a list.
        `reading` takes `start`, `end`, `every` and the other options of the inputs page. What cannot be read
        raises, unless `on_error` takes it. Leaving the loop stops every thread and closes the outputs.
        """
        feeds = open_feeds(sources, **reading)
        return self.run_into(Outputs(outputs, feeds, overwrite=overwrite, resume=resume, show=show), on_error)

    def run_into(
        self, outputs: Outputs, on_error: ErrorHandler | None = None
    ) -> Generator[Frame, None, None]:
        """As `run`, for outputs that were checked before the models were loaded."""
        with ExitStack() as cleanup:
            stack = cleanup.enter_context(ExitStack())
            # A generator that is still open at exit would be closed too late, when its threads are frozen.
            cleanup.callback(atexit.unregister, atexit.register(stack.close))
            stack.enter_context(outputs)
            flow = stack.enter_context(closing(Flow(outputs.feeds, self._models)))
            steps: dict[Feed, dict[str, Step]] = {}
            while not outputs.stopped and (entry := flow.take()) is not None:
                if entry.error is not None:
                    if on_error is None or not isinstance(entry.error, SourceError):
                        raise entry.error
                    on_error(entry.error)
                elif entry.frame is None:
                    steps.pop(entry.feed, None)
                    outputs.finish(entry.feed)
                else:
                    if entry.feed not in steps:
                        steps[entry.feed] = {name: _step(stage) for name, stage in self.stages.items()}
                    frame = entry.frame
                    ahead = frame.results.copy()
                    frame.results.clear()
                    for name, step in steps[entry.feed].items():
                        frame.results[name] = step(ahead.get(name), frame)
                    outputs.write(frame)
                    yield frame

    def __repr__(self) -> str:
        return f"Pipeline({', '.join(f'{name}={stage!r}' for name, stage in self.stages.items())})"


def _step(stage: Stage) -> Step:
    """What a stage does in frame order, with fresh state."""
    if isinstance(stage, Tracker):
        return stage.follow()
    if isinstance(stage, BatchModel):
        return lambda result, frame: result
    return lambda result, frame: stage(frame)
