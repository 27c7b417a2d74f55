"""The max-margin readout in a sweep."""

from typing import ClassVar

import jax.numpy as jnp
from jax import Array

from compjax.readouts.learner import Axes, Learner
from compjax.readouts.max_margin.fit import fit_max_margin
from compjax.readouts.readout import Readout
from compjax.readouts.status import FitInfo

# A fit takes about this many steps at worst, and each solves a system of that size.
_MOST_CONSTRAINTS = 384


class MaxMargin(Learner):
    """`fit_max_margin`. Where a concept is inseparable there is no readout, and it guesses."""

    axes: ClassVar[Axes] = "principal"
    precision: ClassVar = "float64"
    random: ClassVar = False
    advice: ClassVar = "Raise --max-steps, or use --readout logistic."
    max_steps: int = 10_000

    def fit(
        self,
        key: Array,
        features: Array,
        labels: Array,
        *,
        sizes: tuple[int, ...],
        row_weights: Array,
    ) -> tuple[Readout, FitInfo]:
        support = jnp.any(row_weights.reshape(len(features), -1) > 0, axis=1)
        readout, info = fit_max_margin(
            features, labels, sizes=sizes, support=support, max_steps=self.max_steps
        )
        guessing = Readout(*(jnp.where(jnp.isnan(part), 0, part) for part in readout))
        return guessing, FitInfo(info.status, info.steps, info.violation)

    def most_rows(self, sizes: tuple[int, ...], dim: int) -> int | None:
        # With few columns, their number bounds the active constraints, whatever the rows.
        rows = _MOST_CONSTRAINTS // max(max(sizes) - 1, 1)
        return None if dim + 1 <= rows else rows
