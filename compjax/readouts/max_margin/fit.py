"""The hard-margin readout with a free bias, solved exactly and certified."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from compjax.messages import InputError
from compjax.numerics.stacking import code_of_value, concept_of_value, matmul
from compjax.readouts.max_margin.solver import SHORTEST_WEIGHTS, Constraints, solve
from compjax.readouts.readout import Readout
from compjax.readouts.status import Status


class MarginInfo(NamedTuple):
    """For each concept: its `Status`, its steps, and the certificate of its optimum."""

    status: Int[Array, "*batch concepts"]
    steps: Int[Array, "*batch concepts"]
    margin: Float[Array, "*batch concepts"]
    """The distance from the support's rows to the nearest decision boundary."""
    violation: Float[Array, "*batch concepts"]
    """The most by which a row's lead falls short of 1."""
    duality_gap: Float[Array, "*batch concepts"]
    """Between the objective and the lower bound that the multipliers give, relative."""
    multipliers: Float[Array, "*batch rows values"]
    """Of the constraint that a row's own value beats this one. For an inseparable concept they
    sum to 1 and prove it: they combine the constraints into 0 >= 1."""

    @property
    def converged(self) -> Bool[Array, "*batch concepts"]:
        """For each concept, whether the status is `CONVERGED`."""
        return self.status == Status.CONVERGED.value


def fit_max_margin(
    features: Float[Array, "rows dim"],
    labels: Int[Array, "rows concepts"],
    *,
    sizes: tuple[int, ...],
    support: Bool[Array, " rows"] | None = None,
    tolerance: ArrayLike = 1e-9,
    max_steps: ArrayLike = 10_000,
) -> tuple[Readout, MarginInfo]:
    """Minimise, for each concept, |W|² / 2 such that each row's value leads all others by 1.

    The bias is free. With two values, the difference of their scores is the hard-margin support
    vector machine, with support vectors at ±1; with more, this is Crammer and Singer's machine.
    Weights and biases are centred within each concept, and are NaN for a concept that is
    inseparable or not finite. The readout can be differentiated with respect to the features.

    With m = (values - 1) * min(rows, dim + 1), a fit takes on the order of m steps that cost m³
    each, so it suits m up to a few hundred.

    Args:
        features: In float64, which needs `jax.enable_x64(True)`.
        labels: Each row's code, from 0, for each concept.
        sizes: Each concept's number of values. Static under `jit`.
        support: The rows to fit, by default all. Map over it with `vmap` to fit many supports.
        tolerance: The largest violation and duality gap that count as optimal.
        max_steps: The most changes of one concept's set of support vectors.

    >>> with jax.enable_x64(True):
    ...     features = jnp.array([[2.0, 1.0], [3.0, 0.0], [3.0, 1.0]])
    ...     readout, info = fit_max_margin(features, jnp.array([[0], [1], [1]]), sizes=(2,))
    ...     print(info.converged, info.margin.round(9), jnp.diff(readout.bias).round(9))
    [ True] [0.5] [-5.]
    """
    if features.dtype != jnp.float64 or not jax.config.read("jax_enable_x64"):
        raise InputError(
            "fit_max_margin works in float64. Make the features float64, and call it, inside "
            "`with jax.enable_x64(True):`."
        )
    if labels.shape != (len(features), len(sizes)) or not len(features):
        raise InputError(
            f"Labels of shape {labels.shape} do not fit {len(features)} rows and {len(sizes)} "
            "sizes. Give at least one row, and a label for each row and concept."
        )
    inside = (jnp.ones(len(features), bool) if support is None else support)[:, None]
    # The optimum follows shifts and scalings exactly, so neither needs a derivative.
    held = jax.lax.stop_gradient(jnp.where(inside, features, 0))
    mean = jnp.sum(held, axis=0, keepdims=True) / jnp.sum(inside)
    radius = jnp.max(jnp.linalg.norm(jnp.where(inside, held - mean, 0), axis=1))
    scale = jnp.where(radius > 0, radius, 1)
    points = jnp.where(inside, features - mean, 0) / scale

    def fit_concept(codes: Array, size: Array) -> tuple[Readout, MarginInfo]:
        own = inside & (codes[:, None] == jnp.arange(max(sizes))[None, :])
        known = jnp.all(~inside[:, 0] | ((codes >= 0) & (codes < size)))
        valid = known & jnp.all(jnp.isfinite(mean)) & jnp.isfinite(radius)
        return _fit(Constraints(points, own), valid, jnp.asarray(tolerance), jnp.asarray(max_steps))

    # On a CPU, a batch of decompositions waits for XLA's other threads. With a fit running on each
    # of them, all would wait for ever. So there the concepts take turns.
    padded, info = jax.lax.platform_dependent(
        labels.T,
        jnp.asarray(sizes),
        cpu=lambda *concepts: jax.lax.map(lambda concept: fit_concept(*concept), concepts),
        default=jax.vmap(fit_concept),
    )
    concept = concept_of_value(sizes)
    code = code_of_value(sizes)
    weights = padded.weights[concept, code] / scale
    units = jnp.where(info.status == Status.INSEPARABLE.value, 1, scale**2)
    multipliers = (info.multipliers / units[:, None, None])[concept, :, code].T
    return (
        Readout(weights, padded.bias[concept, code] - matmul(weights, mean[0])),
        info._replace(margin=info.margin * scale, multipliers=multipliers),
    )


