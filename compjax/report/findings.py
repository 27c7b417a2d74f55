"""The sentences that open a report. Each figure has its interval, and its baseline."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from compjax.report import composition, questions
from compjax.report.headlines import headline
from compjax.report.words import (
    combination,
    estimate,
    leading_accuracy,
    number,
    penalty,
    quoted_pair,
)
from compjax.results import Results

_PERCENT, _PLAIN = ".1%", "z.2f"


class Finding(NamedTuple):
    topic: str
    number: str
    unit: str
    """What `number` is."""
    text: str
    key: str = ""


def findings(results: Results) -> list[Finding]:
    lead = leading_accuracy(results)
    # Each topic's key, what that is, and the sentences. A topic that lacks its key is left out.
    side = "seen" if results.get("split.unseen_accuracy") is None else "unseen"
    topics = (
        ("The test rows", f"split.{side}_accuracy", f"on {side} combinations", questions.split),
        ("Worst group", "split.worst_group_accuracy", "accuracy", questions.worst_group),
        ("Seen against unseen", "split.auc", "area under the curve", questions.curve),
        ("Composition", "composition.unseen_accuracy", "on new combinations", composition.answer),
        ("The readout's part", "composition.readout_loss", "points", composition.readouts_part),
        ("The encoder's part", "composition.interaction_loss", "points", composition.encoders_part),
        ("Held-out cells", f"transfer.{lead}", lead.replace("_", " "), _transfer),
        ("Shuffled labels", "null.p_value", "p-value", questions.null),
        ("Across domains", "across", "accuracy in another domain", questions.across),
        ("Stability", _disagreement(results), "disagreement", _stability),
        ("Additivity", "factorization.r2_worst_pair", "R² of the worst pair", _additivity),
        ("Additivity", _older_additivity(results), "R² of all rows", _pooled_additivity),
        ("Interference", "orthogonality.across", "mean cosine", _interference),
        ("Linearity", "linearity.reverse_r2", "D1", _linearity),
        ("Domains", "linearity.domain_pearson", "D3", _domains),
        ("Continuous factors", "ridge.r2", "R²", _ridge),
        ("Zero-shot", "zero_shot.accuracy", "accuracy", _zero_shot),
    )
    return [
        Finding(topic, _lead(key, value), unit, " ".join(write(results)), key)
        for topic, key, unit, write in topics
        if key and (value := results.get(key)) not in (None, [])
    ]


def hardest_combinations(results: Results) -> list[dict[str, Any]]:
    """Those that the rule held out by name, or else pairs of values among all held-out rows."""
    return results.get("transfer.worst_combinations") or results.get("transfer.worst_pairs") or []


def _lead(key: str, value: Any) -> str:
    if key == "across":
        return number(questions.mean_accuracy(value, crossing=True), _PERCENT)
    if key.endswith(("p_value", "auc")):
        return f"{value:.3g}"
    if key.endswith("loss"):
        return f"{100 * value:z.1f}"
    return format(value, _PERCENT if key.endswith(("accuracy", "disagreement")) else _PLAIN)


def _beside_baseline(results: Results, key: str, form: str = _PLAIN) -> str:
    found = headline(results, key)
    baseline = (
        "" if found.baseline is None else f" ({found.baseline_name}: {found.baseline:{form}})"
    )
    return estimate(results, key, form=form) + baseline


def _ranked(results: Results, key: str) -> list[str]:
    return sorted(results.concepts, key=lambda name: results.get(key, "per_concept", name) or 0)


def _transfer(results: Results) -> Iterator[str]:
    lead = leading_accuracy(results)
    key, iid = f"transfer.{lead}", f"transfer.iid_{lead}"
    trained = results.get("readouts.mean_train_rows") / results.get("data.rows")
    portion = format(trained, ".0%" if 0.02 < trained < 0.98 else ".2%")
    yield (
        f"Trained on {portion} of the rows, readouts reach {lead.replace('_', ' ')} "
        f"{_beside_baseline(results, key, _PERCENT)} on the held-out ones."
    )
    if results.get("null") is not None:
        yield f"With shuffled labels, they reach accuracy {results.get('null.accuracy'):.1%}."
    if results.warns_of("inverted", "transfer.auroc"):
        yield "This mean hides supports whose readouts come out inverted: see the warnings."
    if results.get("readouts.l2") is not None:
        yield f"The penalty was chosen without the scored rows: {penalty(results)}."
    if results.get(iid) is not None:
        yield f"A random split of as many rows gives {estimate(results, iid)}."
    if results.warns_of("random_split"):
        yield "These supports are much like such a split, so this says little of composition."
    ranked = _ranked(results, key)
    low, high = (results.get(key, "per_concept", name) for name in (ranked[0], ranked[-1]))
    if high - low >= 0.001:
        guess = number(results.get(key, "per_concept", ranked[0], "baselines"), _PERCENT)
        yield (
            f"“{ranked[-1]}” is read best, and “{ranked[0]}” worst, at "
            f"{estimate(results, key, 'per_concept', ranked[0])} (guessing: {guess})."
        )
    if (worst := hardest_combinations(results)) and worst[0]["accuracy"] < 1:
        yield f"The hardest combination is {combination(worst[0]['combination'])}."


def _disagreement(results: Results) -> str:
    """Results of format version 1 count training rows too."""
    return f"stability.{'heldout_' * ('pairs' in results.get('settings'))}disagreement"


def _stability(results: Results) -> Iterator[str]:
    key, readout = _disagreement(results), results.get("settings.recipe")
    setting = f"At {penalty(results)}, the" if readout == "logistic" else "The"
    rows = "rows that both hold out" if "heldout" in key else "all rows, training rows included"
    yield (
        f"{setting} readouts of two supports disagree on "
        f"{_beside_baseline(results, key, _PERCENT)} of the labels of {rows}."
    )
    name = _ranked(results, key)[-1]
    if results.get(key, "per_concept", name) >= 0.001 and len(results.concepts) > 1:
        yield f"“{name}” is the least stable, at {estimate(results, key, 'per_concept', name)}."


def _interference(results: Results) -> Iterator[str]:
    matrix = np.triu(np.nan_to_num(np.array(results.get("orthogonality.matrix"), float)), 1)
    i, j = np.unravel_index(matrix.argmax(), matrix.shape)
    yield (
        "The factors of two concepts have a mean absolute cosine of "
        f"{_beside_baseline(results, 'orthogonality.across')}, where orthogonal ones have 0."
    )
    if len(matrix) > 2 and matrix[i, j] >= 0.005:
        yield f"“{results.concepts[i]}” and “{results.concepts[j]}” interfere most."


def _additivity(results: Results) -> Iterator[str]:
    pairs = [pair for pair in results.get("factorization.pairs") if pair["r2"] is not None]
    yield (
        "A sum of one factor for each concept predicts a combination that it has not seen with R² "
        f"{_beside_baseline(results, 'factorization.r2_worst_pair')} for {quoted_pair(pairs[0])}."
    )
    if len(pairs) > 1:
        mean = _beside_baseline(results, "factorization.r2_combinations")
        yield f"That is the least additive pair, and the mean over pairs is {mean}."
    yield "Exactly additive embeddings score 1, and a lookup table scores as relabelled ones do."
    if results.get("settings.recipe") == "paper":
        yield (
            "By the paper's recipe, projected R² is "
            f"{_beside_baseline(results, 'factorization.r2_projected')}, under a ceiling of "
            f"{results.get('factorization.r2_projected_ceiling'):.2f}."
        )


def _older_additivity(results: Results) -> str:
    """Results of format version 1 lack the figure for unseen combinations."""
    return "" if "pairs" in results.get("settings") else "factorization.r2"


def _pooled_additivity(results: Results) -> Iterator[str]:
    yield (
        "A sum of one factor for each concept explains the embeddings with R² "
        f"{_beside_baseline(results, 'factorization.r2')}. A lookup table can score high on this: "
        "run the analysis again for a test on unseen combinations."
    )


def _linearity(results: Results) -> Iterator[str]:
    forward, reverse = (
        _beside_baseline(results, f"linearity.{k}_r2") for k in ("forward", "reverse")
    )
    yield (
        f"A linear probe reads the factors with R² {forward}. "
        f"In reverse, they explain the embeddings with D1 {reverse}, "
        f"under a ceiling of {number(results.get('linearity.ceiling'), '.2f')}. A low D1 does not "
        "mean a bad encoder, only one that holds more than these factors in linear form."
    )


def _domains(results: Results) -> Iterator[str]:
    yield (
        "In another domain, a probe's predictions correlate with the factors at "
        f"{_beside_baseline(results, 'linearity.domain_pearson')}."
    )
    across = [entry for entry in results.get("linearity.ood") if entry["kind"] == "domain"]
    worst = min(across, key=lambda entry: entry["pearson"])
    yield f"It is lowest from “{worst['source']}” to “{worst['target']}”."


def _ridge(results: Results) -> Iterator[str]:
    yield f"On held-out rows, ridge readouts reach R² {_beside_baseline(results, 'ridge.r2')}."


def _zero_shot(results: Results) -> Iterator[str]:
    yield (
        "With no training, text prompts reach accuracy "
        f"{_beside_baseline(results, 'zero_shot.accuracy', _PERCENT)}. Along their directions, R² "
        f"is {_beside_baseline(results, 'zero_shot.r2_projected')}."
    )
