"""The rows that figures of least squares rest on: all but a few far ones, which would decide them.

Accuracies count each row once however far it lies, so they keep all rows.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from compjax.concepts.grid import Grid
from compjax.inputs.dataset import Dataset
from compjax.messages import Notice, listing
from compjax.metrics.outliers import far_numbers, far_rows
from compjax.numerics.features import ConstantEmbeddings
from compjax.results import Results
from compjax.results.store import TERMS
from compjax.sections.inputs import Inputs


@dataclass(frozen=True, eq=False, kw_only=True)
class _SomeRows(Inputs):
    """Inputs of some rows, each of which keeps its unit and its half."""

    kept_units: np.ndarray
    kept_test: np.ndarray

    @cached_property
    def units(self) -> np.ndarray:
        return _renumbered(self.kept_units)

    @cached_property
    def test(self) -> np.ndarray:
        return self.kept_test


class NearRows(NamedTuple):
    """The result of `near_rows`."""

    inputs: Inputs
    """Of these rows alone, centred and scaled anew."""
    mask: np.ndarray
    """Which of all rows they are."""

    def among_all_rows(self, results: Results) -> Results:
        """The results with terms for all rows, so that they pair with those of other embeddings."""
        arrays = dict(results.arrays)
        for name, terms in results.arrays.items():
            if name.startswith(TERMS) and name.endswith(".rows"):
                arrays[name] = np.zeros((len(terms), len(self.mask)), terms.dtype)
                arrays[name][:, self.mask] = terms
        return replace(results, arrays=arrays)


# Several sections ask, and the answer takes a pass over the rows. None stands for all rows.
_FOUND: WeakKeyDictionary[Inputs, NearRows | None] = WeakKeyDictionary()


def near_rows(inputs: Inputs) -> NearRows:
    """The inputs without their far rows, unless the settings keep those."""
    if inputs not in _FOUND:
        _FOUND[inputs] = None if inputs.settings.far_rows == "keep" else _without_far_rows(inputs)
    return _FOUND[inputs] or NearRows(inputs, np.ones(len(inputs.dataset.rows), bool))


def record_far_rows(results: Results, inputs: Inputs) -> None:
    """Say which rows are left out, if any are."""
    is_far = ~near_rows(inputs).mask
    if not is_far.any():
        return
    results.arrays["far_mask"] = is_far
    message = (
        f"The embedding or a continuous label lies far from all others in {is_far.sum():,} of "
        f"{len(is_far):,} rows: {listing(inputs.dataset.rows[is_far])} (counting from 0). "
        "Geometry, linearity and ridge leave those rows out, and accuracies count them. Check "
        "them for errors, or count them everywhere with --far-rows keep."
    )
    results.note(Notice("far_rows", None, message))


def _without_far_rows(inputs: Inputs) -> NearRows | None:
    is_near = np.ones(len(inputs.dataset.rows), bool)
    is_near[_far_positions(inputs)] = False
    for codes in _values(inputs.dataset):
        # No value may lose all its rows.
        is_near |= ~np.isin(codes, codes[is_near])
    if is_near.all():
        return None
    near = _SomeRows(
        _on_rows(inputs.dataset, is_near),
        inputs.settings,
        kept_units=inputs.units[is_near],
        kept_test=inputs.test[is_near],
    )
    try:
        _ = near.features
    except ConstantEmbeddings:
        return None  # Those rows are all that varies.
    return NearRows(near, is_near)


def _far_positions(inputs: Inputs) -> np.ndarray:
    dataset, grid = inputs.dataset, inputs.dataset.grid
    # The only row of a cell has no other to bear it out.
    repeated_cells = np.where(grid.cell_rows[grid.row_cells] > 1, grid.row_cells, -1)
    kinds = [*grid.labels.T, repeated_cells]
    # Domains may differ in their centre and their scale.
    domains = dataset.domain.codes if dataset.domain else np.zeros(len(dataset.rows), int)
    in_embeddings = [
        far_rows(inputs.features.values, np.flatnonzero(domains == domain), kinds)
        for domain in np.unique(domains)
    ]
    in_labels = [far_numbers(label) for label in dataset.continuous.values()]
    return np.concatenate([*in_embeddings, *in_labels])


def _values(dataset: Dataset) -> list[np.ndarray]:
    """The rows' codes of each concept, and of the domain."""
    return [*dataset.grid.labels.T, *([dataset.domain.codes] if dataset.domain else [])]


def _on_rows(dataset: Dataset, kept: np.ndarray) -> Dataset:
    def of_kept(grid: Grid) -> Grid:
        return Grid.from_labels(grid.concepts, grid.labels[kept])

    return replace(
        dataset,
        embeddings=dataset.embeddings[kept],
        targets=of_kept(dataset.targets),
        grid=of_kept(dataset.grid),
        parts=None if dataset.parts is None else dataset.parts[kept],
        continuous={name: label[kept] for name, label in dataset.continuous.items()},
        groups=None if dataset.groups is None else _renumbered(dataset.groups[kept]),
        domain=dataset.domain.take(np.flatnonzero(kept)) if dataset.domain else None,
        texts={name: text._replace(codes=text.codes[kept]) for name, text in dataset.texts.items()},
        row_ids=dataset.row_ids[kept],
        given_ids=dataset.given_ids[kept],
        rows=dataset.rows[kept],
    )


def _renumbered(codes: np.ndarray) -> np.ndarray:
    return np.unique(codes, return_inverse=True)[1]
