"""Work done ahead of its reader, in order and in bounded memory."""

from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

Job = TypeVar("Job")
Result = TypeVar("Result")


def read_ahead(
    work: Callable[[Job], Result], jobs: Iterable[Job], threads: int, depth: Callable[[], int]
) -> Generator[Result, None, None]:
    """`map(work, jobs)` on `threads` threads, at most `depth()` jobs ahead of the reader."""
    pool = ThreadPoolExecutor(threads, "vision-trt-decode")
    pending: deque[Future[Result]] = deque()
    try:
        for job in jobs:
            pending.append(pool.submit(work, job))
            while len(pending) > depth():
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
