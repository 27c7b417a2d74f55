"""What the readouts score once the link between embeddings and labels is broken."""

import math

import numpy as np

from compjax import sweep
from compjax.concepts import splitting
from compjax.concepts.splits import Splits
from compjax.metrics.fit_quality import defined_mean
from compjax.results import Results
from compjax.results.estimates import Place
from compjax.sections.fitting import TASK, options_of_chosen
from compjax.sections.inputs import Inputs
from compjax.sections.readouts.runs import NOT_SCORED
from compjax.sections.section import Running, Section
from compjax.sweep import Setup
from compjax.sweep.tallies.outcomes import Accuracies

_SUPPORTS = 8
_FIGURES = ("null.observed_accuracy", "null.accuracy", "null.range", "null.p_value")
# Accuracies this close are equal but for the order of a sum.
_LEVEL = 1e-9


class Null(Section):
    """The first supports again, under each shuffle of the labels."""

    options = frozenset({"permutations"})
    follows = ("readouts",)

    @staticmethod
    def obstacle(inputs: Inputs) -> str | None:
        return None if inputs.settings.permutations else "needs --permutations."

    def reads(self) -> frozenset[str]:
        return self.options | options_of_chosen(self.inputs.settings)

    def measure(self, running: Running) -> Results:
        inputs, settings = self.inputs, self.inputs.settings
        supports = _supports_for_all(inputs.splits)
        splits = splitting.shuffled(
            inputs.splits.first(supports),
            inputs.units,
            permutations=settings.permutations,
            seed=settings.seed,
        )
        # Validation rows do not follow the shuffle, and nor would anything that supports share.
        task = inputs.task(settings.learner(), validates=False)
        tallies = {TASK: {"scores": Accuracies()}}
        setup = Setup({TASK: task}, splits, tallies, inputs.resources, shares=False)
        with running.progress(splits.total, "Shuffled supports") as advance:
            accuracy = sweep.run(setup, advance=advance)[TASK]["scores"]["accuracy"]

        # The first shuffle is none at all, so the data's own figure is found in the same way.
        by_shuffle = accuracy.reshape(1 + settings.permutations, supports, -1)
        scores = np.apply_along_axis(defined_mean, 1, by_shuffle)
        results = Results(arrays={"null_accuracies": scores[1:].astype(np.float32)})
        scored = splits.scored_concepts(range(supports))
        is_scored = np.full(scores.shape[1], True if scored is None else scored.any(axis=0))
        _record(results, scores[:, is_scored].mean(axis=1), ())
        for concept, name in enumerate(inputs.dataset.targets.names):
            if is_scored[concept]:
                _record(results, scores[:, concept], ("per_concept", name))
            else:
                for key in _FIGURES:
                    results.put(key, None, "per_concept", name, undefined=NOT_SCORED)
        results.put("null.permutations", settings.permutations)
        results.put("null.supports", supports)
        return results


def _supports_for_all(splits: Splits) -> int:
    """How many of the first supports stand for all: a few, in whole rounds of folds or pairs."""
    wanted = splits.folds or _SUPPORTS
    if splits.pairs is not None:
        pairs = len(splits.pairs.tested)
        wanted = pairs * math.ceil(_SUPPORTS / pairs)
    return min(splits.total, wanted)


def _record(results: Results, scores: np.ndarray, place: Place) -> None:
    """`scores` has the accuracy under the true labels, and then under each shuffle."""
    observed, shuffled = scores[0], scores[1:]
    # A shuffle that leaves nothing to score counts against the data.
    as_good = np.sum(~(shuffled < observed - _LEVEL))
    results.put("null.observed_accuracy", observed, *place)
    results.put("null.accuracy", defined_mean(shuffled), *place)
    results.put("null.range", np.nanpercentile(shuffled, [2.5, 97.5]), *place)
    results.put("null.p_value", (1 + as_good) / len(scores), *place)
