"""What a comparison finds between analyses: paired differences, rank correlations and doubts."""

import json
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from functools import lru_cache, partial
from itertools import combinations, product
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from compjax.messages import listing
from compjax.metrics.intervals import rank_correlation
from compjax.metrics.selection import optimism
from compjax.metrics.uncertainty import Sampling, Terms
from compjax.results import Results
from compjax.results.keys import DIAGNOSTICS, HEADLINES, OUTCOMES
from compjax.sections.intervals import ON_SUPPORTS, stored_sampling, stored_terms, suited
from compjax.settings import RUN_ONLY, Settings, completed

# Without a reference, and of more analyses, each is set against the first alone.
_MOST_FOR_ALL_PAIRS = 5
_FEWEST_TO_CORRELATE, _MOST_TO_CHOOSE_FROM = 3, 130
_CHOSEN_BY = [key for key in OUTCOMES if key.endswith("accuracy")]
_PASSED_ON = {
    "not_converged": "Some fits did not converge",
    "dominant_columns": "A few columns hold most of the variance",
}
# These may differ without a warning: they change no figure, or another check covers them.
_HARMLESS = {*RUN_ONLY, "keep_weights", "key", "recipe"} - {"supports", "controls", "encoding"}


class Alike(NamedTuple):
    key: str
    terms: dict[str, Terms]
    sampling: Callable[[], Sampling]


def alike(named: Mapping[str, Results]) -> list[Alike]:
    """For each figure, the analyses that measured it on the same rows, supports and targets."""
    groups: dict[tuple[str, str], dict[str, Terms]] = defaultdict(dict)
    for (name, results), key in product(named.items(), HEADLINES):
        if results.get(key) is not None and (terms := stored_terms(results, key)):
            groups[key, _measured_on(results, key, terms)][name] = terms
    stored = lru_cache(8)(lambda name: stored_sampling(named[name]))

    def sampling(key: str, name: str) -> Sampling:
        return suited(stored(name), named[name], key)

    return [
        Alike(key, terms, partial(sampling, key, next(iter(terms))))
        for (key, _), terms in groups.items()
        if len(terms) > 1
    ]


def differences(groups: list[Alike], references: dict[str, str] | None) -> pd.DataFrame:
    rows = []
    for key, terms, sampling_of in groups:
        names, sampling = list(terms), sampling_of()
        if references is not None:
            pairs = [(references[name], name) for name in names if references.get(name) in terms]
        elif len(names) <= _MOST_FOR_ALL_PAIRS:
            pairs = list(combinations(names, 2))
        else:
            pairs = [(names[0], name) for name in names[1:]]
        for first, second in pairs:
            rows.append((second, first, key, *sampling.interval(terms[second] - terms[first])))
    return pd.DataFrame(rows, columns=["name", "reference", "key", "difference", "low", "high"])


def best(groups: list[Alike]) -> pd.DataFrame:
    rows = []
    for key, terms, sampling_of in groups:
        if key in _CHOSEN_BY and len(terms) <= _MOST_TO_CHOOSE_FROM:
            name = max(terms, key=lambda name: terms[name].estimate)
            value, excess = terms[name].estimate, optimism(sampling_of(), list(terms.values()))
            rows.append((key, name, value, excess, value - excess, len(terms)))
    return pd.DataFrame(rows, columns=["key", "name", "value", "optimism", "corrected", "analyses"])


def _measured_on(results: Results, key: str, terms: Terms) -> str:
    section = key.partition(".")[0]
    shared = [results.get("data.fingerprint"), sorted(terms.supports), len(terms.refits)]
    if section == "composition":
        shared += [results.get("composition.fingerprint"), *map(len, terms.supports.values())]
    elif section in ON_SUPPORTS:
        shared.append(results.get("readouts.fingerprint"))
        if "control" in terms.supports:
            shared += [results.get("settings.seed"), results.get("settings.controls")]
    elif section == "linearity" or key.endswith("heldout"):
        shared.append(zlib.crc32(results.arrays["test_mask"].tobytes()))
        shared.append(results.get("linearity.encoding") if section == "linearity" else None)
    return json.dumps(shared)


def correlations(table: pd.DataFrame, clusters: np.ndarray) -> pd.DataFrame:
    """Within each rule: the rule moves an outcome, and leaves the diagnostics as they are."""
    rules = table["rule"].fillna("") if "rule" in table else pd.Series("", table.index)
    rows = []
    for rule, diagnostic, outcome in product(rules.unique(), DIAGNOSTICS, OUTCOMES):
        if diagnostic in table and outcome in table:
            known = (table[[diagnostic, outcome]].notna().all(axis=1) & (rules == rule)).to_numpy()
            if known.sum() >= _FEWEST_TO_CORRELATE:
                columns = table[diagnostic][known], table[outcome][known]
                interval = rank_correlation(*columns, groups=clusters[known])
                counts = known.sum(), len(set(clusters[known]))
                rows.append((diagnostic, outcome, *interval, *counts, rule))
    heads = ["diagnostic", "outcome", "correlation", "low", "high", "analyses", "clusters", "rule"]
    return pd.DataFrame(rows, columns=heads)


def warnings(named: Mapping[str, Results], varied: list[str]) -> Iterator[str]:
    def by_value(value_of: Callable[[Results], Any]) -> dict[str, list[str]]:
        found = defaultdict(list)
        for name, results in named.items():
            found[json.dumps(value_of(results), ensure_ascii=False)].append(name)
        return found

    if "recipe" in varied:
        varied = [*varied, "readout"]
    for key in Settings().to_dict():
        values = by_value(lambda results, key=key: completed(results.get("settings"))[key])  # type: ignore[misc]
        if len(values) > 1 and key not in _HARMLESS and key not in varied:
            shown = "; ".join(f"{value} in {listing(names, 3)}" for value, names in values.items())
            yield f"The setting {key} differs: {shown}."
    if len(data := by_value(partial(Results.get, key="data.fingerprint"))) > 1:
        groups = "; ".join(listing(names, 3) for names in list(data.values())[:8])
        yield f"Rows or labels differ, so there are no paired intervals between: {groups}."
    else:
        for section, causes in (("readouts", {"rule", "seed"}), ("composition", {"seed"})):
            drawn = by_value(partial(Results.get, key=f"{section}.fingerprint")).keys() - {"null"}
            if len(drawn) > 1 and not causes & set(varied):
                yield f"The supports of {section} differ, so some have no paired intervals."
    if older := [name for name, results in named.items() if "pairs" not in results.get("settings")]:
        yield (
            f"{listing(older)} came from an earlier compjax, whose intervals leave out the "
            "training rows and are too narrow. Run those analyses again for intervals that hold."
        )
    for code, advice in _PASSED_ON.items():
        if flagged := [name for name, results in named.items() if results.warns_of(code)]:
            yield f"{advice} in {listing(flagged)}: see the warnings there."
