"""Which row of the labels belongs to each embedding, where both name their rows."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from compjax.inputs.columns import holds_lists, read_column, resolve_name
from compjax.inputs.formats.header import VOCABULARY
from compjax.inputs.formats.tables import Table
from compjax.inputs.inference import FILE_VALUE, ID_NAME, INDEX_NAME
from compjax.messages import InputError, Notice, listing

_INDEX = "index"
_UNNAMED = re.compile(r"row_ids|column_\d+")
_FRACTION = r"^\s*([+-]?\d*[.,]\d*[1-9]\d*([eE][+-]?\d+)?\s*$|\[)"


class Joined(NamedTuple):
    table: Table
    """A row for each embedding, unless the two could not be joined."""
    notices: tuple[Notice, ...] = ()
    column: str | None = None
    """The label column that names the rows."""
    labelled: np.ndarray | None = None
    """Which embeddings have a row of labels, where some have none."""


@dataclass(frozen=True, eq=False)
class _Ids:
    """A column that may name rows."""

    name: str
    keys: pa.Array
    """As text, the same however an id was stored; null where there is none."""

    @cached_property
    def distinct(self) -> int:
        return int(pc.count_distinct(self.keys).as_py())

    @cached_property
    def mostly_differ(self) -> bool:
        return 2 * self.distinct > len(self.keys)

    @cached_property
    def whole(self) -> bool:
        return bool(pc.all(pc.match_substring_regex(self.keys, r"^-?\d+$")).as_py())

    @cached_property
    def counts(self) -> bool:
        """Whether it runs 0, 1, 2 or 1, 2, 3."""
        first = self.keys[0].as_py()
        return first in ("0", "1") and self.keys.equals(
            pa.array(np.arange(len(self.keys)) + int(first)).cast(self.keys.type)
        )

    @cached_property
    def is_index(self) -> bool:
        """Writers add these numbers unasked, so they may say where a row was, not which it is."""
        name = self.name.casefold()
        return bool(INDEX_NAME.fullmatch(name) or _UNNAMED.fullmatch(name)) and self.whole

    @cached_property
    def is_row_number(self) -> bool:
        return self.is_index and self.counts

    @cached_property
    def is_evident(self) -> bool:
        """Whether it names rows by the look of it, whatever the other side holds."""
        files = FILE_VALUE.search(self.keys[0].as_py() or "")
        named = ID_NAME.search(self.name.casefold())
        return bool(files or named or (self.mostly_differ and not self.whole))


class _Match(NamedTuple):
    ours: _Ids
    theirs: _Ids
    rows: np.ndarray
    """For each embedding, the first row of labels with its id, or -1."""

    @property
    def found(self) -> int:
        return int(np.sum(self.rows >= 0))

    @property
    def is_telling(self) -> bool:
        """Whether it shows the order without the user's word."""
        both = (self.ours, self.theirs)
        if all(ids.is_index for ids in both):
            # The same pick of a longer table's numbers is no accident.
            same = self.found == len(self.rows) == self.ours.distinct == self.theirs.distinct
            return same and np.ptp(np.asarray(self.ours.keys, float)) >= len(self.rows)
        return self.ours.name == VOCABULARY or not any(ids.is_row_number for ids in both)


