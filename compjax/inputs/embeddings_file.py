"""Files of named arrays: compjax's own .npz, the first paper's, and any other."""

import json
import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from compjax.inputs.columns import Column, coded_column, read_column
from compjax.inputs.formats.arrays import Pickled, StoredArray
from compjax.inputs.formats.tables import Table, table_of
from compjax.limits import MAX_CONCEPTS, check_limit
from compjax.messages import InputError, Notice, check_known, listing

FORMAT_VERSION = 1
Arrays = Mapping[str, StoredArray]
_ABOUT_THE_FILE = re.compile(
    r"concepts|ordered|(continuous|domain)_names|logit_scale|provenance|format_version"
    r"|(values|text|prompts)_.*"
)


class Texts(NamedTuple):
    """A concept's zero-shot readout: a text embedding and its prompt for each code."""

    vectors: np.ndarray
    prompts: list[str] | None
    codes: np.ndarray
    """Each row's code."""


@dataclass(eq=False)
class Declared:
    """What a file says of its rows, so that nothing has to be inferred."""

    columns: dict[str, Column] = field(default_factory=dict)
    concepts: list[str] = field(default_factory=list)
    continuous: list[str] = field(default_factory=list)
    group: str | None = None
    domain: str | None = None
    texts: dict[str, Texts] = field(default_factory=dict)
    logit_scale: float | None = None
    row_ids: np.ndarray | None = None
    provenance: Any = None


def describes_the_file(key: str) -> bool:
    """Whether an array is about all rows, however many entries it has."""
    return _ABOUT_THE_FILE.fullmatch(key) is not None


def check_version(arrays: Arrays, source: str) -> None:
    if "format_version" not in arrays:
        return
    stored = arrays["format_version"].read()
    version = stored.item() if stored.size == 1 else None
    if not isinstance(version, int | float) or not version >= 1:
        raise InputError(f"'format_version' in {source} must be a whole number from 1.")
    if version > FORMAT_VERSION:
        raise InputError(
            f"{source} has format version {version}, and this compjax reads up to "
            f"{FORMAT_VERSION}. Upgrade compjax."
        )


def embeddings_key(arrays: Arrays, source: str, key: str | None) -> str:
    if key is not None:
        check_known(f"array in {source}:", key, among=arrays)
        return key
    named = [name for name in ("embeddings", "image_embeds") if name in arrays]
    matrices = [name for name, array in arrays.items() if len(array.shape) > 1]
    # MATLAB saves a vector as a matrix of one row or column.
    wide = [name for name in matrices if _length(arrays[name]) is None]
    wide = [name for name in wide if name not in ("labels", "continuous")]
    candidates = named[:1] or wide or matrices
    if len(candidates) != 1:
        held = listing(f"{name} {array.shape}" for name, array in arrays.items())
        raise InputError(f"{source} has no array named 'embeddings'. Name one with --key: {held}.")
    return candidates[0]


def loose_columns(arrays: Arrays, source: str, rows: int | None) -> Table:
    """The arrays with one entry for each row, as a table. By default, the longest of them."""
    lengths = {key: _length(array) for key, array in arrays.items()}
    rows = rows or max(filter(None, lengths.values()), default=0)
    columns, pickled = {}, []
    for key in arrays:
        if lengths[key] == rows:
            try:
                columns[key] = arrays[key].read().reshape(-1)
            except Pickled:
                pickled.append(key)
    plain = {key: column for key, column in columns.items() if column.dtype.kind in "biufSUO"}
    table = replace(table_of(plain, source), row_names=None)
    if pickled:
        message = (
            f"In {source}, {listing(map(repr, pickled))} cannot serve as ids or labels: compjax "
            "never opens pickled objects. Save plain strings, with array.astype(str)."
        )
        table.notices.append(Notice("pickled_arrays", None, message))
    return table


def _length(array: StoredArray) -> int | None:
    """Of a vector, be it saved as a row or as a column."""
    size = math.prod(array.shape)
    return size if size in array.shape else None


