"""Where no ids could be joined: the signs that pairing the rows by position would be wrong."""

from itertools import product

import pyarrow.compute as pc

from compjax.inputs.formats.table import Table
from compjax.inputs.id_columns import Ids
from compjax.messages import listing


def foreign_ids(
    embedded_ids: list[Ids], label_ids: list[Ids], named: str | None, labels: Table
) -> str | None:
    """Describe ids that both sides have, and that do not match."""
    for embedded, labelled in product(embedded_ids, label_ids):
        both_name_rows = embedded.names_rows and (labelled.names_rows or named is not None)
        are_one_kind = embedded.is_named_like(labelled) and embedded.is_evident
        if both_name_rows or (are_one_kind and not embedded.is_index and embedded.distinct > 1):
            return (
                "The ids of the embeddings and the labels have little or nothing in common, and "
                "leaving off folders and suffixes does not match them one to one. "
                f"{embedded.name!r} begins with {_first_of(embedded)}, and {labelled.name!r} in "
                f"{labels.source} with {_first_of(labelled)}. Write them alike to join on them."
            )
    if named is not None:
        return (
            f"Nothing beside the embeddings holds the ids of {named!r} in {labels.source}. Save "
            "the ids with the embeddings to join on them."
        )
    return None


def disagreeing_numbers(embedded_ids: list[Ids], label_ids: list[Ids], labels: Table) -> str | None:
    """Describe row numbers that suggest another order than the one in which the rows stand.

    A shuffled table keeps its old numbers, whether it was embedded before the shuffle or after.
    """
    for embedded, labelled in product(embedded_ids, label_ids):
        if _disagree(embedded, labelled):
            return (
                f"The row numbers disagree: {embedded.name!r} beside the embeddings begins with "
                f"{_first_of(embedded)}, and {labelled.name!r} in {labels.source} with "
                f"{_first_of(labelled)}. If equal numbers mark the same row, give "
                f"--id {labelled.name!r}."
            )
    label_rows = len(labels.frame)
    for embedded in embedded_ids:
        # With as many rows on both sides, an index that passes over some labels is of no use.
        picks_rows = embedded.is_index and len(embedded.keys) != label_rows
        is_suspect = embedded.are_shuffled_rows or (picks_rows and not embedded.count_up)
        if is_suspect and embedded.as_positions(label_rows) is not None:
            return (
                f"{embedded.name!r} beside the embeddings begins with {_first_of(embedded)}, so "
                f"they may not be in the order of {labels.source}. If it gives the number of each "
                "one's row there, give --pair-by index."
            )
    return None


def _disagree(embedded: Ids, labelled: Ids) -> bool:
    """Whether the labels carry row numbers from elsewhere, which the embeddings' contradict."""
    if labelled.count_up or not (labelled.is_index or labelled.are_shuffled_rows):
        return False
    if not embedded.is_index or embedded.keys.equals(labelled.keys):
        return False
    if not embedded.count_up:
        return labelled.is_index
    # Fresh numbers beside those of a filtered table leave only one way to label every row.
    all_are_found = pc.all(pc.is_in(embedded.keys, labelled.keys)).as_py()
    return labelled.is_index and bool(labelled.are_shuffled_rows or all_are_found)


def _first_of(ids: Ids) -> str:
    return listing(ids.keys[:3].to_pylist())
