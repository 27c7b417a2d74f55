"""Which rows must stay on one side of a split: a scene in several domains, and a group."""

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from compjax.arrays import row_codes
from compjax.inputs.columns import Column


def first_of_scene(factors: list[Column], domain: Column, originals: np.ndarray) -> np.ndarray:
    """For each row, the first that shows the same scene.

    The n-th row with some factors in one domain is taken to show what the n-th with those factors
    shows in another. Rows that have the same entry of `originals` are copies, and count once.
    """
    positions = pd.Series(np.arange(len(domain.codes)))
    labels = row_codes(np.column_stack([column.codes for column in factors]))
    occurrence = pd.Series(originals).groupby([labels, domain.codes]).rank(method="dense")
    return positions.groupby([labels, occurrence.to_numpy()]).transform("first").to_numpy()


def units_of(row_ids: np.ndarray, groups: np.ndarray | None) -> np.ndarray:
    """Codes that rows share if they share an id or a group, whatever the order of the rows."""
    scenes = row_codes(row_ids)
    if groups is None:
        return scenes
    # A graph with a node for each scene and each group, in which each row links its two.
    group_nodes = scenes.max() + 1 + groups.astype(int)
    nodes = group_nodes.max() + 1
    links = sparse.coo_array((np.ones(len(scenes), bool), (scenes, group_nodes)), (nodes, nodes))
    _, unit_of_node = connected_components(links, directed=False)
    return unit_of_node[scenes]
