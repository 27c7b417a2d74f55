"""The sentences that open a report. Each has its number and its baseline."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from compjax.report.terminal import combination, leading_accuracy, number
from compjax.results import Results


class Finding(NamedTuple):
    topic: str
    text: str


def findings(results: Results) -> list[Finding]:
    found = []
    for topic, needed, write in (
        ("Transfer", "transfer.accuracy", _transfer),
        ("Stability", "stability.disagreement", _stability),
        ("Failures", "transfer.accuracy", _failures),
        ("Interference", "orthogonality.across", _interference),
        ("Additivity", "factorization.r2", _additivity),
        ("Linearity", "linearity.reverse_r2", _linearity),
        ("Domains", "linearity.domain_pearson", _domains),
        ("Continuous factors", "ridge.r2", _ridge),
        ("Zero-shot", "zero_shot.accuracy", _zero_shot),
    ):
        if results.get(needed) is not None and (text := " ".join(write(results))):
            found.append(Finding(topic, text))
    return found


def _percent(value: float | None) -> str:
    return number(value, ".1%")


def _r2(results: Results, key: str) -> str:
    shuffled = number(results.get(key, "baselines"), "z.2f")
    return f"{number(results.get(key), 'z.2f')} (shuffled labels: {shuffled})"


def _ranked(results: Results, key: str) -> list[str]:
    return sorted(results.concepts, key=lambda name: results.get(key, "per_concept", name))


def _transfer(results: Results) -> Iterator[str]:
    lead = leading_accuracy(results)
    key, iid = f"transfer.{lead}", results.get(f"transfer.iid_{lead}")
    trained = results.get("readouts.mean_train_rows") / results.get("data.rows")
    control = "" if iid is None else f"; a random split of the rows: {_percent(iid)}"
    yield (
        f"Trained on {trained:.0%} of the rows, readouts reach {_percent(results.get(key))} "
        f"{lead.replace('_', ' ')} on the held-out ones (guessing: "
        f"{_percent(results.get(key, 'baselines'))}{control})."
    )
    ranked = _ranked(results, key)
    low, high = (results.get(key, "per_concept", name) for name in (ranked[0], ranked[-1]))
    if high - low >= 0.001:
        guess = _percent(results.get(key, "per_concept", ranked[0], "baselines"))
        yield (
            f"“{ranked[-1]}” transfers best, at {_percent(high)}, and “{ranked[0]}” worst, at "
            f"{_percent(low)} (guessing: {guess})."
        )


def _stability(results: Results) -> Iterator[str]:
    key, iid = "stability.disagreement", results.get("stability.iid_disagreement")
    control = "" if iid is None else f" (two random splits: {_percent(iid)})"
    paper = results.get("settings.recipe") == "paper"
    setting = "With the paper's recipe" if paper else f"At l2 = {results.get('settings.l2'):g}"
    yield (
        f"{setting}, the readouts of two supports disagree on {_percent(results.get(key))} of "
        f"labels{control}."
    )
    name = _ranked(results, key)[-1]
    if (most := results.get(key, "per_concept", name)) >= 0.001 and len(results.concepts) > 1:
        yield f"“{name}” is the least stable, at {_percent(most)}."


def _failures(results: Results) -> Iterator[str]:
    worst = results.get("transfer.worst_combinations") or results.get("transfer.worst_pairs")
    if not worst:
        return
    if worst[0]["accuracy"] == 1:
        yield "No held-out combination of two values was ever misread."
        return
    usual = worst[0].get("usual_accuracy", results.get("transfer.accuracy"))
    yield (
        f"The hardest combination is {combination(worst[0]['combination'])}: its concepts are read "
        f"with {_percent(worst[0]['accuracy'])} accuracy (on all held-out rows: {_percent(usual)})."
    )
    if others := [entry for entry in worst[1:3] if entry["accuracy"] < 1]:
        listed = (f"{combination(e['combination'])} ({_percent(e['accuracy'])})" for e in others)
        yield f"Next: {' and '.join(listed)}."


def _interference(results: Results) -> Iterator[str]:
    matrix = np.triu(np.nan_to_num(np.array(results.get("orthogonality.matrix"), float)), 1)
    i, j = np.unravel_index(matrix.argmax(), matrix.shape)
    if matrix[i, j] < 0.005:
        yield "All concepts' factors are orthogonal: no mean absolute cosine reaches 0.005."
    else:
        shuffled = number(results.get("orthogonality.across", "baselines"), ".2f")
        yield (
            f"“{results.concepts[i]}” and “{results.concepts[j]}” interfere most: the mean "
            f"absolute cosine of their factors is {matrix[i, j]:.2f} (all pairs: "
            f"{results.get('orthogonality.across'):.2f}; shuffled labels: {shuffled})."
        )
    pairs = results.get("factorization.variance.pairs")
    if pairs and pairs[0]["share"] - pairs[0]["chance"] >= 0.001:
        first, second = pairs[0]["concepts"]
        yield (
            f"The largest interaction, of “{first}” and “{second}”, holds "
            f"{_percent(pairs[0]['share'])} of the variance "
            f"(chance: {_percent(pairs[0]['chance'])})."
        )


def _additivity(results: Results) -> Iterator[str]:
    yield (
        "Along the readouts' directions, a sum of one factor for each concept explains held-out "
        f"rows with R² {_r2(results, 'factorization.r2_projected_heldout')}; over all directions "
        f"and rows, with {_r2(results, 'factorization.r2')}."
    )
    split = results.get("factorization.variance")
    if split["within_cell"] >= 0.001:
        yield (
            f"{_percent(split['within_cell'])} of the variance lies within cells; among cell "
            f"means, the additive share is {number(results.get('factorization.r2_cells'), '.2f')}."
        )


def _linearity(results: Results) -> Iterator[str]:
    yield (
        f"A linear probe reads the factors with R² {_r2(results, 'linearity.forward_r2')}. In "
        f"reverse, they explain the embeddings with D1 {_r2(results, 'linearity.reverse_r2')}, "
        f"under a ceiling of {number(results.get('linearity.ceiling'), '.2f')}. A low D1 does not "
        "mean a bad encoder, only one that holds more than these factors in linear form."
    )


def _domains(results: Results) -> Iterator[str]:
    own = number(results.get("linearity.pearson"), ".2f")
    yield (
        "In another domain, a probe's predictions correlate with the factors at "
        f"{results.get('linearity.domain_pearson'):z.2f} (in its own: {own})."
    )


def _ridge(results: Results) -> Iterator[str]:
    ridge = {key: number(value, "z.2f") for key, value in results.get("ridge").items()}
    yield (
        f"Ridge readouts reach R² {ridge['r2']} on held-out rows (a random split: "
        f"{ridge['iid_r2']}), and {ridge['worst_r2']} on the worst support."
    )


def _zero_shot(results: Results) -> Iterator[str]:
    key = "zero_shot.accuracy"
    yield (
        f"Text prompts reach {_percent(results.get(key))} accuracy with no training (guessing: "
        f"{_percent(results.get(key, 'baselines'))}). Along their directions, R² is "
        f"{_r2(results, 'zero_shot.r2_projected')}."
    )
