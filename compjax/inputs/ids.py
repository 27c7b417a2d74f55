"""Which row of the labels belongs to each embedding, where both name their rows."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import product
from typing import NamedTuple

import numpy as np
import pyarrow.compute as pc

from compjax.inputs.columns import holds_lists, read_column, resolve_name
from compjax.inputs.formats.header import VOCABULARY
from compjax.inputs.formats.table import Table
from compjax.inputs.id_columns import Ids, columns_and_index, id_candidates
from compjax.inputs.id_doubts import disagreeing_numbers, foreign_ids
from compjax.inputs.inference import INDEX_NAME
from compjax.messages import InputError, Notice, listing
from compjax.settings import Settings

# Paths are compared by their last parts, from so many down to the file's name.
_MOST_PARTS = 6


class Joined(NamedTuple):
    table: Table
    """A row for each embedding, unless the two could not be joined."""
    column: str | None = None
    """The label column that names the rows."""
    notices: tuple[Notice, ...] = ()
    labelled: np.ndarray | None = None
    """Which embeddings have a row of labels, where some have none."""


class _Match(NamedTuple):
    """A column beside the embeddings and one of the labels, which share some ids."""

    embedded: Ids
    labelled: Ids
    rows: np.ndarray
    """For each embedding, the first row of labels with its id, or -1."""
    is_shortened: bool = False
    """Whether folders or suffixes were left off."""

    @property
    def found(self) -> int:
        return int(np.sum(self.rows >= 0))


class _Merit(NamedTuple):
    """What makes one match better than another, the weightiest first."""

    ids_are_fine: bool
    columns_that_are_no_index: int
    rows_matched: int
    names_agree: bool


def join(beside: Table | None, labels: Table, settings: Settings) -> Joined:
    """Put the labels into the order of the embeddings, beside which lies the other table.

    The rows are paired by position only if nothing speaks against it, or the user says so.
    """
    named = settings.id
    if named is not None:
        named = resolve_name(named, list(columns_and_index(labels)), labels.source)
    as_they_stand = Joined(labels, column=named)
    if settings.pair_by == "position":
        return as_they_stand
    embedded_ids = id_candidates(beside) if beside else []
    if settings.pair_by == "index":
        return _by_index(embedded_ids, labels, named)
    label_ids = id_candidates(labels, named) if embedded_ids else []

    agreeing: set[Ids] = set()
    share_labels = False
    differing = []
    for embedded, labelled in product(embedded_ids, label_ids):
        if not embedded.keys.equals(labelled.keys):
            differing.append((embedded, labelled))
        elif _identifies_rows(embedded, named_by_user=bool(named)):
            return as_they_stand
        else:
            agreeing |= {embedded, labelled}
            share_labels |= embedded.distinct > 1 and not embedded.count_up

    # What agrees so far leaves the order open: row numbers agree by chance, and labels repeat.
    # Such labels need no other partner.
    partnered = set() if named else {ids for ids in agreeing if not ids.is_row_number}
    open_pairs = [pair for pair in differing if partnered.isdisjoint(pair)]
    tried = (_match(*pair, named_by_user=bool(named)) for pair in open_pairs)
    matches = [match for match in tried if match]

    if named:
        usable = [match for match in matches if not match.embedded.is_row_number] or matches
    else:
        usable = [match for match in matches if _shows_the_order(match)]
    if not usable:
        tried = (_match_of_paths(*pair, named_by_user=bool(named)) for pair in open_pairs)
        usable = [match for match in tried if match]
    if beside and usable:
        return _joined(_best(usable, labels.source), beside.source, labels, settings.drop_missing)
    if named and agreeing:
        return as_they_stand

    embedded_ids = [ids for ids in embedded_ids if ids not in partnered]
    label_ids = [ids for ids in label_ids if ids not in partnered]
    doubt = None if named or share_labels else disagreeing_numbers(embedded_ids, label_ids, labels)
    doubt = doubt or foreign_ids(embedded_ids, label_ids, named, labels)
    if doubt is not None:
        raise _unpaired(doubt, embedded_ids, labels)
    return as_they_stand


def _unpaired(doubt: str, embedded_ids: list[Ids], labels: Table) -> InputError:
    label_rows = len(labels.frame)
    rows = len(embedded_ids[0].keys) if embedded_ids else label_rows
    if rows != label_rows:
        counts = f"There are {rows:,} rows of embeddings, but {label_rows:,} in {labels.source}."
        return InputError(f"{counts} {doubt}")
    return InputError(f"{doubt} If both already stand in one order, give --pair-by position.")


def _by_index(embedded_ids: list[Ids], labels: Table, named: str | None) -> Joined:
    """Give each embedding the row of labels whose number lies beside it."""
    label_rows = len(labels.frame)
    found: dict[bytes, tuple[Ids, np.ndarray]] = {}
    for ids in embedded_ids:
        rows = ids.as_positions(label_rows)
        if rows is not None and not ids.count_up and (ids.is_index or ids.mostly_differ):
            found.setdefault(rows.tobytes(), (ids, rows))
    if not found and any(ids.count_up and len(ids.keys) == label_rows for ids in embedded_ids):
        return Joined(labels, column=named)
    if len(found) != 1:
        names = listing(repr(ids.name) for ids, _ in found.values())
        raise InputError(
            f"--pair-by index needs one column beside the embeddings that numbers the "
            f"{label_rows:,} rows of {labels.source}, and there is {names or 'none'}."
        )
    ((index, rows),) = found.values()
    message = f"Each embedding has the row of {labels.source} that its {index.name!r} gives."
    message += _spare_labels(label_rows - len(np.unique(rows)))
    return Joined(_reordered(labels, rows), named, (Notice("joined_on_ids", None, message),))


def _identifies_rows(ids: Ids, *, named_by_user: bool) -> bool:
    """Whether both sides are in one order, given that both hold these ids row for row."""
    if named_by_user:
        return not ids.is_row_number
    return ids.all_differ and not ids.count_up


def _match(embedded: Ids, labelled: Ids, *, named_by_user: bool) -> _Match | None:
    """Match two columns, if they have enough in common.

    One shared id will do for columns that plainly hold ids. Whole numbers overlap by chance, and
    so do labels, so other columns must share most of theirs.
    """
    if embedded.are_whole_numbers:
        are_comparable = embedded.is_named_like(labelled)
        may_be_ids = named_by_user or (embedded.mostly_differ and labelled.mostly_differ)
    else:
        are_comparable = True
        may_be_ids = embedded.is_evident or labelled.is_evident
    are_ids = are_comparable and (named_by_user or (embedded.is_evident and labelled.is_evident))
    if not (are_ids or may_be_ids):
        return None
    match = _Match(embedded, labelled, _rows_of(embedded, labelled))
    by_chance = 0 if are_ids else min(len(embedded.keys), len(labelled.keys)) // 2
    return match if match.found > by_chance else None


def _match_of_paths(embedded: Ids, labelled: Ids, *, named_by_user: bool) -> _Match | None:
    """Match ids that differ by a folder or a suffix, if no two become one without those."""
    if embedded.is_index or not (named_by_user or labelled.names_rows):
        return None
    matches = []
    for ours, theirs in _shortened(embedded, labelled):
        if ours.distinct != embedded.distinct or theirs.distinct != labelled.distinct:
            continue
        match = _Match(ours, theirs, _rows_of(ours, theirs), is_shortened=True)
        if match.found == len(match.rows):
            return match
        shared = len(np.unique(match.rows[match.rows >= 0]))
        if shared > min(ours.distinct, theirs.distinct) // 2:
            matches.append(match)
    return max(matches, key=lambda match: match.found, default=None)


def _shortened(embedded: Ids, labelled: Ids) -> Iterator[tuple[Ids, Ids]]:
    """Both sides with ever fewer folders, and with and without their suffixes."""
    deepest = max(embedded.depth, labelled.depth)
    for count in dict.fromkeys([deepest, *range(min(deepest, _MOST_PARTS), 0, -1)]):
        ours = embedded.last_parts(count).with_and_without_suffix()
        theirs = labelled.last_parts(count).with_and_without_suffix()
        yield from (pair for pair in product(ours, theirs) if pair != (embedded, labelled))


def _rows_of(embedded: Ids, labelled: Ids) -> np.ndarray:
    positions = pc.index_in(embedded.keys, labelled.keys, skip_nulls=True)
    return np.asarray(pc.fill_null(positions, -1))


def _shows_the_order(match: _Match) -> bool:
    """Whether the match can be trusted without the user's word."""
    embedded, labelled = match.embedded, match.labelled
    if embedded.is_index and labelled.is_index:
        # The same pick of a longer table's numbers is no accident.
        rows = len(match.rows)
        are_the_same = match.found == embedded.distinct == labelled.distinct == rows
        return are_the_same and bool(np.ptp(np.asarray(embedded.keys, float)) >= rows)
    return embedded.name == VOCABULARY or not (embedded.is_row_number or labelled.is_row_number)


