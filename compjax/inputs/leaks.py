"""The groups that no split may divide: those of a column, joined with the copies of each row."""

from dataclasses import dataclass

import numpy as np

from compjax.inputs import subjects
from compjax.inputs.copies import Copies
from compjax.inputs.label_columns import LabelColumns
from compjax.inputs.label_options import NO_GROUP
from compjax.inputs.labels import Labels
from compjax.inputs.parts import Part
from compjax.inputs.scenes import units_of
from compjax.messages import InputError, Notice


@dataclass(frozen=True, eq=False)
class GroupColumn:
    """The column of groups, whether the user or the file named it, or it was found."""

    name: str
    codes: np.ndarray
    is_subject: bool
    """Whether its values fix labels."""
    notices: tuple[Notice, ...] = ()

    @property
    def count(self) -> int:
        return int(self.codes.max()) + 1


def group_column(columns: LabelColumns, labels: Labels, *, may_find: bool) -> GroupColumn | None:
    """The named group, or else the unused column that names the rows' subjects."""
    known = (labels.concepts, labels.continuous, labels.domain)
    if labels.group:
        subject = subjects.subject_of(labels.group, *known)
        is_subject = subject is not None and not subject.names_the_cell
        return GroupColumn(labels.group.name, labels.group.codes, is_subject)
    if not may_find:
        return None
    unused = subjects.candidates(columns, labels.left_out, labels.rows)
    found = (subjects.subject_of(column, *known) for column in unused)
    subject = subjects.the_subject(found, labels.source)
    if subject is None:
        return None
    message = (
        f"{subject.describe()}, so it is the group: each value's rows stay on one side of every "
        f"split. To turn that off, give --group {NO_GROUP}."
    )
    notices = (Notice("found_group", "data.groups", message), *subject.column.notices)
    return GroupColumn(subject.column.name, subject.groups, is_subject=True, notices=notices)


def joined_groups(column: GroupColumn | None, copies: Copies | None) -> np.ndarray | None:
    """Each row's group, as codes from 0. Groups that hold copies of one row become one."""
    if copies is None:
        return None if column is None else column.codes
    if column is None:
        return units_of(copies.originals, None)
    if np.array_equal(column.codes[copies.originals], column.codes):
        return column.codes
    groups = units_of(copies.originals, column.codes)
    if groups.max() == 0:
        raise InputError(
            f"Equal rows with equal labels link all the groups of {column.name!r}, so none is left "
            "to score on. Drop those rows, or give --copies ignore if they are equal by chance."
        )
    return groups


def copies_notices(
    copies: Copies | None, column: GroupColumn | None, groups: np.ndarray | None
) -> list[Notice]:
    """Say how many copies there are, and how many of a column's groups they leave."""
    if copies is None or groups is None:
        return []
    message = (
        f"{copies.count:,} of the {len(groups):,} rows are copies of others: equal, and with equal "
        "labels. A row and its copies stay on one side of every split."
    )
    if column is not None and groups.max() + 1 < column.count:
        message += (
            f" They join the {column.count:,} groups of {column.name!r} into {groups.max() + 1:,}."
        )
    message += " If they are equal by chance, give --copies ignore."
    return [Notice("copies", "data.copies", message)]


def check_overlap(
    parts: np.ndarray, column: GroupColumn | None, copies: Copies | None, *, allowed: bool
) -> list[Notice]:
    """Refuse a given split whose test rows training gives away. If that is allowed, warn of it."""
    train = parts == Part.TRAIN
    test = parts == Part.TEST

    def given_away(codes: np.ndarray) -> int:
        return int(np.isin(codes[test], codes[train]).sum())

    of_test_rows = f"of the {test.sum():,} test rows"
    faults = {}
    if copies is not None and (count := given_away(copies.originals)):
        faults["copied_test_rows"] = f"{count:,} {of_test_rows} are copies of training rows"
    if column is not None and (count := given_away(column.codes)):
        faults["shared_groups"] = (
            f"{count:,} {of_test_rows} share their group in {column.name!r} with training rows"
        )
    if faults and not allowed:
        raise InputError(
            f"In the split, {', and '.join(faults.values())}, so a readout can score by "
            "recognising them. Mend the split. To score them anyway, as a benchmark's own figure "
            "may need, give --allow-overlap."
        )
    return [
        Notice(code, "split.seen_accuracy", f"{fault}, so a readout can score by recognising them.")
        for code, fault in faults.items()
    ]
