"""Embeddings and labels among named arrays that do not say which is which."""

from collections.abc import Iterable
from dataclasses import replace

from compjax.inputs.formats.arrays import Arrays, Pickled, StoredArray
from compjax.inputs.formats.table import Table, table_of
from compjax.inputs.tokens import OF_TOKENIZERS
from compjax.messages import InputError, check_known, listing

_PICKLED = (
    "it holds pickled objects, which compjax never opens. Save plain strings, with "
    "array.astype(str)"
)


def embeddings_key(arrays: Arrays, source: str, key: str | None) -> str:
    """The name of the embeddings: `key`, a usual name, or that of the only matrix."""
    if key is not None:
        check_known(f"array in {source}:", key, among=arrays)
        if arrays[key].why_unread:
            raise InputError(f"{key!r} in {source} cannot serve: {arrays[key].why_unread}.")
        return key
    for name in ("embeddings", "image_embeds"):
        if name in arrays:
            return embeddings_key(arrays, source, name)
    matrices = [name for name, array in arrays.items() if len(array.shape) > 1]
    # MATLAB saves a vector as a matrix of one row or column.
    wide = [name for name in matrices if arrays[name].vector_length is None]
    spoken_for = ("labels", "continuous", *OF_TOKENIZERS)
    candidates = [name for name in wide if name.rpartition("/")[2] not in spoken_for] or matrices
    if len(candidates) != 1:
        readable = {name: array for name, array in arrays.items() if not array.why_unread}
        held = listing(f"{name} {array.shape}" for name, array in readable.items())
        message = f"{source} has no array named 'embeddings'. Name one with --key: {held}."
        if not candidates:
            message += explained(
                {name: why_unused(arrays[name]) for name in arrays if name not in readable}
            )
        raise InputError(message)
    return candidates[0]


def loose_columns(arrays: Arrays, source: str, rows: int | None) -> Table:
    """The vectors with an entry for each row, as a table. By default, the longest vectors."""
    if rows is None:
        rows = max((array.vector_length or 0 for array in arrays.values()), default=0)
    columns = {}
    unreadable = {}
    for key, stored in arrays.items():
        if stored.may_be_labels:
            unreadable[key] = why_unused(stored)
        if stored.vector_length != rows:
            continue
        try:
            column = stored.read().reshape(-1)
        except Pickled:
            unreadable[key] = _PICKLED
            continue
        if column.dtype.kind in "biufSUO":
            columns[key] = column
    left_out = {key: why_unused(arrays[key]) for key in arrays if key not in columns} | unreadable
    table = table_of(columns, source)
    return replace(table, row_names=None, left_out=left_out, unreadable=tuple(unreadable))


def why_unused(stored: StoredArray) -> str:
    """The reason to leave out an array that is not the embeddings, and no column."""
    return stored.why_unread or "it is neither the embeddings nor a label for each row"


def explained(left_out: dict[str, str], names: Iterable[str] | None = None) -> str:
    """Sentences for an error, on these arrays that were left out, or on all."""
    names = list(left_out if names is None else names)
    sentences = []
    for reason in list(dict.fromkeys(left_out[name] for name in names))[:3]:
        affected = listing(repr(name) for name in names if left_out[name] == reason)
        sentences.append(f" Of {affected}: {reason}.")
    return "".join(sentences)
