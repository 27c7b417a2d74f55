"""The sweep over the rule's supports, from its set-up to its part of the results."""

import statistics
from collections.abc import Callable
from dataclasses import replace

import jax
import numpy as np

from compjax import sweep
from compjax.concepts import splitting
from compjax.concepts.splits import Kind
from compjax.limits import release_freed_memory
from compjax.messages import InputError, Notice, byte_size
from compjax.metrics.divisibility import random_baseline
from compjax.readouts import Status
from compjax.results import Results
from compjax.results.estimates import Estimate, record
from compjax.sections.composition.hits import SHARED, shared_tally
from compjax.sections.fitting import TASK, fit_readouts, options_of_chosen, training_on
from compjax.sections.inputs import Inputs
from compjax.sections.readouts import given_split, notices, ridge, stability, tables, transfer
from compjax.sections.readouts.runs import NOT_LINEAR, Run, Runs, refit_splits
from compjax.sections.section import Running, Section, too_few_concepts
from compjax.sections.supports import check_room_for_results
from compjax.sweep import (
    Agreement,
    Directions,
    Divided,
    Divisibility,
    Readouts,
    Setup,
    Tally,
    Task,
    Transfer,
)
from compjax.sweep.tallies.outcomes import Logits
from compjax.sweep.tallies.weights import Masks
from compjax.weights import Weights, weights_by_concept

# The user's own tallies get this prefix, so that their names cannot clash with the built-in ones.
_OWN = "own_"
# Divisibility needs the readouts of all concepts. Where pairs take turns, so many supports give it.
_DIVIDED_SUPPORTS = 16
_NO_OPTIMUM = "This readout claims no optimum that it could converge to."

Tallies = dict[str, dict[str, Tally]]
"""For each task, its tallies by name. Checkpoints store both names."""


