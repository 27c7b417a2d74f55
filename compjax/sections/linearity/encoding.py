"""The concepts and the continuous labels as the columns of numbers that probes predict."""

from typing import NamedTuple

import numpy as np

from compjax.concepts.grid import Grid
from compjax.inputs.dataset import Dataset
from compjax.limits import check_memory
from compjax.messages import InputError, listing
from compjax.metrics import checks
from compjax.metrics.encoding import value_table
from compjax.numerics.scaling import standardised
from compjax.settings import Settings


class Encoded(NamedTuple):
    encodings: dict[str, str]
    """For each concept and continuous label, the name of its encoding."""
    factors: np.ndarray
    """(rows, columns)"""
    columns: dict[str, slice]
    """Where each one lies that is not omitted."""


def encode(dataset: Dataset, settings: Settings) -> Encoded:
    targets = dataset.targets
    encodings = _encodings(targets, settings)
    tables = [
        value_table(encodings[concept.name], len(concept.values)) for concept in targets.concepts
    ]
    needed = 24 * len(dataset.rows) * sum(table.shape[1] for table in tables)
    check_memory(needed, "The encoded labels", "Use --max-rows, or --only readouts,geometry.")

    parts = {}
    for name, table, codes in zip(targets.names, tables, targets.labels.T, strict=True):
        if table.size:
            parts[name] = table[codes]
    # Whatever its units, a continuous label counts as much as the mean concept does.
    variances = [part.var(axis=0).sum() for part in parts.values()]
    deviation = np.sqrt(np.mean(variances or [1]))
    for name, factor in dataset.continuous.items():
        column = factor[:, None]
        if settings.label_scale == "raw":
            checks.squarable(column, repr(name))
            parts[name] = column
        else:
            parts[name] = deviation * standardised(column)
        encodings[name] = "continuous"
    if not parts:
        raise InputError("--encoding omits every concept, so there is nothing to probe for.")

    columns, start = {}, 0
    for name, part in parts.items():
        columns[name] = slice(start, start + part.shape[1])
        start += part.shape[1]
    return Encoded(encodings, np.hstack(list(parts.values())), columns)


def _encodings(targets: Grid, settings: Settings) -> dict[str, str]:
    """From entries such as "ordinal", for all concepts, and "hue=cyclic", for one."""
    general, by_concept = [], {}
    for entry in settings.encoding:
        name, _, encoding = (part.strip() for part in entry.rpartition("="))
        value_table(encoding, 2)  # It refuses an unknown encoding.
        if name:
            targets.position(name)  # It refuses an unknown concept.
            by_concept[name] = encoding
        else:
            general.append(encoding)
    if len(general) > 1:
        raise InputError(f"--encoding names several for all concepts: {listing(general)}.")
    return dict.fromkeys(targets.names, general[0] if general else "one-hot") | by_concept
