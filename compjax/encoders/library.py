"""Libraries that are slow to import or optional, imported late and quietly."""

import logging
from functools import cache
from importlib import import_module
from typing import Any

from compjax.messages import InputError

# That models need PyTorch, which ours do not; and about two ids in SigLIP's config that go unused.
_NOISE = {
    "transformers": "PyTorch was not found",
    "transformers.configuration_utils": "os_token_id must be",
}


@cache
def transformers() -> Any:
    """The module `transformers`."""
    for name in _NOISE:
        logging.getLogger(name).addFilter(lambda line: _NOISE[line.name] not in line.getMessage())
    return import_module("transformers")


def require(library: str, model: str) -> Any:
    """Import a library that one of the extras installs."""
    try:
        return import_module(library)
    except Exception as error:  # A torchvision built for another PyTorch raises RuntimeError.
        if not isinstance(error, ModuleNotFoundError) or error.name != library:
            raise broken_import(model, error) from error
        extra = "timm" if library == "timm" else "torch"
        raise InputError(
            f"{model} runs through {library}, which is not installed. Install compjax with its "
            f'{extra} extra: pip install ".[{extra}]" in its folder.'
        ) from error


def broken_import(model: str, error: BaseException) -> InputError:
    """The message for a failed import, by its first cause, which transformers hides."""
    while error.__cause__ is not None:
        error = error.__cause__
    cause = detail(error)
    fix = "Install or mend it."
    if "torchvision" in cause:
        fix = (
            "Install torch and torchvision in one command, so that their builds match. Or "
            "uninstall torchvision, which only timm needs."
        )
    return InputError(f"A library that {model} needs fails to import ({cause}). {fix}")


def detail(error: BaseException) -> str:
    """A library's own words, on one short line."""
    return " ".join(str(error).split())[:200] or type(error).__name__
