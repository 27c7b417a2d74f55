"""A flag for each field of `Settings`, so that the two cannot drift apart."""

import inspect
from collections.abc import Callable
from dataclasses import fields
from typing import Annotated, Any

import typer

from compjax.settings import Settings


def with_settings(command: Callable[..., None]) -> Callable[..., None]:
    """Offer the settings as flags. The command gets them in `**options`, as None where unset."""
    own = inspect.signature(command).parameters.values()
    parameters = [parameter for parameter in own if parameter.kind is not parameter.VAR_KEYWORD]
    for option in fields(Settings):
        kind, default = option.metadata["flag"], option.default
        flag = typer.Option(
            "--" + option.name.replace("_", "-"),
            help=option.metadata["help"],
            rich_help_panel=option.metadata["panel"],
            show_default=str(default)
            if (default is not None and kind in (int, float)) or isinstance(default, str)
            else False,
        )
        annotation = Annotated[kind | None, flag]  # type: ignore[valid-type]
        parameters.append(
            inspect.Parameter(
                option.name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation
            )
        )
    command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return command


def given(options: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}
