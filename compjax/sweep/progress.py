"""Signs of life from the host's loops."""

import logging
import time
from collections.abc import Iterable, Iterator
from typing import TypeVar

_Item = TypeVar("_Item")
_SILENT_SECONDS = 5


def with_progress(items: Iterable[_Item], total: int, what: str) -> Iterator[_Item]:
    """For a loop that is usually quick, and so has no bar: a line in the log every few seconds."""
    told = time.monotonic()
    for done, item in enumerate(items):
        if time.monotonic() - told > _SILENT_SECONDS:
            logging.getLogger("compjax").info("%s: %s of %s.", what, f"{done:,}", f"{total:,}")
            told = time.monotonic()
        yield item
