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
    clusters: list[object]
    """For each analysis, what it has in common with others, such as its model."""

    def references(self, reference: str | None) -> dict[str, str] | None:
        """For each analysis that has one, the name of the one that it is set against."""
        if reference is None:
            return None
        text = str(reference)
        column = text.partition("=")[0].strip()
        names = self.table["name"].tolist()
        chosen = self._called(text, column)
        if len(chosen) == 1:
            return {name: chosen[0] for name in names if name != chosen[0]}

        # Analyses are of one kind if they differ in nothing but the reference's column.
        other_axes = [axis for axis in self.axes if axis != column]
        kind_of = dict(zip(names, axes.codes(self.table, other_axes), strict=True))
        partners = {kind_of[name]: name for name in chosen}
        if len(partners) < len(chosen) or len(chosen) == len(names):
            raise InputError(f"The reference {text!r} fits {listing(chosen, 3)}. Name one of them.")
        # Where none is alike, the name is empty, and the comparison warns of it.
        return {name: partners.get(kind_of[name], "") for name in names if name not in chosen}

    def _called(self, text: str, column: str) -> list[str]:
        """The analyses that a name, a short name or a condition on `column` stands for."""
        names = self.table["name"].tolist()
        if text in names:
            return [text]
        short_names = axes.short_names(self.table, self.axes)
        if chosen := [name for name in names if short_names[name] == text]:
            return chosen
        if "=" in text and column in self.table:
            return axes.picked(self.table, text)["name"].tolist()
        varied = axes.varied(self.table, self.axes)
        hint = f", or a value of {listing(varied)}, as COLUMN=VALUE" if varied else ""
        raise InputError(f"Unknown reference {text!r}. Give one of {listing(names)}{hint}.")


def of_names(names: Sequence[str]) -> Roster:
    """Analyses of which nothing is known but their names."""
    return Roster(table=pd.DataFrame({"name": names}), axes=[], clusters=list(names))


def of_captures(names: Sequence[str], captures: Sequence[Mapping[str, Any]]) -> Roster:
    """Analyses that a pattern's captures describe.

    Of several captures, the first is taken for the model, whose analyses make a cluster.
    """
    table = pd.DataFrame(list(captures), index=range(len(names))).apply(_typed)
    if "name" in table:
        raise InputError("The table has a column 'name' already. Rename {name}.")
    columns = list(map(str, table))
    return Roster(
        table=pd.concat([of_names(names).table, table], axis=1),
        axes=columns,
        clusters=table[columns[0]].tolist() if len(columns) > 1 else list(names),
    )


def of_jobs(
    names: Sequence[str],
    captures: Sequence[Mapping[str, Any]],
    settings: Sequence[Mapping[str, Any]],
    folders: Sequence[str] | None,
) -> Roster:
    """A sweep's jobs. `settings` has each one's `file`, and the options that the table shows."""
    shown = pd.DataFrame(list(settings))
    files = of_captures(shown["file"].tolist(), captures)
    captured = files.table[files.axes]
    options = shown.drop(columns="file")
    table = pd.concat([of_names(names).table, shown[["file"]], captured, options], axis=1)
    if folders is not None:
        table = table.assign(folder=folders)

    varied = [*files.axes, *map(str, options)]
    # Captures tell the files apart, unless some file has none of its own.
    if not files.axes or len(captured.drop_duplicates()) != shown["file"].nunique():
        varied.insert(0, "file")
    return Roster(table, varied, files.clusters)


def _typed(column: pd.Series) -> pd.Series:
    """A column as numbers, if all its texts are and no two spellings become one."""
    numbers = pd.to_numeric(column, errors="coerce")
    if np.isfinite(numbers).all() and numbers.nunique() == column.nunique():
        return numbers
    return column
