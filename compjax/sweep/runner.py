"""One task in a sweep: from the roles of a chunk's rows to its tallies' counts."""

from collections.abc import Mapping
from functools import cache, partial

import jax
import numpy as np

from compjax.arrays import Numbers
from compjax.concepts.splits import Splits
from compjax.readouts import Learner
from compjax.sweep.drawn import Drawn
from compjax.sweep.fitter import Fitter
from compjax.sweep.kernels import Fitted, tally_chunk
from compjax.sweep.on_host import tally_on_host
from compjax.sweep.placement import Placement, first_on_host
from compjax.sweep.plan import Plan
from compjax.sweep.resident import is_resident
from compjax.sweep.tallies.outcomes import Accuracies
from compjax.sweep.tally import Chunk, Counts, Tally
from compjax.sweep.task import Task
from compjax.sweep.tuning import choose
from compjax.sweep.vetting import is_own, read_unscored


class Runner:
    """Tunes, fits and tallies chunks of supports for one task.

    Its methods take the plan, since running out of memory narrows that.
    """

    def __init__(self, task: Task, plan: Plan, own_code: str) -> None:
        self._task = task
        self._own_code = own_code
        self._placement = Placement(task, plan)
        self._fitter = Fitter(task, self._placement, plan, own_code)

    def prepare(self, splits: Splits, plan: Plan, *, shares: bool) -> None:
        """Let the learner find what these supports can share."""
        self._fitter.prepare(splits, plan, shares=shares)

    def run(
        self, supports: range, drawn: Drawn, tallies: Mapping[str, Tally], plan: Plan
    ) -> dict[str, Counts]:
        """Fit and tally up to a chunk of supports, each with the option that it chooses."""
        if self._task.needs.regresses:
            # Pairs are pairs of concepts, so every support scores all continuous labels.
            drawn = drawn._replace(scored_concepts=None)
        tuning = self._task.tuning
        if tuning is None:
            return self._run_as_given(supports, drawn, tallies, plan)

        def score(trials: Drawn) -> np.ndarray:
            numbers = range(len(trials.roles))
            counts = self._run_as_given(numbers, trials, {"scores": Accuracies()}, plan)
            # Concepts that a support does not score have no say in its choice.
            counted = True if trials.scored_concepts is None else trials.scored_concepts
            return np.asarray(np.mean(counts["scores"].per_support[tuning.score], 1, where=counted))

        chosen = choose(tuning, drawn, score, plan.chunk, self._task.seed)
        tuned = drawn._replace(options={tuning.option: chosen})
        return self._run_as_given(supports, tuned, tallies, plan)

    def _run_as_given(
        self, supports: range, drawn: Drawn, tallies: Mapping[str, Tally], plan: Plan
    ) -> dict[str, Counts]:
        placement, jobs = self._placement, self._fitter.jobs(drawn, plan)
        fits = self._fitter.fit(drawn, jobs, plan, needs_unscored=read_unscored(tallies))
        sources = None if drawn.sources is None else jobs.sources
        fitted = Fitted(fits.models, fits.info, jobs.roles, sources, self._scored(drawn, plan))
        counted = self._count(fitted, len(supports), tallies, plan)

        real = partial(first_on_host, len(supports))
        info = real(fits.info)
        # Fetched once, and only if a tally wants them on the host.
        host_models = cache(lambda: placement.without_added_columns(real(fits.models)))
        collected = {}
        for name, tally in tallies.items():
            counts = counted.get(name, Counts())
            passing, models = counts.passing, fits.models
            if not (plan.resident and is_resident(tally.collect)):
                passing = {key: part[..., : placement.rows] for key, part in real(passing).items()}
                models = host_models()
            overall = self._over_devices(tally, counts.overall)
            chunk = Chunk(
                supports=supports,
                roles=drawn.roles,
                models=models,
                info=info,
                sources=drawn.sources,
                options=drawn.options,
                scored_concepts=drawn.scored_concepts,
            )
            counts = Counts(real(counts.per_support), overall, passing)
            collected[name] = tally.collect(counts, chunk, self._task)
        return collected

    def _scored(self, drawn: Drawn, plan: Plan) -> jax.Array:
        """Which concepts each support of a chunk scores, on the devices."""
        scored = np.ones((plan.chunk, len(self._task.sizes)), bool)
        if drawn.scored_concepts is not None:
            scored[: len(drawn.roles)] = drawn.scored_concepts
        placed: jax.Array = self._placement.by_support(scored, plan.chunk)
        return placed

    def _count(
        self, fitted: Fitted, supports: int, tallies: Mapping[str, Tally], plan: Plan
    ) -> dict[str, Counts]:
        """Score all rows, for those tallies that look at them."""
        counting = {
            name: tally for name, tally in tallies.items() if type(tally).update is not Tally.update
        }
        if not counting:
            return {}
        # A linear readout is scored alike whichever learner made it, and by the same code.
        needs = self._task.needs
        is_linear = needs.linear and not needs.regresses
        scorer = Learner() if is_linear else self._fitter.learner
        has_own_code = is_own(scorer) or any(map(is_own, counting.values()))
        if plan.scores_on_host and is_linear and not has_own_code:
            data = jax.tree.map(np.asarray, self._placement.data)
            return tally_on_host(data, counting, first_on_host(supports, fitted), self._task.sizes)
        with self._placement.precision():
            return tally_chunk(
                scorer,
                self._placement.data,
                self._placement.everywhere(counting),
                fitted,
                sizes=self._task.sizes,
                block_rows=plan.block_rows,
                mesh=self._placement.mesh,
                own_code=self._own_code if has_own_code else "",
            )

    def _over_devices(self, tally: Tally, overall: Mapping[str, Numbers]) -> dict[str, np.ndarray]:
        """Merge each device's totals, and drop the rows of padding."""
        merged = {}
        for name, padded in overall.items():
            first, *others = np.asarray(padded)[..., : self._placement.rows]
            total = first.astype(float) if others else first
            for other in others:
                total = tally.merge(name, total, other, self._task)
            merged[name] = total
        return merged
