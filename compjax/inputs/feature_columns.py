"""Which columns of a table hold the embeddings."""

import re

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from compjax.inputs import table_embeddings
from compjax.inputs.columns import holds_lists
from compjax.inputs.formats.numbers import column_numbers
from compjax.inputs.formats.table import Table
from compjax.inputs.id_columns import Ids, id_candidates
from compjax.inputs.inference import ID_NAME, INDEX_NAME
from compjax.inputs.tokens import OF_TOKENIZERS
from compjax.messages import InputError, listing, unknown

# A file without a header has such names for what its reader took for ids or labels.
_LABEL_NAME = re.compile(r"y|y_.+|labels?|targets?|class|split|fold|groups?|column_\d+")
_METADATA = "metadata_"
_ROWS_LOOKED_AT = 100


def embedding_columns(table: Table, key: str | None, labels: Table | None) -> list[str]:
    """The columns that hold the embeddings. Without other `labels`, the rest are the labels."""
    candidates = table_embeddings.embedding_candidates(table)
    if key is not None:
        return _by_key(table, key, candidates)
    candidates = {name: found for name, found in candidates.items() if name not in OF_TOKENIZERS}
    has_vectors = any(len(found) == 1 for found in candidates.values())
    measured = [n for n in candidates if table_embeddings.looks_measured(table, candidates[n])]
    chosen = measured or [name for name in candidates if name != "column_"] or list(candidates)
    numbered = candidates[chosen[0]] if len(chosen) == 1 else []
    if labels is not None and not has_vectors:
        # Numbered columns of whole numbers may be labels, such as attr_1 and attr_2.
        features = _numeric_features(table, labels, numbered if measured else [])
        if not set(features) <= set(numbered):
            return features
    if len(chosen) > 1:
        raise InputError(
            f"{table.source} has several things that could be the embeddings: "
            f"{listing(map(repr, chosen))}. Name one with --key."
        )
    if not chosen:
        raise InputError(
            f"{table.source} holds no embeddings: they need one column of lists, numbered columns "
            "such as e0, e1, e2, or rows of numbers with no header. For columns with names, give "
            "their prefix with --key, or the labels with --labels. If this is the label table, "
            "give it to --labels."
        )
    if len(numbered) > 1 and table_embeddings.have_gaps(numbered):
        raise InputError(
            f"The numbered columns of {table.source} run from {numbered[0]!r} to {numbered[-1]!r} "
            f"with gaps. If they are all of the embeddings, say so with --key {chosen[0]!r}."
        )
    return numbered


def codes_of_labels(features: np.ndarray, labels: Table, rows: np.ndarray) -> dict[int, str]:
    """The feature columns that only number a label's values, each with that label's name.

    The labels have a row for each row of features, and only these `rows` are looked at.
    """
    head = features[rows[:_ROWS_LOOKED_AT]]
    with np.errstate(invalid="ignore"):
        whole_columns = np.flatnonzero(np.all(head % 1 == 0, axis=0))
    found = {}
    for name, label in labels.frame.items():
        if not len(whole_columns) or holds_lists(label):
            continue
        codes, values = pd.factorize(label.iloc[rows], use_na_sentinel=False)
        if not 1 < len(values) <= len(rows) / 2:
            continue
        _, first_rows = np.unique(codes, return_index=True)
        numbers = features[np.ix_(rows[first_rows], whole_columns)]
        all_differ = np.all(np.diff(np.sort(numbers, axis=0), axis=0) != 0, axis=0)
        for place in np.flatnonzero(all_differ):
            column = int(whole_columns[place])
            if np.array_equal(features[rows, column], numbers[codes, place]):
                found[column] = str(name)
    return found


