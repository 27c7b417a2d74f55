"""Under `vmap`, finished fits cost nothing more, and rough steps never certify a fit."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from compjax.readouts import Readout, fit_logistic, posteriors
from compjax.readouts.lockstep import anywhere, retiring_loop
from compjax.readouts.logistic import fit, passes
from tests.readouts.test_logistic import SIZES, optimum, problem

pytestmark = pytest.mark.slow


def test_a_batch_narrows_to_its_unfinished_members():
    goals, widths = np.full(256, 3), []
    goals[[5, 200]], goals[40:70] = 50, 10

    @jax.custom_batching.custom_vmap
    def counted(state):
        return state

    @counted.def_vmap
    def _(size, batched, states):
        jax.debug.callback(lambda: widths.append(size))
        return states, True

    def count_up(goal):
        return retiring_loop(
            lambda goal, now: now < goal, lambda goal, now: counted(now) + (now < goal), goal, 0
        )

    assert jax.jit(jax.vmap(count_up))(goals).tolist() == goals.tolist()
    jax.effects_barrier()
    assert sum(widths) == 3 * 256 + 7 * 64 + 40 * 16


@pytest.mark.parametrize("flags", [[False, False], [False, True]])
def test_a_branch_that_no_member_takes_is_not_run(flags):
    ran = []

    def maybe(flag):
        jax.lax.cond(
            anywhere(flag), lambda: jax.debug.callback(lambda: ran.append(1)), lambda: None
        )

    jax.vmap(maybe)(jnp.array(flags))
    jax.effects_barrier()
    assert bool(ran) == any(flags)


@pytest.mark.parametrize("kind", ["tall", "wide"])
def test_a_batch_on_tensor_cores_reaches_scikit_learns_optimum(kind, monkeypatch):
    """With the 7 bits of bfloat16, where TF32 has 10."""
    used = []

    def rounded(left, right):
        used.append(True)
        return jnp.matmul(*(jax.lax.reduce_precision(part, 8, 7) for part in (left, right)))

    monkeypatch.setattr(fit, "has_tensor_cores", lambda _: True)
    monkeypatch.setattr(passes, "rough_matmul", rounded)
    features, labels, train = (jnp.asarray(part) for part in problem(kind))
    # The slow ones are few, so they end in a narrower batch.
    penalties = np.where(np.arange(64) % 20 == 7, 1e-5, 1e-2)
    one = partial(fit_logistic, features, labels, sizes=SIZES, row_weights=train * 1.0)
    readouts, info = jax.jit(jax.vmap(lambda l2: one(l2=l2)))(penalties)
    assert used
    assert info.converged.all()
    for member in (0, 7, 47, 63):
        found = posteriors(Readout(*(part[member] for part in readouts)), features, sizes=SIZES)
        assert np.abs(found - optimum(kind, penalties[member])).max() < 1e-3
