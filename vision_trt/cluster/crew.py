"""The driver's side of the actors: it starts them, waits on them and replaces those that die."""

import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from vision_trt.cluster.connection import Staffing
from vision_trt.cluster.jobs import MAX_CRASHES
from vision_trt.cluster.worker import Worker
from vision_trt.errors import ModelError, VisionError

_PATIENCE_SECONDS = 30  # before a wait for the first worker is explained
_CLOSING_SECONDS = 10


@dataclass(eq=False)
class Member:
    actor: Any
    failed_loads: int  # by those that it replaces, in a row
    is_loaded: bool = False


class Lost:
    """The answer of a worker that died. Another is already on its way."""


class Crew:
    """Ray's own retries are off: they would repeat a crash without bound, or blame the wrong input."""

    def __init__(self, ray: Any, staffing: Staffing, shared_paths: list[Path], plan: bytes) -> None:
        self._ray, self._staffing = ray, staffing
        self._class = ray.remote(
            num_cpus=staffing.cpus, num_gpus=staffing.gpus, scheduling_strategy="SPREAD"
        )(Worker)
        self._load_arguments = Path.cwd(), shared_paths, ray.put(plan)
        self._members: set[Member] = set()
        self._calls: dict[Any, Member] = {}

    def hire(self, failed_loads: int = 0) -> None:
        """Its first answer is that of `Worker.load`."""
        actor = self._class.remote(max(self._staffing.cpus, 1), bool(self._staffing.gpus))
        self._members.add(member := Member(actor, failed_loads))
        self.call(member, "load", *self._load_arguments)

    def call(self, member: Member, method: str, *arguments: Any) -> None:
        self._calls[getattr(member.actor, method).remote(*arguments)] = member

    def next_answer(self) -> tuple[Member, Any]:
        """The oldest that is ready. An error that a worker raised is raised here."""
        ray = self._ray
        ready = ray.wait(list(self._calls), timeout=_PATIENCE_SECONDS)[0]
        if not ready and not any(member.is_loaded for member in self._members):
            logging.getLogger(__name__).warning(
                "Waiting for a Ray worker: its engine is being built, or the cluster is full (`ray status`)."
            )
        (call,) = ready or ray.wait(list(self._calls))[0]
        member = self._calls.pop(call)
        try:
            answer = ray.get(call)
        except ray.exceptions.RayTaskError as error:
            if isinstance(error.cause, VisionError):
                raise error.cause from None
            raise
        except ray.exceptions.RayError as error:
            self._replace(member, error)
            return member, Lost()
        member.is_loaded = True
        return member, answer

    def close(self) -> None:
        """Workers get a moment to close their videos."""
        try:
            if closing := [member.actor.close.remote() for member in self._members if member.is_loaded]:
                self._ray.wait(closing, num_returns=len(closing), timeout=_CLOSING_SECONDS)
        finally:
            for member in self._members:
                self._ray.kill(member.actor)

    def _replace(self, member: Member, error: Exception) -> None:
        self._members.remove(member)
        self._ray.kill(member.actor)  # it may only be out of reach, and must not go on writing
        failed_loads = 0 if member.is_loaded else member.failed_loads + 1
        if failed_loads >= MAX_CRASHES:
            raise ModelError(
                f"{failed_loads} Ray workers in a row died before the model was loaded. Check that every "
                f"node has vision_trt and enough memory. Ray says: {error}"
            ) from error
        self.hire(failed_loads)
