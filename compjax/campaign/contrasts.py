"""What a comparison finds between analyses: paired differences, the best, rank correlations."""

import json
import zlib
from collections import defaultdict
from collections.abc import Callable, Mapping
from functools import lru_cache, partial
from itertools import combinations, product
from typing import NamedTuple

import numpy as np
import pandas as pd

from compjax.metrics.intervals import rank_correlation
from compjax.metrics.selection import optimism
from compjax.metrics.uncertainty import Sampling, Terms
from compjax.results import Results
from compjax.results.estimates import ON_SUPPORTS, stored_sampling, stored_terms, suited
from compjax.results.keys import DIAGNOSTICS, HEADLINES, OUTCOMES

# Without a reference, and of more analyses, each is set against the first alone.
_MOST_FOR_ALL_PAIRS = 5
_FEWEST_TO_CORRELATE = 3
_MOST_TO_CHOOSE_FROM = 130
_SAMPLINGS_HELD = 8
_CHOSEN_BY = [key for key in OUTCOMES if key.endswith("accuracy")]


class Alike(NamedTuple):
    """Analyses that measured one figure on the same rows, supports and targets."""

    key: str
    terms: dict[str, Terms]
    """By the analysis's name."""
    sampling: Callable[[], Sampling]
    """What they share. It can be large, so it is made when it is needed."""


def alike(named: Mapping[str, Results]) -> list[Alike]:
    """For each figure, the groups of two or more analyses that can be paired."""
    groups: dict[tuple[str, str], dict[str, Terms]] = defaultdict(dict)
    for (name, results), key in product(named.items(), HEADLINES):
        value = results.get(key)
        terms = None if value is None else stored_terms(results, key, value)
        if terms is not None:
            groups[key, _measured_on(results, key, terms)][name] = terms

    @lru_cache(_SAMPLINGS_HELD)
    def sampling_of(name: str) -> Sampling:
        return stored_sampling(named[name])

    def suited_sampling(key: str, name: str) -> Sampling:
        return suited(sampling_of(name), named[name], key)

    return [
        Alike(key, terms, partial(suited_sampling, key, next(iter(terms))))
        for (key, _), terms in groups.items()
        if len(terms) > 1
    ]


def differences(groups: list[Alike], references: Mapping[str, str] | None) -> pd.DataFrame:
    """The table `Comparison.differences`."""
    rows = []
    for group in groups:
        sampling = group.sampling()
        for reference, name in _pairs(list(group.terms), references):
            difference, low, high = sampling.interval(group.terms[name] - group.terms[reference])
            rows.append((name, reference, group.key, difference, low, high))
    return pd.DataFrame(rows, columns=["name", "reference", "key", "difference", "low", "high"])


def best(groups: list[Alike]) -> pd.DataFrame:
    """The table `Comparison.best`."""
    rows = []
    for group in groups:
        if group.key not in _CHOSEN_BY or len(group.terms) > _MOST_TO_CHOOSE_FROM:
            continue
        estimates = {name: terms.estimate for name, terms in group.terms.items()}
        winner = max(estimates, key=estimates.__getitem__)
        value = estimates[winner]
        excess = optimism(group.sampling(), list(group.terms.values()))
        rows.append((group.key, winner, value, excess, value - excess, len(estimates)))
    return pd.DataFrame(rows, columns=["key", "name", "value", "optimism", "corrected", "analyses"])


def correlations(table: pd.DataFrame, clusters: np.ndarray) -> pd.DataFrame:
    """The table `Comparison.correlations`.

    They are taken within each rule, which moves an outcome and leaves the diagnostics as they are.
    """
    rules = table["rule"].fillna("") if "rule" in table else pd.Series("", table.index)
    rows = []
    for rule, diagnostic, outcome in product(rules.unique(), DIAGNOSTICS, OUTCOMES):
        if diagnostic not in table or outcome not in table:
            continue
        has_both = table[diagnostic].notna() & table[outcome].notna()
        used = (has_both & (rules == rule)).to_numpy()
        if used.sum() < _FEWEST_TO_CORRELATE:
            continue
        correlation, low, high = rank_correlation(
            table[diagnostic][used], table[outcome][used], groups=clusters[used]
        )
        cluster_count = len(set(clusters[used]))
        rows.append((diagnostic, outcome, correlation, low, high, used.sum(), cluster_count, rule))
    heads = ["diagnostic", "outcome", "correlation", "low", "high", "analyses", "clusters", "rule"]
    return pd.DataFrame(rows, columns=heads)


def _pairs(names: list[str], references: Mapping[str, str] | None) -> list[tuple[str, str]]:
    """Each pair of a reference and an analysis from which it is subtracted."""
    if references is not None:
        present = set(names)
        return [(references[name], name) for name in names if references.get(name) in present]
    if len(names) <= _MOST_FOR_ALL_PAIRS:
        return list(combinations(names, 2))
    first, *others = names
    return [(first, name) for name in others]


def _measured_on(results: Results, key: str, terms: Terms) -> str:
    """All that two analyses must have in common for their terms of a figure to be paired."""
    section = key.partition(".")[0]
    shared = [results.get("data.fingerprint"), sorted(terms.supports), len(terms.refits)]
    if section == "composition":
        shared.append(results.get("composition.fingerprint"))
        shared += [len(deviations) for deviations in terms.supports.values()]
    elif section in ON_SUPPORTS:
        shared.append(results.get("readouts.fingerprint"))
        if "control" in terms.supports:
            shared += [results.get("settings.seed"), results.get("settings.controls")]
    elif section == "linearity" or key.endswith("heldout"):
        shared.append(zlib.crc32(results.arrays["test_mask"].tobytes()))
        if section == "linearity":
            shared.append(results.get("linearity.encoding"))
    return json.dumps(shared)
