"""The kept rows of the embeddings, pooled and checked."""

import math

import numpy as np

from compjax import limits
from compjax.inputs import tokens
from compjax.inputs.embedded import Sources
from compjax.messages import InputError, listing
from compjax.progress import with_progress

_BLOCK_NUMBERS = 2**20
# Sums of larger numbers could overflow float64.
_LARGEST_ENTRY = 1e300


def take_rows(sources: Sources, rows: np.ndarray, token_pool: str | None) -> np.ndarray:
    """The kept rows as finite (rows, dim) numbers; the input itself where it is that already."""
    given = sources.embeddings
    mask = sources.token_mask
    count = len(rows)
    dim = given.shape[-1]
    # An analysis holds three float32 copies, and a square matrix thrice to find the principal axes.
    needed = 3 * 4 * count * dim + 3 * 8 * min(count, dim) ** 2
    limits.check_memory(needed, f"{count:,} rows of width {dim:,}", "Use fewer with --max-rows.")
    positions = None
    if given.ndim == 3:
        positions = tokens.token_positions(token_pool, given.shape[1], mask, rows, sources.source)

    needs_float64 = given.dtype.itemsize > 4 or given.dtype.kind in "iu"
    exact_type = np.float64 if needs_float64 else np.float32
    largest = min(_LARGEST_ENTRY, float(np.finfo(exact_type).max))
    is_whole = count == len(given) and given.dtype.kind == "f"
    if is_whole and isinstance(given, np.ndarray) and given.ndim == 2:
        taken = given
    elif is_whole and positions is not None:
        taken = np.empty((count, dim), given.dtype)
    else:
        taken = np.empty((count, dim), exact_type)
    finite_rows = np.empty(count, bool)
    finite_columns = np.ones(dim, bool)
    row_numbers = math.prod(given.shape[1:]) if positions is None else dim
    starts = range(0, count, max(1, _BLOCK_NUMBERS // row_numbers))
    for start in with_progress(starts, len(starts), f"Reading {sources.source}, in blocks"):
        part = slice(start, start + starts.step)
        with np.errstate(all="ignore"):
            if positions is not None and isinstance(given, np.ndarray):
                block = given[rows[part], positions[part]].astype(exact_type, copy=False)
            else:
                block = given[rows[part]].astype(exact_type, copy=False)
            if block.ndim == 3:
                block = tokens.mean_of_tokens(block, None if mask is None else mask[rows[part]])
        finite = np.abs(block) <= largest
        finite_rows[part] = finite.all(axis=1)
        if not finite_rows[part].all():
            finite_columns &= finite.all(axis=0)
        if taken is not given:
            taken[part] = block
    if not finite_rows.all():
        raise _not_finite(sources, rows[~finite_rows], np.flatnonzero(~finite_columns))
    return taken


def _not_finite(sources: Sources, rows: np.ndarray, columns: np.ndarray) -> InputError:
    where = (
        f"There is NaN or infinity in {sources.source}, in {len(rows):,} of its rows: "
        f"{listing(rows)} (counting from 0)"
    )
    if sources.feature_names:
        names = listing(repr(sources.feature_names[column]) for column in columns)
        return InputError(
            f"{where}. It lies in the columns {names}, where an empty cell counts as NaN. Fill "
            "those cells, drop those rows or columns, or pick other columns with --key."
        )
    if len(columns) < sources.embeddings.shape[-1]:
        if sources.columns is not None:
            columns = sources.columns.positions[columns]
        where += f", and in {len(columns):,} of its columns: {listing(columns)}"
    return InputError(
        f"{where}. Compute them again, in float32 if float16 overflowed, or drop them."
    )
