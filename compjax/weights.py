"""One support's readouts in the coordinates of the user's embeddings."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import numpy.typing as npt
from scipy.special import softmax

from compjax.numerics.features import unit_rows


@dataclass(frozen=True, eq=False)
class Weights:
    """For each concept, logits are `embeddings @ weights[concept].T + bias[concept]`.

    A value that the support lacks has zero weights and a bias of minus infinity. With `unit_norm`,
    the weights apply to rows of length 1.
    """

    values: dict[str, tuple[str, ...]]
    """For each concept, the names of its values, in the order of its rows of weights."""
    weights: dict[str, np.ndarray]
    bias: dict[str, np.ndarray]
    converged: dict[str, bool]
    unit_norm: bool

    def posteriors(self, embeddings: npt.ArrayLike) -> dict[str, np.ndarray]:
        """For each concept, (rows, values) probabilities in the order of `values`."""
        rows = np.atleast_2d(np.asarray(embeddings, float))
        rows = unit_rows(rows) if self.unit_norm else rows
        return {
            name: softmax(rows @ weights.T + self.bias[name], axis=1)
            for name, weights in self.weights.items()
        }


def weights_by_concept(
    values: Mapping[str, Sequence[str]],
    weights: np.ndarray,
    bias: np.ndarray,
    converged: np.ndarray,
    unit_norm: bool,
) -> Weights:
    ends = np.cumsum([len(names) for names in values.values()])[:-1]
    return Weights(
        values={name: tuple(names) for name, names in values.items()},
        weights=dict(zip(values, np.split(weights, ends), strict=True)),
        bias=dict(zip(values, np.split(bias, ends), strict=True)),
        converged=dict(zip(values, map(bool, converged), strict=True)),
        unit_norm=unit_norm,
    )
