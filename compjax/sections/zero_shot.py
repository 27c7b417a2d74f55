"""Readouts that nobody trained: unit text embeddings as weights, with no bias."""

import numpy as np
from scipy.special import log_softmax

from compjax.metrics import transfer_accuracy
from compjax.metrics.divisibility import (
    PROGRAMMES,
    boundaries_of,
    fractions_by_rank,
    sampled_fraction,
)
from compjax.metrics.factors import centre_within_concepts, projected_errors
from compjax.metrics.transfer import commonest_guess
from compjax.numerics.blocks import centred, row_blocks
from compjax.numerics.features import unit_rows
from compjax.numerics.stacking import first_values
from compjax.results import Results
from compjax.sections import intervals
from compjax.sections.inputs import Inputs
from compjax.seeds import Stream, generator

# Text embeddings are often stored in float16.
_ROUNDING = 1e-4


def measure(inputs: Inputs) -> Results:
    dataset, features = inputs.dataset, inputs.features
    results, texts = Results(), dataset.texts
    weights = unit_rows(np.concatenate([text.vectors for text in texts.values()], dtype=float))
    labels = np.column_stack([text.codes for text in texts.values()])
    sizes = tuple(len(text.vectors) for text in texts.values())
    rows, starts = np.arange(len(labels)), first_values(sizes)
    blocks = (centred(dataset.embeddings, p, 0.0) for p in row_blocks(rows, dataset.embeddings))
    cosines = np.concatenate([unit_rows(block) @ weights.T for block in blocks])
    scores = transfer_accuracy(cosines, labels, sizes=sizes)

    def put(key: str, values: np.ndarray) -> None:
        results.put_concepts(f"zero_shot.{key}", dict(zip(texts, values, strict=True)))

    put("accuracy", scores.accuracy)
    put("balanced_accuracy", scores.balanced_accuracy)
    results.put("zero_shot.joint_accuracy", scores.joint_accuracy)
    guessed = commonest_guess(labels, sizes)[labels + starts].mean(axis=0)
    results.put("zero_shot.accuracy", guessed.mean(), "baselines")
    for (name, text), baseline in zip(texts.items(), guessed, strict=True):
        results.put("zero_shot.accuracy", baseline, "per_concept", name, "baselines")
        if text.prompts:
            results.put("zero_shot.prompts", text.prompts, "per_concept", name)
    parts = np.split(cosines, starts[1:], axis=1)
    right = np.column_stack([part.argmax(axis=1) for part in parts]) == labels
    parts_right = np.column_stack([right.mean(axis=1), np.ones(len(rows))])
    intervals.put_ratio(results, inputs.sampling, "zero_shot.accuracy", parts_right)
    if (scale := dataset.logit_scale) is not None:
        logs = np.hstack([log_softmax(scale * part, axis=1) for part in parts])
        put("cross_entropy", -np.take_along_axis(logs, labels + starts, axis=1).mean(axis=0))

    within = centre_within_concepts(weights, sizes)
    bias = np.zeros(len(weights))
    (fraction,) = fractions_by_rank(within[None], bias[None], np.array([_ROUNDING]), sizes)
    if np.isnan(fraction):
        rng = generator(inputs.settings.seed, Stream.DIVISIBILITY, 2)
        boundaries = boundaries_of(within, bias, _ROUNDING)
        fraction, _, _ = sampled_fraction(boundaries, sizes, PROGRAMMES, rng)
    results.put("zero_shot.divisibility", fraction)
    span = features.weights_from_user(weights if inputs.settings.follows_paper else within)
    errors, shuffled = (
        projected_errors(features.values, labels[order], sizes, span, rows)
        for order in (rows, inputs.shuffle)
    )
    why = "The embeddings do not vary along the text embeddings."
    results.put("zero_shot.r2_projected", errors.r2, undefined=why)
    results.put("zero_shot.r2_projected", shuffled.r2, "baselines", undefined=why)
    intervals.put_ratio(results, inputs.sampling, "zero_shot.r2_projected", errors.row_parts)
    return results
