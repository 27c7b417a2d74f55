"""Whatever the user passed as embeddings, labels and masks, opened but not yet interpreted."""

import os
from pathlib import Path

import numpy as np

from compjax.inputs import embedded, ids
from compjax.inputs.columns import resolve_name
from compjax.inputs.embedded import Sources
from compjax.inputs.feature_columns import codes_of_labels
from compjax.inputs.formats.annotated import Annotated
from compjax.inputs.formats.arrays import StoredArray, as_array, held, open_npy
from compjax.inputs.formats.reading import identify
from compjax.inputs.formats.table import Table
from compjax.inputs.id_columns import id_candidates
from compjax.inputs.label_sources import open_labels
from compjax.inputs.named_arrays import embeddings_key, explained
from compjax.inputs.opening import Opened, open_embeddings
from compjax.inputs.table_embeddings import numbered_columns
from compjax.limits import MAX_JOBS, check_limit
from compjax.messages import InputError, listing
from compjax.settings import Settings

_BESIDE = "the labels are given apart, so it can do no more than pair the rows"


def open_sources(embeddings: object, labels: object, settings: Settings) -> Sources:
    """Open the embeddings, and pair each with its labels. These are beside them if None."""
    opened = open_embeddings(embeddings)
    contents = opened.contents
    label_table = None
    if isinstance(contents, Table):
        table = contents.without_blank_rows()
        # The labels come first, since they show which of the table's numbers are no features.
        if labels is not None:
            label_table = open_labels(labels, len(table.frame), settings)
        sources = embedded.from_table(table, settings, label_table)
    else:
        sources = _from_arrays(opened, settings, with_labels=labels is None)
    sources.notices += opened.notices
    beside = sources.table
    if beside:
        sources.notices += beside.notices
        sources.left_out |= beside.left_out

    if labels is None:
        _keep_own_labels(sources, settings)
        return sources
    label_table = label_table or open_labels(labels, len(sources.embeddings), settings)
    _refuse_unreadable_labels(label_table, settings)
    _join_labels(sources, label_table, settings)
    if isinstance(contents, Annotated) and not contents.has_order and sources.id_column is None:
        _require_same_ids(contents.table, label_table)
    if settings.key is None:
        _drop_codes_of_labels(sources)
    return sources


def layers_along(given: object, axis: int, key: str | None) -> list[Opened]:
    """The slices of an array that holds several layers, each with what its file holds beside it."""
    source, contents, _ = open_embeddings(given)
    if isinstance(contents, Table):
        raise InputError(f"--layer-axis needs an array, and {source} is a table.")
    if isinstance(contents, Annotated):
        name = embeddings_key(contents.arrays, source, key)
        layers = _slices(contents.arrays[name], axis, source)
        each = [contents._replace(arrays=contents.arrays | {name: layer}) for layer in layers]
        return [Opened(f"{source}, layer {i}", layer) for i, layer in enumerate(each)]
    if isinstance(contents, dict):
        name = embeddings_key(contents, source, key)
        layers = _slices(contents[name], axis, source)
        return [Opened(f"{source}, layer {i}", contents | {name: s}) for i, s in enumerate(layers)]
    layers = _slices(contents, axis, source)
    return [Opened(f"{source}, layer {i}", layer) for i, layer in enumerate(layers)]


def read_masks(masks: object, rows: int) -> np.ndarray:
    """Boolean (supports, rows) masks, from a .npy file or an array."""
    source = "supports_from"
    if isinstance(masks, str | os.PathLike):
        source = os.fspath(masks)
        if identify(Path(masks)) != "npy":
            raise InputError(f"--supports-from takes a .npy file, and {source} is none.")
        masks = open_npy(Path(masks)).read()
    array = np.atleast_2d(as_array(masks, source))
    if array.ndim != 2 or array.shape[1] != rows or not len(array):
        raise InputError(
            f"The masks in {source} have shape {array.shape}. They need shape (supports, {rows}): "
            "one entry for each row of the embeddings."
        )
    if array.dtype != bool and (array.dtype.kind not in "iuf" or not np.isin(array, (0, 1)).all()):
        raise InputError(f"The masks in {source} must be True or False, not indices or weights.")
    return array.astype(bool, copy=False)


def _slices(stored: StoredArray, axis: int, source: str) -> list[StoredArray]:
    shape = stored.shape
    axes = len(shape)
    if axes < 3 or not -axes <= axis < axes or axis % axes == axes - 1:
        raise InputError(
            f"The shape of {source} is {shape}, in which axis {axis} cannot be the layers. "
            "It takes an axis for layers, and one for rows, before the last one for the width."
        )
    check_limit(shape[axis], MAX_JOBS, f"Layers along axis {axis}", "Check --layer-axis.")
    return [held(layer) for layer in np.moveaxis(stored.read(), axis, 0)]


def _from_arrays(opened: Opened, settings: Settings, *, with_labels: bool) -> Sources:
    source, contents = opened.source, opened.contents
    if isinstance(contents, Annotated):
        return embedded.from_annotated(contents, source, settings)
    if isinstance(contents, dict):
        return embedded.from_arrays(contents, source, settings, with_labels=with_labels)
    assert isinstance(contents, StoredArray)
    sources = embedded.from_array(contents, source, settings)
    if settings.key is not None:
        sources.unused["key"] = (
            f"--key picks among named arrays or columns, and there is only one array in "
            f"{source}. Leave it out."
        )
    return sources


