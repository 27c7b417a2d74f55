"""Numbers written as text, with a decimal point or a decimal comma."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from compjax.messages import InputError

_PLAIN = r"^[+-]?(\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d{1,3})?$"
_GROUPED = {
    ".": r"^[+-]?[1-9]\d{0,2}(,\d{3})+(\.\d+)?$",
    ",": r"^[+-]?[1-9]\d{0,2}(\.\d{3})+(,\d+)?$",
}
_SPACED = r"^[+-]?[1-9]\d{0,2}([ '\x{a0}\x{202f}]\d{3})+([.,]\d+)?$"


def plain_numbers(texts: pa.Array, decimal: str | None, place: str) -> pa.Array:
    """One column's numbers as Python writes them, and null for what is no number.

    `decimal` is the mark that the file's dialect implies. The column's own numbers overrule it.
    """
    texts = pc.replace_substring(pc.utf8_trim_whitespace(texts), "\u2212", "-")
    spaced = pc.match_substring_regex(texts, _SPACED)
    texts = pc.if_else(spaced, pc.replace_substring_regex(texts, r"[^\d.,+-]", ""), texts)
    plain = pc.match_substring_regex(texts, _PLAIN)
    grouped = {mark: pc.match_substring_regex(texts, form) for mark, form in _GROUPED.items()}
    either = pc.or_(grouped["."], grouped[","])

    # 1,250 reads both ways; 0,5 and 1,250,000 read in one, and so prove which mark is decimal.
    only_plain = pc.and_not(plain, either)
    only_grouped = pc.and_not(either, plain)
    proven = [
        mark
        for mark in ".,"
        if _any_of_both(only_plain, pc.match_substring(texts, mark))
        or _any_of_both(only_grouped, grouped[mark])
    ]
    if len(proven) == 1:
        mark = proven[0]
    else:
        mark = decimal or "."
        _refuse_other_mark(pc.filter(texts, pc.and_(plain, either)), mark, place)
    thousands = "," if mark == "." else "."
    texts = pc.if_else(grouped[mark], pc.replace_substring(texts, thousands, ""), texts)
    is_number = pc.or_(plain, grouped[mark])
    return pc.if_else(is_number, pc.replace_substring(texts, ",", "."), None)


def column_numbers(column: pd.Series, decimal: str | None, place: str) -> np.ndarray:
    """A column as floats, with NaN for what is no number."""
    if pd.api.types.is_complex_dtype(column):
        return np.full(len(column), np.nan)
    if pd.api.types.is_numeric_dtype(column):
        return column.to_numpy(np.float32 if column.dtype == np.float32 else float, na_value=np.nan)
    texts = pa.array(column.astype("string[pyarrow]"))
    if decimal != ",":
        try:
            return np.asarray(pc.cast(texts, pa.float64()))
        except pa.ArrowInvalid:
            pass
    return np.asarray(pc.cast(plain_numbers(texts, decimal, place), pa.float64()))


def _any_of_both(first: pa.Array, second: pa.Array) -> bool:
    return bool(pc.any(pc.and_(first, second)).as_py())


def _refuse_other_mark(ambiguous: pa.Array, decimal: str, place: str) -> None:
    """Refuse a number that reads both ways, unless it has the decimal mark of its file."""
    other = "," if decimal == "." else "."
    for text in pc.unique(ambiguous)[:1000].to_pylist():
        if other in text:
            raise InputError(
                f"{place}: {text!r} could be {text.replace(other, '')} or "
                f"{text.replace(other, '.')}. Write the column without thousands separators, or "
                "save the table as .xlsx or Parquet."
            )
