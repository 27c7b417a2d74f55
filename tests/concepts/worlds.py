"""Small label tables for the tests of splits."""

from typing import NamedTuple

import numpy as np

from compjax.concepts.design import Design
from compjax.concepts.grid import Concept, Grid
from tests.references import full_grid


class World(NamedTuple):
    labels: np.ndarray
    grid: Grid
    design: Design


def world_of(labels):
    """The concepts are a, b, c, 0, 1 and so on. All but c are ordered."""
    sizes = labels.max(axis=0) + 1
    names = [*"abc", *map(str, range(len(sizes)))]
    concepts = [
        Concept(name, tuple(map(str, range(size))), ordered=name != "c")
        for name, size in zip(names, sizes, strict=False)
    ]
    grid = Grid.from_labels(concepts, labels)
    return World(labels, grid, Design(grid.cells, grid.sizes))


def scattered(count, codes, step=7):
    """So many codes below `codes`, in an order that follows no label and needs no generator."""
    return np.arange(count) ** 2 // step % codes


def uneven_labels():
    """A 5 x 4 x 3 grid that lacks every seventh cell, with one to three rows a cell, shuffled."""
    cells = np.delete(full_grid((5, 4, 3)), np.s_[3::7], axis=0)
    labels = np.repeat(cells, 1 + np.arange(len(cells)) % 3, axis=0)
    return labels[np.argsort(scattered(len(labels), 31), kind="stable")]
