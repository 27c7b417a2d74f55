"""Grids, validity rules and designs on plain arrays, for sweeps of your own."""

import math
from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import ArrayLike

from compjax.concepts.design import Design, Role
from compjax.concepts.grid import Concept, Grid
from compjax.concepts.splitting import of_rule
from compjax.limits import MAX_ROWS, MAX_SUPPORTS, MAX_TOTAL_VALUES, check_limit, check_memory
from compjax.messages import InputError


def full_grid(sizes: Sequence[int]) -> np.ndarray:
    """Every cell's codes, (cells, concepts), with the last concept changing fastest.

    >>> full_grid((2, 2)).tolist()
    [[0, 0], [0, 1], [1, 0], [1, 1]]
    """
    if not len(sizes) or min(sizes) < 1:
        raise InputError(f"A grid needs a size of 1 or more for each concept, not {sizes}.")
    cells = math.prod(map(int, sizes))
    check_limit(cells, MAX_ROWS, "Cells in the grid", "Draw a sample of cells instead.")
    return np.stack(np.unravel_index(np.arange(cells), sizes), axis=1)


def draw_supports(
    labels: ArrayLike,
    rule: str,
    *,
    supports: int | None = None,
    seed: int = 0,
    concepts: Sequence[str] | None = None,
    accept: Callable[[np.ndarray], bool] | None = None,
) -> np.ndarray:
    """Distinct supports of a validity rule, as boolean masks of shape (supports, rows).

    They are the supports that `compjax.analyze` fits for the same labels, rule and seed.

    Args:
        labels: Integer codes, (rows, concepts). Each concept counts as ordered by its codes.
        rule: As on the command line, such as "majority" or "identifying:5".
        supports: The most to draw; a rule that has fewer gives all of them. By default 1,000,
            or all of a structured rule's.
        seed: Support j depends on the seed and j alone.
        concepts: Names, for rules that mention one. By default "0", "1" and so on.
        accept: A rule of your own on top: given a support's cells as codes, (cells, concepts),
            it says whether to keep the support.

    >>> draw_supports(full_grid((3, 3)), "identifying:5").shape
    (81, 9)
    """
    if seed < 0 or (supports is not None and supports < 1):
        raise InputError("supports must be 1 or more, and seed 0 or more.")
    check_limit(supports or 0, MAX_SUPPORTS, "Supports", "Ask for fewer.")
    grid, design = grid_and_design(labels, concepts)

    def accept_described(cells: list[dict[str, str]]) -> bool:
        assert accept is not None
        return accept(np.array([[int(code) for code in cell.values()] for cell in cells]))

    drawn = of_rule(
        rule, grid, design, wanted=supports, seed=seed, accept=accept_described if accept else None
    )
    check_memory(drawn.total * len(grid.row_cells), "The masks", "Ask for fewer supports.")
    masks = np.empty((drawn.total, len(grid.row_cells)), bool)
    for j in range(drawn.total):
        masks[j] = drawn.sides(j).trained
    return masks


def design_rank(labels: ArrayLike) -> int:
    """The rank of the rows' one-hot design: 1 + Σ(size - 1) where they identify all factors.

    >>> design_rank(full_grid((3, 4))), design_rank([[0, 0], [1, 1]])
    (6, 2)
    """
    return grid_and_design(labels, None)[1].rank


def determined(labels: ArrayLike, support: ArrayLike) -> np.ndarray:
    """For each row, whether its one-hot row lies in the span of the support's.

    On additive embeddings, these are the rows that the support's embeddings fix.

    >>> determined(full_grid((2, 2)), [True, False, False, True]).tolist()
    [True, False, False, True]
    >>> determined(full_grid((2, 2)), [True, True, True, False]).tolist()
    [True, True, True, True]
    """
    grid, design = grid_and_design(labels, None)
    mask = np.asarray(support)
    if mask.dtype != bool or mask.shape != grid.row_cells.shape:
        raise InputError(
            f"The support must be a boolean mask over the {len(grid.row_cells):,} rows, "
            f"not {mask.dtype} of shape {mask.shape}."
        )
    roles = design.held_out_roles(np.unique(grid.row_cells[mask]))
    return roles[grid.row_cells] == Role.DETERMINED


def grid_and_design(labels: ArrayLike, names: Sequence[str] | None) -> tuple[Grid, Design]:
    """Check an array of codes, and make an ordered concept of each of its columns."""
    codes = np.asarray(labels)
    if codes.ndim != 2 or not codes.size or codes.dtype.kind not in "iu":
        raise InputError(
            "Labels must be integer codes of shape (rows, concepts), "
            f"not {codes.dtype} of shape {codes.shape}."
        )
    count = codes.shape[1]
    names = [str(i) for i in range(count)] if names is None else names
    if not len(names) == len(set(names)) == count:
        raise InputError(f"Give {count} distinct concept names, one for each column of labels.")
    columns = [np.unique_inverse(column) for column in codes.T]
    concepts = [
        Concept(name, tuple(map(str, column.values)), ordered=True)
        for name, column in zip(names, columns, strict=True)
    ]
    ranks = np.stack([column.inverse_indices for column in columns], axis=1)
    grid = Grid.from_labels(concepts, ranks)
    check_limit(sum(grid.sizes), MAX_TOTAL_VALUES, "Values of all concepts", "Merge or drop some.")
    return grid, Design(grid.cells, grid.sizes)