def join(embedded: Table | None, labels: Table, named: str | None, *, drop: bool) -> Joined:
    """`embedded` has what lies beside the embeddings, and `named` is the labels' id column."""
    ours = list(_candidates(embedded)) if embedded else []
    if named is not None:
        named = resolve_name(named, list(_columns(labels)), labels.source)
    theirs = list(_candidates(labels, named)) if ours else []
    pairs = list(product(ours, theirs))
    agreeing = [pair for pair in pairs if pair[0].keys.equals(pair[1].keys)]
    for ids, _ in agreeing:
        if not ids.is_row_number if named else ids.distinct == len(ids.keys) and not ids.counts:
            return Joined(labels, column=named)
    # Row numbers agree by chance, and a column that repeats itself leaves the order open.
    settled = {ids for pair in agreeing for ids in pair if not ids.is_row_number and not named}
    matches = [
        match
        for pair in pairs
        if settled.isdisjoint(pair) and pair not in agreeing and (match := _match(*pair, named))
    ]
    telling = [m for m in matches if (not m.ours.is_row_number if named else m.is_telling)]
    if embedded and (chosen := telling or (matches if named else [])):
        return _joined(_best(chosen, labels), embedded, labels, drop)
    if settled or (named and agreeing):
        return Joined(labels, column=named)
    return Joined(labels, tuple(_doubts(ours, theirs, matches, named, labels.source)), named)


def _columns(table: Table) -> dict[str, pd.Series]:
    columns = {str(name): column for name, column in table.frame.items()}
    if table.row_names is not None:
        columns.setdefault(str(table.row_names.name or _INDEX), table.row_names.to_series())
    return columns


def _candidates(table: Table, named: str | None = None) -> Iterator[_Ids]:
    for name, column in _columns(table).items():
        if named not in (None, name) or column.empty or holds_lists(column):
            continue
        measured = pc.match_substring_regex(_texts(column.head(50)), _FRACTION)
        if named or 2 * (pc.sum(measured).as_py() or 0) <= len(measured):
            keys = pc.replace_substring(pc.utf8_trim_whitespace(_texts(column)), "\\", "/")
            # A spreadsheet makes 7 of 007, and a column with a gap makes 7.0 of it.
            keys = pc.replace_substring_regex(keys, r"^0*(\d+)(\.0*)?$", r"\1")
            keys = pc.utf8_normalize(keys, "NFKD")
            yield _Ids(name, pc.if_else(pc.equal(keys, ""), None, keys))


def _texts(column: pd.Series) -> pa.Array:
    if not isinstance(column.dtype, pd.StringDtype) and column.dtype.kind not in "iu":
        column = column.astype(object).map(_text, na_action="ignore")
    texts = pa.chunked_array(pa.array(column.astype("string[pyarrow]")).cast(pa.large_string()))
    return texts.combine_chunks()


def _text(entry: object) -> str:
    raw = entry if isinstance(entry, bytes) else str(entry).encode(errors="backslashreplace")
    return raw.decode(errors="backslashreplace")


def _match(ours: _Ids, theirs: _Ids, named: str | None) -> _Match | None:
    """Whole numbers overlap by chance, and so do labels, so these need more in common."""
    both = (ours, theirs)
    alike = not ours.whole or ours.name.casefold() == theirs.name.casefold()
    sure = alike and (bool(named) or all(ids.is_evident for ids in both))
    if ours.whole:
        likely = bool(named) or all(ids.mostly_differ for ids in both)
    else:
        likely = any(ids.is_evident for ids in both)
    if not (sure or likely):
        return None
    positions = pc.index_in(ours.keys, theirs.keys, skip_nulls=True)
    match = _Match(ours, theirs, np.asarray(pc.fill_null(positions, -1)))
    most = min(len(ours.keys), len(theirs.keys)) // 2
    return match if match.found > (0 if sure else most) else None


def _best(matches: list[_Match], labels: Table) -> _Match:
    """Fine ids before coarse ones and indices; then by the rows they match, then by their names."""

    def merit(match: _Match) -> tuple[int, ...]:
        same_name = match.ours.name.casefold() == match.theirs.name.casefold()
        indices = match.ours.is_index + match.theirs.is_index
        distinct = len(np.unique(match.rows[match.rows >= 0]))
        return match.theirs.mostly_differ, -indices, distinct, same_name

    best = max(matches, key=merit)
    rivals = [m for m in matches if merit(m) == merit(best) and (m.rows != best.rows).any()]
    if rivals:
        ways = listing(f"{m.ours.name!r} with {m.theirs.name!r}" for m in (best, *rivals))
        raise InputError(
            f"The embeddings can be joined to {labels.source} in several ways: {ways}. Name the "
            "labels' column with --id, and give the embeddings' ids the same name."
        )
    return best


