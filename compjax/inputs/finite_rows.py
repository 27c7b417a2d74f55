"""The kept rows of the embeddings, pooled and checked."""

import numpy as np

from compjax import limits
from compjax.inputs.sources import Sources
from compjax.messages import InputError, listing

_BLOCK_NUMBERS = 2**23


def take_rows(sources: Sources, rows: np.ndarray, token_pool: str | None) -> np.ndarray:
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
