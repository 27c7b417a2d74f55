"""One pass of preconditioned nonlinear conjugate gradients on the logistic loss.

Within a pass, posteriors and gradient are updated by their increments and never recomputed.
Rounding errors then shrink with the steps, so the gradient can fall far below the level at
which a recomputed float32 gradient is noise. The caller recomputes between passes.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from compjax.limits import CACHE_BYTES
from compjax.numerics.products import relative_logits, zero_sum_product
from compjax.numerics.stacking import Product, concept_reduce, concept_sum, softmax, spread
from compjax.readouts.lockstep import retiring_loop
from compjax.readouts.logistic.curvature import Curvature, precondition
from compjax.readouts.status import SOFTMAX_SLOPE

# The quadratic model behind a Newton step says little about a larger change of a logit.
_LARGEST_LOGIT_STEP = 4.0


class Problem(NamedTuple):
    """One support's loss. Column 0 of the design is all ones, and carries the bias."""

    design: Float[Array, "rows columns"]
    targets: Bool[Array, "values rows"]
    row_weights: Float[Array, "values rows"]
    present: Bool[Array, " values"]
    penalty: Float[Array, " columns"]
    radius: Float[Array, ""]
    transposed: Float[Array, "columns rows"] | None = None
    """A copy of the design, which pays where both fit in a core's cache."""

    @property
    def columns(self) -> Array:
        return self.design.T if self.transposed is None else self.transposed


class Point(NamedTuple):
    parameters: Float[Array, "values columns"]
    posteriors: Float[Array, "values rows"]
    gradient: Float[Array, "values columns"]


class _Given(NamedTuple):
    problem: Problem
    first_posteriors: Array
    counted: Array
    curvature: Curvature
    tolerance: Array
    step_limits: Array


class _State(NamedTuple):
    point: Point
    direction: Array
    last_gradient: Array
    last_progress: Array
    error: Array
    steps: Array


def is_cached(design: Array) -> bool:
    return design.size * design.dtype.itemsize <= CACHE_BYTES and jax.default_backend() == "cpu"


def centre(stacked: Array, present: Array, sizes: tuple[int, ...]) -> Array:
    """Remove what a concept's present values share: the softmax ignores it."""
    mask = present[:, None].astype(stacked.dtype)
    mean = concept_sum(stacked * mask, sizes) / jnp.maximum(concept_sum(mask, sizes), 1)
    return (stacked - spread(mean, sizes)) * mask


def evaluate(problem: Problem, parameters: Array, sizes: tuple[int, ...]) -> Point:
    logits = relative_logits(parameters, problem.columns, sizes)
    posteriors = softmax(jnp.where(problem.present[:, None], logits, -jnp.inf), sizes)
    # 1 - p loses every digit as p nears 1; the sum of the other posteriors loses none.
    others = spread(concept_sum(jnp.where(problem.targets, 0, posteriors), sizes), sizes)
    residuals = jnp.where(problem.targets, -others, posteriors) * problem.row_weights
    gradient = (
        zero_sum_product(residuals, problem.design, sizes) + problem.penalty[None, :] * parameters
    )
    return Point(parameters, posteriors, centre(gradient, problem.present, sizes))


def posterior_change(problem: Problem, change: Array, sizes: tuple[int, ...]) -> Array:
    """How far a change of the parameters can move a posterior within the problem's radius."""
    squares = jnp.square(change)
    weights = jnp.sqrt(concept_sum(jnp.sum(squares[:, 1:], axis=1), sizes))
    bias = jnp.sqrt(concept_sum(squares[:, 0], sizes))
    return SOFTMAX_SLOPE * (problem.radius * weights + bias)