def _joined(match: _Match, embedded: Table, labels: Table, drop: bool) -> Joined:
    ours, theirs, rows = match
    labelled = rows >= 0
    if not labelled.all() and not drop:
        examples = listing(_shown(embedded, ours, np.flatnonzero(~labelled)), 5)
        raise InputError(
            f"{np.sum(~labelled):,} of {len(rows):,} rows of {embedded.source} have no label: "
            f"their {ours.name!r} is not in the column {theirs.name!r} of {labels.source}: "
            f"{examples}. Add their labels, or drop those rows with --drop-missing."
        )
    wanted = np.asarray(pc.is_in(theirs.keys, ours.keys, skip_nulls=True))
    if theirs.distinct < len(theirs.keys):
        _refuse_two_labels(labels, theirs, np.flatnonzero(wanted))
    message = (
        f"Rows were joined on their ids: {ours.name!r} in {embedded.source} and {theirs.name!r} "
        f"in {labels.source}."
    )
    if spare := int(np.sum(~wanted)):
        message += f" {spare:,} rows of labels have no embedding, and are not used."
    # A row without labels borrows some, until it is dropped.
    frame = labels.frame.iloc[np.where(labelled, rows, rows.max())]
    return Joined(
        replace(labels, frame=frame, blank=None, row_names=None),
        (Notice("joined_on_ids", None, message),),
        theirs.name,
        None if labelled.all() else labelled,
    )


def _refuse_two_labels(labels: Table, ids: _Ids, rows: np.ndarray) -> None:
    first = np.asarray(pc.fill_null(pc.index_in(ids.keys, ids.keys), 0))[rows]
    for name in map(str, labels.frame):
        if name == ids.name or INDEX_NAME.fullmatch(name.casefold()):
            continue
        if (first != rows).any() and not holds_lists(labels.frame[name]):
            codes = read_column(labels, name).codes
            if len(torn := np.unique(first[codes[rows] != codes[first]])):
                raise InputError(
                    f"In {labels.source}, {len(torn):,} ids in {ids.name!r} have rows that differ "
                    f"in {name!r}: {listing(_shown(labels, ids, torn), 5)}. Keep one row for each "
                    "id, or name another column with --id."
                )


def _shown(table: Table, ids: _Ids, rows: np.ndarray) -> list[str]:
    return list(map(repr, _texts(_columns(table)[ids.name].iloc[rows[:6]]).to_pylist()))


def _doubts(
    ours: list[_Ids], theirs: list[_Ids], matches: list[_Match], named: str | None, source: str
) -> Iterator[Notice]:
    """Why pairing the rows by position may be wrong."""

    def name_rows(ids: _Ids) -> bool:
        return (ids.is_evident or ids.distinct == len(ids.keys)) and not ids.is_row_number

    mine, others = list(filter(name_rows, ours)), [t for t in theirs if named or name_rows(t)]
    if complete := [match for match in matches if match.found == len(match.rows)]:
        name = complete[0].theirs.name
        why = (
            f"{name!r} in {source} has the numbers of the embeddings' {complete[0].ours.name!r} "
            f"in another order. If they name the rows, give --id {name!r}."
        )
    elif mine and others:
        why = (
            f"they have little or nothing in common. {mine[0].name!r} begins with "
            f"{listing(mine[0].keys[:2].to_pylist())}, and {others[0].name!r} in {source} with "
            f"{listing(others[0].keys[:2].to_pylist())}. Write them alike to join on them."
        )
    elif named:
        why = f"nothing beside the embeddings holds the ids of {named!r}."
    else:
        return
    yield Notice("unmatched_ids", None, f"Rows cannot be joined on ids: {why}")
