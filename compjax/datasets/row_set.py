"""Labelled rows, whose pictures or texts are made or read only when they are asked for."""

import hashlib
import json
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd

from compjax.datasets.options import whole
from compjax.messages import InputError
from compjax.seeds import Stream, generator


@dataclass(frozen=True, eq=False)
class RowSet:
    """What an `ImageSet` and a `TextSet` share."""

    noun: ClassVar[str]
    """What one row holds."""

    labels: pd.DataFrame
    """A categorical column is a concept, and a float column a continuous label."""
    row_ids: np.ndarray
    """The rows of one scene in several domains share an entry."""
    about: dict[str, Any]
    """With a row's stamp, all that its picture or text depends on."""
    source: Callable[[np.ndarray], Iterator[Callable[[], Any]]] = field(repr=False)
    keys: np.ndarray = field(repr=False)
    """What `source` needs to find each row."""
    stamps: np.ndarray = field(repr=False)
    domain: pd.Categorical | None = None
    """Each row's style or site, if there are several."""
    groups: np.ndarray | None = None
    """Each row's group, which no split may divide."""
    prompts: Mapping[str, Any] = field(default_factory=dict, repr=False)
    """Ready-made zero-shot prompts, in the form of a prompts file."""
    others: Mapping[str, pd.Categorical] = field(default_factory=dict, repr=False)
    """The label table's other columns, for picking and grouping rows later."""
    origin: Mapping[str, Any] = field(default_factory=dict, repr=False)
    """How to find the rows again, as JSON. No feature depends on it."""

    def __len__(self) -> int:
        return len(self.labels)

    def __repr__(self) -> str:
        columns = ", ".join(self.labels.columns)
        return f"<{type(self).__name__} {self.about['name']}: {len(self):,} rows of {columns}>"

    @property
    def concepts(self) -> dict[str, list[str]]:
        """The names of each concept's values."""
        columns = self.labels.select_dtypes("category")
        return {str(name): list(column.cat.categories) for name, column in columns.items()}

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
            others={name: c[rows].remove_unused_categories() for name, c in self.others.items()},
        )

    def sample(self, max_rows: int, seed: int = 0) -> Self:
        """A seeded sample in the original order. A scene's rows stay together."""
        scenes = pd.factorize(self.row_ids)[0]
        random = generator(whole(seed, "seed", 0), Stream.ROW_SAMPLE)
        order = random.permutation(scenes.max() + 1)
        fitting = np.cumsum(np.bincount(scenes)[order]) <= whole(max_rows, "max-rows", 1)
        return self.take(np.isin(scenes, order[fitting]))

    def fingerprint(self, count: int | None = None) -> str:
        """Of the first `count` pictures or texts, not of their labels."""
        digest = hashlib.sha256(json.dumps(self.about, sort_keys=True).encode())
        digest.update(self.stamps[:count].tobytes())
        return digest.hexdigest()


def stamp(content: bytes) -> bytes:
    return hashlib.blake2b(content, digest_size=16).digest()
