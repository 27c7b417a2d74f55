"""The one way in which a file is written: by one run at a time, and whole or not at all."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import BaseFileLock, FileLock, Timeout

from compjax.messages import Occupied


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A place to write to, which takes the place of `path` once it is complete and on disk."""
    temporary = path.with_name(f".{os.getpid()}.{path.name}")
    try:
        yield temporary
        with temporary.open("rb+") as file:
            os.fsync(file.fileno())
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def take_lock(path: Path, refusal: str, *, reentrant: bool = False) -> BaseFileLock:
    lock = FileLock(path, blocking=False, is_singleton=reentrant)
    try:
        lock.acquire()
    except Timeout:
        raise Occupied(refusal) from None
    return lock
