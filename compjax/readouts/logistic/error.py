"""How far a logistic fit's posteriors can be from the optimum's."""

import jax.numpy as jnp
from jaxtyping import Array, Float

from compjax.numerics.stacking import concept_max, concept_sum
from compjax.readouts.logistic.curvature import Curvature
from compjax.readouts.logistic.problem import Point, Problem
from compjax.readouts.status import SOFTMAX_SLOPE

# The curvature is approximate, so it may lower the error to this share of the bound and no more.
_LEAST_SHARE_OF_BOUND = 1 / 8
# A gradient that is updated by increments keeps this many roundings of its first size.
_DRIFT = 2
# In few dimensions a row can point straight along the error, so the estimate has no slack of its
# own. Steps are cheap there.
_FEW_DIMENSIONS = 64
_MARGIN_IN_FEW_DIMENSIONS = 16


def error_scales(problem: Problem, curvature: Curvature) -> Float[Array, "values columns"]:
    """The posterior error that one unit of each entry of the gradient stands for.

    A gradient g leaves the logits of a row x wrong by xᵀH⁻¹g, which is at most the root of
    xᵀH⁻¹x · gᵀH⁻¹g. The penalty alone makes H ≥ l2, which would bound that by |x| |g| / l2. The
    first factor takes that bound, as it must hold for any row. The second takes the curvature of
    the dense columns.
    """
    of_weights = jnp.square(problem.radius) / problem.l2
    of_row = of_weights + curvature.diagonal[:, :1]
    by_penalty_alone = jnp.where(problem.is_bias, of_weights, 1 / problem.l2)
    # Where one loud column holds the variance, all rows point along it and the bound has no slack.
    loudest = jnp.max(problem.mean_squares, initial=0) / jnp.sum(problem.mean_squares)
    share_of_bound = jnp.fmax(jnp.square(loudest), _LEAST_SHARE_OF_BOUND)
    # A diagonal cannot see directions that the support lacks, where a warm start leaves its trace.
    is_dense = jnp.arange(by_penalty_alone.shape[1])[None, :] < curvature.dense.shape[-1]
    share_of_bound = jnp.where(is_dense, share_of_bound, 1)
    of_gradient = jnp.maximum(curvature.diagonal, jnp.square(share_of_bound) * by_penalty_alone)
    return SOFTMAX_SLOPE * jnp.sqrt(of_row) * jnp.sqrt(of_gradient)


def gradient_error(problem: Problem, scales: Array, gradient: Array) -> Float[Array, " concepts"]:
    """The largest posterior error that this gradient allows."""
    return _norm(problem, scales * gradient)


def goal(problem: Problem, parameters: Array, tolerance: Array) -> Float[Array, " concepts"]:
    """The error to aim at: the tolerance, or less where that is cheap and worth having.

    A lead within the error is a tie. Under a strong penalty all leads are small, and a fit that
    stopped at the tolerance would leave them all tied. So the goal shrinks with a typical logit.
    """
    if problem.features.shape[1] <= _FEW_DIMENSIONS:
        tolerance = tolerance / _MARGIN_IN_FEW_DIMENSIONS
    weights = parameters[:, 1:]
    squares = problem.inner(weights * problem.mean_squares[None, :], weights)
    typical_logit = jnp.sqrt(squares / problem.present_counts)
    scaled = jnp.maximum(tolerance * typical_logit, jnp.finfo(tolerance.dtype).eps)
    return jnp.minimum(scaled, tolerance)


def drift(first_error: Array) -> Array:
    """The error that a pass cannot get below, if it starts with this one."""
    return _DRIFT * jnp.finfo(first_error.dtype).eps * first_error


def hidden_by_rounding(
    problem: Problem, start: Point, curvature: Curvature, change: Array, tolerance: Array
) -> Float[Array, " concepts"]:
    """The error that the rounding of the gradient at a pass's start may hide.

    At worst, that rounding falls where only the penalty holds the weights. If even that is within
    the tolerance, it is the answer. Otherwise the fit must show that it has settled, by a pass from
    a fresh gradient that makes next to no `change`.
    """
    rounding = SOFTMAX_SLOPE * jnp.finfo(start.residuals.dtype).eps / 4 * start.residuals
    at_worst = concept_sum(rounding, problem.sizes) * jnp.square(problem.radius) / problem.l2
    reach = jnp.where(problem.is_bias, 1, problem.radius)
    moved = SOFTMAX_SLOPE * _norm(problem, reach * change)
    # Where one direction holds all the noise, a pass can move little by luck. The bias shows that.
    of_bias = concept_max(rounding * curvature.diagonal[:, 0], problem.sizes)
    unsettled = jnp.maximum(moved, of_bias)
    return jnp.minimum(at_worst, jnp.maximum(unsettled, tolerance))


def _norm(problem: Problem, stacked: Array) -> Float[Array, " concepts"]:
    return jnp.sqrt(problem.inner(stacked, stacked))
