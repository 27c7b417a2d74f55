"""Reasons to doubt that analyses compare."""

import json
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping

from compjax.identity import Identity
from compjax.messages import listing
from compjax.results import Results

_PASSED_ON = {
    "narrow_intervals": "Intervals come from an earlier compjax, and are too narrow,",
    "not_converged": "Some fits did not converge",
    "dominant_columns": "A few columns hold most of the variance",
}
# They make another run, but no unfair comparison: one picks the embeddings, which are what is
# compared, and the other what is saved.
_FREE_TO_DIFFER = ("key", "keep_weights")
# The options that are expected to change each section's supports.
_DRAWN_BY = {"readouts": {"rule", "seed"}, "composition": {"seed"}}
_MOST_GROUPS_SHOWN = 8


def warnings(named: Mapping[str, Results], varied: Collection[str]) -> Iterator[str]:
    """Warnings about these analyses, which were meant to differ in the columns `varied`."""
    identities = {name: Identity.of(results) for name, results in named.items()}
    yield from _of_options(identities, varied)

    by_labels = _grouped({name: identity.labels for name, identity in identities.items()})
    if len(by_labels) > 1:
        groups = [listing(names, 3) for names in by_labels.values()][:_MOST_GROUPS_SHOWN]
        between = "; ".join(groups)
        yield f"Rows or labels differ, so there are no paired intervals between: {between}."
    else:
        yield from _of_supports(named, varied)

    for code, advice in _PASSED_ON.items():
        if flagged := [name for name, results in named.items() if results.warns_of(code)]:
            yield f"{advice} in {listing(flagged)}: see the warnings there."


def _of_options(identities: Mapping[str, Identity], varied: Collection[str]) -> Iterator[str]:
    """A warning for each option that differs between the analyses that used it."""
    values: dict[str, dict[str, object]] = defaultdict(dict)
    for name, identity in identities.items():
        for option, value in identity.options.items():
            values[option][name] = value
    for option, by_analysis in values.items():
        groups = _grouped(by_analysis)
        if len(groups) > 1 and option not in varied and option not in _FREE_TO_DIFFER:
            shown = "; ".join(f"{value} in {listing(names, 3)}" for value, names in groups.items())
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
