"""Shuffles of labels that keep groups whole."""

import numpy as np


def shuffled_sources(units: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """For each row, the row whose labels it takes.

    Each unit takes another's labels, in a random order. Where it has more rows, it repeats them.
    """
    sizes = np.bincount(units)
    starts = np.cumsum(sizes) - sizes
    donor = rng.permutation(len(sizes))[units]
    giving = _by_unit_at_random(units, rng)
    taking = _by_unit_at_random(units, rng)
    place_in_unit = np.empty(len(units), int)
    place_in_unit[taking] = np.arange(len(units)) - starts[units[taking]]
    return giving[starts[donor] + place_in_unit % sizes[donor]]


def fix_a_label(groups: np.ndarray, labels: np.ndarray) -> bool:
    """Whether some column of (rows, concepts) labels has one value within each group."""
    _, first_rows, row_groups = np.unique(groups, return_index=True, return_inverse=True)
    return bool((labels == labels[first_rows[row_groups]]).all(axis=0).any())


def permutation_of_groups(groups: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """For each row, the row whose labels it takes. Each row's labels are taken once.

    A group takes the labels of one other group, if one is of the same size, and else of a few.
    """
    sizes = np.bincount(groups)
    _, size_of_group, groups_of_size = np.unique(sizes, return_inverse=True, return_counts=True)
    # Groups of a size that no other has would keep their labels, so those form one class.
    classes = np.where(groups_of_size[size_of_group] > 1, sizes, 0)[groups]

    def rows_by_group() -> np.ndarray:
        return np.lexsort((rng.permutation(len(sizes))[groups], classes))

    sources = np.empty(len(groups), int)
    sources[rows_by_group()] = rows_by_group()
    return sources


def _by_unit_at_random(units: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The rows sorted by unit, and in a random order within each."""
    return np.lexsort((rng.random(len(units)), units))
