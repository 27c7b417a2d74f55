"""The one path from a user's embeddings and labels to checked arrays."""

import hashlib
import json
import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from compjax import limits
from compjax.concepts.grid import Concept, Grid
from compjax.io import table_embeddings
from compjax.io.columns import (
    MISSING,
    Column,
    holds_lists,
    likely_markers,
    read_column,
    resolve_name,
    without_markers,
)
from compjax.io.embeddings_file import Texts
from compjax.io.finite_rows import take_rows
from compjax.io.formats import out_of_memory
from compjax.io.inference import Verdict, judge_all, refuse_nested
from compjax.io.parts import parts_of
from compjax.io.scenes import first_of_scene
from compjax.io.selection import Selection
from compjax.io.sources import Sources, open_sources
from compjax.messages import InputError, Notice, listing
from compjax.settings import Settings

# Fewer numbered columns than this are likelier to be factors, such as z1 to z6.
_FEWEST_EMBEDDING_COLUMNS = 16


@dataclass(frozen=True, eq=False)
class Dataset:
    embeddings: np.ndarray
    grid: Grid
    """Of the concepts that are fitted and reported."""
    whole: Grid
    """Of all concepts, which define the cells. Without targets it is `grid` itself."""
    parts: np.ndarray | None
    """Each row's `Part` of a given split."""
    continuous: dict[str, np.ndarray]
    groups: np.ndarray | None
    domain: Column | None
    texts: dict[str, Texts]
    """For some concepts, a zero-shot readout with a row for each value."""
    logit_scale: float | None
    row_ids: np.ndarray
    """One scene's rows in several domains share theirs."""
    given_ids: np.ndarray
    """The user's own ids, or else positions. Unlike `row_ids`, they hold no guess."""
    rows: np.ndarray
    """The positions of the kept rows in the input."""
    input_rows: int
    dropped: dict[str, int]
    left_out: dict[str, str]
    """Why each unused column is unused."""
    source: str
    provenance: Any
    notices: list[Notice]

    def fingerprint(self) -> str:
        """Of rows and labels, not embeddings: two encoders of the same pictures share it."""
        named = [(concept.name, concept.values) for concept in self.grid.concepts]
        digest = hashlib.sha256(json.dumps([named, self.row_ids.astype(str).tolist()]).encode())
        domains = self.domain.codes if self.domain else None
        for codes in (self.grid.labels, self.groups, domains):
            digest.update(b"" if codes is None else codes.astype("<i4").tobytes())
        for codes in (self.parts, None if self.whole is self.grid else self.whole.labels):
            digest.update(b"" if codes is None else b"+" + codes.astype("<i4").tobytes())
        for name, factor in self.continuous.items():
            digest.update(json.dumps(name).encode() + factor.astype("<f8").tobytes())
        return digest.hexdigest()


class _Labels:
    """The label columns by name, each read when it is first needed."""

    def __init__(self, sources: Sources, missing: Sequence[str]) -> None:
        self._missing = missing
        self.table, self.declared = sources.table, sources.declared
        self.source = self.table.source if self.table else sources.source
        self.tabled = [] if self.table is None else list(map(str, self.table.frame))
        self.names = list(dict.fromkeys([*self.tabled, *self.declared.columns]))
        self._read: dict[str, Column] = {}

    def resolve(self, name: str) -> str:
        return resolve_name(name, self.names, self.source)

    def column(self, name: str) -> Column:
        tabled = self.table is not None and name in self.table.frame
        name = name if tabled else self.resolve(name)
        if name not in self._read:
            if self.table is None or name not in self.table.frame:
                column = self.declared.columns[name]
            elif holds_lists(self.table.frame[name]):
                raise InputError(f"{name!r} in {self.source} holds lists, not one label a row.")
            else:
                column = read_column(self.table, name)
            self._read[name] = without_markers(column, self._missing) if self._missing else column
        return self._read[name]

    def place(self, row: int, name: str) -> str:
        if self.table is not None:
            return self.table.place(row, name)
        return f"{self.source}, row {row} (counting from 0), column {name!r}"


@dataclass(eq=False)
class _Uses:
    concepts: list[str]
    continuous: list[str]
    group: str | None
    domain: str | None
    split: str | None
    left_out: dict[str, str]
    notices: list[Notice]


def read_dataset(embeddings: Any, labels: Any, settings: Settings) -> Dataset:
    try:
        return _interpret(open_sources(embeddings, labels, settings), settings)
    except MemoryError:
        files = [
            str(given) for given in (embeddings, labels) if isinstance(given, str | os.PathLike)
        ]
        raise out_of_memory(" and ".join(files) or "the input") from None


