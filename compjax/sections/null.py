"""What the readouts score once the link between embeddings and labels is broken."""

from functools import lru_cache

import numpy as np

from compjax.concepts.design import Role
from compjax.concepts.rules import parse_rule
from compjax.concepts.shuffles import shuffled_sources
from compjax.metrics.fit_quality import defined_mean
from compjax.results import Results
from compjax.sections.inputs import Inputs
from compjax.sections.readouts import ReadoutSweep
from compjax.seeds import Stream, generator
from compjax.sweep.loop import Advance, Sweep
from compjax.sweep.plan import plan_for, workload
from compjax.sweep.schedule import Schedule
from compjax.sweep.tallies.outcomes import Accuracies

_SUPPORTS = 8
# Accuracies this close are equal but for the order of a sum.
_LEVEL = 1e-9


def supports_each(checked: ReadoutSweep) -> int:
    """The first few supports stand for all, or one whole round of cross-validation does."""
    rule = checked.splits.supports.rule
    folds = rule.lower().startswith("folds")
    return min(checked.schedule.total, int(parse_rule(rule).arguments[0]) if folds else _SUPPORTS)


def measure(inputs: Inputs, checked: ReadoutSweep, advance: Advance) -> Results:
    settings, grid, each = inputs.settings, inputs.dataset.targets, supports_each(checked)
    given = checked.schedule.draw(range(each)).roles

    @lru_cache(64)
    def sources(shuffle: int) -> np.ndarray:
        """The first is no shuffle at all, so the data's own figure is found the same way."""
        rng = generator(settings.seed, Stream.PERMUTATIONS, shuffle)
        return shuffled_sources(inputs.units, rng) if shuffle else np.arange(len(inputs.units))

    # A row takes its role along with its labels, so held-out cells stay held out.
    shuffles = range(1 + settings.permutations)
    most = max((given[:, sources(i)] == Role.TRAINED).sum(axis=1).max() for i in shuffles)
    schedule = Schedule(
        len(shuffles) * each,
        lambda j: given[j % each, sources(j // each)],
        int(most),
        sources=lambda j: sources(j // each),
    )
    task = inputs.task(settings.learner())
    # Validation rows do not follow the shuffle, so there the penalty is chosen by folds.
    task = task._replace(tuning=task.tuning and task.tuning._replace(validation=None))
    work = workload(
        task.learner, inputs.dataset.embeddings.shape, grid.sizes, schedule, settings.precision
    )
    plan = plan_for(work, settings.memory_bytes(), settings.chunk_size)
    # What the true labels' supports could share would not suit the others.
    sweep = Sweep({"null": task}, schedule._replace(total=1), plan, checked.version)
    found = sweep.run(schedule, {"null": {"scores": Accuracies()}}, advance).finish("null")[
        "scores"
    ]
    by_support = found["accuracy"].reshape(len(shuffles), each, -1)
    scores = np.array([[defined_mean(column) for column in part.T] for part in by_support])

    results = Results(arrays={"null_accuracies": scores[1:].astype(np.float32)})
    places = [(), *(("per_concept", name) for name in grid.names)]
    for place, (observed, *null) in zip(places, [scores.mean(axis=1), *scores.T], strict=True):
        # A shuffle that leaves nothing to score counts against the data.
        as_good = np.sum(~(np.array(null) < observed - _LEVEL))
        results.put("null.observed_accuracy", observed, *place)
        results.put("null.accuracy", defined_mean(np.array(null)), *place)
        results.put("null.range", np.nanpercentile(null, [2.5, 97.5]), *place)
        results.put("null.p_value", (1 + as_good) / len(shuffles), *place)
    results.put("null.permutations", settings.permutations)
    results.put("null.supports", each)
    return results
