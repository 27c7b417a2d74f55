"""Passes of descent, each from a recomputed gradient, until the optimum is certified."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from compjax.numerics.stacking import concept_sum, matmul, rough_matmul, spread
from compjax.readouts.lockstep import anywhere
from compjax.readouts.logistic.curvature import DENSE_COLUMNS, Curvature, estimate_curvature
from compjax.readouts.logistic.descent import (
    Point,
    Problem,
    centre,
    descend,
    error_estimate,
    evaluate,
    posterior_change,
)
from compjax.readouts.logistic.sketch import Sketch

# Steps in the first pass. Curvature measured at a cold start is soon out of date.
_COLD_PASS, _WARM_PASS = 5, 48


class Progress(NamedTuple):
    parameters: Float[Array, "values columns"]
    steps: Int[Array, " concepts"]
    error: Float[Array, " concepts"]


class _Pass(NamedTuple):
    progress: Progress
    curvature: Curvature
    stale: Array


def converge(
    problem: Problem,
    start: Progress,
    curvature: Curvature,
    *,
    sizes: tuple[int, ...],
    tolerance: Array,
    step_limit: Array,
    rough: bool = False,
) -> tuple[Progress, Curvature]:
    """A `curvature` of zeros is measured afresh, as is one that a pass did not converge with.

    `rough` steps use tensor cores, and their error is an estimate that nothing has confirmed.
    """

    def steps_left(progress: Progress) -> Array:
        return jnp.where(progress.error > tolerance, step_limit - progress.steps, 0)

    def run_pass(state: _Pass) -> _Pass:
        before = state.progress
        point = evaluate(problem, before.parameters, sizes)
        refresh = state.stale & jnp.any(error_estimate(problem, point, sizes) > tolerance)

        def refreshed() -> Curvature:
            both = curvature_at(problem, point, sizes), state.curvature
            return jax.tree.map(partial(jnp.where, refresh), *both)

        current = jax.lax.cond(anywhere(refresh), refreshed, lambda: state.curvature)
        taken = before.steps.max()
        length = jnp.where(taken < 2 * _COLD_PASS, _COLD_PASS, 2 * taken)
        length = jnp.where(state.stale, length, jnp.maximum(length, _WARM_PASS))
        limits = jnp.minimum(steps_left(before), length)
        change, error, steps = descend(
            problem,
            point,
            current,
            sizes=sizes,
            tolerance=tolerance,
            step_limits=limits,
            product=rough_matmul if rough else matmul,
        )
        stale = jnp.any((error > tolerance) & (limits > 0))
        # A pass that travelled far may have drifted. It takes another, from a recomputed
        # gradient, that finds next to nothing left to do.
        if not rough:
            error = jnp.maximum(error, posterior_change(problem, change, sizes))
        error = jnp.where(limits > 0, error, before.error)
        return _Pass(
            Progress(before.parameters + change, before.steps + steps, error), current, stale
        )

    first = _Pass(start, curvature, ~jnp.any(curvature.dense > 0))
    last = jax.lax.while_loop(
        lambda state: anywhere(jnp.any(steps_left(state.progress) > 0)), run_pass, first
    )
    return last.progress, last.curvature


def head_start(
    problem: Problem,
    sketch: Sketch,
    start: Progress,
    curvature: Curvature,
    *,
    sizes: tuple[int, ...],
    tolerance: Array,
    step_limit: Array,
) -> Progress:
    """`start`, moved on by steps on the sketch. It leaves the real design half of the limit."""
    width = sketch.design.shape[1]
    narrow = Curvature(curvature.dense, curvature.diagonal[:, : width - DENSE_COLUMNS])
    limit = step_limit // 2
    if sketch.steps is None:
        # With fewer rows than columns, no two supports curve alike.
        narrow = jax.tree.map(jnp.zeros_like, narrow)
    else:
        limit = jnp.minimum(limit, sketch.steps)
    transposed = jax.lax.optimization_barrier(sketch.design.T)
    found, _ = converge(
        problem._replace(
            design=sketch.design, transposed=transposed, penalty=problem.penalty[:width]
        ),
        start._replace(parameters=start.parameters[:, :width]),
        narrow,
        sizes=sizes,
        tolerance=tolerance / 2,
        step_limit=limit,
        rough=True,
    )
    lifted = centre(sketch.lift(found.parameters), problem.present, sizes)
    # Where the sketch's factorisation failed, the real fit starts cold.
    return Progress(jnp.where(jnp.isfinite(lifted).all(), lifted, 0), found.steps, start.error)


def curvature_at(problem: Problem, point: Point, sizes: tuple[int, ...]) -> Curvature:
    count = spread(concept_sum(problem.present.astype(point.posteriors.dtype), sizes), sizes)
    # Values compete, which a block for each value leaves out; n / (n - 1) makes up for it.
    competition = count / jnp.maximum(count - 1, 1)
    variance = problem.row_weights * point.posteriors * jnp.maximum(1 - point.posteriors, 0)
    return estimate_curvature(problem.design, competition[:, None] * variance, problem.penalty)
