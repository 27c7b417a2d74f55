"""Where the propositions fail if read literally. Each check passes by showing the failure."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import optax

from compjax import metrics
from compjax.concepts import draw_supports, full_grid
from compjax.readouts import Readout, fit_gradient_descent, posteriors
from theory_checks.check import EXACT, Check, Finding, Trial
from theory_checks.max_margin_sweep import sweep

_STEPS = (10, 100, 1000, 10_000, 100_000)


@partial(jax.jit, static_argnames="rate")
def _descend(
    embeddings: jax.Array, cells: jax.Array, rows: jax.Array, rate: float, steps: int
) -> tuple[Readout, jax.Array]:
    """Plain gradient descent from zero on some rows of a binary grid, and its posteriors."""
    sizes = (2,) * cells.shape[1]
    readout = fit_gradient_descent(
        jax.random.key(0),
        embeddings[rows],
        cells[rows],
        sizes=sizes,
        # The two values' scores move apart, so half the rate gives one logit's full step.
        optimizer=optax.sgd(rate / 2),
        epochs=steps,
        init=Readout(jnp.zeros((sum(sizes), embeddings.shape[1])), jnp.zeros(sum(sizes))),
    )
    return readout, posteriors(readout, embeddings, sizes=sizes)


def _boundary(weights: np.ndarray, bias: np.ndarray) -> list[float]:
    """The first concept's (w, b), scaled so that |w| = 1."""
    line = np.diff(np.column_stack([weights[:2], bias[:2]]), axis=0)[0]
    return (line / np.linalg.norm(line[:-1])).tolist()


def _uncentred(trial: Trial) -> Finding:
    cells = full_grid((2, 2))
    embeddings = cells + np.array([-0.5, -0.5] if trial.broken else [2.0, 0.0])
    exact = sweep(embeddings, cells, draw_supports(cells, "majority"))
    descended, beliefs = _descend(embeddings, cells, np.arange(1, 4), 0.3, 30_000)
    fits_support = np.array_equal(np.asarray(beliefs)[1:, 1::2] > 0.5, cells[1:])
    return Finding(
        float(beliefs[0, 1]) if fits_support and exact.error_rate == 0 else np.nan,
        "z = (2 + c₀, c₁) with cell (0, 0) held out; 30,000 steps of 0.3 from zero",
        {
            "embeddings": embeddings.tolist(),
            "max_margin": _boundary(exact.weights[0], exact.bias[0]),
            "gradient_descent": _boundary(*map(np.asarray, descended)),
        },
    )


def _finite_time(trial: Trial) -> Finding:
    sizes, steps = (2, 2, 2), _STEPS
    cells = full_grid(sizes)
    cube, crosses = 2.0 * cells - 1, np.stack([cells.sum(axis=1) <= 1, cells.sum(axis=1) >= 2])

    def gap(count: int) -> float:
        if trial.broken:
            return sweep(cube, cells, crosses).max_gap
        beliefs = [_descend(cube, cells, np.flatnonzero(cross), 0.5, count)[1] for cross in crosses]
        return float(np.max(metrics.readout_stability(np.stack(beliefs), sizes=sizes).max_gap))

    gaps = [gap(count) for count in steps]
    counts = ", ".join(f"{count:,}" for count in steps)
    cases = f"two opposite crosses of the ±1 cube at k = 3, after {counts} steps of 0.5"
    return Finding(gaps, cases, {"steps": steps, "max_gap": gaps})


CHECKS = {
    "descent-uncentred": Check(
        _uncentred,
        claim="Against Proposition 4 as stated: on an uncentred ideal grid, gradient descent fits "
        "its support but mislabels a held-out cell that the max-margin readout gets right.",
        residual="the posterior of the wrong value",
        control="the same grid, centred",
        tolerance=0.5,
        above=True,
    ),
    "descent-finite-time": Check(
        _finite_time,
        claim="Against stability as stated: even on a centred ideal grid, gradient descent gives "
        "two supports different posteriors at a finite time.",
        residual="the smallest posterior gap",
        control="the max-margin readouts of the same supports",
        tolerance=EXACT,
        above=True,
    ),
}
