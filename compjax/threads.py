"""Threads: work that runs a few items ahead, and how many threads BLAS may use."""

import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import cache
from typing import Literal, TypeVar

import scipy.linalg  # noqa: F401  # It brings a BLAS of its own, which `_blas` must find.
from threadpoolctl import ThreadpoolController

_In = TypeVar("_In")
_Out = TypeVar("_Out")

# One core needs about a tenth of a second for this many multiplications.
_WORTH_THREADS = 2e9


def ahead(
    function: Callable[[_In], _Out], inputs: Iterable[_In], threads: int
) -> Generator[_Out, None, None]:
    """Map a function on threads, a few items ahead of the consumer, with results in order.

    `Executor.map` would take all inputs at once, and so hold every result in memory.
    """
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


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Keep BLAS and LAPACK to one thread, but for the large work that `blas_threads_for` marks.

    Their threads wait for each other by spinning. On a busy machine, a small decomposition spends
    many times as long on that as on its work. This also decorates a function, and may be nested
    and entered from any thread.
    """
    with _wishing("one"):
        yield


def blas_threads_for(multiplications: float) -> AbstractContextManager[None]:
    """Give large work all of BLAS's threads, even within `one_blas_thread`, and small work one."""
    return _wishing("all" if multiplications > _WORTH_THREADS else "one")


# The limit holds for the whole process. So the wishes of all threads are counted, and the limit is
# in force while some want one thread and none wants all.
_wishes = {"one": 0, "all": 0}
_limit = ExitStack()
_counting = threading.Lock()


@contextmanager
def _wishing(wish: Literal["one", "all"]) -> Iterator[None]:
    _count(wish, +1)
    try:
        yield
    finally:
        _count(wish, -1)


def _count(wish: Literal["one", "all"], change: int) -> None:
    with _counting:
        was_limited = _is_limited()
        _wishes[wish] += change
        if _is_limited() and not was_limited:
            _limit.enter_context(_blas().limit(limits=1))
        elif was_limited and not _is_limited():
            _limit.close()


def _is_limited() -> bool:
    return _wishes["one"] > 0 and _wishes["all"] == 0


@cache
def _blas() -> ThreadpoolController:
    """Find the loaded libraries once, since the search takes milliseconds."""
    return ThreadpoolController().select(user_api="blas")
