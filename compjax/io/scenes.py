"""Which rows must stay on one side of a split: a scene in several domains, and a group."""

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from compjax.io.columns import Column


def first_of_scene(factors: list[Column], domain: Column) -> np.ndarray:
    """For each row, the first that shows the same scene.

    The n-th row with some factors in one domain is taken to show what the n-th with those factors
    shows in another.
    """
    labels = _codes(np.column_stack([column.codes for column in factors]))
    in_domain = labels * len(domain.values) + domain.codes
    order = np.argsort(in_domain, kind="stable")
    occurrence = np.empty(len(order), int)
    occurrence[order] = np.arange(len(order)) - np.searchsorted(in_domain[order], in_domain[order])
    scenes = _codes(np.column_stack([labels, occurrence]))
    return np.unique(scenes, return_index=True)[1][scenes]


def units_of(row_ids: np.ndarray, groups: np.ndarray | None) -> np.ndarray:
    """Codes that rows share if they share an id or a group, whatever the order of the rows."""
    scenes = _codes(row_ids)
    if groups is None:
        return scenes
    nodes = scenes.max() + groups.max() + 2
    links = (np.ones(len(scenes), bool), (scenes, scenes.max() + 1 + groups))
    return connected_components(sparse.coo_array(links, (nodes, nodes)), directed=False)[1][scenes]


def _codes(entries: np.ndarray) -> np.ndarray:
    return np.unique(entries, axis=0, return_inverse=True)[1].reshape(-1)
