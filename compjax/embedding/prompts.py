"""Zero-shot prompts: from templates to one unit text embedding for each value."""

import logging
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from compjax.datasets.row_set import RowSet
from compjax.datasets.text_grid import with_article
from compjax.encoders import Encoder
from compjax.inputs.formats.configs import read_toml
from compjax.messages import InputError, check_known, listing

log = logging.getLogger(__name__)
Prompts = dict[str, list[list[str]]]
"""By concept: for each value, its prompt from each template."""


def read_prompts(given: Any, images: RowSet) -> Prompts:
    """From a TOML file, a mapping of the same form, or 'builtin'."""
    if isinstance(given, Mapping):
        entries, source = given, "the prompts"
    elif given == "builtin":
        entries, source = images.prompts, f"the built-in prompts of {images.about['name']}"
    elif isinstance(given, str | os.PathLike):
        entries, source = read_toml(Path(given)), str(given)
    else:
        raise InputError("Give the prompts as a TOML file, a dict by concept, or 'builtin'.")
    if not entries:
        raise InputError(
            f"There is nothing in {source}. Give --prompts a TOML file with a line for each "
            'concept, such as color = "a {} shape".'
        )
    concepts = images.concepts
    check_known(f"concept in {source}:", *entries, among=concepts)
    return {
        name: _filled(entry, concepts[name], f"{name!r} in {source}")
        for name, entry in entries.items()
    }


def text_arrays(prompts: Prompts, encoder: Encoder) -> dict[str, np.ndarray]:
    """The zero-shot part of an embeddings file. Several templates' unit vectors are averaged."""
    flat = [text for values in prompts.values() for texts in values for text in texts]
    vectors, scale = encoder.text_features(flat)
    by_text = dict(zip(flat, vectors, strict=True))
    arrays = {"logit_scale": np.array(scale)}
    for name, values in prompts.items():
        means = np.array([np.mean([by_text[text] for text in texts], axis=0) for texts in values])
        arrays[f"text_{name}"] = means / np.linalg.norm(means, axis=1, keepdims=True)
        arrays[f"prompts_{name}"] = np.array([" | ".join(texts) for texts in values])
    return arrays


def _filled(entry: Any, values: list[str], place: str) -> list[list[str]]:
    entry = entry if isinstance(entry, Mapping) else {"template": entry}
    check_known(f"key of {place}:", *entry, among=("template", "names"))
    template, names = entry.get("template", "{}"), entry.get("names", {})
    templates = template if isinstance(template, list | tuple) else [template]
    if not templates or not all(isinstance(text, str) and "{}" in text for text in templates):
        raise InputError(f"{place} needs a template, or a list of them, with {{}} for the value.")
    if not isinstance(names, Mapping) or not all(isinstance(n, str) for n in names.values()):
        raise InputError(f'The names of {place} need the form {{ "0.7" = "small" }}, with quotes.')
    wording = {str(value): name for value, name in names.items()}
    if strays := [value for value in wording if value not in values]:
        log.warning("%s names values that no row has: %s.", place, listing(strays))
    return [[_fill(text, wording.get(value, value)) for text in templates] for value in values]


def _fill(template: str, name: str) -> str:
    *before, last = template.split("{}")
    return "".join(with_article(text, name) + name for text in before) + last
