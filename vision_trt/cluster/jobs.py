"""Cut feeds into jobs, and decide what becomes of a job whose worker is lost."""

from __future__ import annotations

import math
from collections import Counter, deque
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field, replace

from vision_trt.errors import SourceError

MAX_CRASHES = 3  # of one input, before it is skipped
_MAX_CHUNK = 256  # images
_CHUNKS_PER_WORKER = 4  # so that workers of unequal speed end together


@dataclass(frozen=True)
class Job:
    """Some inputs of one feed, by their positions in the run's plan."""

    feed: int
    items: Sequence[int]
    is_trial: bool = False  # run only to see whether it crashes
    crashes: int = 0


@dataclass
class Board:
    """The jobs that wait. Every input ends in one job that is `done`, or is given to `on_skip`."""

    sources: Sequence[Sequence[str]]  # of each feed's inputs
    whole: Collection[int]  # the feeds that one worker must read from first to last
    workers: int
    on_skip: Callable[[SourceError], object]
    on_feed_end: Callable[[int], object]
    waiting: deque[Job] = field(default_factory=deque)

    def __post_init__(self) -> None:
        self._chunk = min(
            math.ceil(sum(map(len, self.sources)) / (self.workers * _CHUNKS_PER_WORKER)) or 1, _MAX_CHUNK
        )
        self._open: Counter[int] = Counter()  # jobs, by feed
        self._cleared: dict[int, list[int]] = {}  # of a whole feed on trial, the items that crash nothing
        for feed, names in reversed(list(enumerate(self.sources))):
            job = Job(feed, range(len(names)))
            self._add([job] if feed in self.whole else _cut(job, self._chunk))

    @property
    def is_empty(self) -> bool:
        return not self._open

    def done(self, job: Job) -> None:
        if job.is_trial:
            self._cleared[job.feed] += job.items
        self._close(job)

    def crashed(self, job: Job) -> None:
        """Nothing tells a bad input from a bad machine, so only an input that crashes alone is blamed."""
        again, names = replace(job, crashes=job.crashes + 1), self.sources[job.feed]
        if len(job.items) > 1 and (job.is_trial or job.feed not in self.whole):
            self._add(_cut(again, 1))
        elif len(job.items) > 1 and again.crashes == MAX_CRASHES - 1:
            self._cleared[job.feed] = []
            self._add(_cut(replace(job, is_trial=True, crashes=0), self._chunk))
        elif again.crashes < MAX_CRASHES + (len(job.items) > 1):
            self._add([again])
        else:
            others = f" and {len(job.items) - 1} more images" if len(job.items) > 1 else ""
            self.on_skip(
                SourceError(
                    f"Skipped {names[job.items[0]]}{others}: {again.crashes} workers died on it. "
                    "Run it without Ray to see why, or try it again with --resume."
                )
            )
        self._close(job)

    def _add(self, jobs: Sequence[Job]) -> None:
        self.waiting.extendleft(reversed(jobs))
        self._open.update(job.feed for job in jobs)

    def _close(self, job: Job) -> None:
        self._open[job.feed] -= 1
        if self._open[job.feed]:
            return
        del self._open[job.feed]
        if cleared := self._cleared.pop(job.feed, None):
            self._add([Job(job.feed, sorted(cleared), crashes=MAX_CRASHES - 1)])
        else:
            self.on_feed_end(job.feed)


def _cut(job: Job, size: int) -> list[Job]:
    return [replace(job, items=job.items[start : start + size]) for start in range(0, len(job.items), size)]
