"""Appendix D.2: a readout fitted on the grid that a support's factors rebuild."""

from collections.abc import Iterator
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

from compjax import metrics
from compjax.concepts import full_grid
from compjax.readouts import Readout, Status, fit_max_margin, posteriors
from theory_checks.check import Check, Finding, Trial
from theory_checks.identification import added, random_factors, smallest_supports

_DIM = 8


def _grids(trial: Trial) -> Iterator[tuple[str, tuple[int, ...], np.ndarray]]:
    yield "on a line", (3, 3), np.pad(full_grid((3, 3)) * 1.0, ((0, 0), (0, _DIM - 2)))
    # With more than q dimensions, random factors are independent, and so the grid is separable.
    for sizes in [(3, 3)] if trial.quick else [(3, 3), (2, 2, 2), (2, 3, 4)]:
        yield (
            "of random factors",
            sizes,
            added(random_factors(sizes, _DIM, trial), full_grid(sizes)),
        )


@partial(jax.jit, static_argnames="sizes")
def _beliefs(
    seen: jax.Array, support: jax.Array, embeddings: jax.Array, sizes: tuple[int, ...]
) -> jax.Array:
    """The posteriors on the true grid. Where there is no separator they are a guess."""
    readout, info = fit_max_margin(
        seen, jnp.asarray(full_grid(sizes)), sizes=sizes, support=support
    )
    settled = info.converged | (info.status == Status.INSEPARABLE.value)
    beliefs = posteriors(Readout(*map(jnp.nan_to_num, readout)), embeddings, sizes=sizes)
    return jnp.where(settled.all(), beliefs, jnp.nan)


def _residual(
    embeddings: np.ndarray, sizes: tuple[int, ...], supports: np.ndarray, *, rebuild: bool = True
) -> float:
    cells, beliefs = full_grid(sizes), []
    for support in supports:
        seen = embeddings
        if rebuild:
            # Unlike `predict`, this also places the cells that a support leaves undetermined.
            fitted = metrics.fit_factors(embeddings[support], cells[support])
            seen = fitted.mean + added(fitted.factors, cells)
        beliefs.append(np.asarray(_beliefs(seen, support | rebuild, embeddings, sizes)))
    if np.isnan(beliefs).any():
        return np.nan
    every_cell = np.tile(cells, (len(supports), 1))
    accuracy = metrics.transfer_accuracy(np.vstack(beliefs), every_cell, sizes=sizes).accuracy
    gap = metrics.readout_stability(np.stack(beliefs), sizes=sizes).max_gap
    return np.max([1 - np.min(accuracy), np.max(gap)])


def _measure(trial: Trial) -> Finding:
    residuals, covered = {}, []
    for kind, sizes, embeddings in _grids(trial):
        name, supports = f"{sizes} {kind}", smallest_supports(sizes, trial._replace(broken=False))
        if trial.broken:
            short = smallest_supports(sizes, trial)
            residuals[f"{name}, one cell short"] = _residual(embeddings, sizes, short)
            residuals[f"{name}, not rebuilt"] = _residual(
                embeddings, sizes, supports, rebuild=False
            )
        else:
            residuals[name] = _residual(embeddings, sizes, supports)
        covered.append(f"{len(supports)} on {name}")
    cases = "identifying supports of 1 + q cells: " + ", ".join(covered)
    return Finding(list(residuals.values()), cases, {"residuals": residuals})


CHECKS = {
    "rebuilt-readout": Check(
        _measure,
        claim="Appendix D.2: on an additive, separable grid, every support of design rank 1 + q "
        "rebuilds the grid, and the readout fitted on that is right and stable. It needs neither "
        "orthogonality nor two values.",
        residual="the largest error rate of a concept, or posterior gap",
        control="supports that are one cell short; and the same supports with no rebuilding",
    )
}
