"""The one path from a user's embeddings and labels to checked arrays."""

import hashlib
import json
from dataclasses import dataclass
from typing import Any

import numpy as np

from compjax import limits
from compjax.concepts.grid import Concept, Grid
from compjax.io import table_embeddings
from compjax.io.columns import Column, holds_lists, read_column
from compjax.io.inference import judge, refuse_nested
from compjax.io.selection import Selection
from compjax.io.sources import Sources, open_sources
from compjax.messages import InputError, Notice, listing, unknown
from compjax.settings import Settings

_BLOCK_NUMBERS = 2**23
# Fewer numbered columns than this are likelier to be factors, such as z1 to z6.
_FEWEST_EMBEDDING_COLUMNS = 16


@dataclass(frozen=True, eq=False)
class Dataset:
    embeddings: np.ndarray
    grid: Grid
    continuous: dict[str, np.ndarray]
    groups: np.ndarray | None
    row_ids: np.ndarray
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
        for codes in (self.grid.labels, self.groups):
            digest.update(b"" if codes is None else codes.astype("<i4").tobytes())
        return digest.hexdigest()


class _Labels:
    """The label columns by name, each read when it is first needed."""

    def __init__(self, sources: Sources) -> None:
        self.table, self.declared = sources.table, sources.declared
        self.source = self.table.source if self.table else sources.source
        self.tabled = [] if self.table is None else list(map(str, self.table.frame))
        self.names = list(dict.fromkeys([*self.tabled, *self.declared.columns]))
        self._read: dict[str, Column] = {}

    def resolve(self, name: str) -> str:
        matches = [known for known in self.names if known.casefold() == name.casefold()]
        if name in self.names or len(matches) == 1:
            return name if name in self.names else matches[0]
        raise unknown(f"column in {self.source}:", name, self.names)

    def column(self, name: str) -> Column:
        name = self.resolve(name)
        if self.table is None or name not in self.table.frame:
            return self.declared.columns[name]
        if name not in self._read:
            if holds_lists(self.table.frame[name]):
                raise InputError(f"{name!r} in {self.source} holds lists, not one label a row.")
            self._read[name] = read_column(self.table, name)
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
    left_out: dict[str, str]
    notices: list[Notice]


def read_dataset(embeddings: Any, labels: Any, settings: Settings) -> Dataset:
    sources = open_sources(embeddings, labels, settings)
    table = _Labels(sources)
    selection = Selection(len(sources.embeddings))
    for condition in settings.where:
        selection.where(condition, table.column)
    uses = _assign_uses(table, settings, selection.rows)
    used = [
        table.column(name)
        for name in (*uses.concepts, *uses.continuous, *filter(None, [uses.group]))
    ]
    selection.complete(used, drop=settings.drop_missing, place=table.place)
    if settings.max_rows is not None:
        selection.sample(settings.max_rows, settings.seed)
    if settings.min_cell_rows > 1:
        selection.full_cells(used[: len(uses.concepts)], settings.min_cell_rows)

    rows = selection.rows
    columns = {column.name: column.take(rows) for column in used}
    concepts = _varying([columns[name] for name in uses.concepts], uses, table.source)
    if settings.concepts is None and sources.table is not None:
        refuse_nested(concepts, table.source)
    notices = [*sources.notices, *uses.notices, *(n for column in used for n in column.notices)]
    row_ids = sources.declared.row_ids
    return Dataset(
        embeddings=_take_rows(sources, rows, settings.token_pool),
        grid=Grid.from_labels(
            [Concept(c.name, tuple(c.values), c.ordered) for c in concepts],
            np.stack([column.codes for column in concepts], axis=1),
        ),
        continuous={name: _factor(columns[name], table.source) for name in uses.continuous},
        groups=_groups(columns[uses.group]) if uses.group else None,
        row_ids=rows if row_ids is None else row_ids[rows],
        rows=rows,
        input_rows=len(sources.embeddings),
        dropped=selection.dropped,
        left_out=uses.left_out,
        source=sources.source,
        provenance=sources.declared.provenance,
        notices=notices,
    )


def _assign_uses(table: _Labels, settings: Settings, rows: np.ndarray) -> _Uses:
    declared = table.declared
    concepts = [table.resolve(name) for name in settings.concepts or ()]
    continuous = [table.resolve(name) for name in settings.continuous or ()]
    group = table.resolve(settings.group) if settings.group else declared.group
    named = [*concepts, *continuous, *filter(None, [group])]
    if twice := [name for name in named if named.count(name) > 1]:
        raise InputError(
            f"{twice[0]!r} can be only one of a concept, a continuous factor and the group."
        )
    uses = _Uses(concepts, continuous, group, {}, [])
    vectors = _vector_columns(table) if settings.concepts is None else {}
    for name in table.names:
        if name in named:
            continue
        if name in declared.continuous and settings.continuous is None:
            continuous.append(name)
        elif settings.concepts is not None:
            uses.left_out[name] = "it is not in --concepts"
        elif name in declared.concepts:
            concepts.append(name)
        elif name in vectors or name not in table.tabled:
            uses.left_out[name] = vectors.get(name, "the file does not list it as a concept")
        else:
            _infer_use(table.column(name).take(rows), uses, settings)
    limits.check_limit(len(concepts), limits.MAX_CONCEPTS, "Concepts", "Pick some with --concepts.")
    _require_concepts(concepts, uses, table.source)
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


