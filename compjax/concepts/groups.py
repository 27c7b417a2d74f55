"""Groups of rows, such as the pictures of one person, kept on one side of each split."""

from dataclasses import replace

import numpy as np

from compjax.concepts.splits import Sides, Splits, stacked
from compjax.messages import InputError
from compjax.seeds import Stream, generators


def dealt(splits: Splits, groups: np.ndarray | None, deals: int, seed: int) -> Splits:
    """All the supports `deals` times over, each time with the groups dealt anew to one side."""
    if groups is None:
        if deals > 1:
            raise InputError("--deals needs --group, and a rule in place of --split.")
        return splits
    generator_of = generators(seed, Stream.GROUP_SIDES)

    def roles(j: int) -> np.ndarray:
        inside = splits.sides(j % splits.total).trained
        return _deal_groups(groups, inside, generator_of(j)).to_roles()

    names = splits.held_out
    return replace(
        splits,
        total=splits.total * deals,
        roles=stacked(roles),
        held_out=None if names is None else lambda j: names(j % splits.total),
        summaries=None,
    )


def _deal_groups(groups: np.ndarray, inside: np.ndarray, rng: np.random.Generator) -> Sides:
    """The sides of a support that holds the rows `inside`.

    Groups with rows both inside and outside are dealt out, half to each side. Their rows on the
    other side go unused.
    """
    count = int(groups.max()) + 1
    rows_by_side = np.bincount(2 * groups.astype(np.intp, copy=False) + inside, minlength=2 * count)
    has_outside = rows_by_side[0::2] > 0
    has_inside = rows_by_side[1::2] > 0
    straddling = rng.permutation(np.flatnonzero(has_inside & has_outside))

    # An odd one out trains, unless that would leave nothing to score.
    odd_one_trains = len(straddling) > 1 or not has_inside.all()
    dealt_to_training = (len(straddling) + odd_one_trains) // 2
    group_trains = has_inside & ~has_outside
    group_trains[straddling[:dealt_to_training]] = True

    in_training_group = group_trains[groups]
    return Sides(trained=inside & in_training_group, scored=~inside & ~in_training_group)


def random_groups(groups: np.ndarray, like: np.ndarray, rng: np.random.Generator) -> Sides:
    """Training rows from random groups: as many rows and groups as the mask `like` has.

    More groups train where they hold too few rows. One group at least is left to score.
    """
    wanted_rows = np.count_nonzero(like)
    wanted_groups = len(np.unique(groups[like]))
    group_rows = np.bincount(groups)
    order = rng.permutation(len(group_rows))
    enough_for_rows = int(np.searchsorted(np.cumsum(group_rows[order]), wanted_rows)) + 1
    taken = min(max(enough_for_rows, wanted_groups), len(order) - 1)

    in_training_group = np.isin(groups, order[:taken])
    trained = np.zeros(len(groups), bool)
    trained[rng.permutation(np.flatnonzero(in_training_group))[:wanted_rows]] = True
    return Sides(trained=trained, scored=~in_training_group)
