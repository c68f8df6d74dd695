"""Lend an engine's slots to threads, one each."""

import threading
from collections.abc import Sequence

from vision_trt.errors import InputError
from vision_trt.runtime.backend import Backend, Slot


class SlotPool:
    """Owns the backends and up to `streams` slots on each, opened as they are needed."""

    def __init__(self, backends: Sequence[Backend], streams: int) -> None:
        self._backends = backends
        self._unopened = list(reversed(backends)) * streams
        self._idle: list[Slot] = []
        self._lent = 0
        self._closed = False
        self._changed = threading.Condition()

    def take(self) -> Slot:
        """Waits for one. The one last returned comes first, as its CUDA graph is the likeliest to fit."""
        with self._changed:
            self._changed.wait_for(lambda: self._closed or self._idle or self._unopened)
            if self._closed:
                raise InputError("This engine is closed; make a new one.")
            if not self._idle:
                self._idle.append(self._unopened[-1].open_slot())
                self._unopened.pop()
            self._lent += 1
            return self._idle.pop()

    def give_back(self, slot: Slot) -> None:
        with self._changed:
            self._idle.append(slot)
            self._lent -= 1
            self._changed.notify_all()

    def close(self) -> None:
        """Waits for the runs in flight."""
        with self._changed:
            self._closed = True
            self._changed.notify_all()
            self._changed.wait_for(lambda: not self._lent)
        while self._idle:
            self._idle.pop().close()
        for backend in self._backends:
            backend.close()
