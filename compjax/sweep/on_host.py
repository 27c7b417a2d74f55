"""Fitting and scoring by NumPy, which on small data is done before JAX would have compiled."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import numpy.typing as npt

from compjax.arrays import Numbers
from compjax.concepts.design import Role
from compjax.numerics.stacking import first_values, spread
from compjax.readouts import FitInfo, Learner, Readout
from compjax.readouts.learner import Needs, fit_with_context
from compjax.sweep.drawn import Drawn
from compjax.sweep.kernels import Data, Fits, Fitted
from compjax.sweep.tally import Block, Counts, Tally
from compjax.sweep.task import Task


def fits_on_host(needs: Needs, platform: str) -> bool:
    """Whether a learner with these needs is given NumPy's arrays, on this kind of device."""
    if "jax" not in needs.backends:
        return True
    return "numpy" in needs.backends and needs.linear and platform == "cpu"


def fit_on_host(learner: Learner, task: Task, drawn: Drawn, seeds: np.ndarray) -> Fits:
    """Do what `fit_chunk` does, one support at a time and without any padding."""
    labels = task.labels_with_context
    readouts, infos = [], []
    for place, roles in enumerate(drawn.roles):
        rows = np.flatnonzero(roles == Role.TRAINED.value)
        label_rows = rows if drawn.sources is None else drawn.sources[place, rows]
        weights = np.ones(len(rows))
        if task.classes is not None:
            weights = _balanced(task.classes[label_rows])
        options = {name: values[place] for name, values in drawn.options.items()}
        # As on a device, a fit that overflows says so by its status.
        with np.errstate(all="ignore"):
            readout, info = fit_with_context(
                replace(learner, **options) if options else learner,
                seeds[place],
                task.features.values[rows].astype(task.dtype, copy=False),
                labels[label_rows],
                weights.astype(task.dtype),
                task.sizes,
                task.context_sizes,
            )
        readouts.append(readout)
        infos.append(info)

    # The types of a device's fits, so that one compiled program tallies both.
    models = Readout(
        weights=_stacked([readout.weights for readout in readouts], task.dtype),
        bias=_stacked([readout.bias for readout in readouts], task.dtype),
    )
    info = FitInfo(
        status=_stacked([info.status for info in infos], np.int32),
        steps=_stacked([info.steps for info in infos], np.int32),
        error=_stacked([info.error for info in infos], task.dtype),
    )
    return Fits(models, info)


def _stacked(of_supports: list[Numbers], dtype: npt.DTypeLike) -> Numbers:
    return np.array(of_supports, dtype)


def _balanced(classes: np.ndarray) -> np.ndarray:
    """Weights under which each class of a column sums to 1: (rows,), if there is one column."""
    weights = np.column_stack([1 / np.bincount(codes)[codes] for codes in classes.T])
    return weights[:, 0] if classes.shape[1] == 1 else weights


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
            scored_concepts=fitted.scored_concepts.T,
            shuffled_labels=None if fitted.sources is None else data.labels[fitted.sources],
        )
        counted = {name: tally.update(block) for name, tally in tallies.items()}
    return {
        name: counts._replace(overall={key: part[None] for key, part in counts.overall.items()})
        for name, counts in counted.items()
    }
