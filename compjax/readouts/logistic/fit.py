"""Penalised softmax readouts of all concepts at once."""

from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Int

from compjax.numerics.stacking import concept_reduce, matmul, one_hot, row_shares, spread
from compjax.readouts.logistic.curvature import Curvature, unknown_curvature
from compjax.readouts.logistic.descent import Problem, centre, evaluate, is_cached
from compjax.readouts.logistic.implicit import at_optimum
from compjax.readouts.logistic.passes import Progress, converge, curvature_at, head_start
from compjax.readouts.logistic.sketch import sketch_of
from compjax.readouts.readout import Readout
from compjax.readouts.status import FitInfo, Status


def fit_logistic(
    features: Float[Array, "rows dim"],
    labels: Int[Array, "rows concepts"],
    *,
    sizes: tuple[int, ...],
    l2: ArrayLike,
    row_weights: Float[Array, " rows"] | Float[Array, "rows #concepts"] | None = None,
    init: Readout | None = None,
    curvature: Curvature | None = None,
    radius: ArrayLike | None = None,
    tolerance: ArrayLike = 1e-3,
    max_steps: ArrayLike = 5000,
    centred: bool = False,
) -> tuple[Readout, FitInfo]:
    """Minimise, for each concept, the weighted mean cross-entropy + (l2 / 2) |W|².

    The bias is not penalised. This is scikit-learn's `C = 1 / (l2 * rows)`, or twice that for a
    concept of two values. The fit is fastest on features in their principal basis, largest first.
    Gradients in the features, `l2` and `row_weights` are those of the optimum, so they are as
    accurate as the fit: lower `tolerance` for more digits.

    Args:
        features: The support's rows, in float32 or float64. The result has their type.
        labels: Each row's code, from 0, for each concept.
        sizes: Each concept's number of values. Static under `jit`.
        l2: The penalty, above 0.
        row_weights: Relative weights, for all concepts or for each. 0 marks padding.
        init: A warm start. It changes the number of steps, not the optimum.
        curvature: `logistic_curvature` of a similar fit, which saves steps likewise.
        radius: The tolerance holds for all points of up to this norm. By default it holds as far
            from the support's mean as its farthest row, padding included.
        tolerance: The largest error of any posterior that counts as converged.
        max_steps: The most steps for one concept.
        centred: The features' mean is near 0 already, so they are used as they are. Under `vmap`
            over `row_weights`, all fits then share one matrix. Static under `jit`.

    >>> features = jnp.array([[-1.0], [-0.5], [0.5], [1.0]])
    >>> labels = jnp.array([[0], [0], [1], [1]])
    >>> readout, info = fit_logistic(features, labels, sizes=(2,), l2=0.1)
    >>> bool(info.converged[0]), round(float(readout.weights[1, 0]), 2)
    (True, 1.11)
    """
    posed, mean = _pose(features, labels, sizes, l2, row_weights, radius, centred)
    goal = jnp.asarray(tolerance, mean.dtype)
    limits: dict[str, Any] = {"tolerance": goal, "step_limit": jnp.asarray(max_steps, jnp.int32)}
    start = Progress(
        _parameters(posed, mean, init, sizes),
        jnp.zeros(len(sizes), jnp.int32),
        jnp.full(len(sizes), jnp.inf, goal.dtype),
    )
    if curvature is None:
        curvature = unknown_curvature(sum(sizes), posed.design.shape[1], mean.dtype)
    problem, start, curvature, limits = jax.lax.stop_gradient((posed, start, curvature, limits))
    if init is None and (sketch := sketch_of(problem.design, sizes)):
        start = head_start(problem, sketch, start, curvature, sizes=sizes, **limits)
    if has_tensor_cores(mean.dtype):
        most = limits | {"step_limit": limits["step_limit"] // 2}
        near, curvature = converge(problem, start, curvature, sizes=sizes, rough=True, **most)
        start = near._replace(error=start.error)
    last, _ = converge(problem, start, curvature, sizes=sizes, **limits)

    parameters = at_optimum(posed, last.parameters, sizes)
    weights = parameters[:, 1:]
    bias = parameters[:, 0] - matmul(weights, mean)
    labelled = concept_reduce(jnp.any, problem.targets, sizes)
    unweighted = concept_reduce(jnp.all, problem.row_weights == 0, sizes)
    sound = (
        concept_reduce(jnp.all, jnp.isfinite(bias), sizes)
        & jnp.all(labelled | unweighted, axis=1)
        & ~jnp.isnan(last.error)
        & (problem.penalty[-1] > 0)
    )
    status = jnp.where(last.error <= goal, Status.CONVERGED.value, Status.STEP_LIMIT.value)
    status = jnp.where(sound, status, Status.NOT_FINITE.value).astype(jnp.int32)
    readout = Readout(weights, jnp.where(problem.present, bias, -jnp.inf))
    return readout, FitInfo(status, last.steps, last.error)


def has_tensor_cores(dtype: Any) -> bool:
    return dtype == jnp.float32 and jax.default_backend() != "cpu"


def logistic_curvature(
    readout: Readout,
    features: Float[Array, "rows dim"],
    labels: Int[Array, "rows concepts"],
    *,
    sizes: tuple[int, ...],
    l2: ArrayLike,
    row_weights: Float[Array, " rows"] | Float[Array, "rows #concepts"] | None = None,
    centred: bool = False,
) -> Curvature:
    """The curvature at a fitted readout, for `fit_logistic` to reuse on similar supports.

    It is a pytree to pass on. Its contents may change between versions.
    """
    problem, mean = _pose(features, labels, sizes, l2, row_weights, None, centred)
    point = evaluate(problem, _parameters(problem, mean, readout, sizes), sizes)
    return curvature_at(problem, point, sizes)


def _pose(
    features: Array,
    labels: Array,
    sizes: tuple[int, ...],
    l2: ArrayLike,
    row_weights: Array | None,
    radius: ArrayLike | None,
    centred: bool,
) -> tuple[Problem, Array]:
    """The loss over features centred on the support, and the centre."""
    dtype = jnp.promote_types(features.dtype, jnp.float32)
    rows, dim = features.shape
    weights = row_shares(row_weights, labels.shape, dtype)
    mean = matmul(jnp.mean(weights, axis=0), features.astype(dtype))
    mean = jnp.zeros(dim, dtype) if centred else mean
    design = jnp.concatenate([jnp.ones((rows, 1), dtype), features - mean[None, :]], axis=1)
    # Without the barrier, XLA keeps the centred features beside the design.
    design = jax.lax.optimization_barrier(design)
    if radius is None:
        reach = jnp.max(jnp.linalg.norm(design[:, 1:], axis=1))
    else:
        reach = jnp.asarray(radius, dtype) + jnp.linalg.norm(mean)
    targets = one_hot(labels, sizes)
    stacked_weights = spread(weights, sizes)
    problem = Problem(
        design=design,
        targets=targets,
        row_weights=stacked_weights,
        present=jnp.any(targets & (stacked_weights > 0), axis=1),
        penalty=jnp.full(dim + 1, l2, dtype).at[0].set(0),
        radius=reach,
        transposed=jax.lax.optimization_barrier(design.T) if is_cached(design) else None,
    )
    return problem, mean


def _parameters(
    problem: Problem, mean: Array, readout: Readout | None, sizes: tuple[int, ...]
) -> Array:
    if readout is None:
        return jnp.zeros((sum(sizes), problem.design.shape[1]), mean.dtype)
    weights = readout.weights.astype(mean.dtype)
    bias = jnp.where(jnp.isneginf(readout.bias), 0, readout.bias).astype(mean.dtype)
    stacked = jnp.concatenate([(bias + matmul(weights, mean))[:, None], weights], axis=1)
    return centre(stacked, problem.present, sizes)
