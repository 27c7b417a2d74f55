"""The composition section: do readouts work on combinations of two concepts that they never saw?"""

import hashlib
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import compress
from typing import Any

import jax
import numpy as np
from threadpoolctl import threadpool_limits

from compjax.concepts.combinations import Combinations
from compjax.messages import Notice, listing
from compjax.metrics.fit_quality import defined_mean
from compjax.metrics.uncertainty import Terms, combined
from compjax.readouts import Status
from compjax.results import Results
from compjax.results.keys import HEADLINES
from compjax.sections import intervals, pair_test
from compjax.sections.inputs import Inputs
from compjax.sections.pair_test import FAMILY, SUPPORTS, PairFindings, Setup
from compjax.sections.pairs import OVER_BUDGET, Choice
from compjax.sweep.loop import Advance
from compjax.sweep.plan import plan_for, workload
from compjax.sweep.schedule import Schedule
from compjax.sweep.vetting import vet
from compjax.threads import ahead

_SUPPORT_ROWS, _ROWS = 540, 8192
_KEYS = [key for key in HEADLINES if key.startswith("composition.")]
_NO_SEEN_ROWS = (
    "Each combination has a single row or group, so none is left to score as seen, and an "
    "interaction cannot be told from noise. That takes repeats, or a third concept."
)
# Of the embeddings, that the test of one pair holds at once.
_COPIES = 8


def measure(inputs: Inputs, choice: Choice, advance: Advance) -> Results:
    results, grid = Results(), inputs.dataset.grid
    setup, too_large = _setup(inputs, choice)
    left_out = choice.left_out | too_large
    tested: dict[tuple[int, int], PairFindings] = {}
    entries, pairs = [], [pair for pair in choice.tested if pair not in left_out]
    advance(len(choice.tested) - len(pairs))
    for pair, found in zip(pairs, _run_tests(inputs, pairs, setup), strict=True):
        tested[pair] = found
        entries.append(_entry(inputs, pair, found, choice.candidates))
        advance(1)

    results.put("composition.pairs", entries)
    results.put(
        "composition.left_out",
        [
            {"concepts": [grid.names[i] for i in pair], "reason": why}
            for pair, why in left_out.items()
        ],
    )
    results.put("composition.supports", SUPPORTS)
    digest = hashlib.sha256(repr(list(tested)).encode())
    for found in tested.values():
        digest.update(np.packbits(found.trained).tobytes())
    results.put("composition.fingerprint", digest.hexdigest())
    _record_means(results, inputs, list(tested.values()), entries)
    results.note(*_notices(inputs, tested, left_out, setup))
    return results


