"""Two other ways to split a pair's rows for the chosen readout: at random, and by condition."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from compjax.concepts.combinations import PairSupports
from compjax.concepts.groups import random_groups
from compjax.concepts.splits import Sides
from compjax.seeds import Stream


class Controls(NamedTuple):
    """Each has masks of (supports, rows)."""

    random: Sides
    cross_condition: Sides
    """The pair's two concepts take turns to be read across the other's halves."""


def draw_controls(supports: PairSupports, numbers: Sequence[int]) -> Controls:
    """A split of each kind for each of these supports. None trains on more rows than those."""
    likes = [supports.sides(number).trained for number in numbers]
    most_rows = max(int(like.sum()) for like in likes)
    random = [_at_random(supports, like, number) for number, like in enumerate(likes)]
    crossing = [_across_halves(supports, number, most_rows) for number in range(len(likes))]
    return Controls(Sides(*np.stack(random, axis=1)), Sides(*np.stack(crossing, axis=1)))


def _at_random(supports: PairSupports, like: np.ndarray, number: int) -> Sides:
    """Train on as many rows and groups as the mask `like` has, from any combinations."""
    return random_groups(supports.units, like, supports.generator(Stream.RANDOM_SPLITS, number))


def _across_halves(supports: PairSupports, number: int, most_rows: int) -> Sides:
    """Train on half of the other concept's values, and score its other half.

    Within four splits, each concept has a turn on some half and a turn on the rest.
    """
    observed = supports.combinations
    draw, turn = divmod(number, 4)
    on_rest, side = divmod(turn, 2)
    read, others = observed.values[:, side], observed.values[:, 1 - side]
    rng = supports.generator(Stream.CONDITIONS, 2 * draw + side)
    values = rng.permutation(np.unique(others))
    chosen = np.isin(others, values[: len(values) // 2], invert=bool(on_rest))

    trained, scored = observed.sides(chosen, supports.units, most_rows, rng)
    # No readout can tell values apart that it never saw.
    seen_values = np.unique(read[observed.of_row[trained]])
    is_readable = np.isin(read, seen_values) & (len(seen_values) > 1)
    return Sides(trained, scored & is_readable[observed.of_row])
