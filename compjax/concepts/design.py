"""The one-hot design of a set of cells: its rank, and the cells that it determines."""

from enum import IntEnum
from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.linalg.lapack import dpotrf
from scipy.sparse.csgraph import minimum_spanning_tree

_BLOCK_CELLS = 4096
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
    """A row for each observed cell and a column for each value."""

    def __init__(self, cells: np.ndarray, sizes: tuple[int, ...]) -> None:
        self.sizes = sizes
        self.width = sum(sizes)
        self.columns = cells + np.cumsum((0, *sizes[:-1]))[None, :]
        self.everything = np.arange(len(cells))
        self.rank = self.rank_of(self.everything)
        self._probes = np.random.default_rng(0).standard_normal((self.width, 3))

    @property
    def full_rank(self) -> int:
        """1 + q: the rank on a complete grid."""
        return 1 + self.width - len(self.sizes)

    def one_hot(self, cells: np.ndarray) -> np.ndarray:
        rows = np.zeros((len(cells), self.width))
        np.put(rows, self.columns.take(cells, 0) + np.arange(0, rows.size, self.width)[:, None], 1)
        return rows

    def gram(self, cells: np.ndarray) -> np.ndarray:
        if self.width > _MANY_VALUES * len(self.sizes):
            columns = self.columns[cells]
            pairs = columns[:, :, None] * self.width + columns[:, None, :]
            return np.bincount(pairs.ravel(), minlength=self.width**2).reshape(self.width, -1) * 1.0
        total = np.zeros((self.width, self.width))
        for start in range(0, len(cells), _BLOCK_CELLS):
            rows = self.one_hot(cells[start : start + _BLOCK_CELLS])
            total += rows.T @ rows
        return total

    def rank_of(self, cells: np.ndarray) -> int:
        return _rank(self.gram(cells))

    def null_space(self, cells: np.ndarray) -> np.ndarray:
        if not len(cells):
            return np.eye(self.width)
        eigenvalues, vectors = np.linalg.eigh(self.gram(cells))
        return vectors[:, _vanishing(eigenvalues)]

    def seen_values(self, cells: np.ndarray) -> np.ndarray:
        return np.bincount(self.columns[cells].ravel(), minlength=self.width) > 0

    def covers(self, cells: np.ndarray) -> bool:
        return bool(self.seen_values(cells).all())

    def identifies(self, cells: np.ndarray) -> bool:
        """Whether they have the rank of all cells. They may repeat."""
        # A spread-out sample of a large support nearly always has the full rank already.
        for step in dict.fromkeys([len(cells) // (4 * self.rank) or 1, 1]):
            gram = self.gram(cells[::step])
            if not dpotrf((gram + self._lift).T, clean=0, overwrite_a=1)[1]:
                return True
        return len(cells) >= self.rank and self.covers(cells) and _rank(gram) == self.rank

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
        roles[np.abs(probes[self.columns].sum(axis=1)).max(axis=1) > IN_SPAN] = Role.UNDETERMINED
        roles[~self.seen_values(support)[self.columns].all(axis=1)] = Role.UNSEEN_VALUE
        return roles

    def basis(self, order: np.ndarray) -> np.ndarray:
        """The cells that raise the rank, when taken in this order."""
        if len(self.sizes) == 2:
            return spanning_forest(self.columns, order)
        span = np.zeros((self.rank, self.width))
        chosen: list[int] = []
        for start in range(0, len(order), 256):
            block = order[start : start + 256]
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


def spanning_forest(edges: np.ndarray, order: np.ndarray) -> np.ndarray:
    """The cells of two concepts are edges between values: those that join two parts, in order."""
    ends, shape = tuple(edges[order].T.astype(np.int32)), (edges.max() + 1,) * 2
    graph = sparse.csr_array((np.arange(1.0, len(order) + 1), ends), shape)
    return order[np.sort(minimum_spanning_tree(graph).data).astype(int) - 1]


def _rank(gram: np.ndarray) -> int:
    return int(np.sum(~_vanishing(np.linalg.eigvalsh(gram))))


def _vanishing(eigenvalues: np.ndarray) -> np.ndarray:
    return eigenvalues <= 10 * len(eigenvalues) * np.finfo(float).eps * eigenvalues[-1]
