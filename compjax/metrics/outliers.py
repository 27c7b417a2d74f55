"""The few rows that lie so far from the rest that they would decide a sum of squares."""

from collections.abc import Sequence

import numpy as np

from compjax.arrays import row_products
from compjax.numerics.blocks import Matrix, centred, column_means, row_blocks

# At most this share of the rows is far. More are a part of the data, and no accident.
_FEW = 0.05
# A far row lies this many times as far from the mean as any but those few. Of normal numbers,
# that is 5.9 standard deviations, and it takes more in higher dimensions.
_FAR = 3
# Far rows that together hold less of the variance do no harm.
_HARMLESS = 0.02


def far_rows(values: Matrix, rows: np.ndarray, kinds: Sequence[np.ndarray] = ()) -> np.ndarray:
    """The positions of those of `rows` that are far from the others.

    Each of `kinds` gives all rows a code, or -1 for none. A row is not far if half of the rows of
    its code are about as distant: that is the effect of a loud value, and no accident.
    """
    near = rows
    while True:
        # The farthest rows pull the mean along and so hide nearer ones, which the next round finds.
        is_far = _stand_out(_squared_distances(values, near), [codes[near] for codes in kinds])
        remaining = near[~is_far]
        if not is_far.any() or len(remaining) < (1 - _FEW) * len(rows):
            return np.setdiff1d(rows, near)
        near = remaining


def far_numbers(numbers: np.ndarray) -> np.ndarray:
    """The positions of the far entries of a continuous label.

    Each distinct number counts once, or all else would be far in a label that is mostly 0.
    """
    distinct, codes = np.unique(numbers, return_inverse=True)
    # In units of the largest, their squares neither overflow nor vanish.
    scaled = distinct[:, None] / np.abs(distinct).max()
    is_far = np.isin(codes, far_rows(scaled, np.arange(len(distinct))))
    return np.flatnonzero(is_far & (is_far.mean() <= _FEW))


def _squared_distances(values: Matrix, rows: np.ndarray) -> np.ndarray:
    """From the mean of these rows."""
    mean = column_means(values, rows)
    blocks = (centred(values, part, mean) for part in row_blocks(rows, values))
    return np.concatenate([row_products(block, block) for block in blocks])


def _stand_out(squares: np.ndarray, kinds: Sequence[np.ndarray]) -> np.ndarray:
    """Which rows are far, by their squared distances."""
    is_far = squares > _FAR**2 * np.quantile(squares, 1 - _FEW, method="inverted_cdf")
    for codes in kinds:
        for code in np.unique(codes[is_far & (codes >= 0)]):
            is_alike = codes == code
            usual = np.quantile(squares[is_alike], 0.5, method="lower")
            is_far &= ~is_alike | (squares > _FAR**2 * usual)
    return is_far & (squares[is_far].sum() > _HARMLESS * squares.sum())
