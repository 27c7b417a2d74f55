"""Ridge readouts of the continuous factors on a chunk of supports, in float64."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh

from compjax.concepts.design import Role
from compjax.readouts import Readout, fit_ridge
from compjax.readouts.stacking import matmul
from compjax.sweep.kernels import AXIS, Jobs, map_supports, on_each_device, put
from compjax.sweep.plan import Plan


class Continuous(NamedTuple):
    factors: np.ndarray
    """(rows, factors), centred."""
    alpha: float


class RidgeScores(NamedTuple):
    weights: np.ndarray
    """(supports, factors, dim)"""
    errors: np.ndarray
    totals: np.ndarray
    """Both (supports, factors): squares summed over the held-out rows."""
    residuals: np.ndarray
    """(rows, factors), summed over the supports."""
    squares: np.ndarray
    """(factors,): squared residuals summed over the supports and all rows."""


class RidgeSweep:
    def __init__(self, features: jax.Array, continuous: Continuous, mesh: Mesh) -> None:
        if mesh.devices.flat[0].platform == "tpu":
            mesh = Mesh(np.array(jax.local_devices(backend="cpu")[:1]), (AXIS,))
        self._mesh, self._factors = mesh, continuous.factors
        padded = np.pad(self._factors, ((0, len(features) - len(self._factors)), (0, 0)))
        with jax.enable_x64(True):
            self._data = put((features, padded, np.float64(continuous.alpha)), mesh)

    def run(self, jobs: Jobs, roles: np.ndarray, count: int, plan: Plan) -> RidgeScores:
        """`roles` is padded like the jobs and the features; the first `count` supports are real."""
        with jax.enable_x64(True):
            share = put((jobs.rows, jobs.row_weights[:, :, 0] > 0, roles), self._mesh, AXIS)
            weights, errors, residuals, squares = jax.device_get(
                _fit_and_score(self._data, share, plan.batch, plan.block, self._mesh)
            )
        rows = len(self._factors)
        held_out = [self._factors[row[:rows] >= Role.DETERMINED] for row in roles[:count]]
        totals = np.array([len(part) * np.var(part - part[0], axis=0) for part in held_out])
        summed = residuals.sum(axis=0)[:rows], squares.sum(axis=0)[:rows].sum(axis=0)
        return RidgeScores(weights[:count], errors[:count], totals, *summed)


@partial(jax.jit, static_argnames=("batch", "block", "mesh"))
def _fit_and_score(data: Any, share: Any, batch: int, block: int, mesh: Mesh) -> Any:
    def on_device(data: Any, share: Any) -> Any:
        (features, factors, alpha), (rows, trained, roles) = data, share

        def fit(job: tuple[jax.Array, jax.Array]) -> Readout:
            inputs, weights = (part.astype(alpha.dtype) for part in (features[job[0]], job[1]))
            return fit_ridge(inputs, factors[job[0]], alpha=alpha, row_weights=weights)

        readouts = map_supports(fit, (rows, trained), batch)
        stacked = readouts.weights.reshape(-1, features.shape[1])
        counted = jnp.any(roles > 0, axis=1)[None, :, None]

        def score(part: tuple[jax.Array, jax.Array, jax.Array]) -> Any:
            inputs, actual, roles = part
            predicted = matmul(inputs.astype(alpha.dtype), stacked.T)
            predicted = predicted.reshape(block, *readouts.bias.shape) + readouts.bias[None]
            missed = jnp.where(counted, predicted - actual[:, None, :], 0)
            held_out = (roles >= Role.DETERMINED.value)[:, :, None]
            squares = jnp.square(missed)
            return jnp.sum(squares * held_out, axis=0), missed.sum(axis=1), squares.sum(axis=1)

        blocks = (part.reshape(-1, block, part.shape[1]) for part in (features, factors, roles.T))
        errors, residuals, squares = jax.lax.map(score, tuple(blocks))
        by_row = (part.reshape(1, *factors.shape) for part in (residuals, squares))
        return readouts.weights, errors.sum(axis=0), *by_row

    return on_each_device(on_device, mesh)(data, share)
