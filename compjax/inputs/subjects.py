"""Subjects: a column such as `patient_id`, whose values repeat and fix the labels.

A readout can score by recognising the subject, so such a column is the group and no concept.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from compjax.arrays import row_codes
from compjax.inputs.columns import MISSING, Column
from compjax.inputs.label_columns import LabelColumns
from compjax.inputs.label_options import NO_GROUP, LabelOptions
from compjax.inputs.uses import Uses
from compjax.messages import InputError, listing

FEWEST_GROUPS = 10
# With fewer, most cells hold one group, and have no other to score as seen.
_FEWEST_GROUPS_A_CELL = 1.5
# A few repeats can agree by luck. They count once that is less likely than this.
_LUCK = 1e-6
# A continuous label with up to so many values is an axis of the grid, like a concept.
_MOST_STEPS = 50
_SUBJECT_NAME = re.compile(
    r"(^|[ _.-])ids?$|^(patient|subject|participant|person|speaker|donor)([ _.-]?(id|no|name))?$"
)


@dataclass(frozen=True, eq=False)
class Subject:
    """A column whose values repeat, with the labels that it fixes."""

    column: Column
    fixed: list[Column]
    cells: int
    """How many combinations those labels have."""

    @property
    def names_the_cell(self) -> bool:
        """Whether it says no more than the labels do, as "wet dog" does."""
        return len(self.column.values) <= self.cells

    @property
    def has_enough_groups(self) -> bool:
        return len(self.column.values) >= max(FEWEST_GROUPS, _FEWEST_GROUPS_A_CELL * self.cells)

    @property
    def groups(self) -> np.ndarray:
        """Each row's group. A row without a value is a group of its own."""
        codes = self.column.codes.astype(int)
        is_empty = codes == MISSING
        codes[is_empty] = len(self.column.values) + np.arange(is_empty.sum())
        return codes

    def describe(self) -> str:
        fixed = listing(repr(label.name) for label in self.fixed)
        return f"{self.column.name!r} has {len(self.column.values):,} values that fix {fixed}"


def subject_of(
    column: Column,
    concepts: Sequence[Column],
    continuous: Sequence[Column] = (),
    domain: Column | None = None,
) -> Subject | None:
    """What a column fixes of these labels. None if that is nothing, or could be luck."""
    is_filled = column.codes != MISSING
    if is_filled.sum() == len(column.values):
        return None
    fixed = [label for label in (*concepts, *continuous) if _fixes(column, label)]
    if not _is_named_as_a_subject(column):
        fixed = [label for label in fixed if _luck(column, label) < _LUCK]
    if not fixed:
        return None
    axes = [label for label in fixed if label in concepts]
    if not axes:
        axes = [label for label in fixed if len(label.values) <= _MOST_STEPS]
    if domain and _fixes(column, domain):
        axes.append(domain)
    if not axes:
        return Subject(column, fixed, cells=1)
    cells = row_codes(np.column_stack([axis.codes[is_filled] for axis in axes]))
    return Subject(column, fixed, cells=int(cells.max()) + 1)


def without_subjects(
    uses: Uses, columns: LabelColumns, options: LabelOptions, rows: np.ndarray, kept: Iterable[str]
) -> Uses:
    """Leave out the columns that were taken for labels, and that name a subject or only the cell.

    The columns that the user or the file named stay, and so do those that are `kept`.
    """
    declared = columns.declared
    named = {*kept, *declared.concepts, *declared.continuous}
    named |= {columns.resolve(name) for name in options.concepts or ()}
    named |= {columns.resolve(name) for name in options.continuous or ()}
    concepts = [columns.column(name).take(rows) for name in uses.concepts]
    nested = [
        fine
        for fine in concepts
        if fine.name not in named
        and any(len(fine.values) > len(other.values) and _fixes(fine, other) for other in concepts)
    ]
    labels = [label for label in concepts if label not in nested and len(label.values) > 1]
    # Subjects' numbers that seldom repeat look like a measurement.
    numbered = [columns.column(name).take(rows) for name in uses.continuous if name not in named]

    reasons = {}
    for column in [*nested, *filter(_may_name_things, numbered)]:
        subject = subject_of(column, labels)
        if subject is None:
            continue
        fixes_all = len(subject.fixed) == len(labels)
        if subject.names_the_cell and fixes_all and column in nested:
            reasons[column.name] = "it only names the cell"
        # One that fixes only some may be a concept, with a coarser one beside it.
        elif subject.has_enough_groups and (fixes_all or _is_named_as_a_subject(column)):
            reasons[column.name] = "its values repeat and fix the labels, as a subject's do"
    return replace(
        uses,
        concepts=[name for name in uses.concepts if name not in reasons],
        continuous=[name for name in uses.continuous if name not in reasons],
        left_out=uses.left_out | reasons,
        notices=[
            notice
            for notice in uses.notices
            if not any(notice.message.startswith(repr(name)) for name in reasons)
        ],
    )