def _keep_own_labels(sources: Sources, settings: Settings) -> None:
    """Check the labels that lie beside the embeddings."""
    table = sources.table
    if table is not None:
        _refuse_unreadable_labels(table, settings)
    if table is not None and table.frame.columns.empty:
        sources.table = table = None
    if table is None and not sources.declared.columns:
        raise InputError(
            f"There are no labels in {sources.source}. Give a table with a row for each "
            "embedding: --labels TABLE, or the second argument in Python."
            + explained(sources.left_out)
        )
    if settings.id is not None and table is not None:
        sources.id_column = resolve_name(settings.id, list(map(str, table.frame)), table.source)
    elif settings.id is not None:
        sources.unused["id"] = (
            f"--id names a column of a label table, and {sources.source} has its own labels. "
            "Leave it out, or give a table with --labels."
        )
    if settings.pair_by != "auto":
        sources.unused["pair_by"] = (
            f"--pair-by needs a table given with --labels, and {sources.source} has its own "
            "labels. Leave it out."
        )


def _refuse_unreadable_labels(table: Table, settings: Settings) -> None:
    """Refuse to go on without what may be a concept, unless the user has named the concepts."""
    named = {name.casefold() for name in settings.concepts or ()}
    lost = [name for name in table.unreadable if not named or name.casefold() in named]
    if lost:
        raise InputError(
            f"{table.source} has arrays that may be labels, and that cannot be read."
            f"{explained(table.left_out, lost)} To go without them, name the others with "
            "--concepts, or give the labels with --labels."
        )


def _require_same_ids(beside: Table, labels: Table) -> None:
    """Refuse to pair by position embeddings that have no order, unless the ids agree in it."""
    (own,) = id_candidates(beside, "id")
    if not any(own.keys.equals(other.keys) for other in id_candidates(labels)):
        raise InputError(
            f"{beside.source} has a vector under each id ({listing(beside.frame['id'], 3)}), and "
            f"keeps them in no order. Give {labels.source} a column of those ids, and name it "
            "with --id."
        )


def _join_labels(sources: Sources, table: Table, settings: Settings) -> None:
    """Put these labels in the place of the table that lay beside the embeddings."""
    beside = sources.table
    joined = ids.join(beside, table, settings)
    if len(joined.table.frame) != len(sources.embeddings):
        raise _other_count(sources, table)
    if beside is not None:
        if beside.unreadable and joined.column is None and settings.pair_by == "auto":
            _refuse_unreadable_ids(beside, table)
        spare = [name for name in map(str, beside.frame) if name not in sources.declared.keys]
        sources.left_out |= dict.fromkeys(spare, _BESIDE)
    # A name that the labels have too would seem to mean theirs.
    left_out = {
        f"{name} beside the embeddings" if name in table.frame else name: reason
        for name, reason in sources.left_out.items()
    }
    sources.left_out = left_out | table.left_out
    sources.table = joined.table
    sources.id_column = joined.column
    sources.labelled = joined.labelled
    sources.notices += [*table.notices, *joined.notices]


def _refuse_unreadable_ids(beside: Table, labels: Table) -> None:
    """Refuse to pair rows by position where the labels have ids, and the embeddings may too."""
    for column in id_candidates(labels):
        if column.is_evident and column.mostly_differ and not column.is_row_number:
            why = explained(beside.left_out, beside.unreadable)
            raise InputError(
                f"{labels.source} has the ids {column.name!r}, and {beside.source} has arrays that "
                f"may be ids, and that cannot be read.{why} If the rows are in the same order, "
                "give --pair-by position."
            )


def _drop_codes_of_labels(sources: Sources) -> None:
    """Leave out each named feature that is a label in other words, as its code is."""
    features, names = sources.embeddings, sources.feature_names
    if not names or sources.table is None or not isinstance(features, np.ndarray):
        return
    labelled = sources.labelled
    rows = np.arange(len(features)) if labelled is None else np.flatnonzero(labelled)
    # Numbered columns alone are embeddings whatever they hold, as those of planted data are.
    if numbered_columns(names) == set(names):
        return
    codes = codes_of_labels(features, sources.table, rows)
    if codes and len(codes) < len(names):
        for column, label in codes.items():
            sources.left_out[names[column]] = f"it is a code of the label {label!r}"
        sources.embeddings = np.delete(features, list(codes), axis=1)
        sources.feature_names = [name for column, name in enumerate(names) if column not in codes]


def _other_count(sources: Sources, table: Table) -> InputError:
    """The error for labels and embeddings that differ in number, with the likely causes."""
    rows = len(sources.embeddings)
    label_rows = len(table.frame)
    hints = ["They must match row for row, or both have ids."]
    if label_rows == sources.embeddings.shape[-1]:
        hints.append("If the embeddings are in columns, transpose them.")
    if table.is_text:
        hints.append(f"The header was read as: {listing(table.frame)}.")
        if 0 < label_rows - rows <= 3:
            first = listing(table.frame.iloc[0])
            last = listing(table.frame.iloc[-1])
            hints.append(f"Is the first row ({first}) or the last ({last}) no data?")
    return InputError(
        f"There are {rows:,} rows in {sources.source}, but {label_rows:,} in {table.source}. "
        + " ".join(hints)
    )