class ReadoutSweep(Section):
    """Transfer, stability and divisibility; ridge readouts; and the figures of a given split."""

    options = frozenset(
        {"rule", "split", "supports", "supports_from", "controls", "deals"}
        | {"allow_overlap", "keep_weights", "checkpoint_every"}
    )

    @staticmethod
    def obstacle(inputs: Inputs) -> str | None:
        return too_few_concepts(inputs, 1)

    def __init__(self, inputs: Inputs) -> None:
        super().__init__(inputs)
        settings, learner = inputs.settings, inputs.settings.learner()
        if settings.keep_weights and not learner.linear:
            raise InputError(
                f"--keep-weights needs a linear readout, which {settings.readout_name} is not."
            )
        for name in inputs.tallies:
            if not isinstance(name, str) or not name.isidentifier():
                raise InputError(f"Tallies need plain names, and {name!r} is none.")
        self.splits = inputs.splits
        self._is_given = self.splits.kind is Kind.GIVEN
        # A random split would train on a given split's test rows.
        self._controls = 0 if self._is_given else settings.controls
        check_room_for_results(inputs.dataset, settings, self._controls)
        # The ridge readouts' own task takes time to make, and the checks need only its shapes.
        self.setup = self._setup(ridge.stand_in)

    def reads(self) -> frozenset[str]:
        settings = self.inputs.settings
        options = set(self.options | options_of_chosen(settings))
        if self.inputs.dataset.continuous:
            options |= ridge.OPTIONS
        if self._is_given:
            # There is one support, and no control.
            options -= {"rule", "supports", "controls"}
            return frozenset(options)
        options.remove("allow_overlap")
        if self.splits.pairs is not None:
            options.add("pairs")
        if settings.supports_from is not None:
            options.remove("rule")
        return frozenset(options)

    def notices(self) -> list[Notice]:
        """The doubts about the supports, which are known before anything is fitted."""
        of_split = given_split.notices(self.inputs.dataset) if self._is_given else []
        return [*of_split, *self.splits.notices]

    def measure(self, running: Running) -> Results:
        inputs = self.inputs
        if inputs.dataset.continuous:
            self.setup = self._setup(ridge.task)
        runs = self._run(running)
        results = Results()
        self._record_sweep(results, running)
        _record_fits(results, runs)
        transfer.record_transfer(results, inputs.dataset.targets, runs)
        stability.record_stability(results, inputs.dataset.targets, runs)
        self._record_divisibility(results, runs)
        tables.record_tables(
            results,
            inputs.dataset,
            runs.main,
            self.splits,
            keeps_weights=inputs.settings.keep_weights,
        )
        results.note(*notices.of_runs(inputs, runs))
        if inputs.dataset.continuous:
            ridge.record_ridge(results, inputs, self.setup.tasks[ridge.TASK], runs)
        if self._is_given:
            given_split.record_split(results, inputs.dataset, runs)

        found = runs.main.found[TASK]
        if SHARED in found:
            running.shared[SHARED] = found[SHARED]
        if inputs.settings.keep_weights:
            results.arrays["weights"] = found["weights"].weights
            results.arrays["biases"] = found["weights"].bias
            results.arrays["support_masks"] = found["masks"]["support_masks"]
        for name in inputs.tallies:
            results.put_own(name, found[_OWN + name])
        return results

    def weights(self, support: int) -> Weights:
        """Fit one support's readouts again."""
        settings, targets = self.inputs.settings, self.inputs.dataset.targets
        if not settings.learner().linear:
            raise InputError(
                f"The readout {settings.readout_name} is not linear, so it has no weights."
            )
        trained = self.splits.sides(support).trained
        # A support chooses its penalty by the concepts that it scores.
        scored = self.splits.scored_concepts(range(support, support + 1))
        alone = replace(training_on(trained[None]), scored_concepts=lambda _: scored)
        fitted = fit_readouts(self.setup, alone)
        return weights_by_concept(
            values={concept.name: concept.values for concept in targets.concepts},
            weights=fitted.weights[0],
            bias=fitted.bias[0],
            converged=fitted.status[0] == Status.CONVERGED,
            unit_norm=settings.unit_norm,
        )

    def _setup(self, ridge_task: Callable[[Inputs], Task]) -> Setup:
        inputs = self.inputs
        tasks = {TASK: inputs.task(inputs.settings.learner())}
        if inputs.dataset.continuous:
            tasks[ridge.TASK] = ridge_task(inputs)
        tallies = self._all_tallies()
        return Setup(tasks, self.splits, tallies, inputs.resources, most_supports=self._controls)

    def _common_tallies(self) -> Tallies:
        """Those that the controls and the refits run too, so that all share their compiled code."""
        dataset = self.inputs.dataset
        tallies: Tallies = {TASK: {"transfer": Transfer(), "agreement": Agreement()}}
        if self._is_given and given_split.has_curve(dataset):
            tallies[TASK]["logits"] = Logits()
        turns = self.splits.pairs
        if turns is not None and (by_pair := tables.tally_by_pair(dataset.targets, turns)):
            tallies[TASK][tables.BY_PAIR] = by_pair
        if shared := shared_tally(self.inputs):
            tallies[TASK][SHARED] = shared.idle()
        if self.inputs.settings.learner().linear:
            tallies[TASK]["directions"] = Directions()
        if dataset.continuous:
            tallies[ridge.TASK] = dict(ridge.TALLIES)
        return tallies

    def _all_tallies(self) -> Tallies:
        tallies, settings = self._common_tallies(), self.inputs.settings
        if shared := shared_tally(self.inputs):
            tallies[TASK][SHARED] = shared
        for name, tally in self.inputs.tallies.items():
            tallies[TASK][_OWN + name] = tally
        if settings.learner().linear and self.splits.pairs is None:
            tallies[TASK]["divisibility"] = Divisibility()
        if settings.keep_weights:
            tallies[TASK] |= {"weights": Readouts(), "masks": Masks()}
        return tallies

    def _run(self, running: Running) -> Runs:
        inputs, setup, splits = self.inputs, self.setup, self.splits
        common = setup.on(tallies=self._common_tallies())
        control = None
        with running.progress(splits.total + self._controls, "Supports and controls") as advance:
            found = sweep.run(setup, advance=advance, checkpoints=running.checkpoints)
            main = Run.of("main", found, splits, inputs)
            if self._controls:
                release_freed_memory()
                controls = splitting.controls(
                    splits, self._controls, groups=inputs.dataset.groups, seed=inputs.settings.seed
                )
                found = sweep.run(common.on(splits=controls), advance=advance)
                control = Run.of("control", found, controls, inputs)
        refits = [
            Run.of("refit", sweep.run(common.on(splits=fewer)), fewer, inputs)
            for fewer in refit_splits(splits, inputs)
        ]
        return Runs(main, control, refits, inputs.sampling.codes)

    def _record_sweep(self, results: Results, running: Running) -> None:
        plan, checkpoints = self.setup.plan, running.checkpoints
        results.put("settings.devices", self.setup.devices)
        results.put("settings.processes", jax.process_count())
        results.put("settings.resumed_supports", checkpoints.resumed if checkpoints else 0)
        results.put("readouts.chunk_size", plan.chunk)
        results.put("readouts.rule", self.splits.rule)
        results.put("readouts.kind", self.splits.kind.name.lower())
        results.put("readouts.fingerprint", self.splits.fingerprint())
        if plan.bytes_needed > plan.budget:
            message = (
                f"The sweep needs about {byte_size(plan.bytes_needed)} in chunks of {plan.chunk}, "
                f"over the budget of {byte_size(plan.budget)}. Raise --memory, or use --max-rows."
            )
            results.note(Notice("over_budget", None, message))

    def _record_divisibility(self, results: Results, runs: Runs) -> None:
        inputs, found = self.inputs, runs.main.found[TASK]
        if self.splits.pairs is not None and inputs.settings.learner().linear:
            first = self.splits.first(_DIVIDED_SUPPORTS)
            found = sweep.run(self.setup.on(first, {TASK: {"divisibility": Divisibility()}}))[TASK]
        divided = found.get("divisibility", Divided(np.nan, 0, 0, 0, 0))
        dim = self.setup.tasks[TASK].features.values.shape[1]
        fraction = Estimate(
            divided.fraction,
            baseline=random_baseline(inputs.dataset.targets.sizes, dim, inputs.settings.seed),
            undefined="No support's fits all converged." if "divisibility" in found else NOT_LINEAR,
        )
        record(results, "divisibility.fraction", fraction, runs.sampling)
        results.put("divisibility.by_rank", divided.by_rank)
        results.put("divisibility.sampled_supports", divided.sampled_supports)
        results.put("divisibility.sampled_cells", divided.sampled_cells)
        results.put("divisibility.programmes", divided.programmes)


def _record_fits(results: Results, runs: Runs) -> None:
    """How many fits there were, and how they ended."""
    main, control, table = runs.main, runs.control, runs.main.table
    converged = control_converged = None
    if main.has_optimum:
        converged = main.of_fits("converged").sum()
        control_converged = control.table["converged"].sum() if control else 0
    results.put("readouts.supports", main.supports)
    results.put("readouts.fits", main.scored_concepts.sum())
    results.put("readouts.converged", converged, undefined=_NO_OPTIMUM)
    results.put("readouts.control_supports", control.supports if control else 0)
    results.put("readouts.control_converged", control_converged, undefined=_NO_OPTIMUM)
    results.put("readouts.absent_values", main.of_fits("absent_values").sum())
    results.put("readouts.mean_train_rows", table["train_rows"].mean())
    results.put("readouts.mean_steps", main.of_fits("steps").mean())
    results.put("readouts.max_steps", main.of_fits("steps").max())
    if "l2" in table:
        results.put("readouts.l2", statistics.median_low(table["l2"].ravel()))
