"""Labelled pictures that are drawn or read only when they are asked for."""

import hashlib
import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Self

import numpy as np
import pandas as pd
from PIL import Image

from compjax.datasets.options import whole
from compjax.messages import InputError
from compjax.seeds import Stream, generator

Loader = Callable[[], Image.Image]
Source = Callable[[np.ndarray], Iterator[Loader]]
"""A loader for each key. Reading that must go in order happens in the iterator; the rest is left
to the loaders, which run on many threads."""


@dataclass(frozen=True, eq=False)
class ImageSet:
    """Pictures and their labels, row for row. The functions of `compjax.datasets` make one."""

    labels: pd.DataFrame
    """A categorical column is a concept, and a float column a continuous factor."""
    row_ids: np.ndarray
    """The rows of one scene in several domains share an entry."""
    about: dict[str, Any]
    """With a row's stamp, all that its picture depends on."""
    source: Source = field(repr=False)
    keys: np.ndarray = field(repr=False)
    """What `source` needs to find each row's picture."""
    stamps: np.ndarray = field(repr=False)
    domain: pd.Categorical | None = None
    groups: np.ndarray | None = None
    prompts: Mapping[str, Any] = field(default_factory=dict, repr=False)
    """Ready-made zero-shot prompts, in the form of a prompts file."""

    def __len__(self) -> int:
        return len(self.labels)

    def __repr__(self) -> str:
        columns = ", ".join(self.labels.columns)
        return f"<ImageSet {self.about['name']}: {len(self):,} rows of {columns}>"

    @property
    def concepts(self) -> dict[str, list[str]]:
        """The names of each concept's values."""
        columns = self.labels.select_dtypes("category")
        return {str(name): list(column.cat.categories) for name, column in columns.items()}

    def images(self, rows: Any = slice(None)) -> Iterator[Image.Image]:
        """These rows' pictures, as RGB. A packed file is read fastest in ascending order."""
        return (load() for load in self.source(self.keys[rows]))

    def take(self, rows: Any) -> Self:
        """These rows, by position or by a mask, with only the values that occur in them."""
        rows = np.arange(len(self))[rows if isinstance(rows, slice) else np.asarray(rows)]
        if rows.ndim != 1 or not len(rows):
            raise InputError(f"No row of {self.about['name']} is left. Select at least one.")
        labels = self.labels.iloc[rows].reset_index(drop=True)
        for name in self.concepts:
            labels[name] = labels[name].cat.remove_unused_categories()
        return replace(
            self,
            labels=labels,
            row_ids=self.row_ids[rows],
            keys=self.keys[rows],
            stamps=self.stamps[rows],
            domain=None if self.domain is None else self.domain[rows].remove_unused_categories(),
            groups=None if self.groups is None else self.groups[rows],
        )

    def sample(self, max_rows: int, seed: int = 0) -> Self:
        """A seeded sample in the original order. A scene's rows stay together."""
        scenes = pd.factorize(self.row_ids)[0]
        random = generator(whole(seed, "seed", 0), Stream.ROW_SAMPLE)
        order = random.permutation(scenes.max() + 1)
        fitting = np.cumsum(np.bincount(scenes)[order]) <= whole(max_rows, "max-rows", 1)
        return self.take(np.isin(scenes, order[fitting]))

    def fingerprint(self, count: int | None = None) -> str:
        """Of the first `count` pictures, not of their labels."""
        digest = hashlib.sha256(json.dumps(self.about, sort_keys=True).encode())
        digest.update(self.stamps[:count].tobytes())
        return digest.hexdigest()


def drawn(draw: Callable[[Any], Image.Image]) -> Source:
    """A source whose pictures can be made in any order."""
    return lambda keys: (partial(draw, key) for key in keys)


def concept(codes: Any, values: Iterable[Any], *, ordered: bool = False) -> pd.Categorical:
    names = [value if isinstance(value, str) else f"{value:.4g}" for value in values]
    return pd.Categorical.from_codes(codes, pd.Index(names, dtype=object), ordered=ordered)


def grid_codes(counts: Sequence[int]) -> np.ndarray:
    """Every cell, (cells, concepts), with the last concept fastest."""
    return np.indices(counts, np.int16).reshape(len(counts), -1).T
