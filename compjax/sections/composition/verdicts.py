"""From a direction's figures to its verdict."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from compjax.metrics.intervals import Interval
from compjax.metrics.uncertainty import Sampling, Terms
from compjax.results.losses import LEAST_LOSS

_FAULTS = ("readout", "interaction", "overlap")
SMALL_FALL = 0.05
"""Accuracy that is clearly no further below its yardsticks counts as transfer."""
LEAD = 0.05
LEADING_RATIO = 1.25
"""A cause names the verdict if it costs `LEAD` more than any other loss, or so many times it."""
FAINT = 0.15
"""A concept is unreadable only if it is clearly less than this above guessing."""
FAILED_TWIN = -0.05
"""A loss clearly below this shows that a twin is harder to read than what it was made from."""


class Verdict(NamedTuple):
    verdict: str
    causes: list[str]
    """The losses that are clearly above 0, largest first."""
    has_own_effect: bool
    """Whether the concept can be read even in the orthogonal twin."""


def judge(figures: Mapping[str, Terms], chance: float, sampling: Sampling, tests: int) -> Verdict:
    """The first verdict that applies, by intervals that are widened for so many directions."""

    def widened(name: str, less: str | None = None) -> Interval:
        terms = figures[name] if less is None else figures[name] - figures[less]
        return sampling.interval(terms, tests)

    def beats_chance(name: str) -> bool:
        # A handful of rows that are all right have an interval of no width, and prove little.
        provable = 1 - sampling.unnoticed_share(figures[name])
        return bool(widened(name).low > chance and provable > chance)

    best = "orthogonal_accuracy"
    if np.isnan(figures[best].estimate):
        best = "factor_accuracy"
    has_own_effect = beats_chance(best)

    if not has_own_effect:
        above_hint = widened("seen_accuracy", less="hint_accuracy")
        if not above_hint.low > 0:
            has_seen_rows = np.isfinite(above_hint.estimate)
            most = above_hint.high if has_seen_rows else widened(best).high - chance
            return Verdict("unreadable" if most < FAINT else "inconclusive", [], False)
        if widened("cross_condition_accuracy").high < chance:
            # As for xor: all that can be read turns round with the other concept. The loss need
            # not show that, since the twin has nothing left to read.
            return Verdict("interaction", ["interaction"], False)

    below_ideal = widened(best, less="unseen_accuracy")
    below_random = widened("random_split_accuracy", less="unseen_accuracy")
    keeps_up = below_ideal.high <= SMALL_FALL and below_random.high <= SMALL_FALL
    if keeps_up and beats_chance("unseen_accuracy"):
        return Verdict("transfers", [], has_own_effect)

    losses = {cause: widened(f"{cause}_loss") for cause in _FAULTS}
    if losses["interaction"].high < FAILED_TWIN or losses["overlap"].high < FAILED_TWIN:
        return Verdict("inconclusive", [], has_own_effect)
    if not beats_chance("factor_accuracy"):
        del losses["readout"]  # What stays at chance has not been recovered.
    costs = {cause: loss.estimate for cause, loss in losses.items() if loss.estimate >= LEAST_LOSS}
    clear = [cause for cause in costs if losses[cause].low > 0]
    causes = sorted(clear, key=costs.__getitem__, reverse=True)

    if causes and _leads(causes[0], costs):
        return Verdict(causes[0], causes, has_own_effect)
    if len(causes) > 1:
        return Verdict("mixed", causes, has_own_effect)
    # A large loss that is merely unsure must not pass for noise.
    noise_leads = figures["noise_loss"].estimate > max(costs.values(), default=0)
    if not causes and has_own_effect and noise_leads and below_random.low > 0:
        return Verdict("noise", [], has_own_effect)
    return Verdict("inconclusive", causes, has_own_effect)


def _leads(cause: str, costs: Mapping[str, float]) -> bool:
    runner_up = max((cost for other, cost in costs.items() if other != cause), default=0)
    return costs[cause] >= min(runner_up + LEAD, runner_up * LEADING_RATIO)
