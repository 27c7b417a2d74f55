"""What a path or an object in memory holds: a table, one array, or named arrays."""

import os
from pathlib import Path
from typing import NamedTuple

from compjax.inputs.formats.arrays import StoredArray, as_array, held, open_npy
from compjax.inputs.formats.containers import OPENERS
from compjax.inputs.formats.header import Expected
from compjax.inputs.formats.reading import identify
from compjax.inputs.formats.shards import find_shards, join_arrays, join_tables
from compjax.inputs.formats.table import Table, is_table, table_of
from compjax.inputs.formats.table_files import read_table
from compjax.messages import InputError, Notice

Contents = Table | StoredArray | dict[str, StoredArray]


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
    source = "the embeddings"
    if is_table(given):
        return Opened(source, table_of(given, "the table"))
    return Opened(source, held(as_array(given, source)))


def open_path(path: Path, expected: Expected) -> Opened:
    """Open a file, or join the shards in a folder or of a pattern."""
    source = str(path)
    files = find_shards(path) or [path]
    if len(files) == 1:
        return Opened(source, _open_file(files[0], expected))
    shards = {file: _open_file(file, Expected()) for file in files}
    message = f"{len(files):,} shards of {path} were joined, {files[0].name} to {files[-1].name}."
    return Opened(source, _joined(shards, source), (Notice("shards", None, message),))


def _open_file(path: Path, expected: Expected) -> Contents:
    kind = identify(path)
    if kind == "npy":
        return open_npy(path)
    if kind in OPENERS:
        return OPENERS[kind](path)
    return read_table(path, kind, expected)


def _joined(shards: dict[Path, Contents], source: str) -> Contents:
    tables = {file: shard for file, shard in shards.items() if isinstance(shard, Table)}
    if len(tables) == len(shards):
        return join_tables(tables, source)
    named = {file: shard for file, shard in shards.items() if isinstance(shard, dict)}
    if len(named) == len(shards):
        return join_arrays(named, source)
    lone = {file: {"": shard} for file, shard in shards.items() if isinstance(shard, StoredArray)}
    if len(lone) == len(shards):
        return join_arrays(lone, source)[""]
    raise InputError(f"The shards of {source} are not all of one format. Save them alike.")
