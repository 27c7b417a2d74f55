"""The one-hot design of a set of cells: its rank, and the cells that it determines."""

from enum import IntEnum
from functools import cached_property

import numpy as np
from scipy.cluster.hierarchy import DisjointSet
from scipy.linalg.lapack import dpotrf

_BLOCK_CELLS = 4096
_BASIS_BLOCK_CELLS = 256
# From this many values a concept, counting pairs is quicker than a product.
_MANY_VALUES = 8
# An eigenvalue of a matrix of counts that lies above this is no rounding error.
_CLEAR_EIGENVALUE = 1e-5
# A one-hot row lies in a span or far from it; rounding stays orders of magnitude below this.
IN_SPAN = 1e-6


class Role(IntEnum):
    """What a row is to one support. Roles from `DETERMINED` on are scored."""

    UNUSED = 0
    TRAINED = 1
    DETERMINED = 2
    UNDETERMINED = 3
    UNSEEN_VALUE = 4


class Design:
    """A matrix with a row for each observed cell and a column for each value.

    Its methods take and give cells as positions among the observed ones.
    """

    def __init__(self, cells: np.ndarray, sizes: tuple[int, ...]) -> None:
        self.sizes = sizes
        self.width = sum(sizes)
        first_columns = np.cumsum((0, *sizes[:-1]))
        self.columns = cells + first_columns[None, :]
        """(cells, concepts): where each row has its ones."""
        self.everything = np.arange(len(cells))
        self.rank = self.rank_of(self.everything)
        self._probes = np.random.default_rng(0).standard_normal((self.width, 3))

    @property
    def full_rank(self) -> int:
        """1 + q: the rank on a complete grid."""
        return 1 + self.width - len(self.sizes)

    def one_hot(self, cells: np.ndarray) -> np.ndarray:
        """The rows of these cells, (cells, values)."""
        rows = np.zeros((len(cells), self.width))
        row_starts = np.arange(0, rows.size, self.width)
        np.put(rows, row_starts[:, None] + self.columns.take(cells, axis=0), 1)
        return rows

    def gram(self, cells: np.ndarray) -> np.ndarray:
        """(values, values): how many of these cells have both values."""
        if self.width > _MANY_VALUES * len(self.sizes):
            columns = self.columns[cells]
            pairs = columns[:, :, None] * self.width + columns[:, None, :]
            counts = np.bincount(pairs.ravel(), minlength=self.width**2)
            return counts.reshape(self.width, self.width).astype(float)
        total = np.zeros((self.width, self.width))
        for start in range(0, len(cells), _BLOCK_CELLS):
            rows = self.one_hot(cells[start : start + _BLOCK_CELLS])
            total += rows.T @ rows
        return total

    def rank_of(self, cells: np.ndarray) -> int:
        """The rank of these cells' rows."""
        return _rank(self.gram(cells))

    def null_space(self, cells: np.ndarray) -> np.ndarray:
        """(values, directions): an orthonormal basis of what these cells' rows leave open."""
        if not len(cells):
            return np.eye(self.width)
        eigenvalues, vectors = np.linalg.eigh(self.gram(cells))
        return vectors[:, _vanishing(eigenvalues)]

    def seen_values(self, cells: np.ndarray) -> np.ndarray:
        """The mask of the values that some of these cells have."""
        return np.bincount(self.columns[cells].ravel(), minlength=self.width) > 0

    def covers(self, cells: np.ndarray) -> bool:
        """Whether these cells show every value."""
        return bool(self.seen_values(cells).all())

    def identifies(self, cells: np.ndarray) -> bool:
        """Whether these cells, which may repeat, have the rank of all cells."""
        # A spread-out sample of a large support nearly always has the full rank already.
        step = len(cells) // (4 * self.rank)
        if step > 1 and self._clearly_full(self.gram(cells[::step])):
            return True
        gram = self.gram(cells)
        if self._clearly_full(gram):
            return True
        return len(cells) >= self.rank and self.covers(cells) and _rank(gram) == self.rank

    def _clearly_full(self, gram: np.ndarray) -> bool:
        """Whether a Cholesky factor, which is quicker than eigenvalues, shows the full rank."""
        _, failed_column = dpotrf((gram + self._lift).T, clean=0, overwrite_a=1)
        return failed_column == 0

    @cached_property
    def _lift(self) -> np.ndarray:
        """With this added, a Gram matrix is positive definite only if it has the full rank."""
        null = self.null_space(self.everything)
        return null @ null.T - _CLEAR_EIGENVALUE * np.eye(self.width)

    def held_out_roles(self, support: np.ndarray) -> np.ndarray:
        """The `Role` that each cell has where its rows are held out."""
        if self.identifies(support):
            return np.full(len(self.columns), Role.DETERMINED, np.int8)
        return self.roles_beyond(support)

    def roles_beyond(self, support: np.ndarray) -> np.ndarray:
        """`held_out_roles`, for a support that is known not to identify."""
        roles = np.full(len(self.columns), Role.DETERMINED, np.int8)
        null = self.null_space(support)
        # A row outside the span has a component along any generic vector of the null space.
        probes = null @ (null.T @ self._probes)
        components = probes[self.columns].sum(axis=1)
        roles[np.abs(components).max(axis=1) > IN_SPAN] = Role.UNDETERMINED
        all_values_seen = self.seen_values(support)[self.columns].all(axis=1)
        roles[~all_values_seen] = Role.UNSEEN_VALUE
        return roles

    def basis(self, order: np.ndarray) -> np.ndarray:
        """The cells that raise the rank, when taken in this order."""
        if len(self.sizes) == 2:
            return spanning_forest(self.columns, order, self.rank)
        span = np.zeros((self.rank, self.width))
        chosen: list[int] = []
        for start in range(0, len(order), _BASIS_BLOCK_CELLS):
            block = order[start : start + _BASIS_BLOCK_CELLS]
            rest = self.one_hot(block)
            rest -= rest @ span.T @ span
            while len(chosen) < self.rank:
                lengths = np.linalg.norm(rest, axis=1)
                first = int(np.argmax(lengths > IN_SPAN))
                if lengths[first] <= IN_SPAN:
                    break
                # A second projection keeps the span orthonormal over thousands of steps.
                direction = rest[first] - span @ rest[first] @ span
                direction /= np.linalg.norm(direction)
                rest -= np.outer(rest @ direction, direction)
                span[len(chosen)] = direction
                chosen.append(block[first])
            if len(chosen) == self.rank:
                break
        return np.array(chosen)

    def confounded(self) -> list[int]:
        """The concepts whose effects the observed cells cannot tell from other concepts'."""
        blocks = np.split(self.null_space(self.everything), np.cumsum(self.sizes)[:-1])
        return [i for i, block in enumerate(blocks) if np.any(np.ptp(block, axis=0) > IN_SPAN)]


def spanning_forest(edges: np.ndarray, order: np.ndarray, size: int | None = None) -> np.ndarray:
    """The cells of two concepts are edges between values: those that join two parts, in order.

    If the forest's `size` is known, the edges after its last are not looked at.
    """
    parts = DisjointSet(range(edges.max() + 1))
    forest = []
    for edge in order:
        if parts.merge(*edges[edge].tolist()):
            forest.append(edge)
        if len(forest) == size:
            break
    return np.array(forest, int)


def _rank(gram: np.ndarray) -> int:
    return int(np.sum(~_vanishing(np.linalg.eigvalsh(gram))))


def _vanishing(eigenvalues: np.ndarray) -> np.ndarray:
    """Which of these ascending eigenvalues are zero but for rounding."""
    return eigenvalues <= 10 * len(eigenvalues) * np.finfo(float).eps * eigenvalues[-1]
