"""Projected R² by the method of Uselis et al., which goes with their readout.

Its span is that of the first support's weights as they are. That includes what a concept's values
share, which is left from the random start, so this R² has a ceiling below 1.
"""

from compjax.readouts import Paper
from compjax.results import Results
from compjax.results.estimates import record
from compjax.sections.fitting import MODEL_TALLIES, TASK, fit_readouts, options_of_chosen
from compjax.sections.inputs import Inputs
from compjax.sections.projected import projected_r2
from compjax.sections.section import Running, Section
from compjax.sections.zero_shot import TextReadout
from compjax.sweep import Setup


class PapersMethod(Section):
    follows = ("readouts",)

    @staticmethod
    def obstacle(inputs: Inputs) -> str | None:
        return None if isinstance(inputs.settings.learner(), Paper) else "needs --readout paper."

    def reads(self) -> frozenset[str]:
        return options_of_chosen(self.inputs.settings)

    def measure(self, running: Running) -> Results:
        inputs, results = self.inputs, Results()
        if inputs.dataset.texts:
            texts = TextReadout.of(inputs.dataset)
            r2 = texts.projected_r2(inputs, texts.weights)
            record(results, "zero_shot.r2_projected_paper", r2, inputs.sampling)
        if "geometry" in (inputs.settings.only or ["geometry"]):
            self._record_of_first_support(results)
        return results

    def _record_of_first_support(self, results: Results) -> None:
        inputs, targets = self.inputs, self.inputs.dataset.targets
        # Planned for all supports, so that it runs the code that they compiled.
        tasks = {TASK: inputs.task(inputs.settings.learner())}
        setup = Setup(tasks, inputs.splits, MODEL_TALLIES, inputs.resources)
        first = inputs.splits.first(1)
        (weights,) = fit_readouts(setup, first).weights
        (shuffled,) = fit_readouts(setup, first, targets.labels[inputs.shuffle]).weights
        r2 = projected_r2(inputs, targets.labels, targets.sizes, weights, shuffled)
        record(results, "factorization.r2_projected_paper", r2, inputs.sampling)

        values = sum(targets.sizes)
        explicable = values - len(targets.sizes)
        spanned = min(values, inputs.features.values.shape[1])
        results.put("factorization.r2_projected_ceiling", min(1.0, explicable / spanned))
