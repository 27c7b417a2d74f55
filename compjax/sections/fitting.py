"""What the sections that fit readouts share."""

from typing import NamedTuple

import numpy as np

from compjax import sweep
from compjax.concepts import splitting
from compjax.concepts.design import Role
from compjax.concepts.splits import Splits
from compjax.readouts import Status
from compjax.settings import Settings
from compjax.sweep import Readouts, Setup, Statuses, Tally

TASK = "readouts"
"""The name of the task that reads the concepts. Checkpoints store it."""
SWEEP_OPTIONS = frozenset({"memory", "chunk_size"})
"""Read by any sweep."""
READOUT_OPTIONS = frozenset({"readout", "weight"}) | SWEEP_OPTIONS
"""Read by any sweep of the chosen readout, besides the readout's own."""
MODEL_TALLIES: dict[str, dict[str, Tally]] = {TASK: {"models": Readouts(), "info": Statuses()}}


class Fitted(NamedTuple):
    """The linear readouts of some supports, in the coordinates of the user's embeddings."""

    weights: np.ndarray
    """(supports, values, dim)"""
    bias: np.ndarray
    status: np.ndarray
    """(supports, concepts)"""


def options_of_chosen(settings: Settings) -> frozenset[str]:
    """The options that a sweep of the chosen readout reads."""
    learner = settings.learner()
    if settings.own_learner is None:
        return READOUT_OPTIONS | frozenset(learner.options)
    # A user's own learner has its own fields. The settings can only ask to choose its penalty.
    is_tuned = settings.tunes_l2 and "l2" in learner.options
    return READOUT_OPTIONS | {"l2"} if is_tuned else READOUT_OPTIONS


def training_on(masks: np.ndarray) -> Splits:
    """Supports that train on these (supports, rows) masks, and score nothing."""
    return splitting.of_roles(np.where(masks, Role.TRAINED, Role.UNUSED).astype(np.int8))


def fit_readouts(setup: Setup, splits: Splits, labels: np.ndarray | None = None) -> Fitted:
    """The readouts of a few supports, fitted to the set-up's labels or to others."""
    other_labels = None if labels is None else {TASK: labels}
    found = sweep.run(setup.on(splits=splits, tallies=MODEL_TALLIES, labels=other_labels))[TASK]
    return Fitted(found["models"].weights, found["models"].bias, found["info"].status)


def any_failed(status: np.ndarray) -> bool:
    """Whether any of these fits did not converge, overflowed or was inseparable."""
    return not np.isin(status, (Status.CONVERGED, Status.FINISHED)).all()
