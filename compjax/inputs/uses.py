"""The label columns, and the use of each: named by the user, declared by the file, or inferred."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from compjax.inputs import table_embeddings
from compjax.inputs.columns import Column, holds_lists, read_column, resolve_name, without_markers
from compjax.inputs.embeddings_file import Declared
from compjax.inputs.formats.tables import Table
from compjax.inputs.inference import judge_all
from compjax.limits import MAX_CONCEPTS, check_limit
from compjax.messages import InputError, Notice, listing
from compjax.settings import Settings

# Fewer numbered columns than this are likelier to be factors, such as z1 to z6.
_FEWEST_EMBEDDING_COLUMNS = 16


class Labels:
    """A table's columns and those that a file declares, each read when it is first needed."""

    def __init__(self, table: Table, declared: Declared, missing: Sequence[str] | None) -> None:
        self.table, self.declared, self._missing = table, declared, missing
        self.names = list(dict.fromkeys([*table.frame.columns, *declared.columns]))
        self._read: dict[str, Column] = {}

    def resolve(self, name: str) -> str:
        return resolve_name(name, self.names, self.table.source)

    def column(self, name: str) -> Column:
        table = self.table
        name = name if name in table.frame else self.resolve(name)
        if name not in self._read:
            if name not in table.frame:
                column = self.declared.columns[name]
            elif holds_lists(table.frame[name]):
                raise InputError(f"{name!r} in {table.source} holds lists, not one label a row.")
            else:
                column = read_column(table, name)
            self._read[name] = without_markers(column, self._missing) if self._missing else column
        return self._read[name]


class Uses:
    """The names of the columns of each use, and why the others are left out."""

    def __init__(
        self, labels: Labels, settings: Settings, rows: np.ndarray, id_column: str | None
    ) -> None:
        declared, resolve, self._source = labels.declared, labels.resolve, labels.table.source
        self.left_out: dict[str, str] = {}
        self.notices: list[Notice] = []
        self.concepts = [*map(resolve, settings.concepts or ())]
        self.continuous = [*map(resolve, settings.continuous or ())]
        self.group = resolve(settings.group) if settings.group else declared.group
        self.domain = resolve(settings.domain) if settings.domain else declared.domain
        self.split = resolve(settings.split) if settings.split else None
        self.targets = list(dict.fromkeys(map(resolve, settings.target or ())))
        further = [name for name in self.targets if name not in self.concepts]
        named = [*self.concepts, *further, *self.continuous]
        if not settings.domain and self.domain in (*named, self.group, self.split):
            self.domain = None
        named += filter(None, [self.group, self.domain, self.split])
        if twice := [name for name in named if named.count(name) > 1]:
            raise InputError(
                f"{twice[0]!r} can be only one of a concept, a continuous factor, the group, the "
                "domain and the split."
            )
        vectors = _vector_columns(labels.table) if settings.concepts is None else {}
        judged = labels.table.frame.columns if settings.concepts is None else ()
        claimed = {*named, *vectors, id_column}
        verdicts = judge_all(
            [labels.column(name).take(rows) for name in judged if name not in claimed],
            max(len(labels.column(self.domain).take(rows).values), 1) if self.domain else 1,
        )
        for name in labels.names:
            if name in further:
                self.concepts.append(name)
            if name in named:
                continue
            if name in declared.continuous and settings.continuous is None:
                self.continuous.append(name)
            elif name == id_column:
                self.left_out[name] = "it names the rows"
            elif settings.concepts is not None:
                self.left_out[name] = "not named in --concepts"
            elif name in declared.concepts:
                self.concepts.append(name)
            elif name in verdicts:
                self._follow(name, *verdicts[name], settings)
            else:
                self.left_out[name] = vectors.get(name, "the file does not list it as a concept")
        check_limit(len(self.concepts), MAX_CONCEPTS, "Concepts", "Pick some with --concepts.")
        self.require([*self.concepts, *self.continuous])

    def require(self, factors: list[Any]) -> None:
        if not factors:
            reasons = listing(f"{name!r}: {reason}" for name, reason in self.left_out.items())
            raise InputError(
                f"No column of {self._source} is a concept ({reasons or 'it has no others'}). "
                "A concept has a few values that repeat. Name them with --concepts, or give "
                "--labels."
            )

    def varying(self, columns: list[Column]) -> list[Column]:
        """Those that have several values. The others are left out."""
        for column in columns:
            if len(column.values) == 1:
                name, value = column.name, listing(column.values)
                self.left_out[name] = "it has one value"
                message = f"{name!r} is left out: its only value is {value!r}."
                self.notices.append(Notice("one_value", None, message))
        return [column for column in columns if len(column.values) > 1]

    def _follow(self, name: str, kind: str, reason: str, settings: Settings) -> None:
        if kind == "concept":
            self.concepts.append(name)
        elif kind == "continuous" and settings.continuous is None:
            self.continuous.append(name)
            message = f"{name!r} is taken as a continuous factor, not a concept: {reason}."
            self.notices.append(Notice("continuous_column", None, message))
        else:
            self.left_out[name] = reason


def _vector_columns(table: Table) -> dict[str, str]:
    reasons = {n: "it holds lists" for n in table.frame.columns if holds_lists(table.frame[n])}
    for names in table_embeddings.embedding_candidates(table).values():
        many = len(names) >= _FEWEST_EMBEDDING_COLUMNS
        if many and table_embeddings.looks_measured(table, names):
            reasons |= dict.fromkeys(names, "it is part of other embeddings")
    return reasons
