"""Signs of life from long work: a bar where someone watches, and lines in the log elsewhere."""

import logging
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeRemainingColumn

Advance = Callable[[int], None]
"""Takes the number of items that were finished since the last call."""

_Item = TypeVar("_Item")
# The silence between lines doubles up to a limit, so that a run of hours leaves a short log.
_FIRST_SILENCE_SECONDS = 10.0
_LONGEST_SILENCE_SECONDS = 60.0
_log = logging.getLogger("compjax")


def with_progress(items: Iterable[_Item], total: int, what: str) -> Iterator[_Item]:
    """Yield the items, and log a line now and then. It is for a loop that is usually quick."""
    advance = _logged_progress(total, what)
    for item in items:
        yield item
        advance(1)


def _logged_progress(total: int, what: str) -> Advance:
    """Count finished items, and log the count after each stretch of silence."""
    done = 0
    silence = _FIRST_SILENCE_SECONDS
    last_line = time.monotonic()

    def advance(count: int) -> None:
        nonlocal done, silence, last_line
        done += count
        if time.monotonic() - last_line > silence:
            _log.info("%s: %s of %s.", what, f"{done:,}", f"{total:,}")
            last_line = time.monotonic()
            silence = min(2 * silence, _LONGEST_SILENCE_SECONDS)

    return advance


@contextmanager
def progress_bar(
    total: int, *, shown: bool | None, title: str = "Supports and controls"
) -> Iterator[Advance]:
    """Show a bar on standard error, until the work is done.

    With `shown=None` it shows only in a terminal or a notebook, and elsewhere progress is logged.
    """
    console = Console(stderr=True)
    is_watched = console.is_jupyter or sys.stderr.isatty()
    if shown is None and not is_watched:
        yield _logged_progress(total, title)
        return
    with Progress(
        title,
        BarColumn(),
        MofNCompleteColumn(),
        TimeRemainingColumn(),
        console=console,
        disable=shown is False,
        redirect_stdout=False,
        transient=is_watched,  # In a file, the last state is the only one.
        refresh_per_second=4,
    ) as bar:
        task = bar.add_task("", total=total)
        yield lambda count: bar.advance(task, count)