def read_declared(arrays: Arrays, source: str, rows: int, *, with_labels: bool) -> Declared:
    def per_row(key: str, dimensions: int) -> np.ndarray:
        shape = (rows,) if _length(arrays[key]) == rows else arrays[key].shape
        if (
            not shape
            or shape[0] != rows
            or len(shape) > 2
            or (dimensions == 1 and shape[1:] not in ((), (1,)))
        ):
            expected = f"({rows},)" if dimensions == 1 else f"({rows}, columns)"
            raise InputError(
                f"{key!r} in {source} has shape {shape}, but the embeddings have {rows:,} rows. "
                f"It needs shape {expected}."
            )
        check_limit(sum(shape[1:]), MAX_CONCEPTS, f"Columns of {key!r} in {source}", "Save fewer.")
        array = arrays[key].read()
        return array.reshape(rows) if dimensions == 1 else array.reshape(rows, -1)

    def named_columns(key: str, names_key: str, stem: str) -> list[tuple[str, np.ndarray]]:
        columns = per_row(key, 2).T
        if names_key not in arrays:
            return [(f"{stem}_{i}", column) for i, column in enumerate(columns)]
        names = _entries(arrays, names_key, len(columns), source)
        return [(" ".join(str(n).split()), c) for n, c in zip(names, columns, strict=True)]

    def add(
        name: str, entries: np.ndarray, names_key: str = "", ordered: bool | None = None
    ) -> str:
        if name in declared.columns:
            raise InputError(f"{source} has more than one column named {name!r}.")
        declared.columns[name] = _column(name, entries, arrays, names_key, ordered, source)
        return name

    declared = Declared()
    if with_labels and "labels" in arrays:
        labels = named_columns("labels", "concepts", "concept")
        flags = _entries(arrays, "ordered", len(labels), source) if "ordered" in arrays else None
        for i, (name, codes) in enumerate(labels):
            ordered = bool(flags[i]) if flags else None
            declared.concepts.append(add(name, codes, f"values_{name}", ordered))
        for name, codes in labels:
            if f"text_{name}" in arrays:
                declared.texts[name] = _texts(name, codes, arrays, source)
        if "logit_scale" in arrays:
            (scale,) = _entries(arrays, "logit_scale", 1, source)
            if not isinstance(scale, int | float) or not 0 < scale < np.inf:
                raise InputError(f"'logit_scale' in {source} must be a number above 0.")
            declared.logit_scale = float(scale)
    elif with_labels:
        declared.concepts = [
            add(key[2:], per_row(key, 1)) for key in arrays if key.startswith("y_")
        ]
    if with_labels and "continuous" in arrays:
        factors = named_columns("continuous", "continuous_names", "factor")
        declared.continuous = [add(name, numbers) for name, numbers in factors]
    if with_labels and "others" in arrays and "other_names" in arrays:
        for name, codes in named_columns("others", "other_names", "other"):
            add(name, codes, f"values_{name}")
    if with_labels and "domain" in arrays:
        declared.domain = add("domain", per_row("domain", 1), "domain_names")
    if "groups" in arrays:
        declared.group = add("groups", per_row("groups", 1))
    if "row_ids" in arrays:
        declared.row_ids = per_row("row_ids", 1)
    if "provenance" in arrays:
        declared.provenance = _provenance(str(_entries(arrays, "provenance", 1, source)[0]))
    return declared


def _column(
    name: str,
    entries: np.ndarray,
    arrays: Arrays,
    names_key: str,
    ordered: bool | None,
    source: str,
) -> Column:
    if names_key not in arrays:
        column = read_column(table_of({name: entries}, source), name)
        return column if ordered is None else replace(column, ordered=ordered)
    names = arrays[names_key].read().reshape(-1)
    valid = np.isin(entries, np.arange(len(names))) if entries.dtype.kind in "biuf" else False
    if not np.all(valid):
        row = int(np.argmin(valid))
        raise InputError(
            f"{source}, row {row} (counting from 0): {name!r} has the code {entries[row]}, but "
            f"{names_key!r} names the codes 0 to {len(names) - 1}."
        )
    return coded_column(name, entries.astype(int), names, ordered=ordered, place=source)


def _texts(name: str, codes: np.ndarray, arrays: Arrays, source: str) -> Texts:
    vectors = arrays[f"text_{name}"].read()
    place = f"'text_{name}' in {source}"
    if vectors.ndim != 2 or vectors.dtype.kind not in "fiu":
        raise InputError(f"{place} needs numbers of shape (values, dim).")
    if not (np.isfinite(vectors).all() and vectors.any(axis=1).all()):
        raise InputError(f"{place} has a row that is not finite, or is all zeros.")
    named = math.prod(arrays[f"values_{name}"].shape) if f"values_{name}" in arrays else None
    indexed = codes.dtype.kind in "biuf" and np.isin(codes, np.arange(len(vectors))).all()
    if not indexed or named not in (None, len(vectors)):
        raise InputError(f"{place} has {len(vectors)} rows. It needs one for each code, from 0.")
    key = f"prompts_{name}"
    prompts = list(map(str, _entries(arrays, key, len(vectors), source))) if key in arrays else None
    return Texts(vectors, prompts, codes.astype(int))


def _entries(arrays: Arrays, key: str, count: int, source: str) -> list[Any]:
    entries = arrays[key].read().reshape(-1)
    if len(entries) != count:
        raise InputError(f"{key!r} in {source} needs {count} entries, and has {len(entries):,}.")
    return [e.decode(errors="replace") if isinstance(e, bytes) else e for e in entries.tolist()]


def _provenance(text: str) -> Any:
    try:
        parsed = json.loads(text)
        json.dumps(parsed, allow_nan=False)
    except (ValueError, RecursionError):
        return text
    return parsed
