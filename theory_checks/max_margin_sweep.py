"""The max-margin readouts of many supports, judged on the whole grid."""

from functools import partial
from typing import NamedTuple

import jax
import numpy as np

from compjax import metrics
from compjax.readouts import fit_max_margin, posteriors

# One size for all calls, so that a grid compiles once however many supports it has.
_CHUNK = 64


class Sweep(NamedTuple):
    weights: np.ndarray
    bias: np.ndarray
    posteriors: np.ndarray
    """(supports, cells, values), at the scale that puts support vectors at ±1."""
    error_rate: float
    """On held-out cells. This and `max_gap` are NaN unless every fit is certified optimal."""
    max_gap: float


@partial(jax.jit, static_argnames="sizes")
def _fit_chunk(
    embeddings: jax.Array, cells: jax.Array, supports: jax.Array, sizes: tuple[int, ...]
) -> tuple[jax.Array, ...]:
    def fit(support: jax.Array) -> tuple[jax.Array, ...]:
        readout, info = fit_max_margin(embeddings, cells, sizes=sizes, support=support)
        return *readout, posteriors(readout, embeddings, sizes=sizes), info.converged

    return jax.vmap(fit)(supports)


def sweep(embeddings: np.ndarray, cells: np.ndarray, supports: np.ndarray) -> Sweep:
    sizes = tuple((cells.max(axis=0) + 1).tolist())
    chunks = np.resize(supports, (-(-len(supports) // _CHUNK), _CHUNK, len(cells)))
    # Columns of zeros change no readout, and let narrow grids share the usual width's compilation.
    dim = embeddings.shape[1]
    padded = np.pad(embeddings, ((0, 0), (0, max(len(sizes) + 2 - dim, 0))))
    fitted = [_fit_chunk(padded, cells, chunk, sizes) for chunk in chunks]
    weights, bias, beliefs, converged = (
        np.concatenate(parts)[: len(supports)] for parts in zip(*fitted, strict=True)
    )
    weights = weights[..., :dim]
    if not converged.all():
        return Sweep(weights, bias, beliefs, np.nan, np.nan)
    held_out = np.nonzero(~supports)
    accuracy = metrics.transfer_accuracy(
        beliefs[held_out], cells[held_out[1]], sizes=sizes
    ).accuracy
    gap = np.max(metrics.readout_stability(beliefs, sizes=sizes).max_gap)
    return Sweep(weights, bias, beliefs, 1 - float(np.mean(accuracy)), float(gap))
