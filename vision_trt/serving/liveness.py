"""Whether a model process has died. Triton does not notice, and goes on reporting the model ready.

Each process holds a lock on a file, and deletes the file when it ends properly. The system frees the lock
however it ends.
"""

import fcntl
import os
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

FOLDER_VARIABLE = "VISION_TRT_SERVE_FOLDER"  # set by `serve`


@contextmanager
def announce() -> Iterator[Callable[[bool], object]]:
    """Yields a function that says whether this process is at work."""
    if not (folder := os.environ.get(FOLDER_VARIABLE)):
        yield lambda is_busy: None
        return
    draft = Path(folder, uuid.uuid4().hex)
    with draft.open("wb") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        path = draft.rename(draft.with_suffix(".process"))
        try:
            yield lambda is_busy: os.ftruncate(file.fileno(), is_busy)
        finally:
            path.unlink(missing_ok=True)


def any_dead(folder: Path) -> bool:
    for path in folder.glob("*.process"):
        with suppress(BlockingIOError, FileNotFoundError), path.open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if path.exists():  # else it has just ended properly
                return True
    return False


def any_busy(folder: Path) -> bool:
    with suppress(FileNotFoundError):
        return any(path.stat().st_size for path in folder.glob("*.process"))
    return True


def forget_all(folder: Path) -> None:
    for path in folder.glob("*.process"):
        path.unlink(missing_ok=True)
