"""The options of an analysis, under the same names for flags and for Python's keywords."""

import math
import os
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, fields
from numbers import Integral, Real
from typing import Any, Self, TypeVar

import numpy as np
import numpy.typing as npt

from compjax import limits
from compjax.messages import InputError, check_known, unknown
from compjax.readouts import Learner
from compjax.readouts.learners import LEARNERS, AnyReadout, as_learner, options_of

_T = TypeVar("_T")
Names = str | Sequence[str]
DEFAULT_L2 = 1e-4

# Each section, and how many concepts it needs.
SECTIONS = {"composition": 2, "readouts": 1, "across": 1, "geometry": 1, "linearity": 0}
# What may change between a run and its resumption. The supports are compared by their contents.
RUN_ONLY = frozenset(
    {"supports", "supports_from", "controls", "encoding", "only"}
    | {"checkpoint_every", "memory", "chunk_size"}
)
LISTS = ("concepts", "continuous", "encoding", "missing", "only", "target", "where")
_CHOICES = {
    "weight": ("rows", "cells", "classes"),
    "precision": ("float32", "float64"),
    "recipe": tuple(LEARNERS),
    "readout": tuple(LEARNERS),
}
_WHOLE_RANGES = {
    "supports": (1, limits.MAX_SUPPORTS),
    "controls": (0, limits.MAX_SUPPORTS),
    "seed": (0, 2**64 - 1),
    "max_steps": (1, 10**8),
    "epochs": (1, 10**6),
    "batch_size": (1, 2**20),
    "chunk_size": (1, 65_536),
    "pairs": (1, 10**6),
    "deals": (1, 10**6),
    "permutations": (0, 10**6),
    "max_rows": (2, 2**62),
    "min_cell_rows": (1, 2**62),
}
_REAL_RANGES = {
    "l2": (1e-12, 1e6),
    "tolerance": (1e-9, 1e-3),
    "learning_rate": (1e-12, 1e6),
    "shrinkage": (1e-6, 1e6),
    "alpha": (1e-30, 1e30),
    "checkpoint_every": (0, 1e9),
}
# These mean nothing to a readout that does not take them, so there they are refused.
TRAINING = ("epochs", "learning_rate", "batch_size")


def _option(default: _T, flag: type, panel: str, text: str) -> _T:
    """A field, with what the command line needs to offer it."""
    return field(default=default, metadata={"flag": flag, "panel": panel, "help": text})


