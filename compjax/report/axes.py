"""The axes of a comparison: the columns, such as model or layer, that tell its analyses apart."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import pandas as pd

from compjax.messages import InputError, check_known, listing, unknown

Names = str | Sequence[str]
ENDINGS = ("", ".low", ".high", ".chance", ".unread")
"""Of the columns that hold one measure."""


def listed(names: Names) -> list[str]:
    """Read names from a list, or from one string with commas, without repeats."""
    parts = names.split(",") if isinstance(names, str) else names
    return list(dict.fromkeys(str(part).strip() for part in parts))


def varied(table: pd.DataFrame, axes: Sequence[str]) -> list[str]:
    """The axes that take more than one value in this table."""
    return [axis for axis in axes if table[axis].nunique(dropna=False) > 1]


def descriptive(table: pd.DataFrame) -> list[str]:
    """The columns that describe the analyses. The others hold figures, under dotted keys."""
    return [str(column) for column in table if "." not in str(column)]


def checked_column(table: pd.DataFrame, name: str) -> str:
    """Refuse a name unless its column describes the analyses, and is no measure."""
    check_known("column", name, among=descriptive(table))
    return name


def text_of(value: Any) -> str:
    """A value of an axis, as it is shown."""
    if pd.isna(value):
        return "none"
    return f"{value:.12g}" if isinstance(value, float) else str(value)


def described(axis: str, value: Any) -> str:
    """A value with its axis, as "layer 3", unless it is a word that speaks for itself."""
    speaks = isinstance(value, str) and axis != "layer" and not value.isdigit()
    return value if speaks else f"{axis} {text_of(value)}"


def short_names(table: pd.DataFrame, axes: Sequence[str]) -> dict[str, str]:
    """For each analysis's name, one made of only what tells it from the others."""
    shown = varied(table, axes)
    short = {
        row["name"]: ", ".join(described(axis, row[axis]) for axis in shown)
        for row in table.to_dict("records")
    }
    tells_all_apart = bool(shown) and len(set(short.values())) == len(table)
    return short if tells_all_apart else {name: name for name in table["name"]}


def picked(table: pd.DataFrame, where: Names) -> pd.DataFrame:
    """The rows that have one of the values given for each column, in the order of those values."""
    wanted = defaultdict(list)
    for condition in [where] if isinstance(where, str) else where:
        column, equals, value = str(condition).partition("=")
        if not equals:
            raise InputError(f"Cannot read the condition {condition!r}. Write it like layer=12.")
        wanted[checked_column(table, column.strip())].append(value.strip())
    # For each row and column, the place of the row's value among the wanted ones.
    places = pd.DataFrame(float("nan"), table.index, list(wanted))
    for column, values in wanted.items():
        for place, value in enumerate(values):
            hits = table[column].map(partial(_spells, value))
            if not hits.any():
                raise unknown(column, value, dict.fromkeys(map(text_of, table[column])))
            places.loc[hits, column] = place
    kept = places.dropna()
    if not len(kept):
        raise InputError(f"No analysis meets all of these conditions: {listing(where)}.")
    return table.loc[kept.sort_values(list(wanted), kind="stable").index]


def _spells(text: str, cell: Any) -> bool:
    """Whether a user's text stands for this value, as "1e-2" does for 0.01."""
    if isinstance(cell, str):
        return text == cell
    with suppress(ValueError):
        return bool((int(text) if text.isdigit() else float(text)) == cell)
    return text.lower() == text_of(cell).lower()


def over_seeds(table: pd.DataFrame, by: list[str], keys: list[str]) -> pd.DataFrame:
    """A row for each value of `by`, with the mean of each key and of its other `ENDINGS`.

    Seeds share their rows, so a mean of them is no less certain than one, and hardly more.
    """
    columns = [f"{key}{end}" for key in keys for end in ENDINGS]
    numbers = table.reindex(columns=columns).astype(float)
    group_of = codes(table, by)
    groups = numbers.groupby(group_of)
    # A mean of only those seeds that gave a figure would not compare with its neighbours.
    means = groups.mean().where(groups.count().eq(groups.size(), axis=0))
    firsts = table[by].set_axis(pd.Index(group_of))
    return firsts[~firsts.index.duplicated()].join(means).reset_index(drop=True)


def codes(table: pd.DataFrame, by: list[str]) -> pd.Series:
    """The same number for rows that agree in these columns, from 0 in order of appearance."""
    if not by:
        return pd.Series(0, table.index)
    return table.groupby(by, sort=False, dropna=False).ngroup()
