"""The test of each chosen pair of concepts, and the means over the pairs."""

import hashlib
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np

from compjax.concepts.combinations import Combinations
from compjax.limits import frugal_bytes, host_cores
from compjax.messages import Notice, listing
from compjax.metrics.fit_quality import defined_mean
from compjax.metrics.uncertainty import Terms, combined
from compjax.results import Results
from compjax.results.estimates import MOST_MASK_BITS, Estimate, bounds, record
from compjax.results.keys import HEADLINES
from compjax.sections.composition import pair_test
from compjax.sections.composition.choice import OVER_BUDGET, Pair, choose_pairs
from compjax.sections.composition.pair_test import FAMILY, SUPPORTS, PairFindings, Sizes
from compjax.sections.fitting import any_failed, options_of, options_of_chosen
from compjax.sections.inputs import Inputs
from compjax.sections.section import Running, Section, too_few_concepts
from compjax.threads import ahead

_USUAL_SUPPORT_ROWS = 540
_USUAL_ROWS = 8192
# Of its rows' embeddings, that the test of one pair holds at once.
_COPIES = 8
_NO_SEEN_ROWS = (
    "Each combination has a single row or group, so none is left to score as seen, and an "
    "interaction cannot be told from noise. That takes repeats, or a third concept."
)


class _Tested(NamedTuple):
    pair: Pair
    findings: PairFindings
    entry: dict[str, Any]
    """In `composition.pairs`."""


class Composition(Section):
    options = frozenset({"pairs"})

    @staticmethod
    def obstacle(inputs: Inputs) -> str | None:
        return too_few_concepts(inputs, 2)

    def reads(self) -> frozenset[str]:
        settings = self.inputs.settings
        return self.options | options_of_chosen(settings) | options_of(settings.learner("factor"))

    def measure(self, running: Running) -> Results:
        inputs, grid = self.inputs, self.inputs.dataset.grid
        choice = choose_pairs(inputs)
        limit = inputs.settings.learner().most_rows(
            inputs.dataset.targets.sizes, min(inputs.dataset.embeddings.shape)
        )
        # A support needs a row of each combination that it trains on.
        least_rows = {}
        left_out = dict(choice.left_out)
        for pair in choice.tested:
            needed = Combinations.of(grid.cells[:, pair]).trained
            if limit is None or needed <= limit:
                least_rows[pair] = needed
            else:
                readout = inputs.settings.readout_name
                left_out[pair] = (
                    f"it needs more than the {limit} rows that --readout {readout} takes"
                )
        sizes = _sizes(inputs, max(least_rows.values(), default=1), limit)

        tested = []
        pairs = list(least_rows)
        with running.progress(len(pairs), "Pairs of concepts") as advance:
            for pair, findings in zip(pairs, _run_tests(inputs, pairs, sizes), strict=True):
                entry = _entry(inputs, pair, findings, choice.candidates)
                tested.append(_Tested(pair, findings, entry))
                advance(1)

        results = Results()
        reasons = [
            {"concepts": [grid.names[concept] for concept in pair], "reason": reason}
            for pair, reason in left_out.items()
        ]
        results.put("composition.pairs", [one.entry for one in tested])
        results.put("composition.left_out", reasons)
        results.put("composition.supports", SUPPORTS)
        results.put("composition.fingerprint", _fingerprint(tested))
        _record_means(results, inputs, tested)
        results.note(*_notices(inputs, tested, left_out))
        if tested and limit is not None:
            message = (
                f"--readout {inputs.settings.readout_name} takes only small supports, so those of "
                f"composition have up to {sizes.support_rows:,} rows. Its figures do not compare "
                "with other readouts'."
            )
            results.note(Notice("small_supports", "composition.unseen_accuracy", message))
        return results


