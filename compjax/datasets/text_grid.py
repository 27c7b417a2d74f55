"""Every combination of some concepts' values, put into sentences."""

import math
import os
import re
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from string import Formatter
from typing import Any

import numpy as np
import pandas as pd

from compjax import limits
from compjax.datasets.image_set import concept, drawn, grid_codes
from compjax.datasets.text_set import Passage, TextSet
from compjax.inputs.cases import case_counts
from compjax.inputs.formats.configs import read_toml
from compjax.messages import InputError, check_known, listing, unknown

_FORM = 'templates = ["a {color} {object}"], and below it [concepts] with color = ["red", "blue"]'
_Parts = list[tuple[str, str | None]]
"""A template as pieces of text, each with the concept that follows it."""


def text_grid(
    grid: str | os.PathLike[str] | Mapping[str, Any], *, span: str | None = None
) -> TextSet:
    """A sentence for each cell in each template, from a TOML file or a dict like it.

    The template is the domain. With three concepts or more, one cell's sentences share their entry
    of `row_ids`. `span` names the concept whose tokens are read.

    >>> concepts = {"color": ["red", "orange"], "object": ["cat"]}
    >>> list(text_grid({"templates": "a {color} {object}", "concepts": concepts}).texts())
    ['a red cat', 'an orange cat']
    """
    if isinstance(grid, str | os.PathLike):
        entries, source = read_toml(Path(grid)), os.fspath(grid)
    elif isinstance(grid, Mapping):
        entries, source = dict(grid), "the grid"
    else:
        raise InputError("Give the grid as a TOML file, or as a dict like it.")
    for key in entries:
        if key not in ("templates", "concepts"):
            raise InputError(f"{source} has the unknown key {key!r}. It needs {_FORM}.")
    values = _values(entries.get("concepts"), source)
    templates = _templates(entries.get("templates"), source)
    if span is not None and span not in values:
        raise unknown(f"concept for --span in {source}:", span, values)
    parts = [_parse(template, list(values), span, source) for template in templates.values()]
    counts = [len(templates), *map(len, values.values())]
    limits.check_limit(math.prod(counts), limits.MAX_ROWS, f"Texts in {source}", "List fewer.")
    codes = grid_codes(counts)

    def passage(key: np.ndarray) -> Passage:
        cell = {name: values[name][code] for name, code in zip(values, key[1:], strict=True)}
        text, where = "", None
        for literal, name in parts[key[0]]:
            word = "" if name is None else cell[name]
            text += with_article(literal, word)
            if span is not None and name == span:
                where = len(text), len(text) + len(word)
            text += word
        return Passage(text, where, repr(text))

    # Without a third concept, only another template can show a combination that has been seen.
    scenes = math.prod(counts[1:]) if sum(count > 1 for count in counts[1:]) > 2 else len(codes)
    # As pairs, because the concepts' order fixes that of the rows.
    about = {"concepts": list(values.items()), "templates": list(templates.values()), "span": span}
    return TextSet(
        pd.DataFrame({n: concept(codes[:, i], values[n]) for i, n in enumerate(values, 1)}),
        np.arange(len(codes)) % scenes,
        {"name": "text-grid", **about},
        drawn(passage),
        keys=codes,
        stamps=codes,
        domain=concept(codes[:, 0], templates) if len(templates) > 1 else None,
    )


def with_article(before: str, word: str) -> str:
    """The text before a word, with a closing 'a' turned into 'an' if the word needs that."""
    if re.match(r"(?!one|uni|us[eu]|eu)[aeiou]|hour", word, re.IGNORECASE):
        return re.sub(r"\b([Aa]) \Z", r"\1n ", before)
    return before


def _values(concepts: Any, source: str) -> dict[str, list[str]]:
    if not isinstance(concepts, Mapping) or not concepts:
        raise InputError(f"{source} has no concepts. It needs {_FORM}.")
    if "templates" in concepts:
        raise InputError(f"In {source}, move the templates above [concepts].")
    if "domain" in concepts:
        raise InputError(f"In {source}, the template is the domain. Rename the concept 'domain'.")
    values = {}
    for name, given in concepts.items():
        place = f"{name!r} in {source}"
        listed = given if isinstance(given, list | tuple) else []
        if not listed or not all(
            isinstance(v, str | int | float) and f"{v}".strip() for v in listed
        ):
            raise InputError(
                f'{place} needs a list of values, such as ["red", "blue"], none empty.'
            )
        limits.check_limit(len(listed), limits.MAX_VALUES, f"Values of {place}", "List fewer.")
        values[str(name)] = _distinct([str(value).strip() for value in listed], place)
    return values


def _templates(given: Any, source: str) -> dict[str, str]:
    """By the name of its domain."""
    listed = list(given.values()) if isinstance(given, Mapping) else given
    listed = listed if isinstance(listed, list | tuple) else [listed]
    if not listed or not all(isinstance(template, str) for template in listed):
        raise InputError(f"{source} has no templates, or one that is no text. It needs {_FORM}.")
    limits.check_limit(len(listed), limits.MAX_DOMAINS, f"Templates in {source}", "List fewer.")
    names = list(map(str, given if isinstance(given, Mapping) else listed))
    return dict(zip(_distinct(names, f"'templates' in {source}"), listed, strict=True))


def _distinct(names: list[str], place: str) -> list[str]:
    """Refuse names that an analysis would take for one value."""
    spellings = [" ".join(name.split()) for name in names]
    counts = Counter(spellings)
    if not case_counts(counts):
        counts = Counter(spelling.casefold() for spelling in spellings)
    if twice := [name for name, count in counts.items() if count > 1]:
        raise InputError(
            f"{place} lists {listing(twice[:1])!r} twice, if case and spaces are ignored, as they "
            "are in labels. Remove one."
        )
    return names


def _parse(template: str, concepts: list[str], span: str | None, source: str) -> _Parts:
    place = f"the template {template!r} of {source}"
    try:
        fields = list(Formatter().parse(template))
    except ValueError:
        fields = []
    if not fields or any(form or conversion for _, _, form, conversion in fields):
        raise InputError(
            f"Cannot read {place}. Write a concept as {{name}}, and a brace as {{{{ or }}}}."
        )
    used = [name for _, name, _, _ in fields if name is not None]
    check_known(f"concept in {place}:", *used, among=concepts)
    if absent := [name for name in concepts if name not in used]:
        raise InputError(f"Add {{{absent[0]}}} to {place}: a sentence must name every concept.")
    if span is not None and used.count(span) > 1:
        raise InputError(f"--span needs one {{{span}}}, and there are several in {place}.")
    return [(literal, name) for literal, name, _, _ in fields]
