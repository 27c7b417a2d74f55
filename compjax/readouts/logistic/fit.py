"""Penalised softmax readouts of all concepts at once."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Int

from compjax import compiling
from compjax.numerics.stacking import matmul, one_hot, row_shares, spread
from compjax.readouts.logistic.curvature import Curvature, measure_curvature
from compjax.readouts.logistic.implicit import at_optimum
from compjax.readouts.logistic.problem import Problem, evaluate
from compjax.readouts.logistic.solver import solve
from compjax.readouts.readout import Readout
from compjax.readouts.status import FitInfo, Status

# A copy of this size still fits in the cache that a CPU's cores share.
_MOST_COPIED_BYTES = 2**22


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
    problem, mean = _pose(features, labels, sizes, l2, row_weights, radius, centred)
    tolerance = jnp.asarray(tolerance, problem.l2.dtype)
    held = jax.lax.stop_gradient
    found = solve(
        held(problem),
        held(_parameters(problem, mean, init)),
        held(curvature),
        tolerance=held(tolerance),
        max_steps=jnp.asarray(max_steps, jnp.int32),
    )
    parameters = at_optimum(problem, found.parameters)
    weights = parameters[:, 1:]
    bias = parameters[:, 0] - _logits_at(mean, weights)

    sound = _has_known_labels(labels, sizes, row_weights) & (problem.l2 > 0)
    sound &= ~jnp.isnan(found.error)
    status = jnp.where(found.error <= tolerance, Status.CONVERGED.value, Status.STEP_LIMIT.value)
    status = jnp.where(sound, status, Status.NOT_FINITE.value).astype(jnp.int32)
    readout = Readout(weights, jnp.where(problem.present, bias, -jnp.inf))
    return readout, FitInfo(status, found.steps, found.error)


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
    point = evaluate(problem, _parameters(problem, mean, readout))
    return measure_curvature(problem, point.posteriors)


def _pose(
    features: Array,
    labels: Array,
    sizes: tuple[int, ...],
    l2: ArrayLike,
    row_weights: Array | None,
    radius: ArrayLike | None,
    centred: bool,
) -> tuple[Problem, Array | None]:
    """The loss over features centred on the support; and that centre, unless they were centred."""
    dtype = jnp.promote_types(features.dtype, jnp.float32)
    features = features.astype(dtype)
    weight_columns = 1 if row_weights is None else row_weights.size // len(features)
    shares = row_shares(row_weights, (len(features), weight_columns), dtype)
    mean_shares = jnp.mean(shares, axis=0)
    if weight_columns > 1:
        shares = spread(shares, sizes)

    mean = None
    if not centred:
        mean = matmul(mean_shares, features)
        features = features - mean[None, :]
    if radius is None:
        radius = jnp.max(jnp.linalg.norm(features, axis=1))
    elif mean is not None:
        radius = radius + jnp.linalg.norm(mean)

    targets = one_hot(labels, sizes)
    problem = Problem(
        features=features,
        targets=targets,
        shares=shares,
        present=jnp.any(targets & (shares > 0), axis=1),
        mean_squares=_mean_squares(features, mean_shares, centred),
        l2=jnp.asarray(l2, dtype),
        radius=jnp.asarray(radius, dtype),
        sizes=sizes,
        shares_features=centred,
    )
    return problem, mean


def _mean_squares(features: Array, shares: Array, centred: bool) -> Array:
    """Each column's, over the support."""
    if compiling.platform() == "cpu" and features.nbytes <= _MOST_COPIED_BYTES:
        # A product is a CPU's quickest way, but it takes a copy.
        return matmul(shares, jnp.square(features))
    if centred:
        # All rows stand in for the support, so that fits which share them under `vmap` share this.
        return jnp.mean(jnp.square(features), axis=0)
    return jnp.sum(shares[:, None] * jnp.square(features), axis=0)


def _parameters(problem: Problem, mean: Array | None, readout: Readout | None) -> Array:
    """A readout as the problem's parameters; zeros, for none."""
    dtype = problem.features.dtype
    if readout is None:
        return jnp.zeros((sum(problem.sizes), 1 + problem.features.shape[1]), dtype)
    weights = readout.weights.astype(dtype)
    bias = jnp.where(jnp.isneginf(readout.bias), 0, readout.bias).astype(dtype)
    bias += _logits_at(mean, weights)
    return problem.centre(jnp.hstack([bias[:, None], weights]))


def _logits_at(mean: Array | None, weights: Array) -> Array | float:
    return 0.0 if mean is None else jnp.sum(weights * mean[None, :], axis=1)


def _has_known_labels(labels: Array, sizes: tuple[int, ...], row_weights: Array | None) -> Array:
    """For each concept, whether each row with weight has one of its values."""
    known = (labels >= 0) & (labels < jnp.asarray(sizes)[None, :])
    if row_weights is not None:
        known |= row_weights.reshape(len(labels), -1) == 0
    return known.all(axis=0)
