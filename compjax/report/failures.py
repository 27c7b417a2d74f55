"""The worst combinations, each beside a row that shows what it was taken for."""

import base64
import io
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from compjax.report.findings import hardest_combinations
from compjax.results import Results

_MOST_FAILURES = 6
_PICTURE_SIDE = 224
_CONTEXT_CHARACTERS = 120
Finder = Callable[[list[int], int], Mapping[int, Any]]
"""From positions in the input, and a largest side, to the pictures or passages that are found."""


class Sample(NamedTuple):
    picture: str | None = None
    """A data address."""
    text: tuple[str, str, str] | None = None
    """What comes before the words that were read, those words if any, and the rest."""


class Failure(NamedTuple):
    combination: dict[str, str]
    concept: str
    value: str
    taken_for: str
    wrong: int
    held_out: int
    shown: Sample
    beside: Sample | None


class _Case(NamedTuple):
    combination: dict[str, str]
    row: int
    concept: int
    likeness: int | None


def failures(results: Results, find: Finder) -> list[Failure]:
    arrays, concepts = results.arrays, results.get("data.concepts")
    if not {"row_mistaken_for", "row_positions"} <= arrays.keys():
        return []
    cases = list(_cases(results))
    rows = sorted({row for case in cases for row in (case.row, case.likeness) if row is not None})
    positions = arrays["row_positions"][rows].tolist()
    found = find(positions, _PICTURE_SIDE)
    samples = {r: _sample(found[p]) for r, p in zip(rows, positions, strict=True) if p in found}
    return [
        Failure(
            combination,
            concepts[concept]["name"],
            concepts[concept]["values"][arrays["labels"][row, concept]],
            concepts[concept]["values"][arrays["row_mistaken_for"][row, concept]],
            int(arrays["row_times_held_out"][row] - arrays["row_hits"][row, concept]),
            int(arrays["row_times_held_out"][row]),
            samples[row],
            None if likeness is None else samples.get(likeness),
        )
        for combination, row, concept, likeness in cases
        if row in samples
    ]


def _cases(results: Results) -> Iterator[_Case]:
    """For each combination, the row and concept that were wrong most often."""
    concepts = results.get("data.concepts") + (results.get("data.other_concepts") or [])
    arrays, names = results.arrays, [concept["name"] for concept in concepts]
    labels, mistaken = results.cell_labels, arrays["row_mistaken_for"]
    times = arrays["row_times_held_out"][:, None]
    errors = (times - arrays["row_hits"]) * (mistaken >= 0)
    values = {concept["name"]: concept["values"] for concept in concepts}
    hardest = [entry["combination"] for entry in hardest_combinations(results)]
    used: set[int] = set()
    for combination in hardest or [e["cell"] for e in results.get("transfer.worst_cells") or []]:
        named = [names.index(name) for name in combination]
        codes = [values[name].index(value) for name, value in combination.items()]
        rows = np.flatnonzero((labels[:, named] == codes).all(axis=1))
        rows = rows[~np.isin(rows, list(used))]
        fitted = range(len(results.concepts))
        named = [concept for concept in named if concept in fitted] or list(fitted)
        wrong = errors[rows][:, named]
        if not wrong.any():
            continue
        worst = np.lexsort((wrong.ravel(), (wrong / np.maximum(times[rows], 1)).ravel()))[-1]
        row, concept = int(rows[worst // len(named)]), named[worst % len(named)]
        yield _Case(combination, row, concept, _likeness(results, row, concept))
        used.add(row)
        if len(used) == _MOST_FAILURES:
            return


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
    if not isinstance(original, tuple):
        file = io.BytesIO()
        original.save(file, "JPEG", quality=90, subsampling=0)
        return Sample(f"data:image/jpeg;base64,{base64.b64encode(file.getvalue()).decode()}")
    text, span, _ = original
    start, end = span or (0, 0)
    room = _CONTEXT_CHARACTERS * (1 if span else 2)
    before, read, after = text[:start], text[start:end], text[end:]
    before = before if len(before) <= room else "…" + before[-room:]
    read, after = (part if len(part) <= room else part[:room] + "…" for part in (read, after))
    return Sample(text=(before, read, after))
