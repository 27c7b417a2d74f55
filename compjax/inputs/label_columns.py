"""The label columns at hand: those of a table, and those that an embeddings file declares."""

from collections.abc import Sequence

from compjax.inputs.columns import Column, holds_lists, read_column, resolve_name, without_markers
from compjax.inputs.embeddings_file import Declared
from compjax.inputs.formats.table import Table
from compjax.messages import InputError


class LabelColumns:
    """Columns by name. Each is read when it is first needed.

    The `missing` markers count as empty cells in all of them.
    """

    def __init__(
        self,
        table: Table,
        *,
        declared: Declared | None = None,
        missing: Sequence[str] | None = None,
    ) -> None:
        self.table = table
        self.declared = declared or Declared()
        self.names: list[str] = list(dict.fromkeys([*table.frame.columns, *self.declared.columns]))
        self._missing = [marker for marker in missing or () if marker]
        self._read: dict[str, Column] = {}

    def was_embedded(self, name: str) -> bool:
        """Whether `compjax embed` wrote this concept or domain, and so has judged it already."""
        declared = self.declared
        is_ours = isinstance(declared.provenance, dict) and "compjax" in declared.provenance
        return is_ours and name in (*declared.concepts, declared.domain)

    def resolve(self, name: str) -> str:
        """A column's name as it is spelt here."""
        if name in self.table.frame:
            return name
        return resolve_name(name, self.names, self.table.source)

    def column(self, name: str) -> Column:
        """All rows of a column."""
        name = self.resolve(name)
        if name not in self._read:
            column = self._as_stored(name)
            self._read[name] = without_markers(column, self._missing) if self._missing else column
        return self._read[name]

    def _as_stored(self, name: str) -> Column:
        table = self.table
        if name not in table.frame:
            return self.declared.columns[name]
        if holds_lists(table.frame[name]):
            raise InputError(f"{name!r} in {table.source} holds lists, not one label a row.")
        return read_column(table, name)
