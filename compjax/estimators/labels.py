"""scikit-learn's `y`, read as one column of labels for each concept."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.utils import assert_all_finite

from compjax.messages import InputError


class Coded(NamedTuple):
    """One column of labels."""

    values: np.ndarray
    """The distinct ones, sorted, in the column's own type."""
    codes: np.ndarray
    """Each row's position in `values`."""


def columns_of(table: Any, name: str) -> list[np.ndarray]:
    """The columns of a table, each in a type of its own; or the one column that is given."""
    if isinstance(table, pd.DataFrame):
        columns = [column.to_numpy() for _, column in table.items()]
    elif (names := column_names(table)) is not None:
        columns = [_one_column(table[column]) for column in names]
        if any(column.ndim != 1 or column.shape != columns[0].shape for column in columns):
            raise InputError(f"Each column of {name} must have one label for each row.")
    elif np.asarray(table).ndim == 1:
        columns = [_one_column(table)]
    elif np.asarray(table).ndim != 2:
        raise InputError(f"{name} must be one column of labels, or a table with one per concept.")
    elif isinstance(table, list | tuple):
        # NumPy would turn the numbers of a row like ["red", 3] into text.
        return columns_of(pd.DataFrame(list(table)), name)
    else:
        columns = list(np.asarray(table).T)

    if not columns:
        raise InputError(f"{name} has no column of labels.")
    for column in columns:
        if pd.isna(column).any():
            raise InputError(f"{name} lacks some labels (NaN or None). Drop those rows.")
        if column.dtype.kind == "f":
            assert_all_finite(column, input_name=name)
    return columns


def column_names(table: Any) -> list[Any] | None:
    """Those of a dict or of any library's data frame. None for anything else."""
    if isinstance(table, Mapping):
        return list(table)
    if hasattr(table, "columns"):
        return list(getattr(table, "column_names", table.columns))
    return None


def _one_column(labels: Any) -> np.ndarray:
    """As an array. Of a list that mixes text and numbers, the numbers stay numbers."""
    column = np.asarray(labels)
    if column.dtype.kind == "U" and isinstance(labels, list | tuple):
        has_only_text = all(isinstance(label, str) for label in labels)
        return column if has_only_text else np.array(labels, object)
    return column


def _coded(column: np.ndarray) -> Coded:
    """Number a column's distinct labels. They may be of any type, or of several."""
    codes, _ = pd.factorize(column, sort=True)
    _, first_rows = np.unique(codes, return_index=True)
    return Coded(column[first_rows], codes)


def concepts_of(table: Any, name: str) -> list[Coded]:
    """Each column of a table as a concept. Measurements are refused."""
    concepts = [_coded(column) for column in columns_of(table, name)]
    for values, codes in concepts:
        # Sizes such as 0.5 and 0.75 are labels too, but labels repeat.
        has_fractions = values.dtype.kind == "f" and np.any(values != np.round(values))
        if has_fractions and len(values) > len(codes) / 2:
            raise InputError(
                f"Unknown label type: continuous. A column of {name} has {len(values):,} distinct "
                f"numbers in {len(codes):,} rows. Put them in bins, or leave that column out."
            )
    return concepts
