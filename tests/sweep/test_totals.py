"""Totals merge in any grouping, as chunks, hosts and checkpoints need."""

from functools import cache
from itertools import pairwise

import jax
import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from compjax.concepts import splitting
from compjax.numerics.features import FeatureViews
from compjax.readouts import Means
from compjax.sweep import (
    Agreement,
    Directions,
    Divisibility,
    Readouts,
    Resources,
    Setup,
    Task,
    Transfer,
    run,
)
from compjax.sweep.totals import Totals
from tests.references import additive, full_grid

SUPPORTS = 6
LABELS = full_grid((2, 2, 2), repeats=5)
# Three concepts in two dimensions, so that divisibility keeps a sample.
TASKS = {"task": Task(Means(), FeatureViews(additive(LABELS, 2, 1.0)), LABELS, (2, 2, 2))}
TALLIES = {
    "task": {
        "transfer": Transfer(),
        "agreement": Agreement(),
        "directions": Directions(),
        "divisibility": Divisibility(),
        "readouts": Readouts(),
    }
}
ROLES = np.random.default_rng(0).choice([0, 1, 2], (SUPPORTS, len(LABELS)), p=[0.1, 0.5, 0.4])


def set_up(chunk_size):
    return Setup(TASKS, splitting.of_roles(ROLES), TALLIES, Resources(chunk_size=chunk_size))


@cache
def in_one_chunk():
    return run(set_up(SUPPORTS))["task"]


@cache
def states():
    """Each support's own state, as the sweep hands it to its totals."""
    found = []

    class Listener:
        """It takes the place of checkpoints."""

        def resume(self, totals):
            absorb = totals.absorb
            totals.absorb = lambda state: found.append(state) or absorb(state)

        def save_if_due(self, totals, at_once):
            pass

    run(set_up(1), checkpoints=Listener())
    return found


def merged(parts):
    totals = Totals(TASKS, TALLIES, SUPPORTS)
    for part in parts:
        totals.absorb(part)
    return totals


def grouped(parts, data):
    """Merge runs of neighbours, each of which is merged likewise."""
    if len(parts) == 1:
        return merged(parts)
    cuts = data.draw(st.sets(st.integers(1, len(parts) - 1), min_size=1))
    runs = [parts[start:stop] for start, stop in pairwise([0, *sorted(cuts), len(parts)])]
    return merged(grouped(part, data).state() for part in runs)


@given(st.data())
def test_totals_merge_in_any_grouping(data):
    found, expected = grouped(states(), data).finish("task"), in_one_chunk()
    assert expected["divisibility"].sampled_supports == SUPPORTS
    assert jax.tree.structure(found) == jax.tree.structure(expected)
    for ours, theirs in zip(jax.tree.leaves(found), jax.tree.leaves(expected), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-5, atol=1e-5)


def test_whole_numbers_from_a_checkpoint_do_not_round_the_fractions_that_follow():
    key = "task/transfer/per_support/hits"
    old = {"done": np.array(1), key: np.array([3], np.int32)}
    new = {"done": np.array(1), key: np.array([0.5], np.float32)}
    assert merged([old, new]).state()[key].tolist() == [3, 0.5]
