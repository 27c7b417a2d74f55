"""Labelled pictures that are drawn or read only when they are asked for."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image

from compjax.datasets.row_set import RowSet

Loader = Callable[[], Any]
"""Gives one row's picture or text."""
Source = Callable[[np.ndarray], Iterator[Loader]]
"""A loader for each key. Reading that must go in order happens in the iterator; the rest is left
to the loaders, which run on many threads."""


class ImageSet(RowSet):
    """Pictures and their labels, row for row. The functions of `compjax.datasets` make one."""

    noun = "picture"

    def images(self, rows: Any = slice(None)) -> Iterator[Image.Image]:
        """These rows' pictures, as RGB. A packed file is read fastest in ascending order."""
        return (load() for load in self.source(self.keys[rows]))


def drawn(draw: Callable[[Any], Any]) -> Source:
    """A source whose rows can be made in any order."""
    return lambda keys: (partial(draw, key) for key in keys)


def concept(codes: Any, values: Iterable[Any], *, ordered: bool = False) -> pd.Categorical:
    names = [value if isinstance(value, str) else f"{value:.4g}" for value in values]
    return pd.Categorical.from_codes(codes, pd.Index(names, dtype=object), ordered=ordered)


def grid_codes(counts: Sequence[int]) -> np.ndarray:
    """Every cell, (cells, concepts), with the last concept fastest."""
    return np.indices(counts, np.int16).reshape(len(counts), -1).T
