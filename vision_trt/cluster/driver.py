"""Hand jobs to idle workers, and write a job's records only once it has ended, so none is written twice."""

import logging
import pickle
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from tempfile import SpooledTemporaryFile

from vision_trt.cluster.crew import Crew, Lost, Member
from vision_trt.cluster.jobs import Board, Job
from vision_trt.cluster.worker import Event, Plan, Report
from vision_trt.errors import OutputError, SourceError
from vision_trt.outputs.checks import existing_folder
from vision_trt.outputs.outputs import Outputs
from vision_trt.outputs.separate import FeedSink
from vision_trt.outputs.shared import SharedSink
from vision_trt.pipeline.pipeline import ErrorHandler

_MAX_SPOOL_BYTES_IN_MEMORY = 2**20  # of one job


@dataclass
class _Attempt:
    job: Job
    has_begun: bool = False
    spool: "SpooledTemporaryFile[bytes] | None" = None
    frames: int = 0


class Driver:
    def __init__(
        self,
        outputs: Outputs,
        plan: Plan,
        crew: Crew,
        on_error: ErrorHandler,
        advance: Callable[[int], object],
    ) -> None:
        self._outputs, self._plan, self._crew = outputs, plan, crew
        self._on_error, self._advance = on_error, advance
        self._attempts: dict[Member, _Attempt] = {}
        self._idle: deque[Member] = deque()
        self._warned: set[str] = set()
        self._frames = 0
        files = (sink.path for sink in plan.sinks if isinstance(sink, SharedSink) and not sink.is_pipe)
        # Beside an output, since /tmp is often memory.
        self._spool_folder = next((str(existing_folder(path)) for path in files), None)

    def run(self, workers: int) -> int:
        """Returns the number of frames."""
        for _ in range(workers):
            self._crew.hire()
        board = None
        try:
            while board is None or not board.is_empty:
                member, answer = self._crew.next_answer()
                if board is not None and member in self._attempts:
                    self._follow(board, member, answer)
                elif not isinstance(answer, Lost):
                    board = board or self._board(workers, is_tracked=answer)
                    self._idle.append(member)
                while board is not None and board.waiting and self._idle:
                    member, job = self._idle.popleft(), board.waiting.popleft()
                    self._attempts[member] = _Attempt(job)
                    self._crew.call(member, "begin", job)
        finally:
            for member in list(self._attempts):
                self._drop(member)
        return self._frames

    def _board(self, workers: int, is_tracked: bool) -> Board:
        per_feed = [sink for sink in self._plan.sinks if isinstance(sink, FeedSink)]
        whole = {
            number
            for number, items in enumerate(self._plan.inputs)
            if is_tracked or any(items[0] in sink.wanted for sink in per_feed)
        }
        sources = [[item.source for item in items] for items in self._plan.inputs]
        feeds = self._outputs.feeds
        return Board(sources, whole, workers, self._on_error, lambda feed: self._outputs.finish(feeds[feed]))

    def _follow(self, board: Board, member: Member, answer: Report | Lost | None) -> None:
        attempt = self._attempts[member]
        if isinstance(answer, Lost):
            self._drop(member)
            self._frames -= attempt.frames
            if attempt.has_begun:
                board.crashed(attempt.job)
            else:
                board.waiting.appendleft(attempt.job)
            return
        attempt.has_begun = True
        if answer is not None and not attempt.job.is_trial:
            self._take(attempt, answer)
        if answer is None or not answer.is_last:
            self._crew.call(member, "advance")
            return
        self._commit(attempt)
        self._drop(member)
        self._idle.append(member)
        board.done(attempt.job)

    def _take(self, attempt: _Attempt, report: Report) -> None:
        for warning in report.warnings:
            if warning not in self._warned:  # every worker has the same to say of the model
                self._warned.add(warning)
                logging.getLogger(__name__).warning(warning)
        if report.frames:
            self._outputs.open()
        if (feed := self._outputs.feeds[attempt.job.feed]).kind == "video":
            feed.frame_count = report.expected_frames or feed.frame_count
        if attempt.spool is None:
            attempt.spool = SpooledTemporaryFile(_MAX_SPOOL_BYTES_IN_MEMORY, dir=self._spool_folder)  # noqa: SIM115
        try:
            attempt.spool.write(report.events)
            attempt.spool.flush()
        except OSError as error:
            raise OutputError(
                f"Cannot hold results in {self._spool_folder or 'the temporary folder'}: {error.strerror}. "
                "Check its free space."
            ) from error
        attempt.frames += report.frames
        self._frames += report.frames
        self._advance(self._frames)

    def _commit(self, attempt: _Attempt) -> None:
        if (spool := attempt.spool) is None:
            return
        end, items = spool.tell(), self._plan.inputs[attempt.job.feed]
        spool.seek(0)
        while spool.tell() < end:
            event: Event = pickle.load(spool)
            if isinstance(event, SourceError):
                self._on_error(event)
            else:
                self._outputs.store(items[event[0]], event[1])

    def _drop(self, member: Member) -> None:
        if spool := self._attempts.pop(member).spool:
            with suppress(OSError):  # what a full disk kept it from writing is not needed
                spool.close()
