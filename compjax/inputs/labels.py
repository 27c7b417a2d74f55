"""The one interpreter of label columns, for `analyze`, `embed` and `plan`."""

import logging
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from compjax.inputs import markers, overlaps
from compjax.inputs.columns import Column
from compjax.inputs.label_columns import LabelColumns
from compjax.inputs.label_options import LabelOptions
from compjax.inputs.selection import Selection
from compjax.inputs.subjects import without_subjects
from compjax.inputs.uses import Uses, decide_uses
from compjax.messages import InputError, Notice, listing

log = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False, kw_only=True)
class Labels:
    """What the label columns mean. Each column holds the kept rows alone, and has no gaps."""

    source: str
    rows: np.ndarray
    """The positions of the kept rows."""
    dropped: dict[str, int]
    """How many rows each option dropped."""
    concepts: list[Column]
    target_names: list[str]
    """The concepts that `--target` names."""
    continuous: list[Column]
    group: Column | None
    domain: Column | None
    split: Column | None
    left_out: dict[str, str]
    """Why each other column has no use."""
    use_notices: list[Notice]
    value_notices: list[Notice]

    @property
    def targets(self) -> list[Column]:
        """The concepts that are fitted and reported: all of them, without `--target`."""
        if not self.target_names:
            return self.concepts
        return [column for column in self.concepts if column.name in self.target_names]

    @property
    def notices(self) -> list[Notice]:
        return [*self.use_notices, *self.value_notices]

    def without_constants(self, spared: Collection[str] = ()) -> Self:
        """Leave out each concept, factor and domain that has one value, unless it is spared."""
        candidates = [*self.concepts, *self.continuous, *([self.domain] if self.domain else [])]
        constant = [c for c in candidates if len(c.values) == 1 and c.name not in spared]
        notices = []
        for column in constant:
            if column.name in self.target_names:
                raise InputError(f"The target {column.name!r} is no concept: it has one value.")
            message = f"{column.name!r} is left out: its only value is {listing(column.values)!r}."
            notices.append(Notice("one_value", None, message))
        varying = replace(
            self,
            concepts=[column for column in self.concepts if column not in constant],
            continuous=[column for column in self.continuous if column not in constant],
            domain=None if self.domain in constant else self.domain,
            left_out=self.left_out | {column.name: "it has one value" for column in constant},
            use_notices=self.use_notices + notices,
        )
        if not varying.concepts and not varying.continuous:
            raise _no_concept(self.source, varying.left_out)
        return varying


def interpret(
    columns: LabelColumns,
    options: LabelOptions,
    *,
    labelled: np.ndarray | None = None,
    set_aside: Mapping[str, str] | None = None,
    known_concepts: Collection[str] = (),
) -> Labels:
    """Pick the rows, give each column its use, and refuse labels that cannot serve.

    Args:
        labelled: A mask of the rows that have labels, if some have none.
        set_aside: Columns that are no labels unless the user names them, each with its reason.
        known_concepts: Columns that are concepts whatever the rows at hand suggest.
    """
    table = columns.table
    selection = Selection(len(table.frame))
    if labelled is not None:
        selection.only_labelled(labelled)
    for condition in options.where:
        selection.where(condition, columns.column)

    target_names = list(dict.fromkeys(map(columns.resolve, options.target or ())))
    known = [columns.resolve(name) for name in known_concepts]
    also_concepts = list(dict.fromkeys([*target_names, *known]))
    uses = decide_uses(columns, options, selection.rows, set_aside or {}, also_concepts)
    if options.concepts is None:
        staying = [*also_concepts, *columns.declared.concepts]
        uses = overlaps.without_aliases(uses, columns, selection.rows, staying)
    uses = without_subjects(uses, columns, options, selection.rows, also_concepts)
    if not uses.concepts and not uses.continuous:
        raise _no_concept(table.source, uses.left_out)

    used = [columns.column(name) for name in uses.names()]
    selection.complete(used, drop=options.drop_missing, place=table.place)
    # Before any sample is drawn, so that the seed does not decide whether labels are refused.
    marker_notices = _check_values(columns, uses, options, selection.rows)
    if options.max_rows is not None:
        selection.sample(options.max_rows, options.seed)
    if options.min_cell_rows > 1 and uses.concepts:
        selection.large_cells([*map(columns.column, uses.concepts)], options.min_cell_rows)
    kept = {column.name: column.take(selection.rows) for column in used}

    if options.concepts is None:
        unnamed = [name for name in uses.concepts if name not in known]
        _check_grid(columns, [kept[name] for name in unnamed], target_names)
    for name in uses.continuous:
        _refuse_text(kept[name], table.source)

    read = dict.fromkeys([*used, *selection.compared])
    return Labels(
        source=table.source,
        rows=selection.rows,
        dropped=selection.dropped,
        concepts=[kept[name] for name in uses.concepts],
        target_names=target_names,
        continuous=[kept[name] for name in uses.continuous],
        group=kept[uses.group] if uses.group else None,
        domain=kept[uses.domain] if uses.domain else None,
        split=kept[uses.split] if uses.split else None,
        left_out=uses.left_out,
        use_notices=uses.notices,
        value_notices=[*(notice for column in read for notice in column.notices), *marker_notices],
    )


