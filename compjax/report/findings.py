"""The sentences that open a report. Each has its number and its baseline."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from compjax.report.terminal import combination, counted, leading_accuracy, number
from compjax.results import Results


class Finding(NamedTuple):
    topic: str
    number: str
    unit: str
    """What `number` is."""
    text: str


def findings(results: Results) -> list[Finding]:
    get, lead = results.get, leading_accuracy(results)
    worst = hardest_combinations(results)
    heldout = get("factorization.r2_projected_heldout")
    additive = (get("factorization.r2"), "R²") if heldout is None else (heldout, "held-out R²")
    percent, plain = ".1%", "z.2f"
    topics = (
        ("Transfer", get(f"transfer.{lead}"), lead.replace("_", " "), percent, _transfer),
        ("Stability", get("stability.disagreement"), "disagreement", percent, _stability),
        ("Failures", worst[0]["accuracy"] if worst else None, "at worst", percent, _failures),
        ("Interference", get("orthogonality.across"), "mean cosine", plain, _interference),
        ("Additivity", *additive, plain, _additivity),
        ("Linearity", get("linearity.reverse_r2"), "D1", plain, _linearity),
        ("Domains", get("linearity.domain_pearson"), "D3", plain, _domains),
        ("Continuous factors", get("ridge.r2"), "R²", plain, _ridge),
        ("Zero-shot", get("zero_shot.accuracy"), "accuracy", percent, _zero_shot),
    )
    return [
        Finding(topic, format(value, form), unit, " ".join(write(results)))
        for topic, value, unit, form, write in topics
        if value is not None
    ]


def hardest_combinations(results: Results) -> list[dict[str, Any]]:
    """Those that the rule held out by name, or else pairs of values among all held-out rows."""
    return results.get("transfer.worst_combinations") or results.get("transfer.worst_pairs") or []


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
    portion = format(trained, ".0%" if 0.02 < trained < 0.98 else ".2%")
    control = "" if iid is None else f"; a random split of the rows: {_percent(iid)}"
    yield (
        f"Trained on {portion} of the rows, readouts reach {_percent(results.get(key))} "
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
    worst = hardest_combinations(results)
    if worst[0]["accuracy"] == 1:
        yield "No held-out combination was ever misread."
        return
    usual = worst[0].get("usual_accuracy", results.get("transfer.accuracy"))
    yield (
        f"The hardest combination is {combination(worst[0]['combination'])}, with "
        f"{counted(worst[0]['rows'], 'row')}: its concepts are read with "
        f"{_percent(worst[0]['accuracy'])} accuracy (on all held-out rows: {_percent(usual)})."
    )
    if others := [entry for entry in worst[1:3] if entry["accuracy"] < 1]:
        listed = (f"{combination(e['combination'])} ({_percent(e['accuracy'])})" for e in others)
        yield f"Next: {' and '.join(listed)}."


def _interference(results: Results) -> Iterator[str]:
    matrix = np.triu(np.nan_to_num(np.array(results.get("orthogonality.matrix"), float)), 1)
    i, j = np.unravel_index(matrix.argmax(), matrix.shape)
    shuffled = number(results.get("orthogonality.across", "baselines"), ".2f")
    if matrix[i, j] < 0.005:
        yield "All concepts' factors are orthogonal: no mean absolute cosine reaches 0.005."
    elif len(matrix) == 2:
        yield (
            f"The factors of “{results.concepts[0]}” and “{results.concepts[1]}” have a mean "
            f"absolute cosine of {matrix[i, j]:.2f} (orthogonal: 0; shuffled labels: {shuffled})."
        )
    else:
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
    if results.get("settings.recipe") == "paper":
        yield (
            f"By the paper's recipe, projected R² is {_r2(results, 'factorization.r2_projected')}, "
            f"under a ceiling of {results.get('factorization.r2_projected_ceiling'):.2f}."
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
    across = [entry for entry in results.get("linearity.ood") if entry["kind"] == "domain"]
    worst = min(across, key=lambda entry: entry["pearson"])
    source, target = worst["source"], worst["target"]
    yield f"It is lowest from “{source}” to “{target}”, at {worst['pearson']:z.2f}."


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