def candidates(columns: LabelColumns, names: Iterable[str], rows: np.ndarray) -> Iterator[Column]:
    """Those of some unused columns that could name subjects, with these rows."""
    frame = columns.table.frame
    for name in names:
        try:
            if name in frame and _is_plainly_no_subject(frame[name]):
                continue
            column = columns.column(name).take(rows)
        except InputError:
            continue  # It holds no labels, and it is named as left out.
        if _may_name_things(column):
            yield column


def the_subject(found: Iterable[Subject | None], source: str) -> Subject | None:
    """The one subject among these, if there is one. Raises `InputError` if the user must choose."""
    # Columns that divide the rows alike, such as a number and a name, are one.
    distinct: dict[bytes, Subject] = {}
    for subject in found:
        if subject is not None and not subject.names_the_cell:
            distinct.setdefault(pd.factorize(subject.groups)[0].tobytes(), subject)
    subjects = list(distinct.values())
    if len(subjects) > 1:
        raise InputError(
            f"In {source}, several columns could be the group: "
            f"{'; '.join(subject.describe() for subject in subjects[:5])}. A readout can score by "
            "recognising such a value. Name the one that no split may divide with --group, or "
            f"give --group {NO_GROUP}."
        )
    if subjects and not subjects[0].has_enough_groups:
        raise InputError(
            f"In {source}, {subjects[0].describe()}, so a readout can score by recognising them. "
            f"They are too few groups to hold out unasked. Give --group {subjects[0].column.name} "
            f"to keep each on one side of every split all the same, or --group {NO_GROUP}."
        )
    return subjects[0] if subjects else None


def _fixes(column: Column, label: Column) -> bool:
    """Whether each of the column's values goes with one of the label's, of which there are more."""
    has_both = (column.codes != MISSING) & (label.codes != MISSING)
    codes = column.codes[has_both]
    label_codes = label.codes[has_both]
    implied = np.zeros(len(column.values), int)
    implied[codes] = label_codes
    return len(label.values) > 1 and np.array_equal(implied[codes], label_codes)


def _luck(column: Column, label: Column) -> float:
    """About how likely all repeats of the column's values are to agree in an unrelated label."""
    has_both = (column.codes != MISSING) & (label.codes != MISSING)
    rows = int(has_both.sum())
    repeats = rows - np.count_nonzero(np.bincount(column.codes[has_both]))
    shares = np.bincount(label.codes[has_both]) / max(rows, 1)
    return float(np.sum(shares**2) ** repeats)


def _is_named_as_a_subject(column: Column) -> bool:
    return _SUBJECT_NAME.search(column.name.casefold()) is not None


def _may_name_things(column: Column) -> bool:
    """Texts and whole numbers may. Fractions are measurements."""
    return not column.numeric or bool(np.all(column.numbers % 1 == 0))


def _is_plainly_no_subject(series: pd.Series) -> bool:
    """A quick look, which saves reading thousands of measurements or file names as labels."""
    if series.dtype.kind == "f":
        return bool(np.any(series.dropna().to_numpy(float).round() != series.dropna()))
    try:
        return series.is_unique
    except (TypeError, NotImplementedError):
        return True  # It holds lists.
