"""Notices about supports that are too few, or that test less than they seem to."""

from collections.abc import Sequence

import numpy as np

from compjax.concepts.design import Design
from compjax.concepts.grid import Grid
from compjax.concepts.splits import Sides, Splits
from compjax.messages import Notice, listing

_NEARLY_ALL = 0.9
_ENOUGH_DEALS = 5
_SUPPORTS_LOOKED_AT = 4
_MOST_PAIRS_LOOKED_AT = 2**22


def about_count(rule: str, used: int, goal: int, whole_list: int | None = None) -> list[Notice]:
    """Say so if a rule has fewer supports than asked for, or if its whole list is not used."""
    if used < goal:
        message = (
            f"The rule {rule!r} gives {used:,} distinct supports, not {goal:,}. Each is used once."
        )
        return [Notice("few_supports", "readouts.supports", message)]
    if whole_list is not None and used < whole_list:
        message = f"Only {used:,} of the {whole_list:,} supports of {rule!r} are used, as asked."
        return [Notice("some_supports", "readouts.supports", message)]
    return []


def about_masks(cutting: Sequence[int], repeats: int) -> list[Notice]:
    """Name the user's masks that cut through cells, and count those that repeat others."""
    notices = []
    if cutting:
        message = (
            f"{len(cutting):,} masks ({listing(cutting)}) put rows of one cell on both sides. "
            "They are used as given, so their held-out rows are not all unseen combinations."
        )
        notices.append(Notice("split_cells", "transfer.accuracy", message))
    if repeats:
        message = f"{repeats:,} masks repeat earlier ones, which flatters stability."
        notices.append(Notice("repeated_supports", "stability.disagreement", message))
    return notices


def few_deals(splits: Splits) -> list[Notice]:
    """Warn if groups are dealt out so seldom that luck decides the figures."""
    if splits.total >= _ENOUGH_DEALS:
        return []
    first = splits.sides(0)
    if np.all(first.trained | first.scored):
        return []
    message = (
        "Each group with rows on both sides of a support goes to one side at random, and with so "
        "few supports that luck decides the figures. Repeat it with --deals 20."
    )
    return [Notice("few_deals", "transfer.accuracy", message)]


def random_split(splits: Splits, grid: Grid, design: Design, *, unstructured: bool) -> list[Notice]:
    """Warn if the first few supports leave nothing much that is new to their held-out rows.

    An `unstructured` rule picks its cells by chance, with no regard to their values.
    """
    if len(grid.sizes) > 1:
        looked_at = range(min(splits.total, _SUPPORTS_LOOKED_AT))
        shown = np.concatenate([_pairs_shown(splits.sides(j), grid, design) for j in looked_at])
    else:
        shown = np.zeros((1, 1), bool)

    if shown.mean() >= _NEARLY_ALL and shown.all(axis=1).mean() > 1 - _NEARLY_ALL:
        cause = f"A support shows {shown.mean():.0%} of the pairs of values in its held-out cells"
    elif unstructured and grid.cell_rows.max() == 1:
        cause = "Each cell holds one row"
    else:
        return []
    message = (
        f"{cause}, so transfer.accuracy is much like a random split's. The composition section "
        "tests new combinations, and so do the rules diagonal, cross, holdout and pairs."
    )
    return [Notice("random_split", "transfer.accuracy", message)]


def _pairs_shown(sides: Sides, grid: Grid, design: Design) -> np.ndarray:
    """(scored cells, pairs of concepts): whether a training cell has the same two values."""
    concepts = len(grid.sizes)
    trained = np.unique(grid.row_cells[sides.trained])
    scored = np.unique(grid.row_cells[sides.scored])
    step = 1 + len(scored) * concepts**2 // _MOST_PAIRS_LOOKED_AT
    columns = design.columns[scored[::step]]
    first, second = np.triu_indices(concepts, 1)
    return design.gram(trained)[columns[:, first], columns[:, second]] > 0
