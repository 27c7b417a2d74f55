"""Held-out accuracy against the number of cells, for random and for chosen ones."""

import logging
import math
from collections.abc import Sequence
from itertools import product

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from compjax.concepts.choice import MAX_CHOSEN_CELLS
from compjax.concepts.design import Design
from compjax.concepts.splits import Splits
from compjax.concepts.supports import Supports, supports_of_rule
from compjax.readouts import Status
from compjax.report.terminal import progress_bar
from compjax.sections.inputs import Inputs
from compjax.sweep import Transfer
from compjax.sweep.loop import Sweep
from compjax.sweep.plan import plan_for, workload
from compjax.sweep.schedule import schedule_of
from compjax.sweep.vetting import vet

log = logging.getLogger(__name__)
RULES = {"random": "size", "chosen": "designed"}
_POINTS, _SUPPORTS = 8, 16


def default_sizes(design: Design) -> list[int]:
    """From the fewest cells that determine all, to where few are left to score or fits get slow."""
    most = min(
        max(1, 3 * len(design.everything) // 4), max(1000, 4 * design.rank), MAX_CHOSEN_CELLS
    )
    fewest = design.rank if design.rank < most else max(1, most // 2)
    return np.unique(np.geomspace(fewest, most, _POINTS).round().astype(int)).tolist()


def learning_curve(
    inputs: Inputs, sizes: Sequence[int] | None, progress: bool | None
) -> pd.DataFrame:
    """Each point is the `transfer.accuracy` of a rule. The interval is over its supports alone."""
    dataset, settings, grid = inputs.dataset, inputs.settings, inputs.dataset.targets
    design = Design(grid.cells, grid.sizes)
    points = list(product(sizes or default_sizes(design), RULES))
    wanted = settings.supports or _SUPPORTS
    drawn = [
        supports_of_rule(f"{RULES[kind]}:{size}", grid, design, wanted=wanted, seed=settings.seed)
        for size, kind in points
    ]
    # One sweep for all, which compiles once.
    members = [(supports, j) for supports in drawn for j in range(supports.total)]
    joined = Supports("masks", len(members), lambda j: members[j][0].rows(members[j][1]), [])
    schedule = schedule_of(Splits(grid, design, joined, dataset.groups, settings.seed))
    learner = settings.learner()
    work = workload(learner, dataset.embeddings.shape, grid.sizes, schedule, settings.precision)
    version = vet(learner, {}, work, inputs.weight_columns)
    plan = plan_for(work, settings.memory_bytes(), None)
    sweep = Sweep({"readouts": inputs.task(learner)}, schedule, plan, version)
    with progress_bar(schedule.total, shown=progress, title="Supports") as advance:
        totals = sweep.run(schedule, {"readouts": {"transfer": Transfer()}}, advance)
    fits = totals.finish("readouts")["transfer"].supports
    if (failed := ~np.isin(fits["status"], (Status.CONVERGED, Status.FINISHED))).any():
        message = "%d of %d fits found no optimum, and the curve includes them. %s"
        log.warning(message, failed.sum(), failed.size, learner.advice)
    ends = np.cumsum([supports.total for supports in drawn])[:-1]
    each = np.split(fits["accuracy"].mean(axis=1, dtype=float), ends)
    rows = [(*point, len(part), *_interval(part)) for point, part in zip(points, each, strict=True)]
    return pd.DataFrame(rows, columns=["cells", "choice", "supports", "accuracy", "low", "high"])


def enough_cells(curve: pd.DataFrame, choice: str, accuracy: float) -> int | None:
    """From where the curve stays at this accuracy or above, interpolated on the log of the size."""
    sizes, reached = curve.loc[curve["choice"] == choice, ["cells", "accuracy"]].to_numpy().T
    (below,) = np.nonzero(~(reached >= accuracy))
    if not len(below):
        return int(sizes[0])
    if (last := below[-1]) == len(sizes) - 1:
        return None
    crossing = np.interp(accuracy, reached[last : last + 2], np.log(sizes[last : last + 2]))
    return math.ceil(round(math.exp(crossing), 6))


def _interval(values: np.ndarray) -> tuple[float, float, float]:
    mean, count = values.mean(), len(values)
    half = stdtrit(count - 1, 0.975) * values.std(ddof=1) / count**0.5 if count > 1 else np.nan
    return mean, max(mean - half, 0), min(mean + half, 1)
