"""The probes of one domain. Without --domain, all rows make one."""

from typing import NamedTuple

import numpy as np

from compjax.metrics.halves import Halves, halves_of
from compjax.metrics.probes import Linearity, Measured, Probing
from compjax.readouts.probe import Probe
from compjax.sections.inputs import Inputs


class Probed(NamedTuple):
    name: str | None
    halves: Halves
    true: Measured
    shuffled: Linearity
    refitted_scores: dict[str, np.ndarray]
    """The three R², without each fold of the training rows."""
    refitted_probes: list[Probe]
    """The forward probe, without each fold."""


def halves_by_domain(inputs: Inputs) -> dict[str | None, Halves]:
    domain, seed = inputs.dataset.domain, inputs.settings.seed
    if domain is None:
        return {None: halves_of(np.arange(len(inputs.test)), inputs.test, inputs.units, seed)}
    return {
        name: halves_of(np.flatnonzero(domain.codes == code), inputs.test, inputs.units, seed)
        for code, name in enumerate(domain.values)
    }


def probe(inputs: Inputs, factors: np.ndarray, name: str | None, halves: Halves) -> Probed:
    features, alpha = inputs.features, inputs.settings.given_alpha
    is_narrow = inputs.settings.alpha == "narrow"
    probing = Probing(features.values, halves, features.unit, narrow=is_narrow)
    true = probing.measure(factors, alpha)
    shuffled = probing.measure(factors[inputs.shuffle], alpha).linearity
    scores, probes = probing.refits(factors, true)
    return Probed(name, halves, true, shuffled, scores, probes)
