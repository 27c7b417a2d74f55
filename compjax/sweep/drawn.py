"""Some supports, as the host hands them to a task."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from compjax.concepts.splits import Splits


class Drawn(NamedTuple):
    """Some supports, along the first axis."""

    roles: np.ndarray
    """(supports, rows)"""
    sources: np.ndarray | None = None
    """(supports, rows): the row whose labels each one takes, if they are shuffled."""
    scored_concepts: np.ndarray | None = None
    """(supports, concepts) booleans, if a support scores only some concepts."""
    options: Mapping[str, np.ndarray] = {}
    """The learner's options that differ between the supports."""


def draw(splits: Splits, supports: range) -> Drawn:
    """Work out the rows of some supports. None is stored, so each is drawn when it is needed."""
    return Drawn(splits.roles(supports), splits.sources(supports), splits.scored_concepts(supports))