def _interpret(sources: Sources, settings: Settings) -> Dataset:
    table = _Labels(sources, settings.missing or ())
    selection = Selection(len(sources.embeddings))
    if sources.labelled is not None:
        selection.only_labelled(sources.labelled)
    for condition in settings.where:
        selection.where(condition, table.column)
    uses = _assign_uses(table, settings, selection.rows, sources.id_column)
    others = filter(None, [uses.group, uses.domain, uses.split])
    used = [table.column(name) for name in (*uses.concepts, *uses.continuous, *others)]
    selection.complete(used, drop=settings.drop_missing, place=table.place)
    if settings.max_rows is not None:
        selection.sample(settings.max_rows, settings.seed)
    if settings.min_cell_rows > 1 and uses.concepts:
        selection.full_cells(used[: len(uses.concepts)], settings.min_cell_rows)

    rows = selection.rows
    columns = {column.name: column.take(rows) for column in used}
    concepts = _varying([columns[name] for name in uses.concepts], uses)
    if settings.concepts is None and sources.table is not None:
        refuse_nested(concepts, table.source)
    factors = _without_constants([columns[name] for name in uses.continuous], uses)
    _require_factors([*concepts, *factors], uses, table.source)
    domain = _domain(columns[uses.domain], uses) if uses.domain else None
    notices = [*sources.notices, *uses.notices, *(n for column in used for n in column.notices)]
    categorical = [column for name, column in columns.items() if name not in uses.continuous]
    notices += [notice for column in categorical for notice in _marker_notices(column)]
    declared = sources.declared
    if declared.row_ids is not None:
        row_ids = declared.row_ids[rows]
    else:
        row_ids = rows[first_of_scene([*concepts, *factors], domain)] if domain else rows
    given_ids = rows if declared.row_ids is None else row_ids
    if declared.row_ids is None and sources.id_column in table.tabled:
        codes = table.column(str(sources.id_column)).codes[rows]
        given_ids = np.where(codes == MISSING, -1 - rows, codes)
    whole = _grid(concepts, len(rows))
    if settings.target:
        concepts = _targets(concepts, [*map(table.resolve, settings.target)], uses)
    return Dataset(
        embeddings=take_rows(sources, rows, settings.token_pool),
        grid=whole if len(concepts) == len(whole.sizes) else _grid(concepts, len(rows)),
        whole=whole,
        parts=parts_of(columns[uses.split]) if uses.split else None,
        given_ids=given_ids,
        continuous={column.name: _factor(column, table.source) for column in factors},
        domain=domain,
        texts={
            column.name: _texts_of(column, declared.texts[column.name], rows, sources)
            for column in concepts
            if column.name in declared.texts
        },
        logit_scale=declared.logit_scale,
        groups=_groups(columns[uses.group]) if uses.group else None,
        row_ids=row_ids,
        rows=rows,
        input_rows=len(sources.embeddings),
        dropped=selection.dropped,
        left_out=uses.left_out,
        source=sources.source,
        provenance=declared.provenance,
        notices=notices,
    )


def _grid(concepts: list[Column], rows: int) -> Grid:
    codes = np.array([column.codes for column in concepts], int).reshape(-1, rows).T
    return Grid.from_labels([Concept(c.name, tuple(c.values), c.ordered) for c in concepts], codes)


def _targets(concepts: list[Column], names: list[str], uses: _Uses) -> list[Column]:
    for name in set(names) - {column.name for column in concepts}:
        raise InputError(f"The target {name!r} is no concept: {uses.left_out[name]}.")
    return [column for column in concepts if column.name in names]


def _assign_uses(
    table: _Labels, settings: Settings, rows: np.ndarray, id_column: str | None
) -> _Uses:
    declared = table.declared
    concepts = [table.resolve(name) for name in settings.concepts or ()]
    continuous = [table.resolve(name) for name in settings.continuous or ()]
    group = table.resolve(settings.group) if settings.group else declared.group
    domain = table.resolve(settings.domain) if settings.domain else declared.domain
    split = table.resolve(settings.split) if settings.split else None
    targets = [
        n for n in dict.fromkeys(map(table.resolve, settings.target or ())) if n not in concepts
    ]
    if not settings.domain and domain in (*concepts, *targets, *continuous, group, split):
        domain = None
    named = [*concepts, *targets, *continuous, *filter(None, [group, domain, split])]
    if twice := [name for name in named if named.count(name) > 1]:
        raise InputError(
            f"{twice[0]!r} can be only one of a concept, a continuous factor, the group, the "
            "domain and the split."
        )
    uses = _Uses(concepts, continuous, group, domain, split, {}, [])
    vectors = _vector_columns(table) if settings.concepts is None else {}
    unclaimed = [name for name in table.tabled if settings.concepts is None and name not in named]
    unclaimed = [name for name in unclaimed if name not in vectors and name != id_column]
    verdicts = judge_all(
        [table.column(name).take(rows) for name in unclaimed],
        max(len(table.column(domain).take(rows).values), 1) if domain else 1,
    )
    for name in table.names:
        if name in targets:
            concepts.append(name)
        if name in named:
            continue
        if name in declared.continuous and settings.continuous is None:
            continuous.append(name)
        elif name == id_column:
            uses.left_out[name] = "it names the rows"
        elif settings.concepts is not None:
            uses.left_out[name] = "not named in --concepts"
        elif name in declared.concepts:
            concepts.append(name)
        elif name in verdicts:
            _follow(verdicts[name], name, uses, settings)
        else:
            uses.left_out[name] = vectors.get(name, "the file does not list it as a concept")
    limits.check_limit(len(concepts), limits.MAX_CONCEPTS, "Concepts", "Pick some with --concepts.")
    _require_factors([*concepts, *continuous], uses, table.source)
    return uses


