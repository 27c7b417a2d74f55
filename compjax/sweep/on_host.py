"""Scoring small data by NumPy, which is done before a device's code would be compiled."""

from collections.abc import Mapping

import numpy as np

from compjax.concepts.design import Role
from compjax.numerics.stacking import first_values, spread
from compjax.sweep.kernels import Data, Fitted
from compjax.sweep.tally import Block, Counts, Tally


def tally_on_host(
    data: Data, tallies: Mapping[str, Tally], fitted: Fitted, sizes: tuple[int, ...]
) -> dict[str, Counts]:
    """Do what `tally_chunk` does on one device, for linear readouts and compjax's own tallies."""
    weights, bias = fitted.models
    # Fits that failed have NaN, and absent values a bias of minus infinity.
    with np.errstate(all="ignore"):
        weights = weights.swapaxes(0, 1)
        relative = weights - spread(weights[first_values(sizes)], sizes)
        products = relative.reshape(-1, relative.shape[2]) @ data.features.T
        block = Block(
            logits=products.reshape(*bias.T.shape, -1) + bias.T[:, :, None],
            labels=data.labels,
            roles=fitted.roles,
            scored_rows=np.sum(fitted.roles >= Role.DETERMINED.value, axis=1),
            info=fitted.info,
            sizes=sizes,
            shuffled_labels=None if fitted.sources is None else data.labels[fitted.sources],
        )
        counted = {name: tally.update(block) for name, tally in tallies.items()}
    return {
        name: counts._replace(overall={key: part[None] for key, part in counts.overall.items()})
        for name, counts in counted.items()
    }
