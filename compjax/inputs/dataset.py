"""The one path from a user's embeddings and labels to checked arrays."""

import hashlib
import json
import os
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from compjax.arrays import row_codes
from compjax.concepts.grid import Concept, Grid
from compjax.inputs import leaks
from compjax.inputs.columns import MISSING, Column
from compjax.inputs.copies import Copies, LayersCopies, find_copies
from compjax.inputs.embedded import Sources
from compjax.inputs.embeddings_file import Texts
from compjax.inputs.finite_rows import take_rows
from compjax.inputs.formats.reading import out_of_memory
from compjax.inputs.formats.table import Table
from compjax.inputs.label_columns import LabelColumns
from compjax.inputs.label_options import LabelOptions
from compjax.inputs.labels import Labels, interpret
from compjax.inputs.parts import parts_of
from compjax.inputs.scenes import first_of_scene
from compjax.inputs.sources import open_sources
from compjax.limits import MAX_DOMAINS, MAX_TOTAL_VALUES, MAX_VALUES, check_limit
from compjax.messages import InputError, Notice
from compjax.numerics.features import UsedColumns
from compjax.packing import checksum
from compjax.settings import Settings

NAMES_THE_ROWS = "it names the rows"
"""Why the column of ids is left out."""


@dataclass(frozen=True, eq=False)
class Dataset:
    """Finite embeddings, and the labels of their rows."""

    embeddings: np.ndarray
    columns: UsedColumns | None
    """Which of a sparse matrix's columns `embeddings` has. The others are all zero."""
    targets: Grid
    """Of the concepts that are fitted and reported."""
    grid: Grid
    """Of all concepts, which define the cells. Without `--target`, the two are one."""
    parts: np.ndarray | None
    """Each row's `Part` of a given split."""
    continuous: dict[str, np.ndarray]
    groups: np.ndarray | None
    """Each row's group, which no split divides. It holds all copies of its rows."""
    group_count: int
    """How many values the column of groups has, or 0 if there is none."""
    copies: Copies
    """Whether or not `groups` keeps them together."""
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
    """Whatever JSON the embeddings file holds under this name."""
    notices: list[Notice]
    unused: dict[str, str] = field(default_factory=dict)
    """A message for each option that was given, and that has nothing to act on in this input."""

    @property
    def dim(self) -> int:
        """The width of the embeddings as the user gave them."""
        return self.embeddings.shape[1] if self.columns is None else self.columns.width

    def checksum(self) -> str:
        """Hash the embeddings."""
        if self.columns is None:
            return checksum(self.embeddings)
        places = [self.columns.width, self.columns.positions.tolist()]
        return hashlib.sha256(json.dumps([checksum(self.embeddings), places]).encode()).hexdigest()

    def fingerprint(self) -> str:
        """Hash the rows and labels. Two encoders of the same pictures give the same hash."""
        named = [(concept.name, concept.values) for concept in self.targets.concepts]
        digest = hashlib.sha256(json.dumps([named, self.row_ids.astype(str).tolist()]).encode())

        def add(codes: np.ndarray | None, prefix: bytes = b"") -> None:
            if codes is not None:
                digest.update(prefix + codes.astype("<i4").tobytes())

        add(self.targets.labels)
        add(self.groups)
        add(self.domain.codes if self.domain else None)
        add(self.parts, b"+")
        add(None if self.grid is self.targets else self.grid.labels, b"+")
        for name, factor in self.continuous.items():
            digest.update(json.dumps(name).encode() + factor.astype("<f8").tobytes())
        return digest.hexdigest()


def read_dataset(
    embeddings: object,
    labels: object,
    settings: Settings,
    layers_copies: LayersCopies | None = None,
) -> Dataset:
    """Read embeddings and labels, each a file or data in memory, and check them.

    With `layers_copies`, they are one layer of several, and copies are what all layers agree on.
    """
    try:
        return _dataset_of(open_sources(embeddings, labels, settings), settings, layers_copies)
    except MemoryError:
        given = (embeddings, labels)
        files = [str(each) for each in given if isinstance(each, str | os.PathLike)]
        raise out_of_memory(" and ".join(files) or "the input") from None


