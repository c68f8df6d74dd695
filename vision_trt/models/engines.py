"""The engines of a model whose inputs vary too much for one."""

import threading
from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

from vision_trt.errors import InputError
from vision_trt.runtime.engine import Engine

Key = TypeVar("Key", bound=Hashable)


class Engines(Generic[Key]):
    """Each is opened on first use, so nobody builds or holds memory for sizes that they never give."""

    def __init__(self) -> None:
        self._engines: dict[Key, Engine] = {}
        self._lock = threading.Lock()
        self._closed = False

    def get(self, key: Key, open_engine: Callable[[Key], Engine]) -> Engine:
        if (engine := self._engines.get(key)) is not None:
            return engine
        with self._lock:
            if self._closed:
                raise InputError("This model is closed; make a new one.")
            if key not in self._engines:
                self._engines[key] = open_engine(key)
            return self._engines[key]

    def close(self) -> None:
        with self._lock:
            self._closed = True
            while self._engines:
                self._engines.popitem()[1].close()
