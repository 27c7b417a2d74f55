"""Readouts that nobody trained: unit text embeddings as weights, with no bias."""

from typing import NamedTuple, Self

import numpy as np
from scipy.special import log_softmax

from compjax.inputs.dataset import Dataset
from compjax.metrics import transfer_accuracy
from compjax.metrics.divisibility import (
    PROGRAMMES,
    boundaries_of,
    fractions_by_rank,
    sampled_fraction,
)
from compjax.metrics.factors import centre_within_concepts
from compjax.metrics.transfer import commonest_guess
from compjax.metrics.uncertainty import Terms
from compjax.numerics.blocks import centred, row_blocks
from compjax.numerics.features import unit_rows
from compjax.numerics.stacking import first_values
from compjax.results import Results
from compjax.results.estimates import Estimate, estimates_of, record, record_by_concept
from compjax.sections.inputs import Inputs
from compjax.sections.near_rows import NearRows, near_rows
from compjax.sections.projected import projected_r2
from compjax.sections.section import Running, Section
from compjax.seeds import Stream, generator

# Text embeddings are often stored in float16.
_ROUNDING = 1e-4


class TextReadout(NamedTuple):
    """The concepts that have text embeddings, as one readout."""

    weights: np.ndarray
    labels: np.ndarray
    sizes: tuple[int, ...]

    @classmethod
    def of(cls, dataset: Dataset) -> Self:
        texts = dataset.texts.values()
        return cls(
            weights=unit_rows(np.concatenate([text.vectors for text in texts], dtype=float)),
            labels=np.column_stack([text.codes for text in texts]),
            sizes=tuple(len(text.vectors) for text in texts),
        )

    def projected_r2(self, inputs: Inputs, spanning: np.ndarray) -> Estimate:
        """Nothing is fitted, so shuffled labels have the same span."""
        undefined = "The embeddings do not vary along the text embeddings."
        return projected_r2(
            inputs, self.labels, self.sizes, spanning, spanning, undefined=undefined
        )


class ZeroShot(Section):
    follows = ("readouts",)

    @staticmethod
    def obstacle(inputs: Inputs) -> str | None:
        return None if inputs.dataset.texts else "needs text embeddings."

    def reads(self) -> frozenset[str]:
        return frozenset({"far_rows"})

    def measure(self, running: Running) -> Results:
        inputs, dataset = self.inputs, self.inputs.dataset
        results, readout = Results(), TextReadout.of(dataset)
        cosines = _cosines(dataset.embeddings, readout.weights)
        _record_accuracy(results, inputs, readout, cosines)
        for name, text in dataset.texts.items():
            if text.prompts:
                results.put("zero_shot.prompts", text.prompts, "per_concept", name)
        if dataset.logit_scale is not None:
            losses = _cross_entropies(dataset.logit_scale * cosines, readout)
            estimates = estimates_of(dataset.texts, losses)
            record_by_concept(results, "zero_shot.cross_entropy", estimates, inputs.sampling)

        differences = centre_within_concepts(readout.weights, readout.sizes)
        divisibility = _divisibility(differences, readout.sizes, inputs.settings.seed)
        results.put("zero_shot.divisibility", divisibility)
        results.merge(_projected(near_rows(inputs), differences))
        return results


def _projected(near: NearRows, spanning: np.ndarray) -> Results:
    results = Results()
    r2 = TextReadout.of(near.inputs.dataset).projected_r2(near.inputs, spanning)
    record(results, "zero_shot.r2_projected", r2, near.inputs.sampling)
    return near.among_all_rows(results)


def _cosines(embeddings: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """(rows, values)"""
    parts = row_blocks(np.arange(len(embeddings)), embeddings)
    return np.concatenate([unit_rows(centred(embeddings, rows, 0.0)) @ weights.T for rows in parts])


def _record_accuracy(
    results: Results, inputs: Inputs, readout: TextReadout, cosines: np.ndarray
) -> None:
    names, labels, sizes = list(inputs.dataset.texts), readout.labels, readout.sizes
    starts = first_values(sizes)
    scores = transfer_accuracy(cosines, labels, sizes=sizes)
    guessed = commonest_guess(labels, sizes)[labels + starts].mean(axis=0)
    chosen = [part.argmax(axis=1) for part in np.split(cosines, starts[1:], axis=1)]
    right = (np.column_stack(chosen) == labels).mean(axis=1)
    overall = Estimate(
        value=scores.accuracy.mean(),
        baseline=guessed.mean(),
        terms=Terms.of_ratio(np.column_stack([right, np.ones(len(right))])),
    )
    by_concept = {
        name: Estimate(scores.accuracy[concept], baseline=guessed[concept])
        for concept, name in enumerate(names)
    }
    record_by_concept(results, "zero_shot.accuracy", by_concept, inputs.sampling, overall=overall)
    balanced = estimates_of(names, scores.balanced_accuracy)
    record_by_concept(results, "zero_shot.balanced_accuracy", balanced, inputs.sampling)
    results.put("zero_shot.joint_accuracy", scores.joint_accuracy)


def _cross_entropies(logits: np.ndarray, readout: TextReadout) -> np.ndarray:
    starts = first_values(readout.sizes)
    logs = np.hstack([log_softmax(part, axis=1) for part in np.split(logits, starts[1:], axis=1)])
    return -np.take_along_axis(logs, readout.labels + starts, axis=1).mean(axis=0)


def _divisibility(weights: np.ndarray, sizes: tuple[int, ...], seed: int) -> float:
    bias = np.zeros(len(weights))
    (fraction,) = fractions_by_rank(weights[None], bias[None], np.array([_ROUNDING]), sizes)
    if np.isnan(fraction):
        rng = generator(seed, Stream.DIVISIBILITY, 2)
        boundaries = boundaries_of(weights, bias, _ROUNDING)
        fraction, _, _ = sampled_fraction(boundaries, sizes, PROGRAMMES, rng)
    return float(fraction)