def _vector_columns(table: _Labels) -> dict[str, str]:
    if table.table is None:
        return {}
    reasons = {n: "it holds lists" for n in table.tabled if holds_lists(table.table.frame[n])}
    for names in table_embeddings.embedding_candidates(table.table).values():
        many = len(names) >= _FEWEST_EMBEDDING_COLUMNS
        if many and table_embeddings.looks_measured(table.table, names):
            reasons |= dict.fromkeys(names, "it is part of other embeddings")
    return reasons


def _follow(verdict: Verdict, name: str, uses: _Uses, settings: Settings) -> None:
    if verdict.kind == "concept":
        uses.concepts.append(name)
    elif verdict.kind == "continuous" and settings.continuous is None:
        uses.continuous.append(name)
        message = f"{name!r} is taken as a continuous factor, not a concept: {verdict.reason}."
        uses.notices.append(Notice("continuous_column", None, message))
    else:
        uses.left_out[name] = verdict.reason


def _marker_notices(column: Column) -> list[Notice]:
    if not (markers := likely_markers(column)):
        return []
    rows = np.isin(column.values, markers)[column.codes].sum()
    message = (
        f"In {column.name!r}, {listing(map(repr, markers))} counts as a value, in {rows:,} rows. "
        f"If it marks a missing label, give --missing={','.join(markers)!r} and --drop-missing."
    )
    return [Notice("missing_marker", None, message)]


def _varying(columns: list[Column], uses: _Uses) -> list[Column]:
    for column in columns:
        what = f"Values of {column.name!r}"
        limits.check_limit(
            len(column.values), limits.MAX_VALUES, what, "Leave it out with --concepts."
        )
    varying = _without_constants(columns, uses)
    total = sum(len(column.values) for column in varying)
    limits.check_limit(
        total, limits.MAX_TOTAL_VALUES, "Values of all concepts", "Pick some with --concepts."
    )
    return varying


def _without_constants(columns: list[Column], uses: _Uses) -> list[Column]:
    for column in columns:
        if len(column.values) == 1:
            uses.left_out[column.name] = "it has one value"
            message = f"{column.name!r} is left out: its only value is {listing(column.values)!r}."
            uses.notices.append(Notice("one_value", None, message))
    return [column for column in columns if len(column.values) > 1]


def _domain(column: Column, uses: _Uses) -> Column | None:
    what = f"Domains in {column.name!r}"
    limits.check_limit(len(column.values), limits.MAX_DOMAINS, what, "Pick some with --where.")
    return column if _without_constants([column], uses) else None


def _texts_of(column: Column, texts: Texts, rows: np.ndarray, sources: Sources) -> Texts:
    """In the order of the concept's values, which may differ from the file's."""
    if texts.vectors.shape[1] != sources.embeddings.shape[-1]:
        raise InputError(
            f"'text_{column.name}' in {sources.source} is {texts.vectors.shape[1]:,} wide, and the "
            f"embeddings {sources.embeddings.shape[-1]:,}. Both must come from one model's space."
        )
    stored = texts.codes[rows[np.unique(column.codes, return_index=True)[1]]]
    prompts = texts.prompts and [texts.prompts[code] for code in stored]
    return Texts(texts.vectors[stored], prompts, column.codes)


def _require_factors(factors: list[Any], uses: _Uses, source: str) -> None:
    if not factors:
        reasons = [f"{name!r}: {reason}" for name, reason in uses.left_out.items()]
        raise InputError(
            f"No column of {source} is a concept ({listing(reasons) or 'it has no others'}). "
            "A concept has a few values that repeat. Name them with --concepts, or give --labels."
        )


def _factor(column: Column, source: str) -> np.ndarray:
    if not np.isfinite(column.numbers).all():
        texts = listing(column.values[~np.isfinite(column.numbers)])
        raise InputError(
            f"{column.name!r} in {source} is continuous, but holds: {texts}. Mend those, or name "
            "them with --missing."
        )
    return np.asarray(column.numbers[column.codes])


def _groups(column: Column) -> np.ndarray:
    if len(column.values) < 2:
        raise InputError(f"{column.name!r} has one group, so none is left to score on.")
    return column.codes
