"""A label column as codes and the names of its values."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from typing import Self

import numpy as np
import pandas as pd
import pyarrow as pa

from compjax.files.spreadsheet import unescaped
from compjax.inputs.cases import case_counts, case_notices
from compjax.inputs.formats.numbers import plain_numbers
from compjax.inputs.formats.table import Table
from compjax.messages import InputError, Notice, unknown

MISSING = -1
_SPREADSHEET_ERRORS = frozenset({"#N/A", "#REF!", "#VALUE!", "#DIV/0!", "#NAME?", "#NUM!"})
_INVISIBLE = dict.fromkeys(map(ord, "\ufeff\u200b\u200e\u200f\u2060"))
# East Asian keyboards type these in place of ASCII.
_FULL_WIDTH = {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)}
_TRAILING_ZEROS = re.compile(r"(\.\d*[1-9])0+$|\.0*$")


@dataclass(frozen=True, eq=False)
class Column:
    name: str
    codes: np.ndarray
    """For each row, the place of its value, or `MISSING`."""
    values: np.ndarray
    """The names, as Python strings."""
    numbers: np.ndarray
    """Each value as a number; NaN for text."""
    ordered: bool
    notices: tuple[Notice, ...] = ()

    @property
    def numeric(self) -> bool:
        return not np.isnan(self.numbers).any()

    def take(self, rows: np.ndarray) -> Self:
        """These rows, with only the values that occur in them."""
        codes = self.codes[rows]
        occurs = np.bincount(codes[codes != MISSING], minlength=len(self.values)) > 0
        # As an index, `MISSING` picks the last entry.
        new_codes = np.append(np.cumsum(occurs) - 1, MISSING)
        return replace(
            self, codes=new_codes[codes], values=self.values[occurs], numbers=self.numbers[occurs]
        )


def resolve_name(name: str, known: Sequence[str], source: str) -> str:
    """A column's name as the table spells it. Case counts only where it tells two apart."""
    if name in known:
        return name
    matches = [other for other in known if other.casefold() == name.casefold()]
    if len(matches) != 1:
        raise unknown(f"column in {source}:", name, known)
    return matches[0]


def holds_lists(series: pd.Series) -> bool:
    if isinstance(series.dtype, pd.ArrowDtype):
        return bool(pa.types.is_nested(series.dtype.pyarrow_dtype))
    return series.dtype == object and not all(map(pd.api.types.is_scalar, series))


def read_column(table: Table, name: str) -> Column:
    """Read a column of one label a row. Its values are sorted, unless it is categorical."""
    series = table.frame[name]
    place = f"{table.source}, column {name!r}"
    if isinstance(series.dtype, pd.CategoricalDtype):
        codes = series.cat.codes.to_numpy()
        ordered = bool(series.cat.ordered) if series.cat.ordered or table.nominal else None
        return coded_column(name, codes, list(series.cat.categories), ordered=ordered, place=place)
    if series.dtype == object:
        # To a hash table, True and 1 are the same.
        series = series.map(_normal_text, na_action="ignore")
    if series.dtype == np.float16:
        series = series.astype(np.float32)
    codes, distinct = pd.factorize(series)
    # As a Python float, a float32's 0.1 would be named 0.10000000149.
    entries = distinct.to_numpy() if series.dtype == np.float32 else distinct.tolist()
    texts = [_normal_text(entry) for entry in entries]
    if table.is_text:
        texts = [unescaped(text) for text in texts]
    return _merged(name, codes, texts, place, decimal=table.decimal, keep_order=False, ordered=None)


def coded_column(
    name: str, codes: np.ndarray, names: Iterable[object], *, ordered: bool | None, place: str
) -> Column:
    """Make a column of codes whose order the user chose.

    That order stands, unless the values are numbers that are not said to be ordered. With
    `ordered=None`, the column is ordered if it is numeric.
    """
    texts = [_normal_text(entry) for entry in names]
    return _merged(name, codes, texts, place, decimal=".", keep_order=True, ordered=ordered)


