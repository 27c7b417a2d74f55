"""The findings of a report in sentences. Each figure has its interval, and its baseline."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from compjax.report import chapters, composition, directions, questions
from compjax.report.headlines import headline
from compjax.report.words import (
    combination,
    estimate,
    leading_accuracy,
    leading_disagreement,
    number,
    penalty,
    quoted_pair,
)
from compjax.results import Results

_PERCENT = ".1%"
_PLAIN = "z.2f"
# A share or a difference of shares below this would be printed as 0.0%.
_VISIBLE_SHARE = 0.001
_VISIBLE_COSINE = 0.005


class Finding(NamedTuple):
    topic: str
    number: str
    unit: str
    """What `number` is."""
    text: str
    key: str = ""


class _Topic(NamedTuple):
    title: str
    key: str
    """Of the figure that leads it. Where that is undefined, the topic is left out."""
    unit: str
    sentences: Callable[[Results], Iterator[str]]


def findings(results: Results) -> list[Finding]:
    """A finding for each topic that the results can speak to, in the report's order."""
    found = []
    for topic in _topics(results):
        if results.get(topic.key) not in (None, []):
            text = " ".join(topic.sentences(results))
            lead = _leading_number(results, topic.key)
            found.append(Finding(topic.title, lead, topic.unit, text, topic.key))
    return found


def leading_findings(results: Results) -> list[Finding]:
    """The findings that answer what was asked. Of diagnostics alone, those are the answer."""
    found = findings(results)
    with_the_rule = chapters.rule_has_the_answer(results)
    answers = [
        finding
        for finding in found
        if chapters.ANSWER.holds(finding.key)
        or (with_the_rule and finding.key.startswith("transfer."))
    ]
    return answers or found


def hardest_combinations(results: Results) -> list[dict[str, Any]]:
    """Those that the rule held out by name, or else pairs of values among all held-out rows."""
    return results.get("transfer.worst_combinations") or results.get("transfer.worst_pairs") or []


def _topics(results: Results) -> Iterator[_Topic]:
    side = "seen" if results.get("split.unseen_accuracy") is None else "unseen"
    yield _Topic(
        "The test rows", f"split.{side}_accuracy", f"on {side} combinations", questions.split
    )
    yield _Topic("Worst group", "split.worst_group_accuracy", "accuracy", questions.worst_group)
    yield _Topic("Seen against unseen", "split.auc", "area under the curve", questions.curve)
    accuracy = leading_accuracy(results)
    # Under this rule, composition scores the same readouts on the same rows.
    if results.get("readouts.rule") != "combinations" or not directions.tested(results):
        unit = accuracy.replace("_", " ")
        yield _Topic("Held-out cells", f"transfer.{accuracy}", unit, _transfer)
    yield _Topic("Composition", "composition.unseen_accuracy", "transfer", composition.answer)
    yield _Topic("Shuffled labels", "null.p_value", "p-value", questions.null)
    yield _Topic("Across domains", "across", "accuracy in another domain", questions.across)
    disagreement = leading_disagreement(results)
    yield _Topic("Stability", f"stability.{disagreement}", "disagreement", _stability)
    if results.get("factorization.r2_worst_pair") is not None:
        yield _Topic(
            "Additivity", "factorization.r2_worst_pair", "R² of the worst pair", _additivity
        )
    elif len(results.concepts) > 1:
        yield _Topic("Additivity", "factorization.r2", "R² of all rows", _pooled_additivity)
    yield _Topic("Interference", "orthogonality.across", "mean cosine", _interference)
    yield _Topic("Linearity", "linearity.reverse_r2", "D1", _linearity)
    yield _Topic("Domains", "linearity.domain_pearson", "D3", _domains)
    yield _Topic("Continuous labels", "ridge.r2", "R²", _ridge)
    yield _Topic("Zero-shot", "zero_shot.accuracy", "accuracy", _zero_shot)


def _leading_number(results: Results, key: str) -> str:
    value = results.get(key)
    if key.startswith("composition."):
        verdicts = [direction.verdict for direction in directions.tested(results)]
        return f"{verdicts.count('transfers'):,} of {len(verdicts):,}"
    if key == "across":
        return number(questions.mean_accuracy(value, crossing=True), _PERCENT)
    if key.endswith(("p_value", "auc")):
        return f"{value:.3g}"
    return format(value, _PERCENT if key.endswith(("accuracy", "disagreement")) else _PLAIN)


def _beside_baseline(results: Results, key: str, form: str = _PLAIN) -> str:
    """A figure with its interval, and then its baseline in parentheses."""
    text = estimate(results, key, form=form)
    figure = headline(results, key)
    if figure.baseline is None:
        return text
    return f"{text} ({figure.baseline_name}: {figure.baseline:{form}})"


def _concepts_by(results: Results, key: str) -> list[str]:
    """The concepts that have this figure, from the lowest to the highest."""
    figures = {name: results.get(key, "per_concept", name) for name in results.concepts}
    return sorted((name for name in figures if figures[name] is not None), key=figures.__getitem__)


def _of_concept(results: Results, key: str, name: str) -> str:
    """One concept's accuracy, with its interval and what guessing gets."""
    guessing = number(results.get(key, "per_concept", name, "baselines"), _PERCENT)
    return f"{estimate(results, key, 'per_concept', name)} for “{name}” (guessing: {guessing})"


