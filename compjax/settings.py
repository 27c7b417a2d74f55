"""The settings of an analysis: its options' values, and the learner that they choose.

`option_table.py` lists the options. A readout is chosen by its name and those options, or as an
instance that has options of its own. Here both come to one learner and one record.
"""

import os
from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from typing import Any, Self

import numpy as np

from compjax.concepts.splitters import description
from compjax.messages import InputError, check_known
from compjax.option_table import Names as Names
from compjax.option_table import OptionTable
from compjax.options import Scope, Splitter
from compjax.readouts import Learner
from compjax.readouts.learners import LEARNERS, AnyReadout, Estimator, as_learner
from compjax.readouts.penalty import USUAL_L2


@dataclass(frozen=True, kw_only=True)
class Settings(OptionTable):
    """Every option of `compjax.analyze`. Bad values raise `InputError` at once.

    Lists of names may be given as one string with commas.
    """

    def __post_init__(self) -> None:
        super().__post_init__()
        if isinstance(self.readout, Estimator):
            object.__setattr__(self, "readout", as_learner(self.readout))
        self._check_readout()

    @classmethod
    def from_options(cls, options: Mapping[str, Any]) -> Self:
        """Like the constructor, but an unknown name gets a suggestion."""
        check_known("option", *options, among=SCOPES)
        return cls(**options)

    def with_defaults(self, defaults: Mapping[str, Any]) -> Self:
        """These settings, with these values for the options that the user left to compjax."""
        changed = {
            name: value
            for name, value in defaults.items()
            if getattr(self, name) == left_open(name, value)
        }
        if not isinstance(self.readout, Learner):
            return replace(self, **changed)

        # What the settings leave at None, an instance decides. It may have None there itself.
        own = self.readout.options
        decided = (own.keys() & changed.keys()) - self.given()
        of_instance = {name: changed.pop(name) for name in decided}
        unset = {name: value for name, value in of_instance.items() if own[name] is None}
        if unset and _built_in_name(self.readout):
            changed["readout"] = replace(self.readout, **unset)
        return replace(self, **changed)

    def learner(self, name: str | None = None) -> Learner:
        """The chosen readout, or the one of this name, with the options that it takes.

        The default penalty depends on the embeddings, so an analysis sets it later.
        """
        options = vars(self) | self._options_of_instance()
        options["l2"] = self.given_l2 or USUAL_L2
        return as_learner(name or self.readout or "logistic", **options)

    @property
    def given_l2(self) -> float | None:
        """The penalty that the user set, here or in an instance of a built-in readout."""
        l2 = self._options_of_instance().get("l2", self.l2)
        # An instance may have a penalty of 0, with which no other readout could be fitted.
        return None if self.tunes_l2 or not l2 else float(l2)

    @property
    def tunes_l2(self) -> bool:
        """Whether each support chooses its own penalty."""
        return isinstance(self.l2, str)

    @property
    def given_alpha(self) -> float | None:
        """The penalty of ridge probes, unless cross-validation is to choose it."""
        return None if isinstance(self.alpha, str) else self.alpha

    @property
    def readout_name(self) -> str:
        """The name of the chosen readout. One that no options can describe is marked as own."""
        if self.readout is None or isinstance(self.readout, str):
            return self.readout or "logistic"
        return _built_in_name(self.readout) or f"{as_learner(self.readout).name} (own)"

    @property
    def own_learner(self) -> Learner | None:
        """The chosen readout, if it is an instance that no options can describe."""
        if isinstance(self.readout, Learner) and not _built_in_name(self.readout):
            return self.readout
        return None

    def to_dict(self) -> dict[str, Any]:
        """As plain JSON data. A predicate or an array of masks is named, not stored."""
        plain = vars(self) | self._options_of_instance() | {"readout": self.readout_name}
        if isinstance(self.rule, Splitter):
            plain["rule"] = description(self.rule)
        elif callable(self.rule):
            plain["rule"] = "predicate"
        if isinstance(self.supports_from, str | os.PathLike):
            plain["supports_from"] = os.fspath(self.supports_from)
        elif self.supports_from is not None:
            plain["supports_from"] = "array"
        return {
            name: list(value) if isinstance(value, tuple) else value
            for name, value in plain.items()
        }

    def _options_of_instance(self) -> dict[str, Any]:
        """`Logistic(l2=0.1)` means the same as the readout "logistic" with `l2=0.1`."""
        if not isinstance(self.readout, Learner) or type(self.readout) not in LEARNERS.values():
            return {}
        options = {
            name: np.asarray(value).item()
            for name, value in self.readout.options.items()
            if name in SCOPES
        }
        return options | {"l2": self.l2} if self.tunes_l2 else options

    def _check_readout(self) -> None:
        if isinstance(self.readout, str):
            check_known("--readout", self.readout, among=LEARNERS)
        elif self.readout is not None:
            as_learner(self.readout)
        if not isinstance(self.readout, Learner):
            return
        for name in sorted(self.given() & self.readout.options.keys()):
            ours, theirs = getattr(self, name), self.readout.options[name]
            is_tuned = name == "l2" and self.tunes_l2
            if not is_tuned and not np.array_equal(ours, theirs):
                raise InputError(
                    f"{name}={ours!r} would not reach the readout, which has its own {name} of "
                    f"{theirs!r}. Write {self.readout.name}({name}={ours!r}) instead."
                )


SCOPES: dict[str, Scope] = {field.name: field.metadata["scope"] for field in fields(Settings)}
"""What each option bears on."""
LISTS = tuple(field.name for field in fields(Settings) if field.metadata["values"].listed)
"""The options whose one value is a list."""


def left_open(name: str, choice: object) -> object:
    """The value of an option that lets compjax make this choice.

    That is its default, or `auto` for a particular way to choose, such as `auto:fixed`.
    """
    is_kind_of_auto = isinstance(choice, str) and choice.startswith("auto:")
    return "auto" if is_kind_of_auto else getattr(Settings, name)


def _built_in_name(readout: AnyReadout) -> str | None:
    """The name of a built-in learner, if it has the defaults in all fields that are no options."""
    for name, kind in LEARNERS.items():
        if isinstance(readout, Learner) and type(readout) is kind:
            defaults = kind().options
            others = defaults.keys() - SCOPES.keys()
            if all(readout.options[field] == defaults[field] for field in others):
                return name
    return None