def error_estimate(problem: Problem, point: Point, sizes: tuple[int, ...]) -> Array:
    """The largest posterior error that the gradient allows.

    The penalty makes the loss l2-strongly convex, so the weights lie within |gradient| / l2 of
    the optimum. The bias has no penalty: it gets its own curvature where that is smaller.
    """
    l2 = problem.penalty[-1]
    variance = problem.row_weights * point.posteriors * (1 - point.posteriors)
    bias_curvature = jnp.clip(jnp.sum(variance, axis=1), 1e-3 * l2, l2)
    floor = jnp.where(problem.penalty[None, :] > 0, l2, bias_curvature[:, None])
    return posterior_change(problem, point.gradient / floor, sizes)


def descend(
    problem: Problem,
    start: Point,
    curvature: Curvature,
    *,
    sizes: tuple[int, ...],
    tolerance: Array,
    step_limits: Int[Array, " concepts"],
    product: Product,
) -> tuple[Array, Float[Array, " concepts"], Int[Array, " concepts"]]:
    """Step each concept until its error estimate meets the tolerance, or it meets its limit.

    Returns the change of the parameters, the error estimates and the steps taken.
    """

    def inner(left: Array, right: Array) -> Array:
        return concept_sum(jnp.sum(left * right, axis=1), sizes)

    def per_value(per_concept: Array) -> Array:
        return spread(per_concept, sizes)[:, None]

    def active(given: _Given, state: _State) -> Array:
        return (state.error > given.tolerance) & (state.steps < given.step_limits)

    def step(given: _Given, state: _State) -> _State:
        problem, first_posteriors, counted, curvature, *_ = given
        moving = active(given, state)
        change, posteriors, gradient = state.point
        scaled = centre(precondition(curvature, gradient), problem.present, sizes)
        progress = inner(scaled, gradient)
        # Polak-Ribière, restarted where it would not lead downhill.
        momentum = _ratio(progress - inner(scaled, state.last_gradient), state.last_progress)
        carried = inner(state.direction, gradient)
        momentum = jnp.where(momentum * carried < progress, jnp.maximum(momentum, 0), 0)
        direction = per_value(momentum) * state.direction - scaled
        slope = momentum * carried - progress

        shift = relative_logits(direction, problem.columns, sizes, product)
        shift -= spread(concept_sum(posteriors * shift, sizes), sizes)
        pull = problem.penalty[None, :] * direction
        shift *= counted
        bend = inner(problem.row_weights * posteriors * shift, shift) + inner(pull, direction)
        reach = concept_reduce(jnp.max, jnp.max(jnp.abs(shift), axis=1), sizes)
        length = _ratio(-slope, jnp.maximum(bend, -slope * reach / _LARGEST_LOGIT_STEP))
        length = per_value(jnp.where(moving, length, 0))

        growth = jnp.expm1(length * shift)
        total = spread(concept_sum(posteriors * growth, sizes), sizes)
        increment = posteriors * (growth - total) / (1 + total)
        push = zero_sum_product(problem.row_weights * increment, problem.design, sizes, product)
        moved = gradient + push + length * pull
        point = Point(
            change + length * direction,
            posteriors + increment,
            centre(moved, problem.present, sizes),
        )
        # The bias's curvature is the pass's first. A pass that moves it never is the last.
        error = error_estimate(problem, point._replace(posteriors=first_posteriors), sizes)
        return _State(point, direction, gradient, progress, error, state.steps + moving)

    error = error_estimate(problem, start, sizes)
    zeros = jnp.zeros_like(start.parameters)
    # Steps add up apart from the parameters, which would round the small ones away.
    point = start._replace(parameters=zeros)
    first = _State(point, zeros, zeros, jnp.zeros_like(error), error, jnp.zeros_like(step_limits))
    counted = (problem.present[:, None] & (problem.row_weights > 0)).astype(tolerance.dtype)
    given = _Given(problem, start.posteriors, counted, curvature, tolerance, step_limits)
    last = retiring_loop(lambda *now: jnp.any(active(*now)), step, given, first)
    return last.point.parameters, last.error, last.steps


def _ratio(numerator: Array, denominator: Array) -> Array:
    positive = denominator > 0
    return jnp.where(positive, numerator / jnp.where(positive, denominator, 1), 0)
