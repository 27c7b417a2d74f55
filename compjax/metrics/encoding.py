"""Concepts as the numbers that a ridge probe predicts."""

from collections.abc import Sequence

import numpy as np

from compjax.arrays import ArrayLike, Numbers, namespace
from compjax.messages import InputError, unknown
from compjax.metrics import checks

ENCODINGS = ("one-hot", "ordinal", "cyclic", "omit")


def value_table(encoding: str, size: int) -> np.ndarray:
    """A row of numbers for each value."""
    places = np.arange(size)[:, None]
    match encoding:
        case "one-hot":
            return np.eye(size)
        case "ordinal":
            return places / max(size - 1, 1)
        case "cyclic":
            angles = 2 * np.pi * places / size
            # Rounded, so that the sine of half a turn is 0.
            return np.hstack([np.sin(angles), np.cos(angles)]).round(15)
        case "omit":
            return np.empty((size, 0))
    raise unknown("encoding", encoding, ENCODINGS)


def encode_concepts(
    labels: ArrayLike, encoding: str | Sequence[str] = "one-hot", *, sizes: ArrayLike | None = None
) -> Numbers:
    """(rows, concepts) codes as (rows, columns) factors, by one encoding or one for each concept.

    'one-hot' gives a column for each value; 'ordinal' gives code / (values - 1); 'cyclic' gives
    the sine and cosine of that share of a turn, code / values; 'omit' gives none.

    >>> encode_concepts([[0, 0], [1, 1], [2, 0]], ["ordinal", "one-hot"]).tolist()
    [[0.0, 1.0, 0.0], [0.5, 0.0, 1.0], [1.0, 1.0, 0.0]]
    """
    codes, sizes = checks.codes(labels, sizes=sizes)
    kinds = [encoding] * len(sizes) if isinstance(encoding, str) else encoding
    if len(kinds) != len(sizes):
        raise InputError(f"There are {len(sizes)} concepts, but {len(kinds)} encodings.")
    xp = namespace(codes)
    tables = map(value_table, kinds, sizes)
    return xp.hstack([xp.take(table, codes[:, i], axis=0) for i, table in enumerate(tables)])