def _fit(
    constraints: Constraints, valid: Array, tolerance: Array, max_steps: Array
) -> tuple[Readout, MarginInfo]:
    """Solve one concept on rows within the unit ball, and certify the answer."""
    fixed = jax.lax.stop_gradient(constraints)
    active, point, steps = solve(constraints, tolerance / 100, max_steps)

    contested = jnp.sum(fixed.present) > 1
    shares = jnp.where(active.filled & contested, jnp.maximum(point.multipliers, 0), 0)
    multipliers = jnp.zeros(fixed.own.shape).at[active.rows, active.rivals].add(shares)
    inseparable = contested & (_imbalance(fixed, multipliers) <= 2 * SHORTEST_WEIGHTS)
    lead = jnp.where(contested & ~inseparable, point.lead, 1)
    weights = point.weights / lead
    bias = point.bias / lead
    multipliers /= lead

    leads = fixed.leads(weights, bias)
    violation = jnp.maximum(1 - jnp.min(leads), 0)
    objective = jnp.sum(weights**2) / 2
    flow = _flow(fixed, multipliers)
    bound = jnp.sum(multipliers) - jnp.sum(matmul(flow.T, fixed.points) ** 2) / 2
    # The bound holds only if the biases cancel. What is left of them widens the gap.
    gap = jnp.abs(objective - bound) + jnp.sum(jnp.abs(jnp.sum(flow, axis=0) * bias))
    gap /= jnp.where(contested, objective, 1)
    normals = jnp.linalg.norm(weights[:, None] - weights[None], axis=2)
    margin = jnp.min(leads / normals[jnp.argmax(fixed.own, axis=1)])

    status = jnp.select(
        [~valid, inseparable, (violation <= tolerance) & (gap <= tolerance)],
        [Status.NOT_FINITE.value, Status.INSEPARABLE.value, Status.CONVERGED.value],
        Status.STEP_LIMIT.value,
    ).astype(jnp.int32)

    def if_solved(figure: Array) -> Array:
        return jnp.where(valid & ~inseparable, figure, jnp.nan)

    readout = Readout(if_solved(weights), if_solved(jnp.where(fixed.present, bias, -jnp.inf)))
    info = MarginInfo(
        status=status,
        steps=steps,
        margin=if_solved(margin),
        violation=if_solved(violation),
        duality_gap=if_solved(gap),
        multipliers=multipliers,
    )
    return readout, jax.lax.stop_gradient(info)


def _flow(constraints: Constraints, multipliers: Array) -> Float[Array, "rows values"]:
    """Each row's coefficient in each value's weights."""
    return constraints.own * jnp.sum(multipliers, axis=1, keepdims=True) - multipliers


def _imbalance(constraints: Constraints, multipliers: Array) -> Array:
    """The length of the combined constraint. No readout's margin can be much above it."""
    flow = _flow(constraints, multipliers)
    return jnp.linalg.norm(matmul(flow.T, constraints.points)) + jnp.linalg.norm(flow.sum(axis=0))