def _infer_use(column: Column, uses: _Uses, settings: Settings) -> None:
    kind, reason = judge(column)
    if kind == "concept":
        uses.concepts.append(column.name)
    elif kind == "continuous" and settings.continuous is None:
        uses.continuous.append(column.name)
        message = f"{column.name!r} is taken as a continuous factor, not a concept: {reason}."
        uses.notices.append(Notice("continuous_column", None, message))
    else:
        uses.left_out[column.name] = reason


def _varying(columns: list[Column], uses: _Uses, source: str) -> list[Column]:
    for column in columns:
        what = f"Values of {column.name!r}"
        limits.check_limit(
            len(column.values), limits.MAX_VALUES, what, "Leave it out with --concepts."
        )
        if len(column.values) == 1:
            uses.left_out[column.name] = "it has one value"
            message = f"{column.name!r} is left out: its only value is {listing(column.values)!r}."
            uses.notices.append(Notice("one_value", None, message))
    varying = [column for column in columns if len(column.values) > 1]
    total = sum(len(column.values) for column in varying)
    limits.check_limit(
        total, limits.MAX_TOTAL_VALUES, "Values of all concepts", "Pick some with --concepts."
    )
    _require_concepts(varying, uses, source)
    return varying


def _require_concepts(concepts: list[Any], uses: _Uses, source: str) -> None:
    if not concepts:
        reasons = [f"{name!r}: {reason}" for name, reason in uses.left_out.items()]
        reasons += [f"{name!r}: it is continuous" for name in uses.continuous]
        raise InputError(
            f"No column of {source} is a concept ({listing(reasons) or 'it has no others'}). "
            "A concept has a few values that repeat. Name them with --concepts, or give --labels."
        )


def _factor(column: Column, source: str) -> np.ndarray:
    if not np.isfinite(column.numbers).all():
        texts = listing(column.values[~np.isfinite(column.numbers)])
        raise InputError(f"{column.name!r} in {source} is continuous, but holds: {texts}.")
    return np.asarray(column.numbers[column.codes])


def _groups(column: Column) -> np.ndarray:
    if len(column.values) < 2:
        raise InputError(f"{column.name!r} has one group, so none is left to score on.")
    return column.codes


def _take_rows(sources: Sources, rows: np.ndarray, token_pool: str | None) -> np.ndarray:
    """The kept rows as finite (rows, dim) numbers; the input itself where it is that already."""
    given = sources.embeddings
    count, dim = len(rows), given.shape[-1]
    # A copy, the features on the host and on the device, and the principal axes in float64.
    needed = 12 * count * dim + 32 * min(count, dim) * dim
    what = f"{count:,} rows of width {dim:,}"
    limits.check_memory(needed, what, "Use fewer with --max-rows.")
    if given.ndim == 3 and token_pool != "mean":
        given = given[:, _token_index(token_pool, given.shape[1])]
    as_it_is = given.ndim == 2 and count == len(given) and given.dtype.kind == "f"
    exact = np.float64 if given.dtype.itemsize > 4 or given.dtype.kind in "iu" else np.float32
    taken = given if as_it_is else np.empty((count, dim), exact)
    finite = np.empty(count, bool)
    step = max(1, _BLOCK_NUMBERS // given[0].size)
    for start in range(0, count, step):
        part = slice(start, start + step)
        with np.errstate(all="ignore"):
            block = given[rows[part]].astype(exact)
            block = block.mean(axis=1, dtype=float) if block.ndim == 3 else block
        finite[part] = (np.abs(block) <= min(1e300, float(np.finfo(exact).max))).all(axis=1)
        if not as_it_is:
            taken[part] = block
    if not finite.all():
        raise InputError(
            f"There is NaN or infinity in {sources.source}, in {np.sum(~finite):,} of its rows: "
            f"{listing(rows[~finite])} (counting from 0). Compute them again, in float32 if "
            "float16 overflowed, or drop them."
        )
    return taken


def _token_index(text: str | None, tokens: int) -> int:
    try:
        return range(tokens)[int(text or "")]
    except (ValueError, IndexError):
        raise InputError(f"--token-pool must be mean or 0 to {tokens - 1}, not {text!r}.") from None
