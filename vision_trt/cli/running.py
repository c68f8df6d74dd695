"""The run loop of `detect` and `keypoints`: progress, skipped inputs and the exit status."""

import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager
from typing import Any

import typer

from vision_trt.errors import InputError, SourceError
from vision_trt.frames import Feed
from vision_trt.media.sources import open_feeds
from vision_trt.outputs.journal import Settings
from vision_trt.outputs.outputs import Outputs
from vision_trt.pipeline.pipeline import Pipeline

EXIT_SKIPPED = 3  # some input could not be read; all the rest was written


def run_sources(
    open_pipeline: Callable[[], AbstractContextManager[Pipeline]],
    sources: list[str],
    targets: list[str] | None,
    *,
    overwrite: bool,
    resume: bool,
    show: bool,
    ray: str | None = None,
    device: str = "auto",
    settings: Settings | None = None,
    **reading: Any,
) -> None:
    """Paths are checked first, since opening the models can take minutes.

    `device` picks the workers of the cluster at `ray`. `settings` are the options that decide the results.
    """
    if show and ray is not None:
        raise InputError("--show needs the frames, which stay on Ray's workers; leave out --show or --ray.")
    targets = targets or ([] if show else ["-"])
    feeds, settings = open_feeds(sources, **reading), {**(settings or {}), **reading}
    outputs = Outputs(targets, feeds, overwrite=overwrite, resume=resume, show=show, settings=settings)
    skipped = count = 0

    def report(error: SourceError) -> None:
        nonlocal skipped
        skipped += 1
        print(error, file=sys.stderr)

    bar = _progress(outputs.feeds, is_shown=not ("-" in targets and sys.stdout.isatty()))
    if ray is None:
        with (
            open_pipeline() as pipeline,
            bar as advance,
            closing(pipeline.run_into(outputs, report)) as frames,
        ):
            began = time.perf_counter()
            for count, _ in enumerate(frames, 1):
                advance(count)
    else:
        from vision_trt.cluster.run import spread

        with bar as advance:
            began = time.perf_counter()
            count = spread(open_pipeline, outputs, ray, device, report, advance)
    seconds, dropped = time.perf_counter() - began, sum(feed.dropped for feed in outputs.feeds)
    notes = [f"{count} frames in {seconds:.1f} s ({count / seconds:.1f} frames/s)"]
    notes += [f"{dropped} live frames dropped"] * bool(dropped) + [
        f"{skipped} unreadable, named above"
    ] * bool(skipped)
    print("; ".join(notes) + ".", file=sys.stderr)
    if skipped:
        raise typer.Exit(EXIT_SKIPPED)


@contextmanager
def _progress(feeds: Sequence[Feed], is_shown: bool) -> Iterator[Callable[[int], None]]:
    if not is_shown or not sys.stderr.isatty():
        yield lambda count: None
        return
    from rich import progress
    from rich.console import Console

    bar = progress.Progress(
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TextColumn("{task.description}"),
        progress.TimeRemainingColumn(),
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=False,
    )
    task, began = bar.add_task("", total=None), time.monotonic()
    shown = began

    def advance(count: int) -> None:
        nonlocal shown
        if (now := time.monotonic()) - shown > 0.1:
            shown, totals = now, [feed.frame_count for feed in feeds]  # known as each file is opened
            total = None if None in totals else max(sum(filter(None, totals)), count)
            bar.update(
                task, completed=count, total=total, description=f"{count / (now - began):.1f} frames/s"
            )

    with bar:
        yield advance
