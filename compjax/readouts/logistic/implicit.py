"""How the optimum moves with the problem. The solver's steps are never differentiated."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array

from compjax.readouts.logistic.curvature import measure_curvature, precondition
from compjax.readouts.logistic.problem import Problem, evaluate


@jax.custom_jvp
def at_optimum(problem: Problem, parameters: Array) -> Array:
    """`parameters`, with the derivative that keeps the loss's gradient at 0."""
    return parameters


@at_optimum.defjvp
def _change(primals: tuple[Problem, Array], tangents: tuple[Problem, Array]) -> tuple[Array, Array]:
    problem, _ = primals
    problem_change, _ = tangents
    parameters = at_optimum(*primals)
    point, curve = jax.linearize(lambda moved: evaluate(problem, moved), parameters)
    _, push = jax.jvp(lambda moved: evaluate(moved, parameters), (problem,), (problem_change,))
    curvature = jax.lax.stop_gradient(measure_curvature(problem, point.posteriors))

    # The loss is flat along what a concept's values share, and along absent values.
    # An identity there keeps both operators positive definite.
    def hessian(change: Array) -> Array:
        free = problem.centre(change)
        return problem.centre(curve(free).gradient) + (change - free)

    def guess(change: Array) -> Array:
        free = problem.centre(change)
        return problem.centre(precondition(curvature, free)) + (change - free)

    def solve(operator: Callable[[Array], Array], right: Array) -> Array:
        tolerance = 100 * float(jnp.finfo(right.dtype).eps)
        solution, _ = jax.scipy.sparse.linalg.cg(operator, right, M=guess, tol=tolerance)
        return solution

    change = jax.lax.custom_linear_solve(
        hessian, -problem.centre(push.gradient), solve, symmetric=True
    )
    return parameters, problem.centre(change)
