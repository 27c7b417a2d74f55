"""One vector for each row, from a vector for each token."""

from collections.abc import Mapping

import numpy as np

from compjax.inputs.formats.arrays import StoredArray
from compjax.messages import InputError, check_known, listing

MASK = "attention_mask"
OF_TOKENIZERS = (MASK, "input_ids", "token_type_ids")
"""What Hugging Face's tokenizers return. None of it is embeddings."""
NO_MASK = "none"


def mask_key(
    beside: Mapping[str, StoredArray], shape: tuple[int, ...], named: str | None, source: str
) -> str | None:
    """The name of the array that marks the real tokens among embeddings of this shape, if any."""
    if named == NO_MASK:
        return None
    if named is not None:
        check_known(f"mask in {source}:", named, among=beside)
        return named
    usual = [key for key in beside if key.rpartition("/")[2] == MASK]
    if len(usual) == 1:
        return usual[0]
    # Under another name, 1 may as well mark the padding, or something else.
    doubtful = usual or [
        key for key, array in beside.items() if _fits(array, shape) and _is_flags(array.read())
    ]
    if doubtful:
        raise InputError(
            f"In {source}, {listing(map(repr, doubtful))} may mark padding. If it is 1 for real "
            f"tokens and 0 for padding, give --token-mask {doubtful[0]}. To pool all tokens, give "
            f"--token-mask {NO_MASK}."
        )
    return None


def read_mask(stored: StoredArray, shape: tuple[int, ...], place: str) -> np.ndarray:
    """Which of the (rows, tokens) vectors are real."""
    mask = stored.read()
    if not _fits(stored, shape) or not _is_flags(mask):
        raise InputError(
            f"{place} has shape {stored.shape}. As a mask it needs shape {shape[:2]}, with 1 for "
            f"real tokens and 0 for padding. To go without it, give --token-mask {NO_MASK}."
        )
    return mask.reshape(shape[:2]).astype(bool)


def token_positions(
    token_pool: str | None, tokens: int, mask: np.ndarray | None, rows: np.ndarray, source: str
) -> np.ndarray | None:
    """The token that each of these rows gives; None for the mean. Padding does not count."""
    index = None if token_pool == "mean" else _token_index(token_pool, tokens)
    if mask is None:
        return None if index is None else np.full(len(rows), index)
    real = mask[rows]
    counts = real.sum(axis=1)
    needed = 1 if index is None else max(index + 1, -index)
    if np.any(counts < needed):
        raise InputError(
            f"--token-pool {token_pool} needs {needed} or more real tokens, and these rows of "
            f"{source} have fewer: {listing(rows[counts < needed])} (counting from 0). Drop them."
        )
    if index is None:
        return None
    rank = index % counts
    return np.argmax(real.cumsum(axis=1) > rank[:, None], axis=1)


def mean_of_tokens(block: np.ndarray, mask: np.ndarray | None) -> np.ndarray:
    """The mean of each row's real tokens. Padding may hold anything, NaN too."""
    if mask is None:
        return block.mean(axis=1, dtype=float)
    return block.mean(axis=1, dtype=float, where=mask[:, :, None])


def _token_index(text: str | None, tokens: int) -> int:
    try:
        index = int(text or "")
    except ValueError:
        index = tokens
    if not -tokens <= index < tokens:
        raise InputError(f"--token-pool must be mean or 0 to {tokens - 1}, not {text!r}.")
    return index


def _fits(stored: StoredArray, shape: tuple[int, ...]) -> bool:
    return tuple(length for length in stored.shape if length != 1) == shape[:2]


def _is_flags(array: np.ndarray) -> bool:
    return array.dtype.kind in "biuf" and bool(np.isin(array, (0, 1)).all())