def _run_tests(
    inputs: Inputs, pairs: list[tuple[int, int]], setup: Setup | None
) -> Iterator[PairFindings]:
    """One pair's supports are too few to keep all cores busy, so pairs run side by side."""
    if setup is None:
        return
    plan, features = setup.plan, inputs.features.values
    room = (plan.budget - plan.bytes_needed) // (_COPIES * features[: setup.rows].nbytes)
    # Several hosts must take the pairs in one order.
    threads = max(1, min(plan.workers, len(pairs), room)) if jax.process_count() == 1 else 1
    setup = setup._replace(plan=plan._replace(workers=plan.workers // threads))
    with threadpool_limits(1 if threads > 1 else None, "blas"):
        yield from ahead(partial(pair_test.run_test, inputs, setup=setup), pairs, threads)


def _setup(inputs: Inputs, choice: Choice) -> tuple[Setup | None, dict[tuple[int, int], str]]:
    """Also the pairs that have more combinations than the readout takes rows."""
    grid, settings, learner = inputs.dataset.grid, inputs.settings, inputs.settings.learner()
    total, dim = inputs.dataset.embeddings.shape
    needed = {pair: Combinations.of(grid.cells[:, pair]).trained for pair in choice.tested}
    limit = learner.most_rows(inputs.dataset.targets.sizes, min(total, dim))
    why = f"it needs more than the {limit} rows that --readout {settings.readout_name} takes"
    too_large = {pair: why for pair, count in needed.items() if limit is not None and count > limit}
    if not (most := max((n for pair, n in needed.items() if pair not in too_large), default=0)):
        return None, too_large
    rows = min(total, max(_ROWS, 16 * most))
    wanted = min(max(_SUPPORT_ROWS, 2 * most, 2 * sum(grid.sizes)), max(most, rows // 2))
    if limit is not None:
        # A readout is at its slowest near its limit, and there are many supports to fit.
        wanted = min(wanted, max(most, limit // 2))
    schedule = Schedule(SUPPORTS, np.zeros, wanted)
    work = workload(learner, (rows, dim), grid.sizes, schedule, settings.precision)
    version = vet(
        learner, {}, work._replace(sizes=inputs.dataset.targets.sizes), inputs.weight_columns
    )
    return Setup(
        rows, wanted, plan_for(work, settings.memory_bytes(), settings.chunk_size), version
    ), too_large


def _entry(
    inputs: Inputs, pair: tuple[int, int], tested: PairFindings, tests: int
) -> dict[str, Any]:
    sampling = pair_test.sampling_of(inputs, tested.trained)
    return {
        "concepts": [inputs.dataset.grid.names[i] for i in pair],
        "verdict": pair_test.verdict(tested, sampling, tests),
        **{name: terms.estimate for name, terms in tested.figures.items()},
        "parallelism": tested.parallelism,
        "chance": tested.chance,
        "train_rows": tested.trained.sum(axis=1).mean(),
        "intervals": {
            name: intervals.bounds(sampling, f"composition.{name}", terms)
            for name, terms in tested.figures.items()
        },
    }


def _record_means(
    results: Results, inputs: Inputs, tested: list[PairFindings], entries: list[dict[str, Any]]
) -> None:
    """Over the pairs that have every figure, if any has, so that the losses add up."""
    defined = [all(np.isfinite(f.estimate) for f in t.figures.values()) for t in tested]
    if any(defined):
        tested, entries = [*compress(tested, defined)], [*compress(entries, defined)]
    why = _NO_SEEN_ROWS if tested else "No pair of concepts could be tested."
    for key in (*_KEYS, "composition.chance"):
        name = key.partition(".")[2]
        values = [
            t.figures[name].estimate if name in t.figures else getattr(t, name) for t in tested
        ]
        results.put(key, defined_mean(np.array(values, float)), undefined=why)
    if not tested:
        return
    # Of very many rows, the first few supports of each pair stand for all.
    kept = max(4, intervals.MOST_HELD // (len(tested) * len(inputs.units)))
    sampling = pair_test.sampling_of(inputs, np.concatenate([t.trained[:kept] for t in tested]))
    family = replace(sampling.families[FAMILY], total=SUPPORTS * len(tested))
    sampling = replace(sampling, families={FAMILY: family})
    for name in tested[0].figures:
        intervals.put(
            results,
            sampling,
            f"composition.{name}",
            _pooled([t.figures[name] for t in tested], kept),
        )
        # A mean is no less sure than its parts. Pairs of very unlike spread can make it seem so.
        own = [entry["intervals"][name] for entry in entries]
        if all(own) and (bounds := results.get(f"composition.{name}", "intervals")):
            low, high = np.mean(own, axis=0)
            bounds[:] = max(bounds[0], float(low)), min(bounds[1], float(high))


def _pooled(figures: list[Terms], kept: int) -> Terms:
    """The mean over pairs, whose supports make one family."""
    deviations = np.concatenate([terms.supports[FAMILY][:kept] for terms in figures])
    return replace(combined(figures), supports={FAMILY: deviations})


def _notices(
    inputs: Inputs,
    tested: dict[tuple[int, int], PairFindings],
    left_out: dict[tuple[int, int], str],
    setup: Setup | None,
) -> Iterator[Notice]:
    settings, names = inputs.settings, inputs.dataset.grid.names

    def named(pairs: Any) -> str:
        return listing((f"{names[i]!r} with {names[j]!r}" for i, j in pairs), 4)

    for why in dict.fromkeys(left_out.values()):
        pairs = [pair for pair, reason in left_out.items() if reason == why]
        message = f"Composition leaves out {len(pairs):,} of the pairs ({named(pairs)}): {why}."
        if why == OVER_BUDGET:
            message += (
                f" It tests the {settings.pairs:,} that interact most, so its means are "
                "pessimistic, and other embeddings may get other pairs. Raise --pairs for more."
            )
        yield Notice("pairs_left_out", "composition.left_out", message)
    if single := [p for p, t in tested.items() if np.isnan(t.figures["noise_loss"].estimate)]:
        yield Notice(
            "no_repeats", "composition.seen_accuracy", f"For {named(single)}: {_NO_SEEN_ROWS}"
        )
    failures = (Status.STEP_LIMIT, Status.NOT_FINITE, Status.INSEPARABLE)
    if failed := [pair for pair, found in tested.items() if np.isin(found.status, failures).any()]:
        message = (
            f"Some fits for {named(failed)} did not converge or were inseparable, and the figures "
            f"of composition include them. {settings.learner().advice}"
        )
        yield Notice("not_converged", "composition.unseen_accuracy", message)
    if setup and settings.learner().most_rows(
        inputs.dataset.targets.sizes, inputs.features.values.shape[1]
    ):
        message = (
            f"--readout {settings.readout_name} takes only small supports, so those of "
            f"composition have up to {setup.support_rows:,} rows. Its figures do not compare with "
            "other readouts'."
        )
        yield Notice("small_supports", "composition.unseen_accuracy", message)
