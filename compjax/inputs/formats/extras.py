"""The libraries that only some formats need."""

import importlib
import sys
from pathlib import Path
from typing import Any

from compjax.inputs.formats.reading import Unreadable


def import_extra(name: str, path: Path, kind: str, otherwise: str) -> Any:
    """Import the library of the extra of the same name, or say how to get it."""
    try:
        return importlib.import_module(name)
    except ImportError:
        raise Unreadable(
            f"{path} is {kind}, and reading one needs the {name} extra: "
            f'pip install ".[{name}]". Or {otherwise}.'
        ) from None


def is_instance(candidate: object, library: str, class_name: str) -> bool:
    """Whether this is an object of a library's class. If so, that library is imported already."""
    kind = getattr(sys.modules.get(library), class_name, None)
    return isinstance(kind, type) and isinstance(candidate, kind)