def _transfer(results: Results) -> Iterator[str]:
    accuracy = leading_accuracy(results)
    key = f"transfer.{accuracy}"
    trained = results.get("readouts.mean_train_rows") / results.get("data.rows")
    portion = format(trained, ".0%" if 0.02 < trained < 0.98 else ".2%")
    opening = f"Trained on {portion} of the rows, readouts reach {accuracy.replace('_', ' ')}"
    ranked = _concepts_by(results, key)
    worst, best = ranked[0], ranked[-1]
    spread = results.get(key, "per_concept", best) - results.get(key, "per_concept", worst)
    if spread < _VISIBLE_SHARE:
        yield f"{opening} {_beside_baseline(results, key, _PERCENT)} on the held-out ones."
    else:
        # Beside a mean of 0 and 1, guessing would say that nothing is read.
        yield (
            f"{opening} from {_of_concept(results, key, worst)} to "
            f"{_of_concept(results, key, best)} on the held-out ones."
        )
        yield f"The mean is {estimate(results, key)}."
    if results.get("null") is not None:
        yield f"With shuffled labels, they reach accuracy {results.get('null.accuracy'):.1%}."
    if results.warns_of("inverted", "transfer.auroc"):
        yield "This mean hides supports whose readouts come out inverted: see the warnings."
    if results.get("readouts.l2") is not None:
        yield f"The penalty was chosen without the scored rows: {penalty(results)}."
    control = f"transfer.iid_{accuracy}"
    if results.get(control) is not None:
        yield f"A random split of as many rows gives {estimate(results, control)}."
    if results.warns_of("random_split"):
        yield "These supports are much like such a split, so this says little of composition."
    hardest = hardest_combinations(results)
    if hardest and hardest[0]["accuracy"] < 1:
        yield f"The hardest combination is {combination(hardest[0]['combination'])}."


def _stability(results: Results) -> Iterator[str]:
    key = f"stability.{leading_disagreement(results)}"
    setting = penalty(results)
    opening = f"At {setting}, the" if setting else "The"
    rows = "all rows, training rows included"
    if key == "stability.heldout_disagreement":
        rows = "rows that both hold out"
    yield (
        f"{opening} readouts of two supports disagree on "
        f"{_beside_baseline(results, key, _PERCENT)} of the labels of {rows}."
    )
    if results.warns_of("at_chance"):
        yield "Some readouts only guess, and that alone can make them agree: see the warnings."
    ranked = _concepts_by(results, key)
    if len(ranked) > 1 and results.get(key, "per_concept", ranked[-1]) >= _VISIBLE_SHARE:
        name = ranked[-1]
        yield f"“{name}” is the least stable, at {estimate(results, key, 'per_concept', name)}."


def _interference(results: Results) -> Iterator[str]:
    yield (
        "The factors of two concepts have a mean absolute cosine of "
        f"{_beside_baseline(results, 'orthogonality.across')}, where orthogonal ones have 0."
    )
    cosines = np.nan_to_num(np.array(results.get("orthogonality.matrix"), float))
    across = np.triu(cosines, 1)
    if len(across) > 2 and across.max() >= _VISIBLE_COSINE:
        first, second = np.unravel_index(across.argmax(), across.shape)
        yield f"“{results.concepts[first]}” and “{results.concepts[second]}” interfere most."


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
    yield from _papers_additivity(results)


def _pooled_additivity(results: Results) -> Iterator[str]:
    yield (
        "A sum of one factor for each concept explains the embeddings with R² "
        f"{_beside_baseline(results, 'factorization.r2')}. A lookup table can score high on this, "
        "and these results have no figure for unseen combinations."
    )
    yield from _papers_additivity(results)


def _papers_additivity(results: Results) -> Iterator[str]:
    if results.get("factorization.r2_projected_paper") is not None:
        yield (
            "By the paper's method, projected R² is "
            f"{_beside_baseline(results, 'factorization.r2_projected_paper')}, under a ceiling of "
            f"{results.get('factorization.r2_projected_ceiling'):.2f}."
        )


def _linearity(results: Results) -> Iterator[str]:
    forward = _beside_baseline(results, "linearity.forward_r2")
    reverse = _beside_baseline(results, "linearity.reverse_r2")
    yield (
        f"A linear probe reads the labels with R² {forward}. "
        f"In reverse, they explain the embeddings with D1 {reverse}, "
        f"under a ceiling of {number(results.get('linearity.ceiling'), '.2f')}. A low D1 does not "
        "mean a bad encoder, only one that holds more than these labels in linear form."
    )


def _domains(results: Results) -> Iterator[str]:
    yield (
        "In another domain, a probe's predictions correlate with the labels at "
        f"{_beside_baseline(results, 'linearity.domain_pearson')}."
    )
    across = [
        entry
        for entry in results.get("linearity.ood")
        if entry["kind"] == "domain" and entry["pearson"] is not None
    ]
    worst = min(across, key=lambda entry: entry["pearson"])
    yield f"It is lowest from “{worst['source']}” to “{worst['target']}”."


def _ridge(results: Results) -> Iterator[str]:
    yield f"On held-out rows, ridge readouts reach R² {_beside_baseline(results, 'ridge.r2')}."


def _zero_shot(results: Results) -> Iterator[str]:
    accuracy = _beside_baseline(results, "zero_shot.accuracy", _PERCENT)
    yield f"With no training, text prompts reach accuracy {accuracy}."
    if results.get("zero_shot.r2_projected") is not None:
        r2 = _beside_baseline(results, "zero_shot.r2_projected")
        yield f"In the dimensions that they span, R² is {r2}."
    if results.get("zero_shot.r2_projected_paper") is not None:
        r2 = _beside_baseline(results, "zero_shot.r2_projected_paper")
        yield f"By the paper's method, their projected R² is {r2}."
