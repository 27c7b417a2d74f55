"""Decoding and encoding on threads, a few batches ahead, with results in order."""

from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from itertools import islice
from typing import TypeVar

import numpy as np

from compjax import limits
from compjax.datasets import ImageSet
from compjax.encoders import Encoder

_In = TypeVar("_In")
_Out = TypeVar("_Out")
_MOST_DECODERS = 16


def feature_batches(
    images: ImageSet, encoder: Encoder, start: int
) -> Generator[list[np.ndarray], None, None]:
    loaders = images.source(images.keys[start:])
    batches = iter(lambda: list(islice(loaders, encoder.batch_size)), [])
    decoders = min(limits.host_cores(), _MOST_DECODERS)
    with closing(
        _ahead(lambda batch: encoder.batch(load() for load in batch), batches, decoders)
    ) as prepared:
        if encoder.concurrent_batches == 1:
            # On the caller's thread: a user's function may depend on it, as torch.no_grad does.
            yield from map(encoder.encode, prepared)
        else:
            yield from _ahead(encoder.encode, prepared, encoder.concurrent_batches)


def _ahead(
    function: Callable[[_In], _Out], inputs: Iterable[_In], threads: int
) -> Generator[_Out, None, None]:
    """`Executor.map` would take all inputs at once, and so hold every picture in memory."""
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