@dataclass(frozen=True, kw_only=True)
class Settings:
    """Every option of `compjax.analyze`. Bad values raise `InputError` at once.

    Lists of names may be given as one string with commas.
    """

    concepts: Names | None = _option(
        None, str, "Data", "The label columns that are concepts, as a,b. Default: inferred."
    )
    target: Names | None = _option(
        None, str, "Data", "Fit and report only these concepts. The others still define the cells."
    )
    continuous: Names | None = _option(
        None, str, "Data", "The label columns that are continuous factors, as x,y."
    )
    domain: str | None = _option(
        None, str, "Data", "A column (style, site) between whose values readouts are transferred."
    )
    group: str | None = _option(
        None, str, "Data", "A column (person, scene) whose groups are never on both sides."
    )
    where: Names = _option(
        (), list[str], "Data", "Keep rows that meet a condition: split=test, size>=3. Repeatable."
    )
    drop_missing: bool = _option(False, bool, "Data", "Drop rows that have an empty label.")
    missing: Names | None = _option(
        None, str, "Data", "Labels that mark a missing value, as NA,-1. Default: only empty ones."
    )
    id: str | None = _option(
        None, str, "Data", "The label column that names the rows. Default: found by its values."
    )
    max_rows: int | None = _option(None, int, "Data", "Keep a seeded sample of this many rows.")
    min_cell_rows: int = _option(1, int, "Data", "Drop the cells that have fewer rows.")
    token_pool: str | None = _option(
        None, str, "Data", "For (rows, tokens, dim) embeddings: mean, or the index to take."
    )
    key: str | None = _option(
        None, str, "Data", "The array, column or column prefix that holds the embeddings."
    )

    rule: str | Callable[[dict[str, str]], bool] = _option(
        "auto",
        str,
        "Supports",
        "auto, fraction:F, size:N, leave-out:M, covering:N, identifying:N, designed:N, "
        "majority, cross, diagonal:M,a,b, checkerboard:a,b, interpolation:a, "
        "extrapolation:a, holdout:a=v,b=w, pairs, or folds:K for plain cross-validation.",
    )
    split: str | None = _option(
        None, str, "Supports", "A column of train, validation and test, in place of a rule."
    )
    supports: int | None = _option(
        None, int, "Supports", "How many supports. Default: 1000; all for pairs and for masks."
    )
    supports_from: str | os.PathLike[str] | npt.ArrayLike | None = _option(
        None, str, "Supports", "A .npy file of boolean (supports, rows) masks, in place of a rule."
    )
    controls: int = _option(32, int, "Supports", "How many i.i.d. splits the control uses.")
    deals: int = _option(1, int, "Supports", "With --group: how often each support's are dealt.")
    permutations: int = _option(0, int, "Supports", "Refits on shuffled labels, for a p-value.")
    seed: int = _option(0, int, "Supports", "Seeds every random choice.")
    pairs: int = _option(21, int, "Supports", "The most pairs of concepts that composition tests.")

    readout: AnyReadout | None = _option(
        None, str, "Readouts", f"One of {', '.join(LEARNERS)}. Default: logistic."
    )
    recipe: str = _option("logistic", str, "Readouts", "Another name for --readout.")
    shrinkage: float | None = _option(
        None, float, "Readouts", "Of the factor readout. Default: chosen on each support."
    )
    l2: float | str = _option(
        DEFAULT_L2, str, "Readouts", "The penalty on the weights, or auto to choose it."
    )
    weight: str = _option("rows", str, "Readouts", "What counts equally: rows, cells or classes.")
    unit_norm: bool = _option(False, bool, "Readouts", "First scale each row to length 1.")
    standardize: bool = _option(False, bool, "Readouts", "Scale each column to equal variance.")
    tolerance: float = _option(1e-3, float, "Readouts", "The largest error of any posterior.")
    max_steps: int = _option(5000, int, "Readouts", "The most solver steps for one fit.")
    precision: str = _option("float32", str, "Readouts", "float32 or float64.")
    keep_weights: bool = _option(False, bool, "Readouts", "Save every support's weights and mask.")
    epochs: int = _option(500, int, "Readouts", "For paper and mlp: passes over a support.")
    learning_rate: float = _option(1e-2, float, "Readouts", "For paper and mlp: the first rate.")
    batch_size: int = _option(256, int, "Readouts", "For paper: rows in a step.")

    encoding: Names = _option(
        "one-hot",
        str,
        "Linearity",
        "one-hot, ordinal, cyclic or omit, for all concepts or as size=ordinal,hue=cyclic.",
    )
    alpha: float | None = _option(
        None, float, "Linearity", "The penalty of ridge probes. Default: cross-validated."
    )

    only: Names | None = _option(
        None, str, "Run", f"Some of {','.join(SECTIONS)}. Default: all that apply."
    )
    checkpoint_every: float = _option(60, float, "Run", "Seconds between checkpoints.")
    memory: str | int | None = _option(
        None, str, "Run", "The sweep's memory budget for each device, such as 4GB."
    )
    chunk_size: int | None = _option(
        None, int, "Run", "Supports in one call to the devices. Default: from the budget."
    )

    def __post_init__(self) -> None:
        for option in fields(self):
            value = getattr(self, option.name)
            if value is not None or option.default is not None:
                checked = _checked(option.name, option.metadata["flag"], value)
                object.__setattr__(self, option.name, checked)
        check_known("section", *(self.only or ()), among=SECTIONS)
        if (self.rule != "auto") + (self.supports_from is not None) + (self.split is not None) > 1:
            raise InputError("Give only one of --rule, --supports-from and --split.")
        if self.recipe not in ("logistic", self.readout_name):
            raise InputError("--recipe is another name for --readout. Give one of them.")
        named = self.readout_name if isinstance(self.readout, str | None) else "logistic"
        for name in TRAINING:
            if getattr(self, name) != getattr(Settings, name) and name not in options_of(named):
                takers = " or ".join(n for n in LEARNERS if name in options_of(n))
                raise InputError(f"--{name.replace('_', '-')} needs --readout {takers}.")
        if self.l2 == "auto" and not hasattr(self.learner(), "l2"):
            raise InputError(f"--l2 auto needs a readout with a penalty, not {self.readout_name}.")
        self.memory_bytes()

    @property
    def penalty(self) -> float:
        """`l2`, for the fits that do not choose their own."""
        return DEFAULT_L2 if self.l2 == "auto" else float(self.l2)

    @property
    def readout_name(self) -> str:
        """A user's own readout is told apart from any that is built in."""
        if isinstance(self.readout, str | None):
            return self.readout or self.recipe
        return f"{self.learner().name} (own)"

    @property
    def follows_paper(self) -> bool:
        """Whether projected R² is to be the first paper's, to go with its readout."""
        return self.readout_name == "paper"

    def learner(self, name: str | None = None) -> Learner:
        """The chosen readout, or the one of this name, with the options that it takes."""
        return as_learner(name or self.readout or self.recipe, **vars(self) | {"l2": self.penalty})

    @classmethod
    def from_options(cls, options: Mapping[str, Any]) -> Self:
        check_known("option", *options, among=[option.name for option in fields(cls)])
        return cls(**options)

    def memory_bytes(self) -> int | None:
        if self.memory is None:
            return None
        match = re.fullmatch(r"(\d{1,18}(?:\.\d*)?) *(?:([kmgt])(i?))?b?", str(self.memory).lower())
        if match:
            number, prefix, binary = match.groups()
            power = " kmgt".index(prefix or " ")
            if (size := int(float(number) * (1024 if binary else 1000) ** power)) >= 1000:
                return size
        raise InputError(f"Cannot read --memory {self.memory!r}. Write it like 4GB or 500MB.")

    def to_dict(self) -> dict[str, Any]:
        """As plain JSON data. A predicate or an array of masks is named, not stored."""
        plain = {option.name: getattr(self, option.name) for option in fields(self)}
        plain["readout"] = plain["recipe"] = self.readout_name
        if callable(self.rule):
            plain["rule"] = "predicate"
        if isinstance(self.supports_from, str | os.PathLike):
            plain["supports_from"] = os.fspath(self.supports_from)
        elif self.supports_from is not None:
            plain["supports_from"] = "array"
        return {name: list(v) if isinstance(v, tuple) else v for name, v in plain.items()}


