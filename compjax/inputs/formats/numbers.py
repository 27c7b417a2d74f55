"""Numbers written as text, with a decimal point or a decimal comma."""

import re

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

    # 1,250 reads both ways; 0,5 and 1,250,000 read in one.
    only_plain, only_grouped = pc.and_not(plain, either), pc.and_not(either, plain)
    proven = {
        mark
        for mark in ".,"
        if pc.any(pc.and_(only_plain, pc.match_substring(texts, mark))).as_py()
        or pc.any(pc.and_(only_grouped, grouped[mark])).as_py()
    }
    for doubtful in pc.unique(pc.filter(texts, pc.and_(plain, either)))[:1000].to_pylist():
        mark = "," if "," in doubtful else "."
        if len(proven) != 1 and mark != (decimal or "."):
            raise InputError(
                f"{place}: {doubtful!r} could be {doubtful.replace(mark, '')} or "
                f"{doubtful.replace(mark, '.')}. Write the column without thousands separators, "
                "or save the table as .xlsx or Parquet."
            )
    mark = proven.pop() if len(proven) == 1 else (decimal or ".")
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


def split_number(name: str) -> tuple[str, int] | None:
    """'emb_12' is ('emb_', 12)."""
    match = re.fullmatch(r"(.{0,200}?)(\d{1,9})", name)
    return (match[1], int(match[2])) if match else None
