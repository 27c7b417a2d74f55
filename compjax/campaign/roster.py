"""Which analyses a comparison has, and what tells them apart. None of it takes a result."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from compjax.messages import InputError, listing
from compjax.report import axes


class Roster(NamedTuple):
    table: pd.DataFrame
    """A row for each analysis: its `name`, and then what describes it."""
    axes: list[str]
    """The columns that were meant to vary."""
    clusters: list[Any]

    def references(self, reference: str | None) -> dict[str, str] | None:
        """For each analysis that has one, the name of the one that it is set against."""
        if reference is None:
            return None
        table, text = self.table, str(reference)
        names = table["name"].tolist()
        short = axes.short_names(table, self.axes)
        chosen = [text] if text in names else [name for name in names if short[name] == text]
        column = text.partition("=")[0].strip()
        if not chosen and "=" in text and column in table:
            chosen = axes.picked(table, text)["name"].tolist()
        if not chosen:
            varied = axes.varied(table, self.axes)
            hint = f", or a value of {listing(varied)}, as COLUMN=VALUE" if varied else ""
            raise InputError(f"Unknown reference {text!r}. Give one of {listing(names)}{hint}.")
        if len(chosen) == 1:
            return {name: chosen[0] for name in names if name != chosen[0]}
        others = [axis for axis in self.axes if axis != column]
        kin = dict(zip(names, axes.codes(table, others), strict=True))
        partners = {kin[name]: name for name in chosen}
        if len(partners) < len(chosen) or len(chosen) == len(names):
            raise InputError(f"The reference {text!r} fits {listing(chosen, 3)}. Name one of them.")
        # Where none is alike, the name is empty, and the comparison warns of it.
        return {name: partners.get(kin[name], "") for name in names if name not in chosen}


def of_names(names: Sequence[str]) -> Roster:
    return Roster(pd.DataFrame({"name": names}), [], list(names))


def of_captures(names: Sequence[str], captures: Sequence[Mapping[str, Any]]) -> Roster:
    """Of several captures, the first is taken for the model, whose analyses make a cluster."""
    table = pd.DataFrame(list(captures), range(len(names))).apply(_typed)
    if "name" in table:
        raise InputError("The table has a column 'name' already. Rename {name}.")
    varied = list(map(str, table))
    clusters = table[varied[0]].tolist() if len(varied) > 1 else list(names)
    return Roster(pd.concat([of_names(names).table, table], axis=1), varied, clusters)


def of_jobs(
    names: Sequence[str],
    captures: Sequence[Mapping[str, Any]],
    settings: Sequence[Mapping[str, Any]],
    folders: Sequence[str] | None,
) -> Roster:
    """`settings` has each job's `file`, and the settings that the table shows."""
    shown = pd.DataFrame(list(settings))
    table, captured, clusters = of_captures(shown["file"].tolist(), captures)
    # Captures tell the files apart, unless some file has none of its own.
    told_apart = captured and len(table[captured].drop_duplicates()) == shown["file"].nunique()
    parts = [of_names(names).table, shown[["file"]], table[captured], shown.drop(columns="file")]
    table = pd.concat(parts, axis=1)
    varied = [str(name) for name in table.columns[1:] if name != "file" or not told_apart]
    return Roster(table if folders is None else table.assign(folder=folders), varied, clusters)


def _typed(column: pd.Series) -> Any:
    """Numbers where all are, and no two spellings become one."""
    numbers = pd.to_numeric(column, errors="coerce")
    return (
        numbers if numbers.nunique() == column.nunique() and np.isfinite(numbers).all() else column
    )
