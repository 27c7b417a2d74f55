"""The one way in which a file is written: by one run at a time, and whole or not at all."""

import errno
import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

from filelock import BaseFileLock, FileLock, Timeout

from compjax.messages import Occupied

# 524 is the kernel's own ENOTSUPP, which has no name in Python. Some network file systems give it.
_NO_LOCKS = {errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP, errno.ENOTSUP, 524}
_log = logging.getLogger("compjax")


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
    """Lock a file until `release()`, or until the process ends, however that ends.

    Where the file system has no locks, the run goes on without one. A marker file is no
    substitute: a run that was killed on another host would leave it there, and block the next.

    Raises:
        Occupied: With the message `refusal`, if another process holds the lock.
    """
    lock = FileLock(path, blocking=False, is_singleton=reentrant, fallback_to_soft=False)
    try:
        lock.acquire()
    except Timeout:
        raise Occupied(refusal) from None
    except OSError as error:
        if error.errno not in _NO_LOCKS:
            raise
        _warn_once_of_no_locks()
    return lock


@cache
def _warn_once_of_no_locks() -> None:
    _log.warning(
        "This file system has no locks, so nothing keeps a second run out. Give runs that go on "
        "at the same time a different --out each."
    )