def completed(stored: Mapping[str, Any]) -> dict[str, Any]:
    """Stored settings, with the defaults of the options that their version lacked."""
    return Settings().to_dict() | {"readout": stored["recipe"]} | dict(stored)


def _checked(name: str, kind: type, value: Any) -> Any:
    flag = "--" + name.replace("_", "-")
    if name == "l2" and isinstance(value, str):
        if value.strip().lower() == "auto":
            return "auto"
        with suppress(ValueError):
            value = float(value)
    is_number = isinstance(value, Real) and not isinstance(value, bool)
    if name in _WHOLE_RANGES:
        low, high = _WHOLE_RANGES[name]
        if not (is_number and isinstance(value, Integral) and low <= int(value) <= high):
            top = f" to {high:,}" if high < 2**62 else " up"
            raise InputError(f"{flag} must be a whole number from {low}{top}, not {value!r}.")
        return int(value)
    if name in _REAL_RANGES:
        least, most = _REAL_RANGES[name]
        if not (is_number and math.isfinite(value) and least <= value <= most):
            raise InputError(f"{flag} must be a number from {least:g} to {most:g}, not {value!r}.")
        return float(value)
    if kind is bool:
        if not isinstance(value, bool | np.bool_):
            raise InputError(f"{flag} must be True or False, not {value!r}.")
        return bool(value)
    if name == "supports_from" or (name == "rule" and callable(value)):
        return value
    if name == "readout" and not isinstance(value, str):
        as_learner(value)
        return value
    if name in LISTS:
        return _names(flag, value, split=name != "where")
    text = _text(flag, str(value) if is_number else value)
    if name in _CHOICES and text not in _CHOICES[name]:
        raise unknown(flag, text, _CHOICES[name])
    return text


def _names(flag: str, value: Any, *, split: bool) -> tuple[str, ...]:
    if isinstance(value, str):
        value = value.split(",") if split else [value]
    if not hasattr(value, "__iter__"):
        raise InputError(f"{flag} must be a list of names, not {value!r}.")
    names = tuple(str(name).strip() for name in value)
    _text(flag, "".join(names))
    if (split and not names) or "" in names or len(set(names)) < len(names):
        raise InputError(f"{flag} has an empty or a repeated entry: {list(names)}.")
    return names


def _text(flag: str, value: Any) -> str:
    if not isinstance(value, str):
        raise InputError(f"{flag} must be text, not {value!r}.")
    limits.check_limit(len(value), limits.MAX_SETTING_LENGTH, f"Length of {flag}", "Shorten it.")
    return value
