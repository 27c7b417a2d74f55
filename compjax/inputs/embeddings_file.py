"""What compjax's embeddings files, and the first paper's, declare about their rows."""

import json
import math
import re
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from compjax.inputs.columns import Column, coded_column, read_column
from compjax.inputs.formats.arrays import Arrays
from compjax.inputs.formats.table import table_of
from compjax.limits import MAX_CONCEPTS, check_limit
from compjax.messages import InputError

FORMAT_VERSION = 1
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
    keys: set[str] = field(default_factory=set)
    """The file's arrays that all this was read from."""


def describes_the_file(key: str) -> bool:
    """Whether an array is about all rows, however many entries it has."""
    return _ABOUT_THE_FILE.fullmatch(key) is not None


def check_version(arrays: Arrays, source: str) -> None:
    """Refuse a file that a later compjax wrote in a new format."""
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


def read_declared(arrays: Arrays, source: str, rows: int, *, with_labels: bool) -> Declared:
    """Read what a file says of its rows. Its labels are passed over where the user gave others."""
    declared = Declared()

    def noting_its_use(key: str) -> np.ndarray:
        declared.keys.add(key)
        return arrays[key].read()

    noted = {
        key: stored._replace(read=partial(noting_its_use, key)) for key, stored in arrays.items()
    }
    file = _File(noted, source, rows)

    def add(column: Column) -> str:
        if column.name in declared.columns:
            raise InputError(f"{source} has more than one column named {column.name!r}.")
        declared.columns[column.name] = column
        return column.name

    if with_labels:
        if "labels" in arrays:
            labels = file.named_columns("labels", "concepts", "concept")
            flags = file.entries("ordered", len(labels)) if "ordered" in arrays else None
            for position, (name, codes) in enumerate(labels):
                ordered = None if flags is None else bool(flags[position])
                declared.concepts.append(add(file.column(name, codes, f"values_{name}", ordered)))
                if f"text_{name}" in arrays:
                    declared.texts[name] = file.texts(name, codes)
            declared.logit_scale = file.logit_scale()
        else:
            # The first paper's files have an array y_<concept> for each concept.
            for key in arrays:
                if key.startswith("y_"):
                    column = file.column(key.removeprefix("y_"), file.vector(key))
                    declared.concepts.append(add(column))
        if "continuous" in arrays:
            for name, numbers in file.named_columns("continuous", "continuous_names", "factor"):
                declared.continuous.append(add(file.column(name, numbers)))
        if "others" in arrays and "other_names" in arrays:
            for name, codes in file.named_columns("others", "other_names", "other"):
                add(file.column(name, codes, f"values_{name}"))
        if "domain" in arrays:
            declared.domain = add(file.column("domain", file.vector("domain"), "domain_names"))
    if "groups" in arrays:
        declared.group = add(file.column("groups", file.vector("groups")))
    if "row_ids" in arrays:
        declared.row_ids = file.vector("row_ids")
    if "provenance" in arrays:
        (text,) = file.entries("provenance", 1)
        declared.provenance = _provenance(str(text))
    return declared


class _File(NamedTuple):
    """The arrays of an embeddings file, each checked as it is read."""

    arrays: Arrays
    source: str
    rows: int

    def entries(self, key: str, count: int) -> list[object]:
        """An array that must have so many entries, as Python's numbers or strings."""
        entries = self.arrays[key].read().reshape(-1).tolist()
        if len(entries) != count:
            raise InputError(
                f"{key!r} in {self.source} needs {count} entries, and has {len(entries):,}."
            )
        return [e.decode(errors="replace") if isinstance(e, bytes) else e for e in entries]

    def vector(self, key: str) -> np.ndarray:
        """An array with one entry for each row."""
        stored = self.arrays[key]
        if stored.vector_length != self.rows:
            raise self._misshapen(key, f"({self.rows},)")
        return stored.read().reshape(self.rows)

    def named_columns(self, key: str, names_key: str, stem: str) -> list[tuple[str, np.ndarray]]:
        """The columns of a matrix with their names, which by default are `stem` and a number."""
        stored = self.arrays[key]
        if stored.vector_length != self.rows:
            if len(stored.shape) != 2 or stored.shape[0] != self.rows:
                raise self._misshapen(key, f"({self.rows}, columns)")
            what = f"Columns of {key!r} in {self.source}"
            check_limit(stored.shape[1], MAX_CONCEPTS, what, "Save fewer.")
        columns = stored.read().reshape(self.rows, -1).T
        if names_key in self.arrays:
            names = [" ".join(str(name).split()) for name in self.entries(names_key, len(columns))]
        else:
            names = [f"{stem}_{position}" for position in range(len(columns))]
        return list(zip(names, columns, strict=True))

    def column(
        self, name: str, entries: np.ndarray, names_key: str = "", ordered: bool | None = None
    ) -> Column:
        """A label column. Its entries are codes if the file has an array that names them."""
        if names_key not in self.arrays:
            column = read_column(table_of({name: entries}, self.source), name)
            return column if ordered is None else replace(column, ordered=ordered)
        names = self.arrays[names_key].read().reshape(-1)
        valid = _are_codes(entries, len(names))
        if not valid.all():
            row = int(np.argmin(valid))
            raise InputError(
                f"{self.source}, row {row} (counting from 0): {name!r} has the code "
                f"{entries[row]}, but {names_key!r} names the codes 0 to {len(names) - 1}."
            )
        return coded_column(name, entries.astype(int), names, ordered=ordered, place=self.source)

    def texts(self, name: str, codes: np.ndarray) -> Texts:
        """A concept's zero-shot readout."""
        vectors = self.arrays[f"text_{name}"].read()
        place = f"'text_{name}' in {self.source}"
        if vectors.ndim != 2 or vectors.dtype.kind not in "fiu":
            raise InputError(f"{place} needs numbers of shape (values, dim).")
        if not (np.isfinite(vectors).all() and vectors.any(axis=1).all()):
            raise InputError(f"{place} has a row that is not finite, or is all zeros.")
        count = len(vectors)
        names = self.arrays.get(f"values_{name}")
        has_as_many_names = names is None or math.prod(names.shape) == count
        if not (has_as_many_names and _are_codes(codes, count).all()):
            raise InputError(f"{place} has {count} rows. It needs one for each code, from 0.")
        prompts = None
        if f"prompts_{name}" in self.arrays:
            prompts = [str(prompt) for prompt in self.entries(f"prompts_{name}", count)]
        return Texts(vectors, prompts, codes.astype(int))

    def logit_scale(self) -> float | None:
        if "logit_scale" not in self.arrays:
            return None
        (scale,) = self.entries("logit_scale", 1)
        if not isinstance(scale, int | float) or not 0 < scale < np.inf:
            raise InputError(f"'logit_scale' in {self.source} must be a number above 0.")
        return float(scale)

    def _misshapen(self, key: str, expected: str) -> InputError:
        return InputError(
            f"{key!r} in {self.source} has shape {self.arrays[key].shape}, but the embeddings have "
            f"{self.rows:,} rows. It needs shape {expected}."
        )


def _are_codes(entries: np.ndarray, count: int) -> np.ndarray:
    """Which entries are whole numbers from 0 to below `count`."""
    if entries.dtype.kind not in "biuf":
        return np.zeros(len(entries), bool)
    return np.isin(entries, np.arange(count))


def _provenance(text: str) -> Any:
    """The JSON in a text, or the text itself where the results could not hold that JSON."""
    try:
        parsed = json.loads(text)
        json.dumps(parsed, allow_nan=False)
    except (ValueError, RecursionError):
        return text
    return parsed
