"""Preconditioned nonlinear conjugate gradients on the logistic loss, for all concepts at once.

The steps come in passes. Each pass computes the gradient and the curvature afresh. Within it,
posteriors and gradient are updated by their increments. Rounding errors then shrink with the
steps, so the gradient can fall far below the level at which a fresh one in float32 is noise.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from compjax.numerics.stacking import concept_max
from compjax.readouts.logistic import error as errors
from compjax.readouts.logistic.curvature import Curvature, measure_curvature, precondition
from compjax.readouts.logistic.lockstep import anywhere
from compjax.readouts.logistic.problem import Point, Problem, evaluate

# The quadratic model behind a Newton step says little about a larger change of a logit.
_LARGEST_LOGIT_STEP = 8.0
# The steps of a first pass. Curvature that was measured at a cold start is soon out of date.
_COLD_PASS = 7
_WARM_PASS = 32
# The most that a last pass may move a logit.
_FARTHEST_PASS = 32.0


class Solution(NamedTuple):
    """Where the solver stands after a pass."""

    parameters: Float[Array, "values columns"]
    steps: Int[Array, " concepts"]
    error: Float[Array, " concepts"]
    unfinished: Bool[Array, " concepts"]


class _Descent(NamedTuple):
    """Where a pass stands after a step."""

    change: Float[Array, "values columns"]
    """Steps add up apart from the parameters, which would round the small ones away."""
    posteriors: Float[Array, "values rows"]
    gradient: Float[Array, "values columns"]
    direction: Float[Array, "values columns"]
    slope: Float[Array, " concepts"]
    """Of the loss along the last step's direction, before that step."""
    turn: Float[Array, "values columns"]
    """What the last step added to the gradient."""
    travel: Float[Array, " concepts"]
    """No logit of the support has moved by more in this pass."""
    error: Float[Array, " concepts"]
    steps: Int[Array, " concepts"]


def solve(
    problem: Problem,
    start: Float[Array, "values columns"],
    known_curvature: Curvature | None,
    *,
    tolerance: Float[Array, ""],
    max_steps: Int[Array, ""],
) -> Solution:
    """Run passes until each concept is within the tolerance, or has no steps left.

    `known_curvature` guides the early steps. The error always rests on a measured one.
    """
    first_length = jnp.where(jnp.any(start != 0), _WARM_PASS, _COLD_PASS)

    def run_pass(before: Solution) -> Solution:
        point = evaluate(problem, before.parameters)
        measured = measure_curvature(problem, point.posteriors)
        scales = errors.error_scales(problem, measured)
        first_error = errors.gradient_error(problem, scales, point.gradient)

        taken = before.steps.max()
        curvature = measured
        if known_curvature is not None:
            choose = partial(jnp.where, taken < _WARM_PASS)
            curvature = jax.tree.map(choose, known_curvature, measured)
        length = jnp.where(taken < 2 * first_length, first_length, 2 * taken)
        step_limit = jnp.where(before.unfinished, jnp.minimum(before.steps + length, max_steps), 0)
        drift = errors.drift(first_error)
        goal = jnp.maximum(errors.goal(problem, before.parameters, tolerance), drift)
        first = _at_rest(point, first_error, before.steps)
        last = _descend(problem, curvature, scales, first, goal, step_limit)

        hidden = errors.hidden_by_rounding(problem, point, measured, last.change, tolerance)
        error = jnp.maximum(jnp.maximum(last.error, drift), hidden)
        # Far from its start, a pass's curvature and posteriors are too stale to vouch for it.
        error = jnp.where(last.travel > _FARTHEST_PASS, jnp.maximum(error, 1), error)
        falls_short = (error > tolerance) | (last.error > goal)
        can_go_on = (last.steps > before.steps) & (last.steps < max_steps)
        return Solution(
            parameters=before.parameters + last.change,
            steps=last.steps,
            error=jnp.where(before.unfinished, error, before.error),
            unfinished=falls_short & can_go_on,
        )

    concepts = len(problem.sizes)
    unsolved = Solution(
        parameters=start,
        steps=jnp.zeros(concepts, jnp.int32),
        error=jnp.full(concepts, jnp.inf, start.dtype),
        unfinished=jnp.ones(concepts, bool),
    )
    return jax.lax.while_loop(lambda now: anywhere(now.unfinished.any()), run_pass, unsolved)


def _at_rest(point: Point, error: Array, steps: Array) -> _Descent:
    """The start of a pass, with no momentum."""
    zeros = jnp.zeros_like(point.gradient)
    return _Descent(
        change=zeros,
        posteriors=point.posteriors,
        gradient=point.gradient,
        direction=zeros,
        slope=jnp.zeros_like(error),
        turn=zeros,
        travel=jnp.zeros_like(error),
        error=error,
        steps=steps,
    )


def _descend(
    problem: Problem,
    curvature: Curvature,
    scales: Array,
    first: _Descent,
    goal: Array,
    step_limit: Array,
) -> _Descent:
    """Step each concept until its error meets the goal, or its steps meet the limit."""

    def is_moving(now: _Descent) -> Array:
        return (now.error > goal) & (now.steps < step_limit)

    return jax.lax.while_loop(
        lambda now: anywhere(is_moving(now).any()),
        lambda now: _step(problem, curvature, scales, now, is_moving(now)),
        first,
    )


def _step(
    problem: Problem, curvature: Curvature, scales: Array, now: _Descent, moving: Array
) -> _Descent:
    """One step of each `moving` concept, with two products over the features."""
    # The momentum is Liu and Storey's, and restarts where it would be negative.
    scaled = problem.centre(precondition(curvature, now.gradient))
    momentum = jnp.maximum(_ratio(problem.inner(scaled, now.turn), -now.slope), 0)
    direction = problem.for_each_value(momentum) * now.direction - scaled
    slope = problem.inner(direction, now.gradient)

    # One Newton step along the direction finds its length.
    shift = problem.logits(direction)
    shift -= problem.concept_totals(now.posteriors * shift)
    shift = jnp.where(problem.present[:, None] & (problem.shares > 0), shift, 0)
    pull = problem.penalty * direction
    bend = problem.inner(problem.shares * now.posteriors * shift, shift)
    bend += problem.inner(pull, direction)
    reach = concept_max(jnp.max(jnp.abs(shift), axis=1), problem.sizes)
    length = _ratio(-slope, jnp.maximum(bend, jnp.abs(slope) * reach / _LARGEST_LOGIT_STEP))
    length = jnp.where(moving, length, 0)
    travel = now.travel + jnp.abs(length) * reach
    length = problem.for_each_value(length)

    growth = jnp.expm1(length * shift)
    total_growth = problem.concept_totals(now.posteriors * growth)
    increment = now.posteriors * (growth - total_growth) / (1 + total_growth)
    push = problem.pulled_back(problem.shares * increment)
    turn = jnp.where(problem.present[:, None], push + length * pull, 0)
    gradient = now.gradient + turn
    return _Descent(
        change=now.change + length * direction,
        posteriors=now.posteriors + increment,
        gradient=gradient,
        direction=direction,
        slope=slope,
        turn=turn,
        travel=travel,
        error=errors.gradient_error(problem, scales, gradient),
        steps=now.steps + moving,
    )


def _ratio(numerator: Array, denominator: Array) -> Array:
    return jnp.where(denominator > 0, numerator / denominator, 0)
