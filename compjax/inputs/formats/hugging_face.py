"""Hugging Face's data sets, in memory or as `save_to_disk` writes them."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from compjax.inputs.formats.extras import import_extra, is_instance
from compjax.inputs.formats.reading import reading
from compjax.limits import MAX_ROWS, check_limit
from compjax.messages import InputError, listing


def is_dataset(candidate: object) -> bool:
    return any(is_instance(candidate, "datasets", name) for name in ("Dataset", "DatasetDict"))


def is_saved_dataset(path: Path) -> bool:
    is_one_split = (path / "state.json").is_file() and (path / "dataset_info.json").is_file()
    return is_one_split or (path / "dataset_dict.json").is_file()


def load_dataset(path: Path) -> Any:
    """The `Dataset` or `DatasetDict` in a folder."""
    datasets = import_extra(
        "datasets", path, "a saved Hugging Face data set", "save it with to_parquet"
    )
    with reading(path, "a Hugging Face data set"):
        return datasets.load_from_disk(str(path.resolve()))


def arrow_table(dataset: Any, source: str) -> pa.Table:
    """All rows, with class labels by their names. Several splits get a column that names them."""
    splits = dict(dataset) if isinstance(dataset, Mapping) else {"": dataset}
    if not splits:
        raise InputError(f"There are no splits in {source}.")
    check_limit(sum(map(len, splits.values())), MAX_ROWS, f"Rows in {source}", "Save a sample.")
    tables = [_named(split, source) for split in splits.values()]
    if len(tables) == 1:
        return tables[0]
    try:
        table = pa.concat_tables(tables, promote_options="permissive")
    except pa.ArrowException as error:
        raise InputError(
            f"The splits of {source} ({listing(splits)}) hold columns of different types: {error}. "
            "Cast them alike, or give one split."
        ) from None
    names = np.repeat(list(map(str, splits)), list(map(len, tables)))
    title = "dataset_split" if "split" in table.column_names else "split"
    return table.append_column(title, pa.array(names))


def _named(split: Any, source: str) -> pa.Table:
    # A slice follows any shuffle or filter, as the data set's own table does not.
    table = split.with_format("arrow")[:]
    columns = {}
    for name in table.column_names:
        column = table[name]
        feature = split.features[name]
        if is_instance(feature, "datasets", "ClassLabel"):
            # The code -1 stands for no label in both libraries.
            codes = column.fill_null(-1).to_numpy()
            if np.any((codes < -1) | (codes >= len(feature.names))):
                raise InputError(f"{name!r} in {source} has a code that its ClassLabel lacks.")
            labels = pa.array(pd.Categorical.from_codes(codes, feature.names))
            column = labels.cast(pa.dictionary(pa.int32(), pa.string()))
        elif isinstance(column.type, pa.BaseExtensionType):
            storage = [chunk.storage for chunk in column.chunks]
            column = pa.chunked_array(storage, column.type.storage_type)
        columns[name] = column
    return pa.table(columns)
