"""Copies: equal rows with equal labels. They are found a block of rows at a time."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from compjax.packing import checksum

_BLOCK_NUMBERS = 2**17
# Differences below this share of a column's range are rounding, as between two batches of one text.
_ROUNDING = 1e-4


@dataclass(frozen=True, eq=False)
class Copies:
    """Which rows are copies, and whether that says anything about them."""

    originals: np.ndarray
    """For each row, the first that is equal to it and has its labels. Mostly that is itself."""
    stand_out: bool
    """Whether there are copies among rows that otherwise vary. Noise-free data is all copies."""
    labels: str
    """A hash of the labels, which the layers of one model share."""

    @property
    def count(self) -> int:
        """How many rows repeat an earlier one."""
        return int(np.count_nonzero(self.originals != np.arange(len(self.originals))))


LayersCopies = Callable[[], Mapping[str, Copies]]
"""Gives `in_every_layer` for a model's layers. That reads them all, so it is called late."""


def find_copies(embeddings: np.ndarray, labels: np.ndarray, cells: np.ndarray) -> Copies:
    """`labels` and `cells` have a code for each row. Copies stand out if any cell has spread."""
    originals = first_equal(embeddings, _first_alike(_hashes(embeddings), labels))
    has_copies = bool(np.any(originals != np.arange(len(originals))))
    stand_out = has_copies and _has_spread(embeddings, cells)
    return Copies(originals, stand_out, checksum(labels[:, None]))


def in_every_layer(layers: Iterable[Copies]) -> dict[str, Copies]:
    """The copies that all layers of the same labels have, by the hash of those labels.

    Rows that any layer tells apart come from different inputs, though an early layer, which sees
    one token, may give them one vector.
    """
    shared: dict[str, Copies] = {}
    for layer in layers:
        so_far = shared.get(layer.labels, layer)
        originals = _first_alike(so_far.originals, layer.originals)
        has_copies = bool(np.any(originals != np.arange(len(originals))))
        stand_out = has_copies and (so_far.stand_out or layer.stand_out)
        shared[layer.labels] = Copies(originals, stand_out, layer.labels)
    return shared


def first_equal(embeddings: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """For each row, the first that has the same key and the same numbers.

    A key may be a hash, which unequal rows can share. So the numbers are compared, and the rows
    that differ from the first of their key go into another round.
    """
    originals = np.arange(len(keys))
    undecided = np.arange(len(keys))
    while len(undecided):
        firsts = undecided[_first_alike(keys[undecided])]
        is_later = firsts != undecided
        later = undecided[is_later]
        firsts = firsts[is_later]
        is_equal = np.empty(len(later), bool)
        for part in _blocks(len(later), embeddings):
            is_equal[part] = (embeddings[later[part]] == embeddings[firsts[part]]).all(axis=1)
        originals[later[is_equal]] = firsts[is_equal]
        undecided = later[~is_equal]
    return originals


def _first_alike(*keys: np.ndarray) -> np.ndarray:
    """For each position, the first at which every key is the same. Nothing is sorted."""
    positions = pd.Series(np.arange(len(keys[0])))
    return positions.groupby(list(keys), sort=False).transform("first").to_numpy()


def _hashes(embeddings: np.ndarray) -> np.ndarray:
    """For each row, a weighted sum of its 32-bit words, modulo 2⁶⁴."""
    exact_type = np.dtype(np.float32 if embeddings.dtype.itemsize <= 4 else np.float64)
    words = embeddings.shape[1] * exact_type.itemsize // 4
    # No result depends on these weights, so they take no stream of the seed.
    weights = np.random.default_rng(0).integers(2**64, size=words, dtype=np.uint64)
    hashes = np.empty(len(embeddings), np.uint64)
    for part in _blocks(len(embeddings), embeddings):
        block = np.array(embeddings[part], exact_type, order="C")
        block += 0  # This turns -0.0 into 0.0, which is equal to it and has other bits.
        hashes[part] = np.einsum("ij,j->i", block.view(np.uint32), weights)
    return hashes


def _has_spread(embeddings: np.ndarray, cells: np.ndarray) -> bool:
    """Whether two rows of one cell differ by more than rounding."""
    ranges = np.subtract(embeddings.max(axis=0), embeddings.min(axis=0), dtype=float)
    firsts = _first_alike(cells)
    for part in _blocks(len(cells), embeddings):
        differences = np.subtract(embeddings[part], embeddings[firsts[part]], dtype=float)
        if np.any(np.abs(differences) > _ROUNDING * ranges):
            return True
    return False


def _blocks(count: int, embeddings: np.ndarray) -> Iterator[slice]:
    """Cut `count` rows of this width into blocks that fit a core's cache."""
    step = max(1, _BLOCK_NUMBERS // embeddings.shape[1])
    for start in range(0, count, step):
        yield slice(start, start + step)
