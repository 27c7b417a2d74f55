"""The test of composition, from its supports to its part of the results."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from compjax.concepts.pairs import OVER_BUDGET, Pair, Sample, sample_pairs
from compjax.concepts.splits import Splits
from compjax.concepts.turns import in_turns
from compjax.messages import Notice, listing
from compjax.metrics.fit_quality import defined_mean
from compjax.metrics.uncertainty import Sampling, Terms, combined
from compjax.results import Results
from compjax.results.estimates import Estimate, bounds, record, store_terms
from compjax.results.keys import HEADLINES, Subject
from compjax.results.losses import withhold_misleading
from compjax.sections.composition.directions import Direction, has_fixed_cells
from compjax.sections.composition.hits import SHARED, follows_the_rule
from compjax.sections.composition.means import Means
from compjax.sections.composition.pairs import Tested, run_tests, twin_supports
from compjax.sections.composition.scoring import LEAST_SUPPORTS
from compjax.sections.composition.screening import worst_pairs
from compjax.sections.composition.verdicts import judge
from compjax.sections.fitting import options_of_chosen
from compjax.sections.inputs import Inputs
from compjax.sections.section import Running, Section, too_few_concepts
from compjax.sections.supports import pairing_of
from compjax.sweep import cluster

METHOD = 2
"""Results record this. Figures of different methods do not compare."""
FIGURES = [
    key.removeprefix("composition.")
    for key, row in HEADLINES.items()
    if key.startswith("composition.") and row.interval
]
# Of each direction, these figures can be paired with another analysis's; and of few rows, all.
_PAIRED = ("unseen_accuracy", "readout_loss", "interaction_loss", "overlap_loss")
_FEW_ROWS = 2000
_OWN_SUPPORTS = 16
_NO_SEEN_ROWS = (
    "Each combination has a single row or group, so none is left to score as seen, and an "
    "interaction cannot be told from noise. That takes repeats, or a third concept."
)
_NO_HALVES = "No concept has two values within half of the other concept's values."
_NOTHING_TO_SCORE = "its groups leave no unseen row to score"

Entry = dict[str, Any]


class Composition(Section):
    options = frozenset({"pairs"})

    @staticmethod
    def obstacle(inputs: Inputs) -> str | None:
        return too_few_concepts(inputs, 2)

    def __init__(self, inputs: Inputs) -> None:
        super().__init__(inputs)
        self._follows_the_rule = follows_the_rule(inputs)
        self._pairing = pairing_of(inputs.dataset, inputs.settings)

    def reads(self) -> frozenset[str]:
        options = self.options | options_of_chosen(self.inputs.settings) | {"shrinkage"}
        return options | {"rule", "supports", "deals"} if self._follows_the_rule else options

    def measure(self, running: Running) -> Results:
        inputs = self.inputs
        sample, splits = self._supports()
        results = Results()
        results.put("composition.method", METHOD)
        results.put("composition.fixed_cells", has_fixed_cells(inputs))
        tested: Iterable[Tested] = ()
        if splits.total:
            is_shared = self._follows_the_rule and splits is inputs.splits
            hits = running.shared.get(SHARED) if is_shared else None
            tested = run_tests(inputs, splits, running, hits)
        done = self._record_pairs(results, tested, sample)
        left_out = sample.left_out | {
            pair: _NOTHING_TO_SCORE for pair in sample.tested if pair not in done
        }
        results.put("composition.screened", self._screened(sample, running))
        results.put("composition.left_out", self._reasons(left_out))
        results.put("composition.sampled_from", len(done) + len(sample.over_budget))
        results.put("composition.supports", splits.total)
        results.put("composition.twin_supports", _twin_supports(splits))
        results.put("composition.fingerprint", splits.fingerprint())
        results.note(*self._notices(results, left_out))
        withhold_misleading(results)
        return results

    def _supports(self) -> tuple[Sample, Splits]:
        """The rule's supports, if they will do; or else some of its own."""
        inputs = self.inputs
        if not self._follows_the_rule:
            sample = sample_pairs(inputs.dataset.grid, self._pairing, inputs.settings.seed)
            return sample, self._draw(sample, max(_OWN_SUPPORTS, twin_supports(len(sample.tested))))
        assert inputs.splits.pairs is not None
        sample = inputs.splits.pairs.sample
        if inputs.splits.total >= LEAST_SUPPORTS * len(sample.tested):
            return sample, inputs.splits
        return sample, self._draw(sample, LEAST_SUPPORTS)

    def _draw(self, sample: Sample, supports_of_each: int) -> Splits:
        return in_turns(
            self.inputs.dataset.grid,
            sample,
            self._pairing,
            goal=supports_of_each * len(sample.tested),
            units=self.inputs.units,
            seed=self.inputs.settings.seed,
            pooled=cluster.pooled,
        )

    def _record_pairs(
        self, results: Results, all_tested: Iterable[Tested], sample: Sample
    ) -> list[Pair]:
        """Record each direction, each pair and their means, and return the pairs."""
        missed = len(sample.over_budget)
        means = Means(untested_share=missed / max(missed + len(sample.tested), 1))
        tests = self._count_directions(sample.tested)
        paired = FIGURES if len(self.inputs.units) <= _FEW_ROWS else _PAIRED
        done, directions, pairs, failed = [], [], [], []
        for tested in all_tested:
            entries = [self._direction_entry(tested, each, tests) for each in tested.directions]
            for entry, direction in zip(entries, tested.directions, strict=True):
                subject = Subject(entry["concept"], entry["other"])
                for name in paired:
                    key = f"composition.{name}"
                    if np.isfinite(entry[name]):
                        store_terms(results, key, direction.figures[name], tested.sampling, subject)
            directions += entries
            pairs.append(self._pair_entry(tested, entries))
            means.add([each.figures for each in tested.directions], tested.sampling)
            done.append(tested.pair)
            if tested.has_failed_fits:
                failed.append(tested.pair)

        results.put("composition.directions", directions)
        results.put("composition.pairs", pairs)
        _record_means(results, means, directions, pairs)
        if failed:
            message = (
                f"Some fits for {self._named(failed)} did not converge or were inseparable, and "
                f"the figures of composition include them. {self.inputs.settings.learner().advice}"
            )
            results.note(Notice("not_converged", "composition.unseen_accuracy", message))
        return done

    def _screened(self, sample: Sample, running: Running) -> list[Entry]:
        """The directions of the pairs that interact most among those that the sample missed."""
        missed = sample.over_budget
        if not missed:
            return []
        worst = Sample(worst_pairs(self.inputs, missed, self._pairing), left_out={})
        splits = self._draw(worst, LEAST_SUPPORTS)
        if not splits.total:
            return []
        # They were picked for looking bad, so their verdicts allow for all that could have been.
        tests = self._count_directions(missed)
        return [
            self._direction_entry(tested, direction, tests)
            for tested in run_tests(self.inputs, splits, running)
            for direction in tested.directions
        ]

    def _count_directions(self, pairs: list[Pair]) -> int:
        return int(np.isin(pairs, self._pairing.targets or ()).sum())

    def _direction_entry(self, tested: Tested, direction: Direction, tests: int) -> Entry:
        names = self.inputs.dataset.grid.names
        return {
            "concept": names[direction.concept],
            "other": names[direction.other],
            **judge(direction.figures, direction.chance, tested.sampling, tests)._asdict(),
            **{name: terms.estimate for name, terms in direction.figures.items()},
            "chance": direction.chance,
            "train_rows": tested.train_rows,
            "supports": tested.supports,
            "intervals": _intervals(direction.figures, tested.sampling),
        }

    def _pair_entry(self, tested: Tested, directions: list[Entry]) -> Entry:
        figures = {
            name: combined([direction.figures[name] for direction in tested.directions])
            for name in FIGURES
        }
        worst = min(directions, key=lambda entry: entry["unseen_accuracy"])
        return {
            "concepts": [self.inputs.dataset.grid.names[concept] for concept in tested.pair],
            "verdict": worst["verdict"],
            **{name: terms.estimate for name, terms in figures.items()},
            "parallelism": tested.parallelism,
            "chance": np.mean([entry["chance"] for entry in directions]),
            "train_rows": tested.train_rows,
            "intervals": _intervals(figures, tested.sampling),
        }

    def _reasons(self, left_out: dict[Pair, str]) -> list[Entry]:
        names = self.inputs.dataset.grid.names
        return [
            {"concepts": [names[concept] for concept in pair], "reason": reason}
            for pair, reason in left_out.items()
        ]

    def _named(self, pairs: Iterable[Pair]) -> str:
        names = self.inputs.dataset.grid.names
        return _listed([names[first], names[second]] for first, second in pairs)

    def _notices(self, results: Results, left_out: dict[Pair, str]) -> Iterator[Notice]:
        tested = results.get("composition.pairs")
        for reason in dict.fromkeys(left_out.values()):
            pairs = [pair for pair in left_out if left_out[pair] == reason]
            message = (
                f"Composition leaves out {len(pairs):,} of the pairs ({self._named(pairs)}): "
                f"{reason}."
            )
            if reason == OVER_BUDGET:
                message += (
                    f" Its means are those of a random sample of {len(tested):,}, and their "
                    "intervals allow for that. Raise --pairs for more."
                )
            yield Notice("pairs_left_out", "composition.left_out", message)

        unrepeated = [pair["concepts"] for pair in tested if pair["twin_accuracy"] is None]
        if unrepeated:
            message = f"For {_listed(unrepeated)}: {_NO_SEEN_ROWS}"
            yield Notice("no_repeats", "composition.seen_accuracy", message)
        if tested and self._pairing.readout_rows is not None:
            rows = max(pair["train_rows"] for pair in tested)
            message = (
                f"--readout {self.inputs.settings.readout_name} takes only small supports, so "
                f"those of composition have up to {rows:,.0f} rows. Its figures do not compare "
                "with other readouts'."
            )
            yield Notice("small_supports", "composition.unseen_accuracy", message)


