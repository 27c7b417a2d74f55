"""What commands share. Each field of `Settings` becomes a flag, so the two cannot drift apart."""

import inspect
import logging
import os
import shutil
from collections.abc import Callable, Collection
from dataclasses import fields
from pathlib import Path
from typing import Annotated, Any

import jax
import typer

from compjax.settings import Settings
from compjax.sweep import cluster

# The settings that most people need. `--help` shows them first, and the others by topic.
_MAIN_SETTINGS = ("concepts", "target", "group", "split", "readout", "only")
_HOSTS = "Several hosts (found without flags under Slurm and on TPU pods)"
Coordinator = Annotated[
    str | None,
    typer.Option(metavar="HOST:PORT", help="The address of process 0.", rich_help_panel=_HOSTS),
]
Processes = Annotated[
    int | None,
    typer.Option(help="How many processes there are. 1 stays local.", rich_help_panel=_HOSTS),
]
ProcessId = Annotated[
    int | None, typer.Option(help="This process's number, from 0.", rich_help_panel=_HOSTS)
]


def with_settings(command: Callable[..., None], names: Collection[str] = ()) -> Callable[..., None]:
    """Offer these settings, or all, as flags. The command gets them in `**options`, or None."""
    own = inspect.signature(command).parameters.values()
    parameters = [p.replace(kind=p.KEYWORD_ONLY) for p in own if p.kind is not p.VAR_KEYWORD]
    for option in fields(Settings):
        if names and option.name not in names:
            continue
        kind, default = option.metadata["flag"], option.default
        flag = typer.Option(
            "--" + option.name.replace("_", "-"),
            help=option.metadata["help"],
            rich_help_panel=None if option.name in _MAIN_SETTINGS else option.metadata["panel"],
            show_default=str(default) if type(default) in (int, float, str) else False,
        )
        annotation = Annotated[kind | None, flag]  # type: ignore[valid-type]
        parameters.append(
            inspect.Parameter(
                option.name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation
            )
        )
    # `--help` shows the panels in the order of their first options.
    parameters.sort(
        key=lambda parameter: parameter.annotation in (Coordinator, Processes, ProcessId)
    )
    command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return command


def start(coordinator: str | None, processes: int | None, process_id: int | None) -> None:
    """Set up JAX for a command. From Python, that is the caller's business."""
    cluster.join(coordinator, processes, process_id)
    if not cluster.is_primary():
        logging.getLogger("compjax").setLevel(logging.ERROR)
    if jax.config.values["jax_compilation_cache_dir"] is None:
        home = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"))  # noqa: PTH111
        if os.access(home if home.exists() else home.parent, os.W_OK):
            jax.config.update("jax_compilation_cache_dir", str(home / "compjax" / "jax"))
            jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)


def show(summary: Callable[[int], str]) -> None:
    print("\n" + summary(max(80, shutil.get_terminal_size((100, 0)).columns)), flush=True)


def given(options: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}
