"""What commands share. Each field of `Settings` becomes a flag, so the two cannot drift apart."""

import inspect
import logging
import shutil
from collections.abc import Callable, Collection, Mapping
from dataclasses import Field, fields
from inspect import Parameter
from typing import Annotated, Any

import typer

from compjax import compiling
from compjax.settings import Settings
from compjax.sweep import cluster

# The settings that most people need. `--help` shows them first, and the others by topic.
_MAIN_SETTINGS = ("concepts", "target", "group", "split", "readout", "only")
_HOSTS = "Several hosts (found without flags under Slurm and on TPU pods)"
Command = Callable[..., None]


def flag(panel: str | None, text: str, *names: str, **looks: Any) -> Any:
    return typer.Option(*names, help=text, rich_help_panel=panel, **looks)


_HOST_FLAGS = {
    "coordinator": (str, flag(_HOSTS, "The address of process 0.", metavar="HOST:PORT")),
    "processes": (int, flag(_HOSTS, "How many processes there are. 1 stays local.")),
    "process_id": (int, flag(_HOSTS, "This process's number, from 0.")),
}
Figures = Annotated[
    str | None, typer.Option(metavar="FORMAT", help="Also save each figure: pdf, svg or png.")
]


def with_flags(command: Command, flags: Mapping[str, tuple[Any, Any]]) -> Command:
    """Add flags, each with its type. The command gets them in `**options`, as None where unset."""
    own = inspect.signature(command).parameters.values()
    parameters = [p.replace(kind=p.KEYWORD_ONLY) for p in own if p.kind is not p.VAR_KEYWORD]
    for name, (kind, option) in flags.items():
        hint: Any = Annotated[kind | None, option]
        parameters.append(Parameter(name, Parameter.KEYWORD_ONLY, default=None, annotation=hint))
    command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return command


def with_settings(command: Command, names: Collection[str] = ()) -> Command:
    """Offer these settings, or all, as flags."""
    offered = [option for option in fields(Settings) if not names or option.name in names]
    return with_flags(command, {o.name: (o.metadata["flag"], _flag_of(o)) for o in offered})


def with_hosts(command: Command) -> Command:
    return with_flags(command, _HOST_FLAGS)


def _flag_of(option: Field) -> Any:
    panel = None if option.name in _MAIN_SETTINGS else option.metadata["panel"]
    shown = str(option.default) if type(option.default) in (int, float, str) else False
    return flag(
        panel, option.metadata["help"], "--" + option.name.replace("_", "-"), show_default=shown
    )


def start(options: dict[str, Any]) -> None:
    """Set up JAX for a command, which uses up the hosts' flags. From Python, the caller does."""
    cluster.join(*(options.pop(name, None) for name in _HOST_FLAGS))
    if not cluster.is_primary():
        logging.getLogger("compjax").setLevel(logging.ERROR)
    compiling.use_disk_cache()


def show(summary: Callable[[int], str]) -> None:
    print("\n" + summary(max(80, shutil.get_terminal_size((100, 0)).columns)), flush=True)


def given(options: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}
