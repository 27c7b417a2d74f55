"""The TOML files that users type: a sweep's configuration, prompts and grids of texts."""

import tomllib
from pathlib import Path
from typing import Any

from compjax.inputs.formats.reading import reading
from compjax.inputs.formats.text import read_text
from compjax.limits import MAX_CONFIG_BYTES, check_limit
from compjax.messages import InputError


def read_toml(path: Path, if_too_large: str = "Is it TOML?") -> dict[str, Any]:
    with reading(path, "TOML"):
        check_limit(path.stat().st_size, MAX_CONFIG_BYTES, f"Bytes in {path}", if_too_large)
        try:
            return tomllib.loads(read_text(path))
        except tomllib.TOMLDecodeError as error:
            raise InputError(
                f"{path} is no valid TOML: {error}. Text needs straight quotes, and a path with "
                "backslashes needs single ones."
            ) from None
