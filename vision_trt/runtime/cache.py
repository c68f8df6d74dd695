"""The cache of fused graphs, engines and TensorRT's own caches."""

import hashlib
import json
import logging
import os
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path

import platformdirs

from vision_trt.atomic import write_atomically
from vision_trt.errors import ModelError
from vision_trt.runtime.network import Network

_log = logging.getLogger(__name__)


def cache_root() -> Path:
    return Path(os.environ.get("VISION_TRT_CACHE") or platformdirs.user_cache_dir("vision_trt")).expanduser()


def engine_folder() -> Path:
    return cache_root() / "engines"


@cache
def code_digest(package: str) -> str:
    """Of one of our subpackages' source, so that no graph outlives the code that made it."""
    files = sorted((Path(__file__).parents[1] / package).rglob("*.py"))
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()


class CacheEntry:
    """One file of the cache, named by `key`: anything that JSON can hold."""

    def __init__(self, name: str, *key: object) -> None:
        self._name = name
        self._path = engine_folder() / hashlib.sha256(json.dumps(key, sort_keys=True).encode()).hexdigest()

    def fetch(self, make: Callable[[], Network]) -> Network:
        """The stored network, or else `make`'s. Of several processes, one makes it and the others wait."""
        if (network := self.read()) is not None:
            return network
        from filelock import FileLock

        lock = FileLock(self._path.with_suffix(".lock"), mode=0o600)
        try:
            self._prepare_folder()
            lock.acquire()
        except OSError as error:
            self._warn(error)
            return make()
        try:
            if (network := self.read()) is None:
                self.write(network := make())
            return network
        finally:
            lock.release()

    def read(self) -> Network | None:
        """None if the entry is absent, damaged or another user's: loading an engine runs its code."""
        with suppress(OSError, ModelError), self._path.open("rb") as file:
            if _is_mine(os.fstat(file.fileno())):
                return Network.unpack(file.read(), self._name)
        return None

    def write(self, network: Network) -> None:
        """A cache that cannot be written costs time, not the run."""
        try:
            self._prepare_folder()
            write_atomically(self._path, network.pack(), mode=0o600)
        except OSError as error:
            self._warn(error)

    def exists(self) -> bool:
        return os.access(self._path, os.R_OK)

    def discard(self) -> None:
        with suppress(OSError):
            self._path.unlink()

    def _prepare_folder(self) -> None:
        folder = self._path.parent
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        if not _is_mine(folder.stat()):
            raise PermissionError("it belongs to another user")
        folder.chmod(0o700)

    def _warn(self, error: OSError) -> None:
        _log.warning(
            f"Cannot keep {self._name} in {self._path.parent} ({error}), so every start prepares it anew. "
            "Set VISION_TRT_CACHE to a folder of your own."
        )


def _is_mine(status: os.stat_result) -> bool:
    return not hasattr(os, "getuid") or status.st_uid == os.getuid()
