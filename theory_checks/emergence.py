"""Proposition 1 from the other side: embeddings optimised for stability alone."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import optax
from scipy.optimize import least_squares

from compjax import metrics
from compjax.concepts import draw_supports, full_grid
from compjax.readouts import fit_max_margin
from theory_checks.check import Check, Finding, Trial

_ADAM_STEPS, _LOGGED_EVERY = 1000, 50
_OPTIMIZER = optax.adam(optax.cosine_decay_schedule(0.03, _ADAM_STEPS))


def _normalised(flat: jax.Array) -> jax.Array:
    cells = round(len(flat) ** 0.5)
    centred = flat.reshape(cells, cells) - flat.reshape(cells, cells).mean(axis=0, keepdims=True)
    return centred / jnp.sqrt(jnp.sum(centred**2) / cells)


def _deviations(flat: jax.Array, cells: jax.Array, supports: jax.Array) -> jax.Array:
    """Each support's scores on the whole grid and its weights, less their means over supports."""
    embeddings = _normalised(flat)
    fit = partial(fit_max_margin, embeddings, cells, sizes=(2,) * cells.shape[1], tolerance=1e-11)
    readout, _ = jax.vmap(lambda support: fit(support=support, max_steps=200))(supports)
    weights, bias = (part[:, 1::2] - part[:, ::2] for part in readout)
    both = jnp.stack([jnp.einsum("skd,rd->skr", weights, embeddings) + bias[:, :, None], weights])
    return both - both.mean(axis=1, keepdims=True)


@jax.jit
def _linearised(flat: jax.Array, *problem: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The deviations' Jacobian, and the deviations."""
    return jax.jacfwd(lambda point: (_deviations(point, *problem),) * 2, has_aux=True)(flat)


@jax.jit
def _adam_step(flat: jax.Array, moments: optax.OptState, *problem: jax.Array) -> tuple:
    gradient = jax.grad(lambda point: jnp.mean(_deviations(point, *problem)[0] ** 2))(flat)
    updates, moments = _OPTIMIZER.update(gradient, moments)
    return flat + updates, moments


def _stabilise(flat: np.ndarray, cells: np.ndarray, supports: np.ndarray) -> list[np.ndarray]:
    """The way to a minimum of the scores' variance over supports: Adam, then Gauss-Newton."""
    path, moments = [flat], _OPTIMIZER.init(flat)
    for step in range(1, _ADAM_STEPS + 1):
        flat, moments = _adam_step(flat, moments, cells, supports)
        if step % _LOGGED_EVERY == 0:
            path.append(np.asarray(flat))

    def residuals(point: np.ndarray) -> np.ndarray:
        return np.array(_linearised(point, cells, supports)[1]).ravel()

    def jacobian(point: np.ndarray) -> np.ndarray:
        return np.array(_linearised(point, cells, supports)[0]).reshape(-1, len(point))

    # Weights lie in the grid's span, so they agree just when the scores do. But scores feel an
    # interaction that leaves the factors' span only as its square, which float64 loses at 1e-8.
    polished = least_squares(
        residuals,
        path[-1],
        jac=jacobian,
        ftol=None,
        gtol=None,
        xtol=1e-14,
        max_nfev=100,
    )
    return [*path, polished.x]


def _defects(flat: np.ndarray, cells: np.ndarray, supports: np.ndarray) -> list[float]:
    embeddings = np.asarray(_normalised(jnp.asarray(flat)))
    factors = metrics.fit_factors(embeddings, cells)
    cosines = metrics.orthogonality(factors).matrix
    return [
        float(np.abs(np.asarray(_linearised(flat, cells, supports)[1])[0]).max()),
        float(np.linalg.norm(embeddings - factors.predict(cells), axis=1).max()),
        float(cosines[np.triu_indices_from(cosines, 1)].max()),
    ]


def _measure(trial: Trial) -> Finding:
    concepts, starts = ((2,), 1) if trial.quick or trial.broken else ((2, 3), 3)
    runs, ends = [], []
    for k in concepts:
        cells = full_grid((2,) * k)
        supports = draw_supports(cells, "majority")
        if trial.broken:
            supports = supports[np.arange(len(supports)) % 2]
        for start in range(starts):
            path = _stabilise(trial.rng(k, start).normal(size=4**k), cells, supports)
            defects = np.array([_defects(point, cells, supports) for point in path])
            names = ("instability", "interaction", "cosine")
            runs.append({"k": k} | dict(zip(names, defects.T.tolist(), strict=True)))
            ends.append(defects[-1, 1:].max())
    cases = (
        f"k = {' and '.join(map(str, concepts))} in d = 2^k, over every majority support; "
        f"random starts for each k: {starts}"
    )
    return Finding(ends, cases, {"logged_every": _LOGGED_EVERY, "runs": runs})


CHECKS = {
    "emergence": Check(
        _measure,
        claim="Proposition 1: embeddings optimised for stability alone become additive and "
        "orthogonal.",
        residual="the largest distance from the additive fit, or cosine between concepts",
        control="stability across two of the supports only",
        tolerance=1e-8,
    )
}
