"""Embeddings and labels among named arrays that do not say which is which."""

from dataclasses import replace

from compjax.inputs.formats.arrays import Arrays, Pickled
from compjax.inputs.formats.table import Table, table_of
from compjax.messages import InputError, Notice, check_known, listing


def embeddings_key(arrays: Arrays, source: str, key: str | None) -> str:
    """The name of the embeddings: `key`, a usual name, or that of the only matrix."""
    if key is not None:
        check_known(f"array in {source}:", key, among=arrays)
        return key
    for name in ("embeddings", "image_embeds"):
        if name in arrays:
            return name
    matrices = [name for name, array in arrays.items() if len(array.shape) > 1]
    # MATLAB saves a vector as a matrix of one row or column.
    wide = [name for name in matrices if arrays[name].vector_length is None]
    candidates = [name for name in wide if name not in ("labels", "continuous")] or matrices
    if len(candidates) != 1:
        held = listing(f"{name} {array.shape}" for name, array in arrays.items())
        raise InputError(f"{source} has no array named 'embeddings'. Name one with --key: {held}.")
    return candidates[0]


def loose_columns(arrays: Arrays, source: str, rows: int | None) -> Table:
    """The vectors with an entry for each row, as a table. By default, the longest vectors."""
    if rows is None:
        rows = max((array.vector_length or 0 for array in arrays.values()), default=0)
    columns = {}
    pickled = []
    for key, stored in arrays.items():
        if stored.vector_length != rows:
            continue
        try:
            column = stored.read().reshape(-1)
        except Pickled:
            pickled.append(key)
            continue
        if column.dtype.kind in "biufSUO":
            columns[key] = column
    table = replace(table_of(columns, source), row_names=None)
    if pickled:
        message = (
            f"In {source}, {listing(map(repr, pickled))} cannot serve as ids or labels: compjax "
            "never opens pickled objects. Save plain strings, with array.astype(str)."
        )
        table.notices.append(Notice("pickled_arrays", None, message))
    return table
