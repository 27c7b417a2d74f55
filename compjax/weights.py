"""One support's readouts in the coordinates of the user's embeddings."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import numpy.typing as npt
from scipy.special import softmax

from compjax.messages import InputError, listing
from compjax.numerics.features import unit_rows


@dataclass(frozen=True, eq=False, repr=False)
class Weights:
    """For each concept, logits are `embeddings @ weights[concept].T + bias[concept]`.

    A value that the support lacks has zero weights and a bias of minus infinity.

    With `unit_norm`, no arrays give the logits of your embeddings as they are, so `weights` and
    `bias` raise an `InputError`. `predict` and `posteriors` scale the rows themselves.
    """

    values: dict[str, tuple[str, ...]]
    """For each concept, the names of its values, in the order of its rows of weights."""
    converged: dict[str, bool]
    unit_norm: bool
    _weights: dict[str, np.ndarray]
    _bias: dict[str, np.ndarray]

    @property
    def weights(self) -> dict[str, np.ndarray]:
        """For each concept, a (values, dim) array."""
        self._check_arrays_apply()
        return self._weights

    @property
    def bias(self) -> dict[str, np.ndarray]:
        """For each concept, a (values,) array."""
        self._check_arrays_apply()
        return self._bias

    def for_unit_rows(self) -> Self:
        """The same readouts and their arrays, for rows that you scale to length 1 yourself."""
        if not self.unit_norm:
            raise InputError("These readouts were fitted without `unit_norm`, on rows as they are.")
        return replace(self, unit_norm=False)

    def predict(self, embeddings: npt.ArrayLike) -> dict[str, np.ndarray]:
        """For each concept, each row's likeliest value. It is text, as in `values`."""
        predicted = {}
        for name, logits in self._logits(embeddings).items():
            if np.isnan(logits).any():
                raise InputError(
                    f"Cannot predict {name!r}: its fit failed, or the embeddings are not finite."
                )
            predicted[name] = np.array(self.values[name])[logits.argmax(axis=1)]
        return predicted

    def posteriors(self, embeddings: npt.ArrayLike) -> dict[str, np.ndarray]:
        """For each concept, (rows, values) probabilities in the order of `values`."""
        return {name: softmax(logits, axis=1) for name, logits in self._logits(embeddings).items()}

    def __repr__(self) -> str:
        concepts = listing(f"{name} ({len(values)})" for name, values in self.values.items())
        scaling = ", scaled to length 1" if self.unit_norm else ""
        return f"<Weights of {concepts}, for rows of width {self._width:,}{scaling}>"

    @property
    def _width(self) -> int:
        return int(next(iter(self._weights.values())).shape[1])

    def _logits(self, embeddings: npt.ArrayLike) -> dict[str, np.ndarray]:
        try:
            rows = np.atleast_2d(np.asarray(embeddings, float))
        except (TypeError, ValueError) as error:
            raise InputError(f"These readouts take rows of numbers: {error}.") from None
        if rows.shape[1:] != (self._width,):
            raise InputError(
                f"These readouts take rows of width {self._width:,}, not the shape {rows.shape}."
            )
        if self.unit_norm:
            rows = unit_rows(rows)
        return {name: rows @ self._weights[name].T + self._bias[name] for name in self.values}

    def _check_arrays_apply(self) -> None:
        if self.unit_norm:
            raise InputError(
                "These readouts were fitted with `unit_norm`, so their arrays are wrong for your "
                "embeddings as they are. Use `predict` or `posteriors`. Or scale each row to "
                "length 1, and take the arrays of `for_unit_rows()`."
            )


def weights_by_concept(
    values: Mapping[str, Sequence[str]],
    weights: np.ndarray,
    bias: np.ndarray,
    converged: np.ndarray,
    unit_norm: bool,
) -> Weights:
    """Split arrays that stack all concepts' values into each concept's own."""
    ends = np.cumsum([len(names) for names in values.values()])[:-1]
    return Weights(
        values={name: tuple(names) for name, names in values.items()},
        converged=dict(zip(values, map(bool, converged), strict=True)),
        unit_norm=unit_norm,
        _weights=dict(zip(values, np.split(weights, ends), strict=True)),
        _bias=dict(zip(values, np.split(bias, ends), strict=True)),
    )
