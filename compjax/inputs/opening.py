"""What a path or an object in memory holds: a table, one array, or named arrays."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from compjax.inputs.formats import annotated, shards, sparse
from compjax.inputs.formats.annotated import Annotated
from compjax.inputs.formats.arrays import StoredArray, open_npy
from compjax.inputs.formats.containers import OPENERS
from compjax.inputs.formats.extras import is_instance
from compjax.inputs.formats.header import Expected
from compjax.inputs.formats.hugging_face import is_saved_dataset
from compjax.inputs.formats.reading import identify
from compjax.inputs.formats.table import Table, is_table, table_of
from compjax.inputs.formats.table_files import read_saved_dataset, read_table
from compjax.messages import InputError, Notice

Contents = Table | StoredArray | dict[str, StoredArray] | Annotated


class Opened(NamedTuple):
    source: str
    """Its name in messages."""
    contents: Contents
    notices: tuple[Notice, ...] = ()


def open_embeddings(given: object) -> Opened:
    """Open a path, a table or an array. What is open already stays as it is."""
    if isinstance(given, Opened):
        return given
    if isinstance(given, str | os.PathLike):
        return open_path(Path(given), Expected())
    return open_object(given, "the embeddings", "the table")


def open_object(given: object, source: str, table_source: str) -> Opened:
    """Open what is in memory. Messages call it `table_source` if it is a table."""
    if is_instance(given, "anndata", "AnnData"):
        return Opened("the AnnData", annotated.of_anndata(given))
    if is_table(given):
        return Opened(source, table_of(given, table_source))
    if isinstance(given, list | tuple) and given and isinstance(given[0], Mapping):
        raise InputError(f"As {source}, a list of dicts was given. Give pandas.DataFrame(rows).")
    return Opened(source, sparse.in_memory(given, source))


def open_path(path: Path, expected: Expected) -> Opened:
    """Open a file or a saved data set, or join the shards in a folder or of a pattern."""
    source = str(path)
    if path.is_dir() and annotated.is_zarr(path):
        return Opened(source, annotated.open_anndata(path))
    if path.is_dir() and is_saved_dataset(path):
        return Opened(source, read_saved_dataset(path))
    numbers = shards.find_shards(path) or {path: 0}
    files = list(numbers)
    if len(files) == 1:
        shards.check_complete(numbers, [0], path)
        return Opened(source, _open_file(files[0], expected))
    opened = {file: _open_file(file, Expected(), is_shard=True) for file in files}
    shards.check_complete(numbers, [_rows_in(shard) for shard in opened.values()], path)
    message = f"{len(files):,} shards of {path} were joined, {files[0].name} to {files[-1].name}."
    return Opened(source, _joined(opened, source), (Notice("shards", None, message),))


def _open_file(path: Path, expected: Expected, *, is_shard: bool = False) -> Contents:
    kind = identify(path)
    if kind == "npy":
        return open_npy(path)
    if kind not in OPENERS:
        return read_table(path, kind, expected)
    if kind == "hdf5" and annotated.is_h5ad(path):
        return annotated.open_anndata(path)
    arrays = OPENERS[kind](path)
    if kind == "hdf5" and not (expected.labels or is_shard):
        return annotated.vectors_by_id(path, arrays) or arrays
    if kind == "npz" and sparse.is_saved_sparse(arrays):
        return sparse.open_sparse(path, arrays)
    return arrays


def _rows_in(shard: Contents) -> int:
    if isinstance(shard, Annotated):
        return len(shard.table.frame)
    if isinstance(shard, Table):
        return len(shard.without_blank_rows().frame)
    return shards.rows_in(shard if isinstance(shard, dict) else {"": shard})


def _joined(opened: dict[Path, Contents], source: str) -> Contents:
    tables = {file: shard for file, shard in opened.items() if isinstance(shard, Table)}
    if len(tables) == len(opened):
        return shards.join_tables(tables, source)
    named = {file: shard for file, shard in opened.items() if isinstance(shard, dict)}
    if len(named) == len(opened):
        return shards.join_arrays(named, source)
    lone = {file: {"": shard} for file, shard in opened.items() if isinstance(shard, StoredArray)}
    if len(lone) == len(opened):
        return shards.join_arrays(lone, source)[""]
    if any(isinstance(shard, Annotated) for shard in opened.values()):
        raise InputError(f"{source} names several AnnData files. Join them with anndata.concat.")
    raise InputError(f"The shards of {source} are not all of one format. Save them alike.")
