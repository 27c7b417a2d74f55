"""Stored results of earlier format versions, brought up to today's as they are loaded.

No other module knows of earlier versions. All that is written here describes what those versions
did, so it must not follow today's defaults, learners or rules.

Version 1 comes in two kinds. The first release had neither the test of composition nor the option
`pairs`, and kept only `row_parts.*` for its intervals. The second added both, and `terms.*`.
"""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from compjax.messages import Notice
from compjax.metrics.uncertainty import Terms
from compjax.results.store import FORMAT_VERSION, TERMS, UNDEFINED, Results

_ROW_PARTS = "row_parts."
ARRAYS_READ = (_ROW_PARTS,)
"""How the names of the arrays start that a migration reads, even where few arrays are loaded."""


class _Changed(NamedTuple):
    """A choice that the releases made for the user, and that is made otherwise today."""

    option: str
    stored: object
    """The option's value in their files. None also stands for an option that they lacked."""
    meaning: object
    """Today's value for what they did."""


_CHANGED_DEFAULTS = (
    _Changed("rule", "auto", "auto:cells"),
    _Changed("l2", 1e-4, 1e-4),
    _Changed("l2", "auto", "auto:fixed"),
    _Changed("shrinkage", None, "oracle"),
    _Changed("weight", "rows", "rows"),
    _Changed("alpha", None, "narrow"),
    _Changed("label_scale", None, "raw"),
    _Changed("far_rows", None, "keep"),
)
_FIRST_METHOD_OF_COMPOSITION = 1

# What the first release did, in terms of the options that came later.
_FIRST_RELEASE_SETTINGS = {
    "target": None,
    "missing": None,
    "id": None,
    "split": None,
    "deals": 1,
    "permutations": 0,
    "pairs": 21,
    "shrinkage": None,
}
_FIRST_RELEASE_LACKED = ("composition", "across")
_NARROW_INTERVALS = (
    "These results come from an earlier compjax, whose intervals hold the training rows fixed and "
    "are too narrow. Run the analysis again for intervals that hold."
)

# The settings that each built-in readout took. Those of a user's own readout were not stored.
_READOUT_SETTINGS = {
    "logistic": ("l2", "tolerance", "max_steps"),
    "factor": ("shrinkage",),
    "means": (),
    "max-margin": ("max_steps",),
    "paper": ("epochs", "learning_rate", "batch_size"),
    "mlp": ("l2", "epochs", "learning_rate"),
}
_MLP_WIDTH = 64
_ONLY_THE_PAPERS_R2 = (
    "The earlier compjax that wrote these results did not measure this beside the paper's "
    "readout. Read r2_projected_paper, or run the analysis again."
)


def migrate(results: Results) -> None:
    """Change results of any earlier format version, in place, into today's."""
    for version in range(results.summary["format_version"], FORMAT_VERSION):
        _MIGRATIONS[version](results)
        results.summary["format_version"] = version + 1


def released_defaults(options: Mapping[str, Any]) -> dict[str, Any]:
    """What the defaults among the options of either release stood for, where that has changed."""
    return {
        changed.option: changed.meaning
        for changed in _CHANGED_DEFAULTS
        if options.get(changed.option) == changed.stored
    }


def _from_version_1(results: Results) -> None:
    summary = results.summary
    settings = summary["settings"]
    if "pairs" not in settings:
        _complete_first_release(results)
    settings["readout"] = settings.pop("recipe")
    settings["earlier_defaults"] = released_defaults(settings)
    settings["readout_options"] = _readout_options(settings | settings["earlier_defaults"])
    settings["used_l2"] = None if settings["l2"] == "auto" else settings["l2"]
    settings["used_weight"] = settings["weight"]
    # Version 1 recorded every option, whether or not the run read it.
    settings["unread"] = []
    if "readouts" in summary:
        summary["readouts"]["kind"] = _kind_of_splits(results)
        summary["transfer"]["joint_concepts"] = "all"
    if "composition" in summary:
        summary["composition"]["method"] = _FIRST_METHOD_OF_COMPOSITION
    if "row_hits" in results.arrays:
        results.arrays["row_hits"] = results.arrays["row_hits"].astype(np.float32)
    _derive_terms(results.arrays)
    if settings["readout"] == "paper":
        for section in ("zero_shot", "factorization"):
            if section in summary:
                _move_the_papers_r2(results, section)


def _complete_first_release(results: Results) -> None:
    settings = results.summary["settings"]
    settings.update(_FIRST_RELEASE_SETTINGS)
    settings["sections_not_offered"] = list(_FIRST_RELEASE_LACKED)
    results.summary["data"]["other_concepts"] = []
    results.note(Notice("narrow_intervals", None, _NARROW_INTERVALS))


def _readout_options(settings: dict[str, Any]) -> dict[str, Any]:
    readout = settings["readout"]
    options = {name: settings[name] for name in _READOUT_SETTINGS.get(readout, ())}
    if readout == "mlp":
        options["width"] = _MLP_WIDTH
    return options


def _kind_of_splits(results: Results) -> str:
    rule = results.summary["readouts"]["rule"].lower()
    if rule == "split":
        return "given"
    if rule.startswith("folds"):
        return "folds"
    return "masks" if results.warns_of("split_cells") else "cells"


def _derive_terms(arrays: dict[str, np.ndarray]) -> None:
    """Give each figure that has only the (rows, 2) parts of a ratio the terms that follow."""
    keys = [name.removeprefix(_ROW_PARTS) for name in arrays if name.startswith(_ROW_PARTS)]
    for key in keys:
        if f"{TERMS}{key}.rows" not in arrays:
            terms = Terms.of_ratio(arrays[_ROW_PARTS + key])
            arrays[f"{TERMS}{key}.rows"] = np.array([terms.rows, terms.weights], np.float32)
            arrays[f"{TERMS}{key}.refits"] = terms.refits.astype(np.float32)


def _move_the_papers_r2(results: Results, section: str) -> None:
    """Beside the paper's readout, `r2_projected` held the paper's measure, which is another."""
    summary = results.summary
    old_key = f"{section}.r2_projected"
    for figures in (summary, summary.get("baselines", {}), summary.get("intervals", {})):
        if "r2_projected" in figures.get(section, {}):
            figures[section]["r2_projected_paper"] = figures[section].pop("r2_projected")
    for warning in summary["warnings"]:
        if warning["code"] == UNDEFINED and warning["key"].endswith(old_key):
            warning["key"] += "_paper"
    for name in list(results.arrays):
        if name == _ROW_PARTS + old_key or name.startswith(f"{TERMS}{old_key}."):
            results.arrays[name.replace(old_key, f"{old_key}_paper")] = results.arrays.pop(name)
    results.put(old_key, None, undefined=_ONLY_THE_PAPERS_R2)
    results.put(old_key, None, "baselines", undefined=_ONLY_THE_PAPERS_R2)


# Each takes results of this version to the next.
_MIGRATIONS: dict[int, Callable[[Results], None]] = {1: _from_version_1}
