"""A label column as codes and the names of its values."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from typing import Any, Self

import numpy as np
import pandas as pd
import pyarrow as pa

from compjax.inputs.formats.numbers import plain_numbers
from compjax.inputs.formats.tables import Table
from compjax.messages import InputError, Notice, listing, unknown

MISSING = -1
_SPREADSHEET_ERRORS = frozenset({"#N/A", "#REF!", "#VALUE!", "#DIV/0!", "#NAME?", "#NUM!"})
_MARKERS = frozenset({"na", "n/a", "nan", "?", "null", "<na>"})
_INVISIBLE = dict.fromkeys(map(ord, "\ufeff\u200b\u200e\u200f\u2060"))
# East Asian keyboards type these in place of ASCII.
_FULL_WIDTH = {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)}


@dataclass(frozen=True, eq=False)
class Column:
    name: str
    codes: np.ndarray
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
        recoded = np.append(np.cumsum(occurs) - 1, MISSING)[codes]
        return replace(
            self, codes=recoded, values=self.values[occurs], numbers=self.numbers[occurs]
        )


def resolve_name(name: str, known: Sequence[str], source: str) -> str:
    """A column's name as the table spells it."""
    matches = [other for other in known if other.casefold() == name.casefold()]
    if name in matches or len(matches) == 1:
        return name if name in matches else matches[0]
    raise unknown(f"column in {source}:", name, known)


def holds_lists(series: pd.Series) -> bool:
    if isinstance(series.dtype, pd.ArrowDtype):
        return bool(pa.types.is_nested(series.dtype.pyarrow_dtype))
    return series.dtype == object and not all(map(pd.api.types.is_scalar, series))


def read_column(table: Table, name: str) -> Column:
    series = table.frame[name]
    place = f"{table.source}, column {name!r}"
    if isinstance(series.dtype, pd.CategoricalDtype):
        codes, ordered = series.cat.codes.to_numpy(), series.cat.ordered or None
        return coded_column(name, codes, list(series.cat.categories), ordered=ordered, place=place)
    if series.dtype == object:
        # To a hash table, True and 1 are the same.
        series = series.map(_text, na_action="ignore")
    if series.dtype == np.float16:
        series = series.astype(np.float32)
    codes, distinct = pd.factorize(series)
    entries = distinct.to_numpy() if series.dtype == np.float32 else distinct.tolist()
    decimal = table.decimal if table.counted_from else "."
    return _merged(name, codes, entries, decimal, place, keep_order=False, ordered=None)


def coded_column(
    name: str, codes: np.ndarray, names: Any, *, ordered: bool | None, place: str
) -> Column:
    """From codes whose order the user chose. It stands, unless unordered values are numbers."""
    return _merged(name, codes, names, ".", place, keep_order=True, ordered=ordered)


def without_markers(column: Column, markers: Sequence[str]) -> Column:
    """As if the cells that hold one of these were empty."""
    marked = coded_column("", np.arange(len(markers)), markers, ordered=None, place="--missing")
    folded = {value.casefold() for value in marked.values}
    names = ["" if value.casefold() in folded else value for value in column.values]
    if all(names):
        return column
    # Numbers that had a marker among them get their order back.
    ordered = column.ordered if column.numeric else column.ordered or None
    rest = coded_column(column.name, column.codes, names, ordered=ordered, place=column.name)
    merged = [notice for notice in column.notices if notice.code == "merged_values"]
    return replace(rest, notices=(*merged, *rest.notices))


def likely_markers(column: Column) -> list[str]:
    """The values that look as if they stood for a missing label."""
    markers = [value for value in column.values if value.casefold() in _MARKERS]
    codes = np.sort(column.numbers[~np.isnan(column.numbers)])
    # Beside 1 alone, -1 means no.
    if len(codes) > 2 and codes[0] == -1 and codes[1] in (0, 1) and np.all(codes == codes.round()):
        markers.append("-1")
    return markers


def _merged(
    name: str,
    codes: np.ndarray,
    entries: Any,
    decimal: str | None,
    place: str,
    *,
    keep_order: bool,
    ordered: bool | None,
) -> Column:
    """One value for all spellings of a number, and for all cases of a word."""
    texts = [_text(entry) for entry in entries]
    plain = plain_numbers(pa.array(texts, pa.string()), decimal, place).to_pylist()
    counts = np.bincount(codes[codes != MISSING], minlength=len(texts))
    spellings: dict[Decimal | str, list[int]] = {}
    for entry, (text, number) in enumerate(zip(texts, plain, strict=True)):
        if counts[entry] and text and text not in _SPREADSHEET_ERRORS:
            key = text.casefold() if number is None else Decimal(number)
            spellings.setdefault(key, []).append(entry)

    keys = list(spellings)
    numeric = all(isinstance(key, Decimal) for key in keys)
    if not keep_order or (numeric and not ordered):
        keys.sort(key=lambda key: (isinstance(key, str), key))
    recode = np.full(len(texts) + 1, MISSING)
    values, variants = [], []
    for code, key in enumerate(keys):
        recode[spellings[key]] = code
        if isinstance(key, Decimal):
            values.append(_number_name(key))
            continue
        commonest = min(spellings[key], key=lambda entry: (-counts[entry], texts[entry]))
        values.append(texts[commonest])
        if len(forms := sorted({texts[entry] for entry in spellings[key]})) > 1:
            variants.append(" = ".join(forms))

    _refuse_two_encodings(values, place)
    numbers = np.array([float(key) if isinstance(key, Decimal) else np.nan for key in keys])
    notices = []
    if variants:
        message = f"In {name!r}, spellings that differ in case are one value: {listing(variants)}."
        notices.append(Notice("merged_values", None, message))
    stray = [
        value
        for value in values
        if value.casefold().rstrip(".,;") in spellings and value[-1] in ".,;"
    ]
    if stray:
        named = listing(map(repr, stray))
        message = f"{name!r} has values that differ from others only in their last mark: {named}."
        notices.append(Notice("similar_values", None, message))
    words = [value for value, number in zip(values, numbers, strict=True) if np.isnan(number)]
    if 0 < len(words) < len(values) - len(words):
        message = f"{name!r} has text among its numbers, taken as values: {listing(words)}."
        notices.append(Notice("text_among_numbers", None, message))
    is_ordered = numeric if ordered is None else ordered
    return Column(
        name, recode[codes], np.array(values, object), numbers, is_ordered, tuple(notices)
    )


def _refuse_two_encodings(values: list[str], place: str) -> None:
    """A file that was put together from UTF-8 and Windows-1252 spells one name in two ways."""
    accented = {value for value in values if not value.isascii()}
    for value in sorted(accented):
        if (garbled := _text(value.encode().decode("cp1252", "replace"))) in accented:
            raise InputError(
                f"{place} mixes UTF-8 with another encoding: it has both {value!r} and "
                f"{garbled!r}. Save all of it as UTF-8."
            )


def _text(entry: Any) -> str:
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
    return re.sub(r"(\.\d*[1-9])0+$|\.0*$", r"\1", format(number, "f"))
