"""The supports of a splitter that is given as the rule, with what it is shown of the data."""

import copy
import inspect
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from compjax.concepts import cautions, splitting
from compjax.concepts.design import Design
from compjax.concepts.folds import commonest
from compjax.concepts.grading import graded
from compjax.concepts.splits import Sides, Splits
from compjax.concepts.splitters import description, of_sides, sides_of_positions
from compjax.inputs.dataset import Dataset
from compjax.inputs.formats.extras import is_instance
from compjax.limits import MAX_SUPPORTS, check_limit, check_memory
from compjax.messages import InputError, Notice
from compjax.options import Splitter
from compjax.settings import Settings
from compjax.sweep import cluster

# These deal out whatever they are given, and ignore `groups`. So they are given whole groups.
_OF_ANYTHING = (
    "KFold",
    "LeaveOneOut",
    "LeavePOut",
    "RepeatedKFold",
    "RepeatedStratifiedKFold",
    "ShuffleSplit",
    "StratifiedKFold",
    "StratifiedShuffleSplit",
)
# These warn if they are given `groups`.
_WITHOUT_GROUPS = (*_OF_ANYTHING, "PredefinedSplit", "TimeSeriesSplit")
_SEEDS = 2**32
# What a splitter raises about data that it cannot split.
_REFUSALS = (TypeError, ValueError, IndexError)


class _Shown(NamedTuple):
    """What a splitter is shown of the data, with a row for each piece that it deals out."""

    X: np.ndarray
    y: np.ndarray
    keywords: dict[str, Any]


def of_splitter(
    splitter: Splitter,
    dataset: Dataset,
    settings: Settings,
    design: Design,
    units: np.ndarray,
    check_count: splitting.CheckCount,
) -> Splits:
    """A support for each split. None scores a row of a unit that it trains on."""
    rule = description(splitter)
    if settings.deals > 1:
        raise InputError(f"--deals would not reach {rule}. Ask the splitter for more splits.")
    splitter = _ready(splitter, dataset, settings.seed)
    pieces = _pieces(splitter, units)

    try:
        shown = _shown(splitter, dataset, pieces, units)
        offered = int(splitter.get_n_splits(shown.X, shown.y, **shown.keywords))
    except _REFUSALS as error:
        raise _failure(rule, error) from error
    count = min(offered, settings.supports or offered)
    check_limit(count, MAX_SUPPORTS, f"Splits of {rule}", "Take some with --supports.")
    check_memory(count * len(units) // 4, f"The splits of {rule}", "Take some with --supports.")
    check_count(count)

    all_sides = islice(_sides(splitter, rule, shown, pieces), count)
    splits = of_sides(all_sides, rule, dataset.grid, units).summarised(cluster.pooled)
    notices = (
        *_about_pieces(rule, pieces),
        *splits.notices,
        *cautions.about_count(rule, splits.total, settings.supports or count, offered),
        *cautions.random_split(splits, dataset.grid, design, unstructured=False),
    )
    return graded(replace(splits, notices=notices), dataset.grid, design)


def _is_one_of(splitter: Splitter, *names: str) -> bool:
    return any(is_instance(splitter, "sklearn.model_selection", name) for name in names)


def _ready(splitter: Splitter, dataset: Dataset, seed: int) -> Splitter:
    """A copy that is seeded, and whose own rows are those that the analysis keeps."""
    ready: Any = copy.deepcopy(splitter)
    if getattr(ready, "random_state", 0) is None:
        ready.random_state = seed % _SEEDS
    if not _is_one_of(ready, "PredefinedSplit"):
        return ready
    if len(ready.test_fold) != dataset.input_rows:
        raise InputError(
            f"PredefinedSplit has {len(ready.test_fold):,} rows, and the embeddings have "
            f"{dataset.input_rows:,}."
        )
    return type(ready)(ready.test_fold[dataset.rows])


def _pieces(splitter: Splitter, units: np.ndarray) -> np.ndarray:
    """For each row, the piece that the splitter deals out: its unit, or the row itself.

    Pieces are numbered in the order of the rows, on which some splitters depend.
    """
    if not _is_one_of(splitter, *_OF_ANYTHING):
        return np.arange(len(units))
    _, first_rows, of_row = np.unique(units, return_index=True, return_inverse=True)
    return np.unique_inverse(first_rows[of_row]).inverse_indices


def _shown(splitter: Splitter, dataset: Dataset, pieces: np.ndarray, units: np.ndarray) -> _Shown:
    """Its `y` is the combination of the targets, unless it takes the concepts one by one."""
    grid, targets = dataset.grid, dataset.targets
    piece_count = pieces.max() + 1
    embeddings = dataset.embeddings if piece_count == len(pieces) else np.zeros((piece_count, 1))
    groups = None if _is_one_of(splitter, *_WITHOUT_GROUPS) else _groups(dataset, units)
    keywords = {"groups": groups}
    if "across" in inspect.signature(splitter.split).parameters:
        others = grid.labels[:, ~np.isin(grid.names, targets.names)]
        if others.size and getattr(splitter, "across", None) is None:
            keywords["across"] = others
        return _Shown(embeddings, targets.labels, keywords)

    combinations = commonest(targets.row_cells, pieces)
    try:
        next(iter(copy.deepcopy(splitter).split(embeddings, combinations, **keywords)), None)
    except ValueError:
        # Combinations may be too rare to stratify by. Any other fault comes up again.
        return _Shown(embeddings, commonest(targets.labels[:, 0], pieces), keywords)
    return _Shown(embeddings, combinations, keywords)


def _groups(dataset: Dataset, units: np.ndarray) -> np.ndarray | None:
    """The units, if any has several rows. The groups' own codes keep the order of their names."""
    if dataset.groups is not None and dataset.groups.max() == units.max():
        return dataset.groups
    return units if units.max() + 1 < len(units) else None


def _sides(splitter: Splitter, rule: str, shown: _Shown, pieces: np.ndarray) -> Iterator[Sides]:
    try:
        for positions in splitter.split(shown.X, shown.y, **shown.keywords):
            trained, scored = sides_of_positions(positions, len(shown.X))
            yield Sides(trained[pieces], scored[pieces])
    except _REFUSALS as error:
        raise _failure(rule, error) from error


def _failure(rule: str, error: Exception) -> InputError:
    cause = str(error).rstrip(".")
    advice = " Name their column with `group`." if "'groups'" in cause else ""
    return InputError(f"{rule} cannot split these rows: {cause}.{advice}")


def _about_pieces(rule: str, pieces: np.ndarray) -> list[Notice]:
    if pieces.max() + 1 == len(pieces):
        return []
    message = (
        f"{rule} would divide groups or copies, so it splits {pieces.max() + 1:,} whole groups in "
        f"place of the {len(pieces):,} rows. To split rows, give group='none' and copies='ignore'."
    )
    return [Notice("whole_groups", "readouts.rule", message)]