def log_reading(left_out: Mapping[str, str], notices: Iterable[Notice]) -> None:
    """Say how the labels were read, for a command that has no results to record it in."""
    for reason in dict.fromkeys(left_out.values()):
        names = (repr(name) for name, why in left_out.items() if why == reason)
        log.info("Left out %s: %s.", listing(names), reason)
    for notice in notices:
        log.warning("%s", notice.message)


def _no_concept(source: str, left_out: Mapping[str, str]) -> InputError:
    reasons = listing(f"{name!r}: {reason}" for name, reason in left_out.items())
    return InputError(
        f"No column of {source} is a concept ({reasons or 'it has no others'}). A concept has a "
        "few values that repeat. Name them with --concepts, or give --labels."
    )


def _refuse_text(factor: Column, source: str) -> None:
    finite = np.isfinite(factor.numbers)
    if not finite.all():
        raise InputError(
            f"{factor.name!r} in {source} is no continuous label: it holds "
            f"{listing(factor.values[~finite])}. Mend those or name them with --missing, or name "
            "the column in --concepts."
        )


def _check_values(
    columns: LabelColumns, uses: Uses, options: LabelOptions, rows: np.ndarray
) -> list[Notice]:
    """Refuse labels that may be no values, until `--missing` says what they are."""
    if options.keeps_markers:
        return []
    source = columns.table.source
    notices = []
    doubts: dict[Column, list[str]] = {}
    for name in [*uses.concepts, *([uses.domain] if uses.domain else [])]:
        column = columns.column(name).take(rows)
        if columns.was_embedded(name):
            notices += markers.marker_notices(column)
        else:
            markers.refuse_slips(column, options.missing, source)
            doubts[column] = markers.doubtful_values(column)
    if uses.group:
        # Groups are only told apart, so their names may mix words and numbers.
        group = columns.column(uses.group).take(rows)
        doubts[group] = markers.likely_markers(group)
    for name in uses.continuous:
        if options.continuous is None and name not in columns.declared.continuous:
            factor = columns.column(name).take(rows)
            doubts[factor] = list(factor.values[np.isnan(factor.numbers)])
    markers.refuse_markers(doubts, options.missing, source)
    return notices


def _check_grid(columns: LabelColumns, concepts: list[Column], targets: Collection[str]) -> None:
    """Refuse columns that were taken for concepts, and that do not vary as concepts do."""
    table = columns.table
    judged = [c for c in concepts if c.name not in targets and not columns.was_embedded(c.name)]
    overlaps.refuse_one_hot(judged, table.source)
    declared_alone = table.frame.columns.empty
    if not declared_alone:
        overlaps.refuse_lists(judged, table.source)
        overlaps.refuse_nested(concepts, table.source)
