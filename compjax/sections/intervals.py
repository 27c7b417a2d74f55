"""Intervals in the results, and the terms that pair them with another analysis's."""

from dataclasses import replace
from typing import Any

import numpy as np

from compjax.arrays import row_codes
from compjax.metrics.intervals import FEWEST_UNITS
from compjax.metrics.uncertainty import Family, Sampling, Terms
from compjax.results import ROW_PARTS, TERMS, Results
from compjax.results.keys import HEADLINES

_WHY = f"An interval takes at least {FEWEST_UNITS} scored rows or groups."
# The most bits in the masks of a family of supports. A longer family is known by its first ones.
MOST_HELD = 2**24
ON_SUPPORTS = ("transfer", "stability", "ridge")
# Stability is about training rows. In simulations, they move it this much more than scored ones.
_TRAINING = {"disagreement": 4.0, "heldout_disagreement": 4.0, "js_divergence": 32.0}


def suited(sampling: Sampling, results: Results, key: str) -> Sampling:
    """For one key. Where a rule splits rows, the same cells train and are scored, and are fixed."""
    (section, _, name), rule = key.partition("."), results.get("readouts.rule") or ""
    if section in (*ON_SUPPORTS, "split") and rule.lower().startswith(("split", "folds")):
        sampling = replace(sampling, codes={"units": sampling.codes["units"]})
    return replace(sampling, training=_TRAINING.get(name, 1.0))


def bounds(sampling: Sampling, key: str, terms: Terms) -> list[float] | None:
    _, low, high = sampling.interval(terms)
    if np.isnan(low):
        return None
    if key.endswith(("accuracy", "auroc", "disagreement", "best_seen", "best_unseen")):
        # The rule of three: rows that all agree do not prove that others would.
        reach = 3 / np.count_nonzero(np.bincount(sampling.codes["units"], terms.weights))
        return [max(min(low, 1 - reach), 0), min(max(high, reach), 1)]
    if key in HEADLINES and HEADLINES[key].share:
        return [max(low, 0), min(high, 1)]
    return [low, min(high, max(terms.estimate, 1)) if "r2" in key else high]


def put(results: Results, sampling: Sampling, key: str, terms: Terms, *place: str) -> None:
    """The interval of a figure that is defined. Only a headline's terms are kept."""
    if not np.isfinite(terms.estimate):
        return
    results.put(
        key, bounds(suited(sampling, results, key), key, terms), *place, "intervals", undefined=_WHY
    )
    if place or key not in HEADLINES:
        return
    stored: dict[str, Any] = {"rows": [terms.rows, terms.weights], "refits": terms.refits}
    stored |= {f"supports.{name}": deviations for name, deviations in terms.supports.items()}
    results.arrays |= {f"{TERMS}{key}.{n}": np.asarray(a, np.float32) for n, a in stored.items()}
    for name in terms.supports:
        results.arrays[f"{TERMS}total.{name}"] = np.array(sampling.families[name].total)
        for kind, masks in sampling.families[name].holds.items():
            results.arrays[f"{TERMS}holds.{name}.{kind}"] = np.packbits(masks, axis=1)


def put_ratio(
    results: Results, sampling: Sampling, key: str, parts: np.ndarray, refits: Any = (0.0,)
) -> None:
    """For a ratio of the sums of (rows, 2) parts."""
    results.put_parts(key, parts)
    put(results, sampling, key, replace(Terms.of_ratio(parts), refits=np.nan_to_num(refits)))


def stored_sampling(results: Results) -> Sampling:
    """Results of format version 1 have their labels and units, but no families."""
    codes = codes_of(results.cell_labels, results.arrays["row_units"])
    families = {
        name: Family(
            int(total),
            {
                kind: np.unpackbits(bits, axis=1, count=int(codes[kind].max()) + 1).view(bool)
                for kind, bits in _below(results, f"holds.{name}").items()
            },
        )
        for name, total in _below(results, "total").items()
    }
    return Sampling(codes, families)


def stored_terms(results: Results, key: str) -> Terms | None:
    if not (stored := _below(results, key)):
        parts = results.arrays.get(ROW_PARTS + key)
        return None if parts is None else Terms.of_ratio(parts)
    supports = {n: part.astype(float) for n, part in _below(results, f"{key}.supports").items()}
    rows, weights = stored["rows"].astype(float)
    return Terms(results.get(key), rows, weights, supports, stored["refits"])


def codes_of(labels: np.ndarray, units: np.ndarray) -> dict[str, np.ndarray]:
    """With one concept, a cell's own effect is its value's factor, which stays fixed."""
    if labels.shape[1] < 2:
        return {"units": units}
    return {"units": units, "cells": row_codes(labels)}


def _below(results: Results, path: str) -> dict[str, np.ndarray]:
    start = f"{TERMS}{path}."
    return {k.removeprefix(start): a for k, a in results.arrays.items() if k.startswith(start)}
