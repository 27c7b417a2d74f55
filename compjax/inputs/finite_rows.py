"""The kept rows of the embeddings, pooled and checked."""

import numpy as np

from compjax import limits
from compjax.inputs.sources import Sources
from compjax.messages import InputError, listing
from compjax.progress import with_progress

_BLOCK_NUMBERS = 2**20
# Sums of larger numbers could overflow float64.
_LARGEST_ENTRY = 1e300


def take_rows(sources: Sources, rows: np.ndarray, token_pool: str | None) -> np.ndarray:
    """The kept rows as finite (rows, dim) numbers; the input itself where it is that already."""
    given = sources.embeddings
    count = len(rows)
    dim = given.shape[-1]
    # An analysis holds three float32 copies, and a square matrix thrice to find the principal axes.
    needed = 3 * 4 * count * dim + 3 * 8 * min(count, dim) ** 2
    limits.check_memory(needed, f"{count:,} rows of width {dim:,}", "Use fewer with --max-rows.")
    if given.ndim == 3 and token_pool != "mean":
        given = given[:, _token_index(token_pool, given.shape[1])]

    needs_float64 = given.dtype.itemsize > 4 or given.dtype.kind in "iu"
    exact_type = np.float64 if needs_float64 else np.float32
    largest = min(_LARGEST_ENTRY, float(np.finfo(exact_type).max))
    is_ready = given.ndim == 2 and count == len(given) and given.dtype.kind == "f"
    taken = given if is_ready else np.empty((count, dim), exact_type)
    finite = np.empty(count, bool)
    starts = range(0, count, max(1, _BLOCK_NUMBERS // given[0].size))
    for start in with_progress(starts, len(starts), f"Reading {sources.source}, in blocks"):
        part = slice(start, start + starts.step)
        with np.errstate(all="ignore"):
            block = given[rows[part]].astype(exact_type, copy=False)
            if block.ndim == 3:
                block = block.mean(axis=1, dtype=float)
        finite[part] = (np.abs(block) <= largest).all(axis=1)
        if not is_ready:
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
