"""Work on threads, a few items ahead, with results in order."""

from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

_In = TypeVar("_In")
_Out = TypeVar("_Out")


def ahead(
    function: Callable[[_In], _Out], inputs: Iterable[_In], threads: int
) -> Generator[_Out, None, None]:
    """`Executor.map` would take all inputs at once, and so hold every result in memory."""
    pool = ThreadPoolExecutor(threads)
    pending: deque[Future[_Out]] = deque()
    try:
        for item in inputs:
            pending.append(pool.submit(function, item))
            if len(pending) >= 2 * threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
