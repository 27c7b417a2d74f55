"""The worst combinations, each beside a row that shows what it was taken for."""

import base64
import io
from collections.abc import Callable, Iterator, Mapping
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from compjax.report.findings import hardest_combinations
from compjax.results import Results

_MOST_FAILURES = 6
_PICTURE_SIDE = 224
_CONTEXT_CHARACTERS = 120
Finder = Callable[[list[int], int], Mapping[int, Any]]
"""From positions in the input, and a largest side, to the pictures or passages that are found."""


class Excerpt(NamedTuple):
    """Part of a passage, around the words that the encoder read."""

    before: str
    read: str
    """Empty where it read them all."""
    after: str


class Sample(NamedTuple):
    """A row's picture, or else its text."""

    picture: str | None = None
    """A data address."""
    text: Excerpt | None = None


class Failure(NamedTuple):
    combination: dict[str, str]
    concept: str
    value: str
    taken_for: str
    wrong: float
    """On how many supports the row was misread. A tie counts in part."""
    held_out: int
    shown: Sample
    beside: Sample | None


class _Case(NamedTuple):
    combination: dict[str, str]
    row: int
    concept: int
    likeness: int | None
    """A row that has the value for which this one was taken."""


def failures(results: Results, find: Finder) -> list[Failure]:
    """A failure for each of the hardest combinations whose worst row can still be found."""
    arrays = results.arrays
    if not {"row_mistaken_for", "row_positions"} <= arrays.keys():
        return []
    cases = list(islice(_cases(results), _MOST_FAILURES))
    rows = {row for case in cases for row in (case.row, case.likeness) if row is not None}
    positions = {row: int(arrays["row_positions"][row]) for row in sorted(rows)}
    originals = find(list(positions.values()), _PICTURE_SIDE)
    samples = {
        row: _sample(originals[position])
        for row, position in positions.items()
        if position in originals
    }
    return [_failure(results, case, samples) for case in cases if case.row in samples]


def _failure(results: Results, case: _Case, samples: Mapping[int, Sample]) -> Failure:
    arrays = results.arrays
    concept = results.get("data.concepts")[case.concept]
    held_out = int(_times_scored(results)[case.row, case.concept])
    hits = float(arrays["row_hits"][case.row, case.concept])
    return Failure(
        combination=case.combination,
        concept=concept["name"],
        value=concept["values"][arrays["labels"][case.row, case.concept]],
        taken_for=concept["values"][arrays["row_mistaken_for"][case.row, case.concept]],
        wrong=round(held_out - hits, 2),
        held_out=held_out,
        shown=samples[case.row],
        beside=None if case.likeness is None else samples.get(case.likeness),
    )


def _cases(results: Results) -> Iterator[_Case]:
    """For each hard combination, the row and concept that were wrong most often."""
    arrays = results.arrays
    times = _times_scored(results)
    errors = (times - arrays["row_hits"]) * (arrays["row_mistaken_for"] >= 0)
    combinations = [entry["combination"] for entry in hardest_combinations(results)]
    if not combinations:
        combinations = [entry["cell"] for entry in results.get("transfer.worst_cells") or []]

    fitted = results.concepts
    is_shown = np.zeros(len(times), bool)
    for combination in combinations:
        rows = np.flatnonzero(_has_combination(results, combination) & ~is_shown)
        concepts = [fitted.index(name) for name in combination if name in fitted]
        if not concepts:
            concepts = list(range(len(fitted)))
        wrong = errors[rows][:, concepts]
        if not wrong.any():
            continue
        # The largest share of errors, and among those the most.
        shares = wrong / np.maximum(times[rows][:, concepts], 1)
        worst = np.lexsort((wrong.ravel(), shares.ravel()))[-1]
        row_place, concept_place = divmod(worst, len(concepts))
        row = int(rows[row_place])
        concept = concepts[concept_place]
        is_shown[row] = True
        yield _Case(combination, row, concept, _likeness(results, row, concept))


def _times_scored(results: Results) -> np.ndarray:
    """For each row and concept, on how many supports it was scored."""
    arrays = results.arrays
    if "row_times_scored" in arrays:
        return arrays["row_times_scored"]
    # Under this rule, a support scores every concept of the rows that it holds out.
    return np.broadcast_to(arrays["row_times_held_out"][:, None], arrays["row_hits"].shape)


def _has_combination(results: Results, combination: Mapping[str, str]) -> np.ndarray:
    """Which rows have all of these values."""
    concepts = results.get("data.concepts") + results.get("data.other_concepts")
    labels = results.cell_labels
    matches = np.ones(len(labels), bool)
    for concept, codes in zip(concepts, labels.T, strict=True):
        if concept["name"] in combination:
            matches &= codes == concept["values"].index(combination[concept["name"]])
    return matches


def _likeness(results: Results, row: int, concept: int) -> int | None:
    """The row with the wrong value that differs least: in labels, then in its place in a cell."""
    labels = results.cell_labels
    rows = np.flatnonzero(labels[:, concept] == results.arrays["row_mistaken_for"][row, concept])
    if not len(rows):
        return None
    differences = (labels[rows] != labels[row]).sum(axis=1)
    nearest = rows[differences == differences.min()]
    # In a made data set, the n-th rows of two cells share a template or a background.
    place = int((labels[:row] == labels[row]).all(axis=1).sum())
    return int(nearest[min(place, len(nearest) - 1)])


def _sample(original: Any) -> Sample:
    """Prepare a passage or a picture for the page."""
    if hasattr(original, "span"):
        return Sample(text=_excerpt(original.text, original.span))
    file = io.BytesIO()
    original.save(file, "JPEG", quality=90, subsampling=0)
    return Sample(picture=f"data:image/jpeg;base64,{base64.b64encode(file.getvalue()).decode()}")


def _excerpt(text: str, span: tuple[int, int] | None) -> Excerpt:
    if span is None:
        return Excerpt("", "", _opening(text, 2 * _CONTEXT_CHARACTERS))
    start, end = span
    before = text[:start]
    if len(before) > _CONTEXT_CHARACTERS:
        before = "…" + before[-_CONTEXT_CHARACTERS:]
    read = _opening(text[start:end], _CONTEXT_CHARACTERS)
    return Excerpt(before, read, _opening(text[end:], _CONTEXT_CHARACTERS))


def _opening(text: str, most: int) -> str:
    return text if len(text) <= most else text[:most] + "…"
