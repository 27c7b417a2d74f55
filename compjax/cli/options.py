"""What commands share. Each field of `Settings` becomes a flag, so the two cannot drift apart."""

import inspect
import logging
import shutil
from collections.abc import Callable, Collection, Mapping
from dataclasses import Field, fields
from inspect import Parameter
from typing import Annotated, Any, NamedTuple

import typer

from compjax import compiling
from compjax.options import flag_of
from compjax.settings import Settings
from compjax.sweep import cluster

# The settings that most people need. `--help` shows them first, and the others by topic.
_MAIN_SETTINGS = ("concepts", "target", "group", "split", "readout", "only")
_HOSTS = "Several hosts (found without flags under Slurm and on TPU pods)"
Command = Callable[..., None]


class Flag(NamedTuple):
    """A flag that a command's signature does not spell out."""

    kind: Any
    """The type of its value."""
    option: Any
    """What `flag` returns."""


def flag(panel: str | None, text: str, *names: str, **looks: Any) -> Any:
    """A flag's line in `--help`, under the heading `panel` or else at the top."""
    return typer.Option(*names, help=text, rich_help_panel=panel, **looks)


_HOST_FLAGS = {
    "coordinator": Flag(str, flag(_HOSTS, "The address of process 0.", metavar="HOST:PORT")),
    "processes": Flag(int, flag(_HOSTS, "How many processes there are. 1 stays local.")),
    "process_id": Flag(int, flag(_HOSTS, "This process's number, from 0.")),
}
Figures = Annotated[
    str | None, typer.Option(metavar="FORMAT", help="Also save each figure: pdf, svg or png.")
]


def with_flags(command: Command, flags: Mapping[str, Flag]) -> Command:
    """Add flags to a command, which gets them in `**options`, as None where they are not given."""
    parameters = [
        parameter.replace(kind=Parameter.KEYWORD_ONLY)
        for parameter in inspect.signature(command).parameters.values()
        if parameter.kind is not Parameter.VAR_KEYWORD
    ]
    for name, (kind, option) in flags.items():
        hint: Any = Annotated[kind | None, option]
        parameters.append(Parameter(name, Parameter.KEYWORD_ONLY, default=None, annotation=hint))
    command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return command


def with_settings(command: Command, names: Collection[str] = ()) -> Command:
    """Offer these settings, or all, as flags."""
    offered = [option for option in fields(Settings) if not names or option.name in names]
    return with_flags(command, {option.name: _flag_of(option) for option in offered})


def with_hosts(command: Command) -> Command:
    """Offer the flags that join several hosts. `start` uses them."""
    return with_flags(command, _HOST_FLAGS)


def _flag_of(option: Field) -> Flag:
    about = option.metadata
    panel = None if option.name in _MAIN_SETTINGS else about["panel"]
    default = str(option.default) if type(option.default) in (int, float, str) else False
    return Flag(
        about["flag"], flag(panel, about["help"], flag_of(option.name), show_default=default)
    )


def start(options: Mapping[str, Any]) -> dict[str, Any]:
    """Set up JAX for a command, and return the options given that are not about hosts.

    From Python, it is the caller who sets up JAX.
    """
    cluster.join(options.get("coordinator"), options.get("processes"), options.get("process_id"))
    if not cluster.is_primary():
        logging.getLogger("compjax").setLevel(logging.ERROR)
    compiling.use_disk_cache()
    return {name: value for name, value in given(options).items() if name not in _HOST_FLAGS}


def show(summary: Callable[[int], str]) -> None:
    """Print a summary, as wide as the terminal."""
    width = max(80, shutil.get_terminal_size((100, 0)).columns)
    print("\n" + summary(width), flush=True)


def given(options: Mapping[str, Any]) -> dict[str, Any]:
    """Those of a command's `**options` that the user gave."""
    return {name: value for name, value in options.items() if value is not None}
