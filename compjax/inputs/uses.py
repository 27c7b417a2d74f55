"""The use of each label column: named by the user, declared by the file, or inferred."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

import numpy as np

from compjax.inputs import table_embeddings
from compjax.inputs.columns import holds_lists
from compjax.inputs.formats.header import FEWEST_EMBEDDING_COLUMNS
from compjax.inputs.formats.table import Table
from compjax.inputs.inference import Verdict, judge_all
from compjax.inputs.label_columns import LabelColumns
from compjax.inputs.label_options import NO_GROUP, LabelOptions
from compjax.limits import MAX_CONCEPTS, check_limit
from compjax.messages import InputError, Notice


@dataclass(kw_only=True)
class Uses:
    """The names of the columns of each use."""

    concepts: list[str]
    continuous: list[str]
    group: str | None
    domain: str | None
    split: str | None
    left_out: dict[str, str] = field(default_factory=dict)
    """Why each other column has no use."""
    notices: list[Notice] = field(default_factory=list)

    def names(self) -> list[str]:
        """Every column that has a use."""
        single = [name for name in (self.group, self.domain, self.split) if name]
        return [*self.concepts, *self.continuous, *single]


def decide_uses(
    columns: LabelColumns,
    options: LabelOptions,
    rows: np.ndarray,
    set_aside: Mapping[str, str],
    also_concepts: Collection[str],
) -> Uses:
    """Give each column a use, or a reason to have none. Only these `rows` are looked at.

    Args:
        set_aside: Columns that are no labels unless the user names them, each with its reason.
        also_concepts: Columns that are concepts whatever they hold. Unlike those of `--concepts`,
            they keep their place in the table, and the other columns are still judged.
    """
    uses = _named_uses(columns, options, also_concepts)
    named = {*uses.names(), *also_concepts}
    declared = columns.declared
    verdicts: dict[str, Verdict] = {}
    if options.concepts is None:
        verdicts = _judge_table(columns, rows, {*named, *set_aside}, uses.domain)

    for name in columns.names:
        if name in also_concepts and name not in uses.concepts:
            uses.concepts.append(name)
        elif name in named:
            continue
        elif name in declared.continuous and options.continuous is None:
            uses.continuous.append(name)
        elif name in set_aside:
            uses.left_out[name] = set_aside[name]
        elif options.concepts is not None:
            uses.left_out[name] = "not named in --concepts"
        elif name in declared.concepts:
            uses.concepts.append(name)
        elif name in verdicts:
            _follow_verdict(uses, name, verdicts[name], options)
        else:
            uses.left_out[name] = "the file does not list it as a concept"
    check_limit(len(uses.concepts), MAX_CONCEPTS, "Concepts", "Pick some with --concepts.")
    return uses


def _named_uses(
    columns: LabelColumns, options: LabelOptions, also_concepts: Collection[str]
) -> Uses:
    """The uses that the user gave, with the file's own group and domain where they gave none."""
    resolve = columns.resolve
    uses = Uses(
        concepts=[resolve(name) for name in options.concepts or ()],
        continuous=[resolve(name) for name in options.continuous or ()],
        group=_named_group(columns, options.group),
        domain=resolve(options.domain) if options.domain else None,
        split=resolve(options.split) if options.split else None,
    )
    claims = uses.names() + [name for name in also_concepts if name not in uses.concepts]
    for name in claims:
        if claims.count(name) > 1:
            raise InputError(
                f"{name!r} can be only one of a concept, a continuous label, the group, the "
                "domain and the split."
            )
    if uses.domain is None and columns.declared.domain not in claims:
        uses.domain = columns.declared.domain
    return uses


def _named_group(columns: LabelColumns, given: str | None) -> str | None:
    if not given:
        return columns.declared.group
    if given == NO_GROUP and given not in columns.names:
        return None
    return columns.resolve(given)


def _judge_table(
    columns: LabelColumns, rows: np.ndarray, passed_over: set[str], domain: str | None
) -> dict[str, Verdict]:
    """A verdict on each of the table's columns, but for those that are passed over."""
    verdicts = _vector_columns(columns.table)
    judged = [
        columns.column(name).take(rows)
        for name in columns.table.frame.columns
        if name not in passed_over and name not in verdicts
    ]
    domains = len(columns.column(domain).take(rows).values) if domain else 1
    return verdicts | judge_all(judged, max(domains, 1))


def _vector_columns(table: Table) -> dict[str, Verdict]:
    """The columns that hold lists, or that together hold embeddings."""
    verdicts = {
        name: Verdict("other", "it holds lists")
        for name in table.frame.columns
        if holds_lists(table.frame[name])
    }
    for names in table_embeddings.embedding_candidates(table).values():
        many = len(names) >= FEWEST_EMBEDDING_COLUMNS
        if many and table_embeddings.looks_measured(table, names):
            verdicts |= dict.fromkeys(names, Verdict("other", "it is part of other embeddings"))
    return verdicts


def _follow_verdict(uses: Uses, name: str, verdict: Verdict, options: LabelOptions) -> None:
    if verdict.kind == "concept":
        uses.concepts.append(name)
    elif verdict.kind == "continuous" and options.continuous is None:
        uses.continuous.append(name)
        message = f"{name!r} is taken as a continuous label, not a concept: {verdict.reason}."
        uses.notices.append(Notice("continuous_column", None, message))
    elif verdict.kind == "spoilt" and options.continuous is None and not options.keeps_markers:
        # The check of the values refuses it, along with the markers in other columns.
        uses.continuous.append(name)
    else:
        uses.left_out[name] = verdict.reason