def without_markers(column: Column, markers: Sequence[str]) -> Column:
    """The column as if the cells that hold one of these markers were empty."""
    marked = coded_column("", np.arange(len(markers)), markers, ordered=None, place="--missing")
    folded = {value.casefold() for value in marked.values}
    spellings = Counter(value.casefold() for value in column.values)

    def is_marked(value: str) -> bool:
        # Where case tells values apart, the marker x does not stand for X.
        if spellings[value.casefold()] > 1:
            return value in markers
        return value.casefold() in folded

    names = ["" if is_marked(value) else value for value in column.values]
    if all(names):
        return column
    # Numbers that had a marker among them get their order back.
    ordered = column.ordered if column.numeric or column.ordered else None
    rest = coded_column(column.name, column.codes, names, ordered=ordered, place=column.name)
    # What was merged stays so. Whether case tells the rest apart has just been decided anew.
    merged = [notice for notice in column.notices if notice.code == "merged_values"]
    return replace(rest, notices=(*merged, *rest.notices))


def _merged(
    name: str,
    codes: np.ndarray,
    texts: list[str],
    place: str,
    *,
    decimal: str | None,
    keep_order: bool,
    ordered: bool | None,
) -> Column:
    """Make one value of all spellings of a number, and of all cases of a word, unless case counts.

    `codes` point into `texts`. A word is named by its commonest spelling.
    """
    counts = np.bincount(codes[codes != MISSING], minlength=len(texts))
    as_numbers = plain_numbers(pa.array(texts, pa.string()), decimal, place).to_pylist()
    spellings: dict[Decimal | str, list[int]] = {}
    word_rows: Counter[str] = Counter()
    for text, number, count in zip(texts, as_numbers, counts.tolist(), strict=True):
        if count and text and number is None and text not in _SPREADSHEET_ERRORS:
            word_rows[text] += count
    keeps_case = case_counts(word_rows)
    for old_code, (text, number) in enumerate(zip(texts, as_numbers, strict=True)):
        if counts[old_code] and text and text not in _SPREADSHEET_ERRORS:
            word = text if keeps_case else text.casefold()
            meaning = word if number is None else Decimal(number)
            spellings.setdefault(meaning, []).append(old_code)

    meanings = list(spellings)
    numeric = all(isinstance(meaning, Decimal) for meaning in meanings)
    if not keep_order or (numeric and not ordered):
        meanings.sort(key=lambda meaning: (isinstance(meaning, str), meaning))

    # As an index, `MISSING` picks the spare last entry.
    new_codes = np.full(len(texts) + 1, MISSING)
    numbers = np.full(len(meanings), np.nan)
    values = []
    for code, meaning in enumerate(meanings):
        old_codes = spellings[meaning]
        new_codes[old_codes] = code
        if isinstance(meaning, Decimal):
            numbers[code] = float(meaning)
            values.append(_number_name(meaning))
            continue
        commonest = min(old_codes, key=lambda old: (-counts[old], texts[old]))
        values.append(texts[commonest])

    _refuse_two_encodings(values, place)
    return Column(
        name=name,
        codes=new_codes[codes],
        values=np.array(values, object),
        numbers=numbers,
        ordered=numeric if ordered is None else ordered,
        notices=case_notices(name, word_rows),
    )


def _refuse_two_encodings(values: list[str], place: str) -> None:
    """A file that was put together from UTF-8 and Windows-1252 spells one name in two ways."""
    accented = {value for value in values if not value.isascii()}
    for value in sorted(accented):
        garbled = _normal_text(value.encode().decode("cp1252", "replace"))
        if garbled in accented:
            raise InputError(
                f"{place} mixes UTF-8 with another encoding: it has both {value!r} and "
                f"{garbled!r}. Save all of it as UTF-8."
            )


def _normal_text(entry: object) -> str:
    """An entry as text, without the differences that nobody can see."""
    text = entry.decode(errors="backslashreplace") if isinstance(entry, bytes) else str(entry)
    if not text.isascii():
        text = text.encode(errors="backslashreplace").decode()
        text = unicodedata.normalize("NFC", text.translate(_INVISIBLE).translate(_FULL_WIDTH))
    return " ".join(text.split())


def _number_name(number: Decimal) -> str:
    if number.is_zero():
        return "0"
    if abs(number.adjusted()) > 30:
        return str(number)
    return _TRAILING_ZEROS.sub(r"\1", format(number, "f"))
