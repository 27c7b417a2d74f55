"""The axes of a comparison: the columns, such as model or layer, that tell its analyses apart."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import pandas as pd

from compjax.messages import InputError, check_known, listing, unknown
from compjax.results.keys import HEADLINES, SHORT_NAMES

Names = str | Sequence[str]


def listed(names: Names) -> list[str]:
    """From a list, or from one string with commas."""
    parts = names.split(",") if isinstance(names, str) else names
    return list(dict.fromkeys(str(part).strip() for part in parts))


def varied(table: pd.DataFrame, axes: Sequence[str]) -> list[str]:
    return [axis for axis in axes if table[axis].nunique(dropna=False) > 1]


def checked_column(table: pd.DataFrame, name: str) -> str:
    """One that describes the analyses, and is no measure."""
    known = [str(column) for column in table if "." not in str(column)]
    check_known("column", name, among=known)
    return name


def checked_keys(table: pd.DataFrame, columns: Names) -> list[str]:
    """Measures, each by its key or by the short name that heads its column."""
    by_short = {short: key for key, short in SHORT_NAMES.items()}
    keys = list(dict.fromkeys(by_short.get(name, name) for name in listed(columns)))
    present = [key for key in HEADLINES if key in table]
    for key in keys or [""]:
        if key not in HEADLINES:
            raise unknown("measure", key, present)
        if key not in table:
            raise InputError(f"No analysis here has {key}. Choose from: {listing(present, 40)}.")
    return keys


def text_of(value: Any) -> str:
    if pd.isna(value):
        return "none"
    return f"{value:.12g}" if isinstance(value, float) else str(value)


def described(axis: str, value: Any) -> str:
    """A word such as "clip" speaks for itself, and a number needs its axis."""
    speaks = isinstance(value, str) and axis != "layer" and not value.isdigit()
    return value if speaks else f"{axis} {text_of(value)}"


def short_names(table: pd.DataFrame, axes: Sequence[str]) -> dict[str, str]:
    """For each analysis's name, one made of only what tells it from the others."""
    shown, rows = varied(table, axes), table.to_dict("records")
    short = [", ".join(described(axis, row[axis]) for axis in shown) for row in rows]
    distinct = shown and len(set(short)) == len(short)
    return dict(zip(table["name"], short if distinct else table["name"], strict=True))


def picked(table: pd.DataFrame, where: Names) -> pd.DataFrame:
    """The rows that have one of the values given for each column, in the order of those values."""
    wanted = defaultdict(list)
    for condition in [where] if isinstance(where, str) else where:
        column, equals, value = str(condition).partition("=")
        if not equals:
            raise InputError(f"Cannot read the condition {condition!r}. Write it like layer=12.")
        wanted[checked_column(table, column.strip())].append(value.strip())
    places = pd.DataFrame(float("nan"), table.index, list(wanted))
    for column, values in wanted.items():
        for place, value in enumerate(values):
            if not (hits := table[column].map(lambda cell, v=value: _spells(v, cell))).any():
                raise unknown(column, value, dict.fromkeys(map(text_of, table[column])))
            places.loc[hits, column] = place
    if not len(kept := places.dropna()):
        raise InputError(f"No analysis meets all of these conditions: {listing(where)}.")
    return table.loc[kept.sort_values(list(wanted), kind="stable").index]


def _spells(text: str, cell: Any) -> bool:
    if isinstance(cell, str):
        return text == cell
    with suppress(ValueError):
        return bool((int(text) if text.isdigit() else float(text)) == cell)
    return text.lower() == text_of(cell).lower()


def over_seeds(table: pd.DataFrame, by: list[str], keys: list[str]) -> pd.DataFrame:
    """A row for each value of `by`, with the mean of each key and of its interval's ends.

    Seeds share their rows, so a mean of them is no less certain than one, and hardly more.
    """
    columns = [f"{key}{end}" for key in keys for end in ("", ".low", ".high")]
    numbers = table.reindex(columns=columns).astype(float)
    groups = numbers.groupby(codes(table, by))
    # A mean of only those seeds that gave a figure would not compare with its neighbours.
    means = groups.mean().where(groups.count().eq(groups.size(), axis=0))
    firsts = table[by].set_axis(pd.Index(codes(table, by)))
    return firsts[~firsts.index.duplicated()].join(means).reset_index(drop=True)


def codes(table: pd.DataFrame, by: list[str]) -> pd.Series:
    """The same number for rows that agree in these columns, from 0 in order of appearance."""
    if not by:
        return pd.Series(0, table.index)
    return table.groupby(by, sort=False, dropna=False).ngroup()
