"""Forward probes under a shift: in another domain, or beyond the values that they trained on."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import permutations
from typing import Any

import numpy as np

from compjax.arrays import safe_divide
from compjax.metrics.halves import FOLDS
from compjax.metrics.probes import FEWEST_ROWS
from compjax.metrics.shift import ProbeTransfer, Variable, regions, score_transfer
from compjax.metrics.uncertainty import Terms, combined, jackknife
from compjax.readouts.probe import Probe, Regression
from compjax.sections.inputs import Inputs
from compjax.sections.linearity.domains import Probed
from compjax.sections.linearity.encoding import Encoded
from compjax.seeds import Stream, generator

Entry = dict[str, Any]
"""In `linearity.ood`: the scores under a shift, beside their control without it."""


def across_domains(inputs: Inputs, factors: np.ndarray, domains: list[Probed]) -> Iterator[Entry]:
    for source, target in permutations(domains, 2):
        about = {"kind": "domain", "source": source.name, "target": target.name, "domain": None}
        shifted, control = source.true.forward, target.true.forward
        yield about | _scores(inputs, shifted, control, factors, target.halves.test)


def across_values(inputs: Inputs, encoded: Encoded, domain: Probed) -> Iterator[Entry]:
    """Train within a region of the factors' values, and score outside it."""
    values, alpha = inputs.features.values, domain.true.forward.alpha
    train, test = domain.halves.train, domain.halves.test
    shuffled = generator(inputs.settings.seed, Stream.SUPPORT_CONTROL).permutation(train)
    for kind, source, target, inside, predicted in regions(_variables(inputs, encoded)):
        trained, scored = train[inside[train]], test[~inside[test]]
        if min(len(trained), len(scored)) < 2 * FEWEST_ROWS:
            continue
        factors = encoded.factors if predicted is None else predicted
        shifted = Regression(values, trained).fit(factors, alpha)
        control = Regression(values, np.sort(shuffled[: len(trained)])).fit(factors, alpha)
        about = {"kind": kind, "source": source, "target": target, "domain": domain.name}
        yield about | _scores(inputs, shifted, control, factors, scored)


def pearson_terms(inputs: Inputs, factors: np.ndarray, domains: list[Probed], mean: float) -> Terms:
    """The terms of `mean`, the mean correlation over all ordered pairs of domains."""
    by_pair = [
        _influence_on_pearson(inputs.features.values, factors, source, target)
        for source, target in permutations(domains, 2)
    ]
    return replace(combined(by_pair), estimate=mean)


def _influence_on_pearson(
    values: np.ndarray, factors: np.ndarray, source: Probed, target: Probed
) -> Terms:
    """Each scored row's influence on the mean correlation, and that of the training rows."""
    rows = target.halves.test
    varied = np.ptp(factors[rows], axis=0) > 0

    def standardised(columns: np.ndarray) -> np.ndarray:
        return safe_divide(columns - columns.mean(axis=0), columns.std(axis=0), 0)[:, varied]

    actual = standardised(factors[rows])
    predicted = standardised(source.true.forward.predict(values, rows))
    products = predicted * actual
    influence = products - products.mean(axis=0) * (predicted**2 + actual**2) / 2
    by_row, weights = np.zeros(len(values)), np.zeros(len(values))
    by_row[rows] = safe_divide(influence.sum(axis=1), influence.size, 0)
    weights[rows] = 1

    refitted = [
        np.vdot(standardised(probe.predict(values, rows)), actual)
        for probe in source.refitted_probes
    ]
    deviations = jackknife(safe_divide(refitted, actual.size, 0))
    # A small domain has fewer folds, and the terms of all pairs must add up.
    return Terms(0.0, by_row, weights, refits=np.pad(deviations, (0, FOLDS - len(refitted))))


def _variables(inputs: Inputs, encoded: Encoded) -> list[Variable]:
    variables, targets = [], inputs.dataset.targets
    for concept, codes in zip(targets.concepts, targets.labels.T, strict=True):
        encoding = encoded.encodings[concept.name]
        if encoding != "omit":
            on_a_scale = encoding == "ordinal" or (concept.ordered and encoding != "cyclic")
            variables.append(Variable(concept.name, codes, on_a_scale, continuous=False))
    for name, values in inputs.dataset.continuous.items():
        variables.append(Variable(name, values, True, continuous=True))
    return variables


def _scores(
    inputs: Inputs, shifted: Probe, control: Probe, factors: np.ndarray, rows: np.ndarray
) -> Entry:
    def score(probe: Probe) -> ProbeTransfer:
        predicted = probe.predict(inputs.features.values, rows)
        units, seed = inputs.units[rows], inputs.settings.seed
        return score_transfer(predicted, factors[rows], probe.target_mean, units, seed)

    unshifted = score(control)
    controls = {"control_pearson": unshifted.pearson, "control_r2": unshifted.zero_shot_r2}
    return score(shifted)._asdict() | controls
