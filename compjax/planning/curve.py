"""Held-out accuracy against the number of cells, for random and for chosen ones."""

import logging
import math
from collections.abc import Sequence
from itertools import product

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from compjax import sweep
from compjax.concepts import splitting
from compjax.concepts.choice import MAX_CHOSEN_CELLS
from compjax.concepts.design import Design
from compjax.concepts.splits import Splits
from compjax.progress import progress_bar
from compjax.readouts import Status
from compjax.sections.inputs import Inputs

log = logging.getLogger(__name__)
RULES = {"random": "size", "chosen": "designed"}
"""The rule behind each of the two curves."""
DEFAULT_SUPPORTS = 16
_DEFAULT_POINTS = 8


def default_sizes(design: Design) -> list[int]:
    """From the fewest cells that determine all, to where few are left to score or fits get slow."""
    leaving_a_quarter = max(1, 3 * len(design.everything) // 4)
    quick_to_fit = max(1000, 4 * design.rank)
    most = min(leaving_a_quarter, quick_to_fit, MAX_CHOSEN_CELLS)
    fewest = design.rank if design.rank < most else max(1, most // 2)
    sizes = np.geomspace(fewest, most, _DEFAULT_POINTS).round().astype(int)
    return np.unique(sizes).tolist()


def score_of(inputs: Inputs) -> str:
    """The accuracy that the curve measures. Skewed labels would flatter the plain one."""
    return "balanced_accuracy" if inputs.skewed.any() else "accuracy"


def learning_curve(
    inputs: Inputs, sizes: Sequence[int] | None, progress: bool | None
) -> pd.DataFrame:
    """Measure the held-out accuracy of both rules at each number of cells.

    The interval of a point is over its supports alone.
    """
    settings = inputs.settings
    grid = inputs.dataset.targets
    design = Design(grid.cells, grid.sizes)
    points = list(product(sizes or default_sizes(design), RULES))
    wanted = settings.supports or DEFAULT_SUPPORTS
    drawn = [
        splitting.of_rule(
            f"{RULES[choice]}:{size}", grid, design, wanted=wanted, seed=settings.seed
        )
        for size, choice in points
    ]

    # One sweep for all, which compiles once.
    splits = splitting.joined(drawn, grid, design, groups=inputs.dataset.groups, seed=settings.seed)
    ends = np.cumsum([part.total for part in drawn])
    by_point = np.split(_accuracies(inputs, splits, progress), ends[:-1])
    return pd.DataFrame(
        {"cells": size, "choice": choice, **_summary(accuracies)}
        for (size, choice), accuracies in zip(points, by_point, strict=True)
    )


def enough_cells(curve: pd.DataFrame, choice: str, accuracy: float) -> int | None:
    """From where the curve stays at this accuracy or above, interpolated on the log of the size."""
    points = curve[curve["choice"] == choice]
    sizes = points["cells"].to_numpy(float)
    reached = points["accuracy"].to_numpy(float)
    below = np.flatnonzero(~(reached >= accuracy))  # An undefined accuracy is below, too.
    if len(below) == 0:
        return int(sizes[0])
    if below[-1] == len(sizes) - 1:
        return None
    around = [below[-1], below[-1] + 1]
    crossing = np.interp(accuracy, reached[around], np.log(sizes[around]))
    return math.ceil(round(math.exp(crossing), 6))


def _accuracies(inputs: Inputs, splits: Splits, progress: bool | None) -> np.ndarray:
    """Each support's held-out accuracy, as the mean over the concepts."""
    learner = inputs.settings.learner()
    setup = sweep.Setup(
        {"readouts": inputs.task(learner)},
        splits,
        {"readouts": {"transfer": sweep.Transfer()}},
        inputs.resources,
    )
    with progress_bar(splits.total, shown=progress, title="Supports") as advance:
        fits = sweep.run(setup, advance=advance)["readouts"]["transfer"].supports
    failed = ~np.isin(fits["status"], (Status.CONVERGED, Status.FINISHED))
    if failed.any():
        message = "%d of %d fits found no optimum, and the curve includes them. %s"
        log.warning(message, failed.sum(), failed.size, learner.advice)
    return fits[score_of(inputs)].mean(axis=1, dtype=float)


def _summary(accuracies: np.ndarray) -> dict[str, float]:
    """The mean of some supports' accuracies, with Student's 95% interval."""
    count = len(accuracies)
    mean = accuracies.mean()
    half_width = np.nan
    if count > 1:
        half_width = stdtrit(count - 1, 0.975) * accuracies.std(ddof=1) / count**0.5
    return {
        "supports": count,
        "accuracy": mean,
        "low": max(mean - half_width, 0),
        "high": min(mean + half_width, 1),
    }