def _listed(pairs: Iterable[list[str]]) -> str:
    return listing((f"{first!r} with {second!r}" for first, second in pairs), 4)


def _twin_supports(splits: Splits) -> int:
    if splits.pairs is None or not splits.total:
        return 0
    most_of_a_pair = int(np.bincount(splits.pairs.of_support).max())
    return min(twin_supports(len(splits.pairs.tested)), most_of_a_pair)


def _intervals(figures: dict[str, Terms], sampling: Sampling) -> dict[str, list[float] | None]:
    return {name: bounds(sampling, f"composition.{name}", terms) for name, terms in figures.items()}


def _record_means(
    results: Results, means: Means, directions: list[Entry], pairs: list[Entry]
) -> None:
    """Each figure's mean over the directions that have it."""
    if not directions:
        for name in (*FIGURES, "parallelism", "chance"):
            results.put(
                f"composition.{name}", None, undefined="No pair of concepts could be tested."
            )
        return
    for name in FIGURES:
        key, terms = f"composition.{name}", means.terms(name)
        undefined = _NO_HALVES if name == "cross_condition_accuracy" else _NO_SEEN_ROWS
        estimate = Estimate(np.nan if terms is None else terms.estimate, None, terms, undefined)
        record(results, key, estimate, means.sampling)
    parallelism = defined_mean(np.array([pair["parallelism"] for pair in pairs]))
    results.put("composition.parallelism", parallelism, undefined=_NO_SEEN_ROWS)
    results.put("composition.chance", np.mean([entry["chance"] for entry in directions]))
