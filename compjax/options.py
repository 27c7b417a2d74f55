"""What an option is: the values that it takes, its flag, and what it bears on."""

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import cached_property
from typing import Annotated, Any, Literal, Protocol, TypeVar, runtime_checkable

import numpy as np
from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    InstanceOf,
    StrictBool,
    StringConstraints,
    TypeAdapter,
    ValidationError,
)

from compjax.limits import MAX_SETTING_LENGTH, check_limit
from compjax.messages import InputError, unknown

_Default = TypeVar("_Default")


class Scope(Enum):
    """What an option bears on, which decides whether another value of it makes another run."""

    TOTALS = auto()
    """What is fitted and counted. With another value, a checkpoint is of no use."""
    FIGURES = auto()
    """Figures that no checkpoint holds, so a run can be extended with another value."""
    CONTENTS = auto()
    """Which supports or sections there are. Those are compared, and not the value."""
    PACE = auto()
    """Time and memory, and no figure."""


@runtime_checkable
class Splitter(Protocol):
    """A way to split rows, with the two methods that all of scikit-learn's have."""

    def split(self, X: Any, y: Any, groups: Any) -> Iterable[tuple[Any, Any]]: ...

    def get_n_splits(self, X: Any, y: Any, groups: Any) -> int: ...


@dataclass(frozen=True)
class Values:
    """The values that an option takes."""

    annotation: Any
    """Their type and range, for pydantic."""
    expected: str
    """The same in words, to follow "must be"."""
    flag: Any = str
    """What the command line reads."""
    choices: Collection[str] = ()
    listed: bool = False
    """Whether one value is a list."""

    def checked(self, flag: str, value: object) -> Any:
        """The value in its one spelling. Raises `InputError` if it is none of these."""
        if isinstance(value, np.generic):
            value = value.item()
        _check_length(flag, value)
        try:
            return self._adapter.validate_python(value)
        except ValidationError:
            if self.choices and isinstance(value, str):
                raise unknown(flag, value, self.choices) from None
            raise InputError(f"{flag} must be {self.expected}, not {value!r}.") from None

    @cached_property
    def _adapter(self) -> TypeAdapter:
        return TypeAdapter(self.annotation)


def option(
    default: _Default, values: Values, panel: str, text: str, scope: Scope = Scope.TOTALS
) -> _Default:
    """A field of `Settings`. `panel` and `text` are its heading and its line in `--help`."""
    about = {"values": values, "flag": values.flag, "panel": panel, "help": text, "scope": scope}
    return field(default=default, metadata=about)


def flag_of(name: str) -> str:
    return "--" + name.replace("_", "-")


def as_flags(options: Mapping[str, Any]) -> str:
    """Options with their values, as a user would type them."""
    return " ".join(f"{flag_of(name)} {value}" for name, value in options.items())


def whole(least: int, most: int | None = None) -> Values:
    reach = "up" if most is None else f"to {most:,}"
    annotation = Annotated[int, Field(strict=True, ge=least, le=most or 2**62)]
    return Values(annotation, f"a whole number from {least} {reach}", flag=int)


def number(least: float, most: float) -> Values:
    annotation = Annotated[float, Field(strict=True, ge=least, le=most, allow_inf_nan=False)]
    return Values(annotation, f"a number from {least:g} to {most:g}", flag=float)


def number_or(*words: str, least: float, most: float) -> Values:
    def read(value: object) -> object:
        if not isinstance(value, str):
            return value
        word = value.strip().lower()
        return word if word in words else float(value)

    plain = number(least, most)
    either: Any = Literal[words] | plain.annotation
    return Values(
        Annotated[either, BeforeValidator(read)], f"{plain.expected}, or {' or '.join(words)}"
    )


def choice(*names: str) -> Values:
    return Values(Literal[names], f"one of {', '.join(names)}", choices=names)


def _entries(value: object) -> object:
    """A single text as one entry, and the items of anything else as texts."""
    if isinstance(value, str):
        return [value]
    return [str(entry) for entry in value] if isinstance(value, Iterable) else value


def _comma_separated(value: object) -> object:
    return value.split(",") if isinstance(value, str) else _entries(value)


def _empty_if_none(entries: tuple[str, ...]) -> tuple[str, ...]:
    return entries or ("",)


def _distinct(entries: tuple[str, ...]) -> tuple[str, ...]:
    if len(set(entries)) < len(entries):
        raise ValueError("An entry is repeated.")
    return entries


def _no_class(value: object) -> object:
    if isinstance(value, type):
        raise ValueError("A class is callable, but no rule.")
    return value


def _check_length(flag: str, value: object) -> None:
    entries = value if isinstance(value, list | tuple) else [value]
    length = sum(len(entry) for entry in entries if isinstance(entry, str))
    check_limit(length, MAX_SETTING_LENGTH, f"Length of {flag}", "Shorten it.")


_Text = Annotated[str, Field(coerce_numbers_to_str=True)]
_Entry = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]
_Entries = Annotated[tuple[_Entry, ...], AfterValidator(_distinct)]

SWITCH = Values(StrictBool, "True or False", flag=bool)
TEXT = Values(_Text, "text")
RULE = Values(
    Annotated[_Text | InstanceOf[Splitter] | Callable, AfterValidator(_no_class)],
    "text, a function, or an instance of a splitter such as KFold()",
)
NAMES = Values(
    Annotated[_Entries, Field(min_length=1), BeforeValidator(_comma_separated)],
    "a list of names without an empty or a repeated entry",
    listed=True,
)
MARKERS = Values(
    Annotated[
        tuple[Annotated[str, StringConstraints(strip_whitespace=True)], ...],
        BeforeValidator(_comma_separated),
        AfterValidator(_distinct),
        AfterValidator(_empty_if_none),
    ],
    "a list of labels without a repeated entry",
    listed=True,
)
CONDITIONS = Values(
    Annotated[_Entries, BeforeValidator(_entries)],
    "a list of conditions without an empty or a repeated entry",
    flag=list[str],
    listed=True,
)
CHECKED_WHERE_READ = Values(Any, "anything")
