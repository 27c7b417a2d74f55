"""transformers, imported late and quietly. It gives configs, processor settings and tokenizers."""

import logging
from functools import cache
from importlib import import_module
from typing import Any

# That models need PyTorch, which ours do not; and about two ids in SigLIP's config that go unused.
_NOISE = {
    "transformers": "PyTorch was not found",
    "transformers.configuration_utils": "os_token_id must be",
}


@cache
def transformers() -> Any:
    for name in _NOISE:
        logging.getLogger(name).addFilter(lambda line: _NOISE[line.name] not in line.getMessage())
    return import_module("transformers")