def _sizes(inputs: Inputs, least_rows: int, limit: int | None) -> Sizes:
    """A support needs `least_rows`, and the readout takes up to `limit`."""
    rows = min(len(inputs.units), max(_USUAL_ROWS, 16 * least_rows))
    wanted = max(_USUAL_SUPPORT_ROWS, 2 * least_rows, 2 * sum(inputs.dataset.grid.sizes))
    support_rows = min(wanted, rows // 2)
    if limit is not None:
        # A readout is at its slowest near its limit, and there are many supports to fit.
        support_rows = min(support_rows, limit // 2)
    return Sizes(rows, max(support_rows, least_rows))


def _run_tests(inputs: Inputs, pairs: list[Pair], sizes: Sizes) -> Iterator[PairFindings]:
    """One pair's supports are too few to keep all cores busy, so pairs run side by side."""
    values = inputs.features.values
    budget = inputs.resources.memory or frugal_bytes(values.nbytes)
    room = budget // (_COPIES * values[: sizes.rows].nbytes)
    threads = max(1, min(host_cores(), len(pairs), room))
    if jax.process_count() > 1:
        threads = 1  # All hosts must take the pairs in one order.
    test = partial(pair_test.run_test, inputs, sizes=sizes, side_by_side=threads)
    yield from ahead(test, pairs, threads)


def _entry(inputs: Inputs, pair: Pair, findings: PairFindings, tests: int) -> dict[str, Any]:
    sampling = pair_test.sampling_of(inputs, findings.trained, SUPPORTS)
    return {
        "concepts": [inputs.dataset.grid.names[concept] for concept in pair],
        "verdict": pair_test.verdict(findings, sampling, tests),
        **{name: terms.estimate for name, terms in findings.figures.items()},
        "parallelism": findings.parallelism,
        "chance": findings.chance,
        "train_rows": findings.trained.sum(axis=1).mean(),
        "intervals": {
            name: bounds(sampling, f"composition.{name}", terms)
            for name, terms in findings.figures.items()
        },
    }


def _fingerprint(tested: list[_Tested]) -> str:
    digest = hashlib.sha256(repr([one.pair for one in tested]).encode())
    for one in tested:
        digest.update(np.packbits(one.findings.trained).tobytes())
    return digest.hexdigest()


def _record_means(results: Results, inputs: Inputs, tested: list[_Tested]) -> None:
    """Over the pairs that have every figure, if any has, so that the losses add up."""
    if not tested:
        for key in [*HEADLINES, "composition.chance"]:
            if key.startswith("composition."):
                results.put(key, None, undefined="No pair of concepts could be tested.")
        return
    tested = [one for one in tested if _has_every_figure(one.findings)] or tested
    findings = [one.findings for one in tested]
    # Of very many rows, the first few supports of each pair stand for all.
    sampled = max(4, MOST_MASK_BITS // (len(tested) * len(inputs.units)))
    trained = np.concatenate([found.trained[:sampled] for found in findings])
    sampling = pair_test.sampling_of(inputs, trained, SUPPORTS * len(tested))

    for name in findings[0].figures:
        key, by_pair = f"composition.{name}", [found.figures[name] for found in findings]
        mean = defined_mean(np.array([terms.estimate for terms in by_pair]))
        estimate = Estimate(mean, terms=_pooled(by_pair, sampled), undefined=_NO_SEEN_ROWS)
        record(results, key, estimate, sampling)
        _narrow_to_pairs(results, key, [one.entry["intervals"][name] for one in tested])
    parallelism = defined_mean(np.array([found.parallelism for found in findings]))
    results.put("composition.parallelism", parallelism, undefined=_NO_SEEN_ROWS)
    results.put("composition.chance", np.mean([found.chance for found in findings]))


def _has_every_figure(findings: PairFindings) -> bool:
    return all(np.isfinite(terms.estimate) for terms in findings.figures.values())


def _pooled(by_pair: list[Terms], sampled: int) -> Terms:
    """The mean over pairs, whose supports make one family."""
    deviations = np.concatenate([terms.supports[FAMILY][:sampled] for terms in by_pair])
    return replace(combined(by_pair), supports={FAMILY: deviations})


def _narrow_to_pairs(results: Results, key: str, of_pairs: list[list[float] | None]) -> None:
    """A mean is no less sure than its parts. Pairs of very unlike spread can make it seem so."""
    interval = results.get(key, "intervals")
    if interval is None or None in of_pairs:
        return
    low, high = np.array(of_pairs).mean(axis=0)
    results.put(key, [max(interval[0], low), min(interval[1], high)], "intervals")


def _notices(inputs: Inputs, tested: list[_Tested], left_out: dict[Pair, str]) -> Iterator[Notice]:
    settings, names = inputs.settings, inputs.dataset.grid.names

    def named(pairs: Iterable[Pair]) -> str:
        return listing((f"{names[first]!r} with {names[second]!r}" for first, second in pairs), 4)

    for reason in dict.fromkeys(left_out.values()):
        pairs = [pair for pair in left_out if left_out[pair] == reason]
        message = f"Composition leaves out {len(pairs):,} of the pairs ({named(pairs)}): {reason}."
        if reason == OVER_BUDGET:
            message += (
                f" It tests the {settings.pairs:,} that interact most, so its means are "
                "pessimistic, and other embeddings may get other pairs. Raise --pairs for more."
            )
        yield Notice("pairs_left_out", "composition.left_out", message)

    unrepeated = [one.pair for one in tested if np.isnan(one.entry["noise_loss"])]
    if unrepeated:
        message = f"For {named(unrepeated)}: {_NO_SEEN_ROWS}"
        yield Notice("no_repeats", "composition.seen_accuracy", message)
    failed = [one.pair for one in tested if any_failed(one.findings.status)]
    if failed:
        message = (
            f"Some fits for {named(failed)} did not converge or were inseparable, and the figures "
            f"of composition include them. {settings.learner().advice}"
        )
        yield Notice("not_converged", "composition.unseen_accuracy", message)
