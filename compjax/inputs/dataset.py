"""The one path from a user's embeddings and labels to checked arrays."""

import hashlib
import json
import os
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from compjax.concepts.grid import Concept, Grid
from compjax.inputs.columns import MISSING, Column, likely_markers
from compjax.inputs.embeddings_file import Texts
from compjax.inputs.finite_rows import take_rows
from compjax.inputs.formats.reading import out_of_memory
from compjax.inputs.formats.tables import Table
from compjax.inputs.inference import refuse_nested
from compjax.inputs.parts import parts_of
from compjax.inputs.scenes import first_of_scene
from compjax.inputs.selection import Selection
from compjax.inputs.sources import Sources, open_sources
from compjax.inputs.uses import Labels, Uses
from compjax.limits import MAX_DOMAINS, MAX_TOTAL_VALUES, MAX_VALUES, check_limit
from compjax.messages import InputError, Notice, listing
from compjax.settings import Settings


@dataclass(frozen=True, eq=False)
class Dataset:
    embeddings: np.ndarray
    targets: Grid
    """Of the concepts that are fitted and reported."""
    grid: Grid
    """Of all concepts, which define the cells. Without `--target`, the two are one."""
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
        named = [(concept.name, concept.values) for concept in self.targets.concepts]
        digest = hashlib.sha256(json.dumps([named, self.row_ids.astype(str).tolist()]).encode())
        domains = self.domain.codes if self.domain else None
        for codes in (self.targets.labels, self.groups, domains):
            digest.update(b"" if codes is None else codes.astype("<i4").tobytes())
        for codes in (self.parts, None if self.grid is self.targets else self.grid.labels):
            digest.update(b"" if codes is None else b"+" + codes.astype("<i4").tobytes())
        for name, factor in self.continuous.items():
            digest.update(json.dumps(name).encode() + factor.astype("<f8").tobytes())
        return digest.hexdigest()


def read_dataset(embeddings: Any, labels: Any, settings: Settings) -> Dataset:
    try:
        return _interpret(open_sources(embeddings, labels, settings), settings)
    except MemoryError:
        files = [
            str(given) for given in (embeddings, labels) if isinstance(given, str | os.PathLike)
        ]
        raise out_of_memory(" and ".join(files) or "the input") from None


def _interpret(sources: Sources, settings: Settings) -> Dataset:
    declared, selection = sources.declared, Selection(len(sources.embeddings))
    table = sources.table or Table(pd.DataFrame(index=selection.rows), sources.source)
    labels = Labels(table, declared, settings.missing)
    if sources.labelled is not None:
        selection.only_labelled(sources.labelled)
    for condition in settings.where:
        selection.where(condition, labels.column)
    uses = Uses(labels, settings, selection.rows, sources.id_column)
    others = filter(None, [uses.group, uses.domain, uses.split])
    used = [labels.column(name) for name in (*uses.concepts, *uses.continuous, *others)]
    selection.complete(used, drop=settings.drop_missing, place=table.place)
    selection.thin(used[: len(uses.concepts)], settings)

    rows = selection.rows
    columns = {column.name: column.take(rows) for column in used}
    concepts = _concepts([columns[name] for name in uses.concepts], uses)
    if settings.concepts is None and sources.table is not None:
        refuse_nested(concepts, table.source)
    factors = uses.varying([columns[name] for name in uses.continuous])
    uses.require([*concepts, *factors])
    domain = _domain(columns[uses.domain], uses) if uses.domain else None
    notices = [*sources.notices, *uses.notices, *(n for column in used for n in column.notices)]
    categorical = [column for name, column in columns.items() if name not in uses.continuous]
    notices += [notice for column in categorical for notice in _marker_notices(column)]
    if declared.row_ids is not None:
        row_ids = given_ids = declared.row_ids[rows]
    else:
        row_ids = rows[first_of_scene([*concepts, *factors], domain)] if domain else rows
        given_ids = rows
        if sources.id_column in table.frame:
            codes = labels.column(str(sources.id_column)).codes[rows]
            given_ids = np.where(codes == MISSING, -1 - rows, codes)
    whole = _grid(concepts, len(rows))
    concepts = _targets(concepts, uses) if uses.targets else concepts
    return Dataset(
        embeddings=take_rows(sources, rows, settings.token_pool),
        targets=whole if len(concepts) == len(whole.sizes) else _grid(concepts, len(rows)),
        grid=whole,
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


def _targets(concepts: list[Column], uses: Uses) -> list[Column]:
    for name in set(uses.targets) - {column.name for column in concepts}:
        raise InputError(f"The target {name!r} is no concept: {uses.left_out[name]}.")
    return [column for column in concepts if column.name in uses.targets]


def _marker_notices(column: Column) -> list[Notice]:
    if not (markers := likely_markers(column)):
        return []
    rows = np.isin(column.values, markers)[column.codes].sum()
    message = (
        f"In {column.name!r}, {listing(map(repr, markers))} counts as a value, in {rows:,} rows. "
        f"If it marks a missing label, give --missing={','.join(markers)!r} and --drop-missing."
    )
    return [Notice("missing_marker", None, message)]


def _concepts(columns: list[Column], uses: Uses) -> list[Column]:
    for column in columns:
        what = f"Values of {column.name!r}"
        check_limit(len(column.values), MAX_VALUES, what, "Leave it out with --concepts.")
    varying = uses.varying(columns)
    total = sum(len(column.values) for column in varying)
    check_limit(total, MAX_TOTAL_VALUES, "Values of all concepts", "Pick some with --concepts.")
    return varying


def _domain(column: Column, uses: Uses) -> Column | None:
    what = f"Domains in {column.name!r}"
    check_limit(len(column.values), MAX_DOMAINS, what, "Pick some with --where.")
    return column if uses.varying([column]) else None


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
