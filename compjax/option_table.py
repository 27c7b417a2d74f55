"""Every option of an analysis, under the same name as a flag, a keyword and a key of a sweep."""

import os
from collections.abc import Callable, Sequence
from dataclasses import Field, dataclass, fields

import numpy.typing as npt
from pydantic import ByteSize, TypeAdapter, ValidationError

from compjax.limits import MAX_SUPPORTS
from compjax.messages import InputError
from compjax.options import (
    CHECKED_WHERE_READ,
    CONDITIONS,
    MARKERS,
    NAMES,
    RULE,
    SWITCH,
    TEXT,
    Scope,
    Splitter,
    choice,
    flag_of,
    number,
    number_or,
    option,
    whole,
)
from compjax.readouts.learners import LEARNERS, AnyReadout

Names = str | Sequence[str]
_LEAST_MEMORY = 1000


@dataclass(frozen=True, kw_only=True)
class OptionTable:
    """The fields of `Settings`, each with its default, its range and its help."""

    concepts: Names | None = option(
        None, NAMES, "Data", "The label columns that are concepts, as a,b. Default: inferred."
    )
    target: Names | None = option(
        None,
        NAMES,
        "Data",
        "Fit and report only these concepts. The others still define the cells.",
    )
    continuous: Names | None = option(
        None, NAMES, "Data", "The label columns that are continuous labels, as x,y."
    )
    domain: str | None = option(
        None, TEXT, "Data", "A column (style, site) between whose values readouts are transferred."
    )
    group: str | None = option(
        None,
        TEXT,
        "Data",
        "A column (person, scene) whose groups are never on both sides, or none. "
        "Default: the column whose values repeat and fix the labels.",
    )
    copies: str = option(
        "merge",
        choice("merge", "ignore"),
        "Data",
        "Equal rows with equal labels: merge keeps them on one side, and ignore does not.",
    )
    where: Names = option(
        (), CONDITIONS, "Data", "Keep rows that meet a condition: split=test, size>=3. Repeatable."
    )
    drop_missing: bool = option(False, SWITCH, "Data", "Drop rows that have an empty label.")
    missing: Names | None = option(
        None,
        MARKERS,
        "Data",
        "Labels that mark a missing value, as NA,-1. With '', such labels are values.",
    )
    id: str | None = option(
        None, TEXT, "Data", "The label column that names the rows. Default: found by its values."
    )
    pair_by: str = option(
        "auto",
        choice("auto", "position", "index"),
        "Data",
        "How --labels meets the embeddings: auto (by ids, if both have some), position, or index "
        "(the row numbers beside the embeddings).",
    )
    max_rows: int | None = option(None, whole(2), "Data", "Keep a seeded sample of this many rows.")
    min_cell_rows: int = option(1, whole(1), "Data", "Drop the cells that have fewer rows.")
    token_pool: str | None = option(
        None, TEXT, "Data", "For (rows, tokens, dim) embeddings: mean, or the index to take."
    )
    token_mask: str | None = option(
        None,
        TEXT,
        "Data",
        "The array that is 1 for real tokens and 0 for padding, if not attention_mask; or none.",
    )
    key: str | None = option(
        None, TEXT, "Data", "The array, column or column prefixes that hold the embeddings."
    )

    rule: str | Splitter | Callable[[dict[str, str]], bool] = option(
        "auto",
        RULE,
        "Supports",
        "auto (combinations where possible, else auto:cells), fraction:F, size:N, leave-out:M, "
        "covering:N, identifying:N, designed:N, majority, cross, diagonal:M,a,b, "
        "checkerboard:a,b, interpolation:a, extrapolation:a, holdout:a=v,b=w, pairs, "
        "or folds:K for plain cross-validation.",
    )
    split: str | None = option(
        None, TEXT, "Supports", "A column of train, validation and test, in place of a rule."
    )
    allow_overlap: bool = option(
        False,
        SWITCH,
        "Supports",
        "With --split: also score test rows that copy training rows or share their group.",
        Scope.CONTENTS,
    )
    supports: int | None = option(
        None,
        whole(1, MAX_SUPPORTS),
        "Supports",
        "How many supports. Default: 1000; all for pairs and for masks.",
        Scope.CONTENTS,
    )
    supports_from: str | os.PathLike[str] | npt.ArrayLike | None = option(
        None,
        CHECKED_WHERE_READ,
        "Supports",
        "A .npy file of boolean (supports, rows) masks, in place of a rule.",
        Scope.CONTENTS,
    )
    controls: int = option(
        32,
        whole(0, MAX_SUPPORTS),
        "Supports",
        "How many i.i.d. splits the control uses.",
        Scope.FIGURES,
    )
    deals: int = option(
        1,
        whole(1, 10**6),
        "Supports",
        "With --group: how often to fit each support, picking anew which groups train.",
    )
    permutations: int = option(
        0, whole(0, 10**6), "Supports", "Refits on shuffled labels, for a p-value."
    )
    seed: int = option(0, whole(0, 2**64 - 1), "Supports", "Seeds every random choice.")
    pairs: int = option(
        21, whole(1, 10**6), "Supports", "The most pairs of concepts that composition tests."
    )

    readout: AnyReadout | None = option(
        None, CHECKED_WHERE_READ, "Readouts", f"One of {', '.join(LEARNERS)}. Default: logistic."
    )
    shrinkage: float | str | None = option(
        None,
        number_or("oracle", least=1e-7, most=1e6),
        "Readouts",
        "Of the factor readout: a number, or oracle. Default: the likeliest on each support.",
    )
    l2: float | str | None = option(
        None,
        number_or("auto", "auto:fixed", least=1e-12, most=1e6),
        "Readouts",
        "The penalty on the weights, or auto to choose it by accuracy. "
        "Default: 1e-4, and less where a few dimensions or rows hold the variance.",
    )
    weight: str | None = option(
        None,
        choice("rows", "cells", "classes"),
        "Readouts",
        "What counts equally: rows, cells or classes. Default: classes if the labels are skewed.",
    )
    unit_norm: bool = option(False, SWITCH, "Readouts", "First scale each row to length 1.")
    standardize: bool = option(False, SWITCH, "Readouts", "Scale each column to equal variance.")
    tolerance: float = option(
        1e-3, number(1e-9, 1e-3), "Readouts", "The largest error of any posterior."
    )
    max_steps: int = option(5000, whole(1, 10**8), "Readouts", "The most solver steps for one fit.")
    precision: str = option(
        "float32", choice("float32", "float64"), "Readouts", "float32 or float64."
    )
    keep_weights: bool = option(False, SWITCH, "Readouts", "Save every support's weights and mask.")
    epochs: int = option(
        500, whole(1, 10**6), "Readouts", "For paper and mlp: passes over a support."
    )
    learning_rate: float = option(
        1e-2, number(1e-12, 1e6), "Readouts", "For paper and mlp: the first rate."
    )
    batch_size: int = option(256, whole(1, 2**20), "Readouts", "For paper: rows in a step.")

    encoding: Names = option(
        "one-hot",
        NAMES,
        "Linearity",
        "one-hot, ordinal, cyclic or omit, for all concepts or as size=ordinal,hue=cyclic.",
        Scope.FIGURES,
    )
    alpha: float | str | None = option(
        None,
        number_or("narrow", least=1e-30, most=1e30),
        "Linearity",
        "The penalty of ridge probes, or narrow to try no very small ones. "
        "Default: cross-validated.",
    )
    label_scale: str = option(
        "standard",
        choice("standard", "raw"),
        "Linearity",
        "Continuous labels count equally in a pooled R² (standard), or by their own units (raw).",
    )
    far_rows: str = option(
        "omit",
        choice("omit", "keep"),
        "Linearity",
        "Whether geometry, linearity and ridge omit or keep a few rows that lie far from the rest.",
    )

    only: Names | None = option(
        None,
        NAMES,
        "Run",
        "Some of composition,readouts,across,geometry,linearity. Default: all that apply.",
        Scope.CONTENTS,
    )
    checkpoint_every: float = option(
        60, number(0, 1e9), "Run", "Seconds between checkpoints.", Scope.PACE
    )
    memory: str | int | None = option(
        None, TEXT, "Run", "The sweep's memory budget for each device, such as 4GB.", Scope.PACE
    )
    chunk_size: int | None = option(
        None,
        whole(1, 65_536),
        "Run",
        "Supports in one call to the devices. Default: from the budget.",
        Scope.PACE,
    )

    def __post_init__(self) -> None:
        for field in fields(self):
            value = getattr(self, field.name)
            if value is not field.default:
                checked = field.metadata["values"].checked(flag_of(field.name), value)
                object.__setattr__(self, field.name, checked)
        # The default too is stored as a list.
        object.__setattr__(self, "encoding", NAMES.checked("--encoding", self.encoding))
        if len(self.given() & {"rule", "supports_from", "split"}) > 1:
            raise InputError("Give only one of --rule, --supports-from and --split.")
        self.memory_bytes()  # It refuses what it cannot read.

    def given(self) -> set[str]:
        """The names of the options that differ from their defaults."""
        return {field.name for field in fields(self) if not _is_default(self, field)}

    def memory_bytes(self) -> int | None:
        """The budget that `memory` names."""
        if self.memory is None:
            return None
        try:
            size = int(TypeAdapter(ByteSize).validate_python(_with_unit(str(self.memory))))
        except ValidationError:
            size = 0
        if size < _LEAST_MEMORY:
            raise InputError(f"Cannot read --memory {self.memory!r}. Write it like 4GB or 500MB.")
        return size


def _is_default(options: OptionTable, field: Field) -> bool:
    value = getattr(options, field.name)
    if field.default is None:
        return value is None
    return bool(value == field.metadata["values"].checked(field.name, field.default))


def _with_unit(size: str) -> str:
    """Schedulers write 4G and 4Gi for what pydantic knows as 4GB and 4GiB."""
    return size if size.lower().endswith("b") else f"{size}B"
