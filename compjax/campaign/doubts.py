"""Reasons to doubt that analyses compare."""

import json
import logging
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager

from compjax.campaign.methods import Methods, described, options_used
from compjax.identity import Identity
from compjax.messages import listing
from compjax.report.measures import KEYS, WORST_PARTS, Readings, hidden_extremes
from compjax.report.terminal import printable
from compjax.results import Results
from compjax.results.keys import WHOLE

_PASSED_ON = {
    "narrow_intervals": "Intervals come from an earlier compjax, and are too narrow,",
    "not_converged": "Some fits did not converge",
    "dominant_columns": "A few columns hold most of the variance",
    "inverted": "Some readouts come out inverted, with an AUROC clearly below 0.5,",
}
# They make another run, but no unfair comparison: one picks the embeddings, which are what is
# compared, and the other what is saved.
_FREE_TO_DIFFER = ("key", "keep_weights")
# The options that are expected to change each section's supports.
_DRAWN_BY = {"readouts": {"rule", "seed"}, "composition": {"seed"}}
_MOST_GROUPS_SHOWN = 8


def warnings(named: Mapping[str, Results], varied: Collection[str]) -> Iterator[str]:
    """Warnings about these analyses, which were meant to differ in the columns `varied`."""
    yield from _of_options(named, varied)

    by_labels = _grouped({name: results.get("data.fingerprint") for name, results in named.items()})
    if len(by_labels) > 1:
        groups = [listing(names, 3) for names in by_labels.values()][:_MOST_GROUPS_SHOWN]
        between = "; ".join(groups)
        yield f"Rows or labels differ, so there are no paired intervals between: {between}."
    else:
        yield from _of_supports(named, varied)

    for code, advice in _PASSED_ON.items():
        if flagged := [name for name, results in named.items() if results.warns_of(code)]:
            yield f"{advice} in {listing(flagged)}: see the warnings there."


def of_methods(methods: Methods) -> Iterator[str]:
    """Say which figures were measured in different ways."""
    groups = defaultdict(list)
    for name, own in methods.items():
        if own:
            groups[described(own)].append(name)
    if groups:
        shown = " ".join(f"In {listing(names, 3)}: {ways}." for ways, names in groups.items())
        yield (
            "Some figures were measured in different ways, so they have columns of their own and "
            f"no differences. {shown} To compare them, run all with one compjax and one rule."
        )


def of_means(readings: Mapping[str, Readings]) -> Iterator[str]:
    """Warn of a mean that lies near chance only because its parts differ."""
    for key in WORST_PARTS:
        hiding = {
            name: extremes
            for name, own in readings.items()
            for mean in own
            if (mean.key, mean.subject) == (key, WHOLE) and (extremes := hidden_extremes(own, mean))
        }
        if hiding:
            name, parts = next(iter(hiding.items()))
            example = " and ".join(
                f"{readings[name][part].value:.2f} for {part.about}" for part in parts
            )
            yield (
                f"{KEYS[key].label} is a mean of unlike parts in {listing(hiding)}, and must not "
                f"be read as chance: {name} has {example}."
            )
            return  # The other mean would tell of the same readouts.


@contextmanager
def warnings_about(name: str) -> Iterator[None]:
    """Begin each warning that is logged meanwhile with the name of its analysis."""

    def add_name(record: logging.LogRecord) -> bool:
        if record.levelno >= logging.WARNING:
            record.msg, record.args = f"{printable(name)}: {record.getMessage()}", ()
        return True

    log = logging.getLogger("compjax")
    log.addFilter(add_name)
    try:
        yield
    finally:
        log.removeFilter(add_name)


def _of_options(named: Mapping[str, Results], varied: Collection[str]) -> Iterator[str]:
    """A warning for each option that was set differently, and so had different values."""
    asked: dict[str, dict[str, object]] = defaultdict(dict)
    used: dict[str, dict[str, object]] = defaultdict(dict)
    for name, results in named.items():
        for option, value in Identity.of(results).options.items():
            asked[option][name] = value
        for option, value in options_used(results).items():
            used[option][name] = value
    for option, by_analysis in asked.items():
        groups = _grouped(by_analysis)
        differs = len(groups) > 1 and len(_grouped(used[option])) > 1
        if differs and option not in varied and option not in _FREE_TO_DIFFER:
            shown = "; ".join(
                f"{'the default' if value == 'null' else value} in {listing(names, 3)}"
                for value, names in groups.items()
            )
            yield f"The setting {option} differs: {shown}."


def _of_supports(named: Mapping[str, Results], varied: Collection[str]) -> Iterator[str]:
    for section, causes in _DRAWN_BY.items():
        fingerprints = {results.get(f"{section}.fingerprint") for results in named.values()}
        if len(fingerprints - {None}) > 1 and causes.isdisjoint(varied):
            yield f"The supports of {section} differ, so some have no paired intervals."


def _grouped(values: Mapping[str, object]) -> dict[str, list[str]]:
    """For each value, as JSON, the names that have it."""
    groups = defaultdict(list)
    for name, value in values.items():
        groups[json.dumps(value, ensure_ascii=False)].append(name)
    return groups
