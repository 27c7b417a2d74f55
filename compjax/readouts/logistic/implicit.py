"""How the optimum moves with the problem. The solver's steps are never differentiated."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array

from compjax.readouts.logistic.curvature import precondition
from compjax.readouts.logistic.descent import Problem, centre, evaluate
from compjax.readouts.logistic.passes import curvature_at


@partial(jax.custom_jvp, nondiff_argnums=(2,))
def at_optimum(problem: Problem, parameters: Array, sizes: tuple[int, ...]) -> Array:
    """`parameters`, with the derivative that keeps the loss's gradient at 0."""
    return parameters


@at_optimum.defjvp
def _change(sizes: tuple[int, ...], primals: Any, tangents: Any) -> tuple[Array, Array]:
    problem, parameters = primals[0], at_optimum(*primals, sizes)
    point, curve = jax.linearize(lambda moved: evaluate(problem, moved, sizes), parameters)
    _, push = jax.jvp(lambda moved: evaluate(moved, parameters, sizes), (problem,), tangents[:1])
    curvature = jax.lax.stop_gradient(curvature_at(problem, point, sizes))
    free = partial(centre, present=problem.present, sizes=sizes)

    # The loss is flat along what a concept's values share, and along absent values.
    # An identity there keeps both operators positive definite.
    def hessian(change: Array) -> Array:
        return curve(free(change)).gradient + (change - free(change))

    def guess(change: Array) -> Array:
        return free(precondition(curvature, free(change))) + (change - free(change))

    def solve(operator: Any, right: Array) -> Array:
        tolerance = 100 * float(jnp.finfo(right.dtype).eps)
        return jax.scipy.sparse.linalg.cg(operator, right, M=guess, tol=tolerance)[0]

    change = jax.lax.custom_linear_solve(hessian, -push.gradient, solve, symmetric=True)
    return parameters, free(change)