def _by_key(table: Table, key: str, candidates: dict[str, list[str]]) -> list[str]:
    """The columns of a name or a prefix, or of several with commas between them."""
    prefixes = [key] if key in candidates or key in table.frame else key.split(",")
    columns = []
    for prefix in prefixes:
        known = candidates.get(prefix, [])
        # 'e' means e0 and e1 but not 'elevation', whereas 'Cells_' means all that begins so.
        if len(known) == 1 or (known and not prefix.endswith(("_", ".", "-", ":", "/"))):
            columns += known
            continue
        start = prefix.removesuffix("*")
        named = [name for name in map(str, table.frame) if name.startswith(start)]
        numeric = [name for name in named if name in known or _is_numeric(table, name)]
        if not numeric:
            choices = [*candidates, *_first_words(table)]
            raise unknown(f"column of lists or column prefix in {table.source}:", prefix, choices)
        columns += known if len(numeric) == len(known) else numeric
    return list(dict.fromkeys(columns))


def _first_words(table: Table) -> list[str]:
    """The prefixes, up to an underscore, that the numeric columns have."""
    words = {name.partition("_")[0] + "_": name for name in map(str, table.frame) if "_" in name}
    return [word for word, name in words.items() if _is_numeric(table, name)]


def _numeric_features(table: Table, labels: Table, numbered: list[str]) -> list[str]:
    """The `numbered` columns, and all other numeric ones that are no ids or labels."""
    certain = set(numbered)
    label_names = {str(name).casefold() for name in labels.frame}
    label_ids: list[Ids] | None = None
    features = []
    empty = set()
    for name in map(str, table.frame):
        if name in certain:
            features.append(name)
            continue
        folded = name.casefold()
        is_id = ID_NAME.search(folded) or INDEX_NAME.fullmatch(folded)
        is_label = folded in label_names or folded.startswith(_METADATA)
        if is_id or is_label or not _is_numeric(table, name):
            continue
        numbers = column_numbers(table.frame[name], table.decimal, table.source)
        numbers = numbers[np.isfinite(numbers)]
        if not len(numbers):
            empty.add(name)
        elif np.all(numbers % 1 == 0):
            if _LABEL_NAME.fullmatch(folded) or _counts_rows(numbers):
                continue
            if 2 * len(np.unique(numbers)) > len(numbers):
                if label_ids is None:
                    label_ids = [ids for ids in id_candidates(labels) if _name_rows(ids)]
                if _is_among(Ids(name, table.frame[name]), label_ids):
                    continue
        features.append(name)
    # Among named features, an empty column is one that failed. Beside others, it is one for notes.
    if numbered and set(features) <= certain | empty:
        return numbered
    return features


def _is_numeric(table: Table, name: str) -> bool:
    """Whether most of what a column holds is numbers. A stray word gets a message later."""
    column = table.frame[name]
    if isinstance(column.dtype, pd.CategoricalDtype):
        return False
    if pd.api.types.is_numeric_dtype(column):
        return True
    head = column.head(_ROWS_LOOKED_AT).dropna()
    if holds_lists(head):
        return False
    texts = head.astype(str).str.strip()
    texts = texts[~texts.str.lower().isin(table_embeddings.EMPTY_CELLS)]
    numbers = column_numbers(texts, table.decimal, f"{table.source}, column {name!r}")
    return bool(texts.empty or 2 * np.count_nonzero(~np.isnan(numbers)) > len(numbers))


def _counts_rows(numbers: np.ndarray) -> bool:
    """Whether whole numbers rise from row to row, or are a run without gaps in any order."""
    rise = np.all(np.diff(numbers) > 0)
    return bool(rise or np.all(np.diff(np.sort(numbers)) == 1))


def _name_rows(ids: Ids) -> bool:
    return ids.mostly_differ and not ids.is_row_number


def _is_among(ids: Ids, label_ids: list[Ids]) -> bool:
    """Whether the labels have a column that holds most of these ids."""
    for other in label_ids:
        shared = pc.sum(pc.is_in(ids.keys, other.keys, skip_nulls=True)).as_py()
        if 2 * shared > min(len(ids.keys), len(other.keys)):
            return True
    return False
