"""Which row of the labels belongs to each embedding, where both name their rows."""

from dataclasses import replace
from itertools import product
from typing import NamedTuple

import numpy as np
import pyarrow.compute as pc

from compjax.inputs.columns import holds_lists, read_column, resolve_name
from compjax.inputs.formats.header import VOCABULARY
from compjax.inputs.formats.table import Table
from compjax.inputs.id_columns import Ids, columns_and_index, id_candidates
from compjax.inputs.inference import INDEX_NAME
from compjax.messages import InputError, Notice, listing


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

    @property
    def found(self) -> int:
        return int(np.sum(self.rows >= 0))


class _Merit(NamedTuple):
    """What makes one match better than another, the weightiest first."""

    ids_are_fine: bool
    columns_that_are_no_index: int
    rows_matched: int
    names_agree: bool


def join(beside: Table | None, labels: Table, named: str | None, *, drop: bool) -> Joined:
    """Put the labels into the embeddings' order, if ids show it.

    Args:
        beside: What lies beside the embeddings.
        named: The labels' column of ids, if the user named it.
        drop: Whether embeddings may lack labels.
    """
    if named is not None:
        named = resolve_name(named, list(columns_and_index(labels)), labels.source)
    as_they_stand = Joined(labels, column=named)
    embedded_ids = id_candidates(beside) if beside else []
    label_ids = id_candidates(labels, named) if embedded_ids else []

    agreeing: set[Ids] = set()
    differing = []
    for embedded, labelled in product(embedded_ids, label_ids):
        if not embedded.keys.equals(labelled.keys):
            differing.append((embedded, labelled))
        elif _identifies_rows(embedded, named_by_user=bool(named)):
            return as_they_stand
        else:
            agreeing |= {embedded, labelled}

    # What agrees so far leaves the order open: row numbers agree by chance, and labels repeat.
    # Such labels need no other partner.
    partnered = set() if named else {ids for ids in agreeing if not ids.is_row_number}
    matches = []
    for embedded, labelled in differing:
        if embedded not in partnered and labelled not in partnered:
            match = _match(embedded, labelled, named_by_user=bool(named))
            matches += [match] if match else []

    if named:
        usable = [match for match in matches if not match.embedded.is_row_number] or matches
    else:
        usable = [match for match in matches if _shows_the_order(match)]
    if beside and usable:
        return _joined(_best(usable, labels.source), beside.source, labels, drop)
    if partnered or (named and agreeing):
        return as_they_stand
    doubt = _doubt(embedded_ids, label_ids, matches, named, labels.source)
    if doubt is None:
        return as_they_stand
    notice = Notice("unmatched_ids", None, f"Rows cannot be joined on ids: {doubt}")
    return Joined(labels, column=named, notices=(notice,))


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
        are_comparable = _names_agree(embedded, labelled)
        may_be_ids = named_by_user or (embedded.mostly_differ and labelled.mostly_differ)
    else:
        are_comparable = True
        may_be_ids = embedded.is_evident or labelled.is_evident
    are_ids = are_comparable and (named_by_user or (embedded.is_evident and labelled.is_evident))
    if not (are_ids or may_be_ids):
        return None
    positions = pc.index_in(embedded.keys, labelled.keys, skip_nulls=True)
    match = _Match(embedded, labelled, np.asarray(pc.fill_null(positions, -1)))
    by_chance = 0 if are_ids else min(len(embedded.keys), len(labelled.keys)) // 2
    return match if match.found > by_chance else None


def _names_agree(embedded: Ids, labelled: Ids) -> bool:
    return embedded.name.casefold() == labelled.name.casefold()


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
        names_agree=_names_agree(match.embedded, match.labelled),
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
    embedded, labelled, rows = match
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
    if not was_embedded.all():
        message += f" {np.sum(~was_embedded):,} rows of labels have no embedding, and are not used."
    # A row without labels borrows some, until it is dropped.
    frame = labels.frame.iloc[np.where(has_labels, rows, rows.max())]
    return Joined(
        table=replace(labels, frame=frame, blank=None, row_names=None),
        column=labelled.name,
        notices=(Notice("joined_on_ids", None, message),),
        labelled=None if has_labels.all() else has_labels,
    )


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


def _doubt(
    embedded_ids: list[Ids],
    label_ids: list[Ids],
    matches: list[_Match],
    named: str | None,
    source: str,
) -> str | None:
    """Why pairing the rows by position may be wrong, if it may."""
    for match in matches:
        if match.found == len(match.rows):
            name = match.labelled.name
            return (
                f"{name!r} in {source} has the numbers of the embeddings' {match.embedded.name!r} "
                f"in another order. If they name the rows, give --id {name!r}."
            )
    embedded = next((ids for ids in embedded_ids if _names_rows(ids)), None)
    labelled = next((ids for ids in label_ids if named or _names_rows(ids)), None)
    if embedded and labelled:
        return (
            f"they have little or nothing in common. {embedded.name!r} begins with "
            f"{listing(embedded.keys[:2].to_pylist())}, and {labelled.name!r} in {source} with "
            f"{listing(labelled.keys[:2].to_pylist())}. Write them alike to join on them."
        )
    if named:
        return f"nothing beside the embeddings holds the ids of {named!r}."
    return None


def _names_rows(ids: Ids) -> bool:
    return (ids.is_evident or ids.all_differ) and not ids.is_row_number