def _merit(match: _Match) -> _Merit:
    return _Merit(
        ids_are_fine=match.labelled.mostly_differ,
        columns_that_are_no_index=2 - match.embedded.is_index - match.labelled.is_index,
        rows_matched=len(np.unique(match.rows[match.rows >= 0])),
        names_agree=match.embedded.is_named_like(match.labelled),
    )


def _best(matches: list[_Match], source: str) -> _Match:
    """The match of the highest merit. A tie between different orders is refused."""
    best = max(matches, key=_merit)
    rivals = [m for m in matches if _merit(m) == _merit(best) and (m.rows != best.rows).any()]
    if rivals:
        ways = listing(f"{m.embedded.name!r} with {m.labelled.name!r}" for m in (best, *rivals))
        raise InputError(
            f"The embeddings can be joined to {source} in several ways: {ways}. Name the "
            "labels' column with --id, and give the embeddings' ids the same name."
        )
    return best


def _joined(match: _Match, embeddings_source: str, labels: Table, drop: bool) -> Joined:
    embedded = match.embedded
    labelled = match.labelled
    rows = match.rows
    has_labels = rows >= 0
    if not has_labels.all() and not drop:
        examples = listing(embedded.examples(np.flatnonzero(~has_labels)), 5)
        raise InputError(
            f"{np.sum(~has_labels):,} of {len(rows):,} rows of {embeddings_source} have no label: "
            f"their {embedded.name!r} is not in the column {labelled.name!r} of {labels.source}: "
            f"{examples}. Add their labels, or drop those rows with --drop-missing."
        )
    was_embedded = np.asarray(pc.is_in(labelled.keys, embedded.keys, skip_nulls=True))
    if not labelled.all_differ:
        _refuse_two_labels(labels, labelled, np.flatnonzero(was_embedded))
    message = (
        f"Rows were joined on their ids: {embedded.name!r} in {embeddings_source} and "
        f"{labelled.name!r} in {labels.source}."
    )
    if match.is_shortened:
        message += " They match one to one without their folders or suffixes."
    message += _spare_labels(int(np.sum(~was_embedded)))
    return Joined(
        # A row without labels borrows some, until it is dropped.
        table=_reordered(labels, np.where(has_labels, rows, rows.max())),
        column=labelled.name,
        notices=(Notice("joined_on_ids", None, message),),
        labelled=None if has_labels.all() else has_labels,
    )


def _reordered(labels: Table, rows: np.ndarray) -> Table:
    return replace(labels, frame=labels.frame.iloc[rows], blank=None, row_names=None)


def _spare_labels(count: int) -> str:
    return f" {count:,} rows of labels have no embedding, and are not used." if count else ""


def _refuse_two_labels(labels: Table, ids: Ids, rows: np.ndarray) -> None:
    """Refuse an id whose rows, among these, differ in any label."""
    first_with_id = np.asarray(pc.fill_null(pc.index_in(ids.keys, ids.keys), 0))[rows]
    if np.array_equal(first_with_id, rows):
        return
    for name in map(str, labels.frame):
        is_label = name != ids.name and not INDEX_NAME.fullmatch(name.casefold())
        if not is_label or holds_lists(labels.frame[name]):
            continue
        codes = read_column(labels, name).codes
        conflicting = np.unique(first_with_id[codes[rows] != codes[first_with_id]])
        if len(conflicting):
            raise InputError(
                f"In {labels.source}, {len(conflicting):,} ids in {ids.name!r} have rows that "
                f"differ in {name!r}: {listing(ids.examples(conflicting), 5)}. Keep one row for "
                "each id, or name another column with --id."
            )
