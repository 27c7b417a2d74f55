"""The rule `combinations` as a splitter of scikit-learn."""

from collections.abc import Iterator
from numbers import Integral
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from sklearn.model_selection import BaseCrossValidator
from sklearn.utils import check_random_state, check_scalar

from compjax.concepts.arrays import grid_and_design
from compjax.concepts.pairs import Pairing, sample_pairs
from compjax.concepts.splitters import description
from compjax.concepts.turns import in_turns
from compjax.estimators.labels import columns_of, concepts_of
from compjax.messages import InputError

_LARGEST_SEED = 2**31 - 1


class CombinationSplit(BaseCrossValidator):  # type: ignore[misc]
    """Splits whose test rows have combinations of two concepts that the training rows lack.

    They are the supports of the rule `combinations`. A split picks about half of one pair's
    combinations, among which every value occurs, and trains on half of their rows, up to 4,096.
    It tests on the other combinations. Of more than two concepts, the pairs take turns.

    `y` holds the concepts that the model predicts, and each pair has at least one of those. If
    `groups` are given, none of them is on both sides of a split.

    Args:
        n_splits: How many. They all differ.
        across: The labels of further concepts, as a column or a table with a row for each row of
            `X`. A model of one concept needs them. Where the splitter gets only some of the rows,
            as in a nested search, route `across` to it as metadata.
        random_state: A whole number gives the same splits in every call.

    >>> color, shape = ["red", "red", "blue", "blue"], ["disc", "star", "disc", "star"]
    >>> splits = CombinationSplit(4, across=shape).split(np.zeros((4, 1)), color)
    >>> sorted(test.tolist() for _, test in splits)
    [[0], [1], [2], [3]]
    """

    __metadata_request__split: ClassVar = {"groups": True, "across": True}

    def __init__(
        self,
        n_splits: int = 16,
        *,
        across: Any = None,
        random_state: int | np.random.RandomState | None = None,
    ) -> None:
        self.n_splits = check_scalar(n_splits, "n_splits", Integral, min_val=1)
        self.across = across
        self.random_state = random_state

    def split(
        self, X: Any, y: Any = None, groups: Any = None, across: Any = None
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """The positions of each split's training rows and test rows."""
        if y is None:
            raise InputError("CombinationSplit needs the labels, as y.")
        rows = X.shape[0] if hasattr(X, "shape") else len(X)
        across = self.across if across is None else across
        targets = _codes(y, "y", rows)
        others = [] if across is None else _codes(across, "across", rows)
        if len(targets) + len(others) < 2:
            raise InputError(
                "A combination needs two concepts, and y is one column. Give the other concept's "
                "labels as CombinationSplit(across=...)."
            )

        grid, _ = grid_and_design(np.column_stack(targets + others), None)
        pairing = Pairing(targets=range(len(targets)))
        seed = self._seed()
        sample = sample_pairs(grid, pairing, seed)
        splits = in_turns(
            grid, sample, pairing, goal=self.n_splits, units=_units(groups, rows), seed=seed
        )
        _check_count(splits.total, self.n_splits)
        for j in range(splits.total):
            trained, scored = splits.sides(j)
            yield np.flatnonzero(trained), np.flatnonzero(scored)

    def get_n_splits(
        self, X: Any = None, y: Any = None, groups: Any = None, across: Any = None
    ) -> int:
        """`n_splits`, whatever the data."""
        return self.n_splits

    def _seed(self) -> int:
        if isinstance(self.random_state, Integral):
            return int(check_scalar(self.random_state, "random_state", Integral, min_val=0))
        return int(check_random_state(self.random_state).randint(_LARGEST_SEED))

    def __repr__(self) -> str:
        return description(self)


def _codes(table: Any, name: str, rows: int) -> list[np.ndarray]:
    columns = [concept.codes for concept in concepts_of(table, name)]
    _check_rows(columns[0], name, rows)
    return columns


def _units(groups: Any, rows: int) -> np.ndarray:
    if groups is None:
        return np.arange(rows)
    column, *further = columns_of(groups, "groups")
    if further:
        raise InputError("groups must be one column. Give other concepts as `across`.")
    _check_rows(column, "groups", rows)
    # In the order of the rows, as an analysis numbers them, so that both draw alike.
    return pd.factorize(column)[0]


def _check_rows(column: np.ndarray, name: str, rows: int) -> None:
    if len(column) == rows:
        return
    message = f"{name} has {len(column):,} rows, and X has {rows:,}."
    if name == "across":
        message += (
            " In a nested search, call sklearn.set_config(enable_metadata_routing=True), and pass "
            "it as params={'across': ...}."
        )
    raise InputError(message)


def _check_count(found: int, wanted: int) -> None:
    if found == 0:
        raise InputError(
            "No combination can be held out. That needs two concepts whose values cross, and test "
            "rows outside the groups that train."
        )
    if found < wanted:
        raise InputError(f"These labels give {found:,} distinct splits. Lower n_splits to that.")
