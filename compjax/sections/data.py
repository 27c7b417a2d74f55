"""What was understood of the input, and what about it could mislead."""

from typing import Any

import numpy as np

from compjax.messages import Notice, listing
from compjax.numerics.features import Features
from compjax.sections.inputs import Inputs

_FEW_COLUMNS = 5
# Among few columns, five hold most of the variance anyway: they must also tower over the rest.
_TOWERING = 10


def describe(inputs: Inputs) -> dict[str, Any]:
    """The entry `data` of the results, but for the checksums, which take time."""
    dataset = inputs.dataset
    grid, targets = dataset.grid, dataset.targets
    others = [concept for concept in grid.concepts if concept not in targets.concepts]
    return {
        "source": dataset.source,
        "rows": len(dataset.rows),
        "dim": dataset.dim,
        "concepts": [concept._asdict() for concept in targets.concepts],
        "other_concepts": [concept._asdict() for concept in others],
        "continuous": list(dataset.continuous),
        "domains": list(dataset.domain.values) if dataset.domain else [],
        "cells": len(grid.cells),
        "possible_cells": grid.possible_cells,
        "rows_per_cell": {"min": grid.cell_rows.min(), "max": grid.cell_rows.max()},
        "design_rank": inputs.design.rank if grid.sizes else 1,
        "groups": dataset.group_count,
        "copies": dataset.copies.count,
        "copies_merged": dataset.copies.stand_out and inputs.settings.copies == "merge",
        "dropped_rows": dataset.dropped,
        "left_out": dataset.left_out,
        "provenance": dataset.provenance or {},
    }


def row_arrays(inputs: Inputs) -> dict[str, np.ndarray]:
    """What the results say of each row, whichever sections run."""
    dataset = inputs.dataset
    arrays = {
        "row_ids": dataset.row_ids,
        "row_positions": dataset.rows,
        "labels": dataset.targets.labels,
        "row_units": inputs.units,
        "test_mask": inputs.test,
    }
    if inputs.other_labels.size:
        arrays["other_labels"] = inputs.other_labels
    return arrays


def design_notices(inputs: Inputs) -> list[Notice]:
    grid = inputs.dataset.grid
    if not grid.sizes or inputs.design.rank == inputs.design.full_rank:
        return []
    design = inputs.design
    names = listing(repr(grid.names[concept]) for concept in design.confounded())
    message = (
        f"These concepts are confounded: {names}. The observed cells give the design rank "
        f"{design.rank}, not {design.full_rank}, so a readout of one can score by reading "
        "another. Their factors are only one of many that fit, so the cosines leave them out."
    )
    return [Notice("confounded", "data.design_rank", message)]


def column_notices(features: Features) -> list[Notice]:
    shares = features.column_shares
    typical = np.median(shares[shares > 0])
    largest = np.argsort(-shares)[:_FEW_COLUMNS]
    towering = np.sort(largest[shares[largest] > _TOWERING * typical])
    if shares[towering].sum() <= 0.5:
        return []
    message = (
        f"{shares[towering].sum():.1%} of the variance lies in {len(towering)} of "
        f"{len(shares):,} columns ({listing(towering)}, counting from 0). R², D1 and cosines "
        "are then mostly about those columns, and a readout can miss what the others hold. To "
        "let all columns count alike, run again with --standardize."
    )
    return [Notice("dominant_columns", "transfer.accuracy", message)]
