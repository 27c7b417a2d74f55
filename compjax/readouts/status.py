"""How a fit ended, and what its error leaves in doubt."""

import math
from enum import IntEnum
from types import ModuleType
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Bool, Float, Int, PyTree

from compjax.arrays import Numbers, namespace
from compjax.numerics.stacking import concept_reduce
from compjax.readouts.readout import Readout

# No posterior moves by more than this times the length of the change in a row's logits.
SOFTMAX_SLOPE = math.sqrt(2) / 4

# A larger error, of a loose or unfinished fit, says little about a lead. Such fits start cold.
LARGEST_DOUBTED_ERROR = 1e-3


class Status(IntEnum):
    """How a fit ended."""

    CONVERGED = 0
    """It is within its tolerance of the optimum."""
    STEP_LIMIT = 1
    """Raise `max_steps`. For a logistic fit, a larger `l2` or float64 helps too. For a max-margin
    fit whose margin is tiny beside the rows' radius, raise `tolerance`."""
    NOT_FINITE = 2
    """Features or weights are not finite, no row has weight, l2 <= 0, or a label is no value."""
    FINISHED = 3
    """Gradient descent ran all its epochs. It has no optimum to converge to."""
    INSEPARABLE = 4
    """No readout labels all rows rightly, so none has the largest margin."""
    SKIPPED = 5
    """The sweep did not fit this concept, since the support does not score it."""


class FitInfo(NamedTuple):
    """For each concept: its `Status`, its steps and its largest posterior error, estimated."""

    status: Int[Array, "*batch concepts"]
    steps: Int[Array, "*batch concepts"]
    error: Float[Array, "*batch concepts"]

    @property
    def converged(self) -> Bool[ArrayLike, "*batch concepts"]:
        """Booleans, in an array like `status`."""
        return self.status == Status.CONVERGED.value


def lead_doubt(error: Numbers) -> Numbers:
    """How far a fit with this `FitInfo.error` can have moved the difference of two logits.

    A smaller lead is a tie. The doubt is 0 for a learner that does not know its error.
    """
    doubted = namespace(error).minimum(_known(error), LARGEST_DOUBTED_ERROR)
    return math.sqrt(2) / SOFTMAX_SLOPE * doubted


def weight_doubt(error: Numbers, radius: float) -> Numbers:
    """How far a concept's weights can lie from the optimum, for features of this radius."""
    return _known(error) / (SOFTMAX_SLOPE * radius)


def _known(error: Numbers) -> Numbers:
    return namespace(error).nan_to_num(error)


def ended(model: PyTree, sizes: tuple[int, ...], status: Status, steps: ArrayLike = 0) -> FitInfo:
    """Give this status to each concept whose part of the model is finite."""
    leaves = jax.tree.leaves(model)
    is_on_host = not any(isinstance(leaf, jax.Array) for leaf in (*leaves, steps))
    xp: ModuleType = np if is_on_host else jnp
    if isinstance(model, Readout):
        sound = xp.isfinite(model.weights).all(axis=1) & (model.bias < xp.inf)
        finite = concept_reduce(xp.all, sound, sizes)
    else:
        broken = [xp.isnan(leaf).any() for leaf in leaves]
        finite = xp.full(len(sizes), ~xp.any(xp.array(broken)))
    return FitInfo(
        status=xp.where(finite, status.value, Status.NOT_FINITE.value).astype(xp.int32),
        steps=xp.full(len(sizes), steps, xp.int32),
        error=xp.full(len(sizes), 0.0 if status is Status.CONVERGED else jnp.nan),
    )
