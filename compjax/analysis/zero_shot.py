"""Readouts that nobody trained: unit text embeddings as weights, with no bias."""

import numpy as np
from scipy.special import log_softmax

from compjax.io.dataset import Dataset
from compjax.metrics import transfer_accuracy
from compjax.metrics.divisibility import DivisibilityTotals
from compjax.metrics.factors import centre_within_concepts, projected_errors
from compjax.metrics.transfer import commonest_guess
from compjax.readouts.blocks import centred, row_blocks
from compjax.readouts.features import Features, unit_rows
from compjax.readouts.stacking import first_values
from compjax.results import Results
from compjax.settings import Settings

# Text embeddings are often stored in float16.
_ROUNDING = 1e-4


def record(
    results: Results, dataset: Dataset, features: Features, shuffle: np.ndarray, settings: Settings
) -> None:
    texts = dataset.texts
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
    results.put_parts(
        "zero_shot.accuracy", np.column_stack([right.mean(axis=1), np.ones(len(rows))])
    )
    if (scale := dataset.logit_scale) is not None:
        logs = np.hstack([log_softmax(scale * part, axis=1) for part in parts])
        put("cross_entropy", -np.take_along_axis(logs, labels + starts, axis=1).mean(axis=0))

    within = centre_within_concepts(weights, sizes)
    divisibility = DivisibilityTotals(sizes, settings.seed)
    divisibility.add(0, within, np.zeros(len(weights)), _ROUNDING)
    results.put("zero_shot.divisibility", divisibility.result().fraction)
    span = features.weights_from_user(weights if settings.recipe == "paper" else within)
    for place, order in (((), rows), (("baselines",), shuffle)):
        r2 = projected_errors(features.values, labels[order], sizes, span, rows).r2
        why = "The embeddings do not vary along the text embeddings."
        results.put("zero_shot.r2_projected", r2, *place, undefined=why)