def _dataset_of(
    sources: Sources, settings: Settings, layers_copies: LayersCopies | None
) -> Dataset:
    declared = sources.declared
    input_rows = len(sources.embeddings)
    table = sources.table or Table(pd.DataFrame(index=np.arange(input_rows)), sources.source)
    columns = LabelColumns(table, declared=declared, missing=settings.missing)
    labels = interpret(
        columns,
        LabelOptions.of(settings),
        labelled=sources.labelled,
        set_aside={sources.id_column: NAMES_THE_ROWS} if sources.id_column else None,
    ).without_constants()
    _check_sizes(labels)

    rows = labels.rows
    grid = _grid(labels.concepts, len(rows))
    all_are_targets = len(labels.targets) == len(labels.concepts)
    unused = dict(sources.unused)
    if settings.min_cell_rows > 1 and "min_cell_rows" not in labels.dropped:
        unused["min_cell_rows"] = (
            f"--min-cell-rows needs concepts, and {table.source} has only continuous labels. "
            "Leave it out."
        )
    parts = parts_of(labels.split) if labels.split else None
    group = leaks.group_column(columns, labels, may_find=not settings.group)
    texts = {
        concept.name: _texts_of(concept, rows, sources)
        for concept in labels.targets
        if concept.name in declared.texts
    }

    # Late, because it reads every number: a fault in the labels is reported without that wait.
    embeddings = take_rows(sources, rows, settings.token_pool)
    copies = _copies(embeddings, grid, labels, layers_copies)
    merged = copies if copies.stand_out and settings.copies == "merge" else None
    groups = leaks.joined_groups(group, merged)
    leak_notices = [*(group.notices if group else ()), *leaks.copies_notices(merged, group, groups)]
    if parts is not None:
        leak_notices += leaks.check_overlap(parts, group, merged, allowed=settings.allow_overlap)
    group_name = group.name if group else None
    left_out = {name: why for name, why in labels.left_out.items() if name != group_name}
    return Dataset(
        embeddings=embeddings,
        columns=sources.columns,
        targets=grid if all_are_targets else _grid(labels.targets, len(rows)),
        grid=grid,
        parts=parts,
        continuous={factor.name: factor.numbers[factor.codes] for factor in labels.continuous},
        groups=groups,
        group_count=group.count if group else 0,
        copies=copies,
        domain=labels.domain,
        texts=texts,
        logit_scale=declared.logit_scale,
        row_ids=_row_ids(sources, labels, group, merged),
        given_ids=_given_ids(sources, columns, rows),
        rows=rows,
        input_rows=input_rows,
        dropped=labels.dropped,
        left_out=left_out | sources.left_out,
        source=sources.source,
        provenance=declared.provenance,
        notices=[*sources.notices, *labels.notices, *leak_notices],
        unused=unused,
    )


def _check_sizes(labels: Labels) -> None:
    """Refuse more values than an analysis can hold, and fewer groups than it needs."""
    for concept in labels.concepts:
        what = f"Values of {concept.name!r}"
        check_limit(len(concept.values), MAX_VALUES, what, "Leave it out with --concepts.")
    total = sum(len(concept.values) for concept in labels.concepts)
    check_limit(total, MAX_TOTAL_VALUES, "Values of all concepts", "Pick some with --concepts.")
    if labels.domain:
        what = f"Domains in {labels.domain.name!r}"
        check_limit(len(labels.domain.values), MAX_DOMAINS, what, "Pick some with --where.")
    if labels.group and len(labels.group.values) < 2:
        raise InputError(f"{labels.group.name!r} has one group, so none is left to score on.")


def _grid(columns: list[Column], rows: int) -> Grid:
    concepts = [Concept(column.name, tuple(column.values), column.ordered) for column in columns]
    codes = np.array([column.codes for column in columns], int).reshape(-1, rows).T
    return Grid.from_labels(concepts, codes)


def _copies(
    embeddings: np.ndarray, grid: Grid, labels: Labels, layers_copies: LayersCopies | None
) -> Copies:
    cells = grid.row_cells
    row_labels = cells
    if not labels.concepts:
        row_labels = row_codes(np.column_stack([factor.codes for factor in labels.continuous]))
    elif labels.domain:
        # Noise-free data may still differ from one domain to the next.
        cells = cells.astype(int) * len(labels.domain.values) + labels.domain.codes
    copies = find_copies(embeddings, row_labels, cells)
    if copies.count and layers_copies is not None:
        return layers_copies().get(copies.labels, copies)
    return copies


def _row_ids(
    sources: Sources, labels: Labels, group: leaks.GroupColumn | None, copies: Copies | None
) -> np.ndarray:
    if sources.declared.row_ids is not None:
        return sources.declared.row_ids[labels.rows]
    # Subjects say which rows belong together, and a guess at the scenes would only chain them.
    if labels.domain is None or (group is not None and group.is_subject):
        return labels.rows
    originals = np.arange(len(labels.rows)) if copies is None else copies.originals
    factors = [*labels.concepts, *labels.continuous]
    return labels.rows[first_of_scene(factors, labels.domain, originals)]


def _given_ids(sources: Sources, columns: LabelColumns, rows: np.ndarray) -> np.ndarray:
    if sources.declared.row_ids is not None:
        return sources.declared.row_ids[rows]
    if sources.id_column is None or sources.id_column not in columns.table.frame:
        return rows
    codes = columns.column(sources.id_column).codes[rows]
    # A row without an id gets one that no other row has.
    return np.where(codes == MISSING, -1 - rows, codes)


def _texts_of(concept: Column, rows: np.ndarray, sources: Sources) -> Texts:
    """A concept's zero-shot readout in the order of its values, which may not be the file's."""
    texts = sources.declared.texts[concept.name]
    text_width = texts.vectors.shape[1]
    width = sources.embeddings.shape[-1]
    if text_width != width:
        raise InputError(
            f"'text_{concept.name}' in {sources.source} is {text_width:,} wide, and the "
            f"embeddings {width:,}. Both must come from one model's space."
        )
    _, first_row_of_value = np.unique(concept.codes, return_index=True)
    stored_codes = texts.codes[rows[first_row_of_value]]
    prompts = None if texts.prompts is None else [texts.prompts[code] for code in stored_codes]
    return Texts(texts.vectors[stored_codes], prompts, concept.codes)
