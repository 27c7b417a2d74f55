"""Embeddings and labels in, one `Analysis` out."""

import copy
import html
import logging
import operator
import os
import platform
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from compjax.concepts.design import Design
from compjax.concepts.rules import parse_rule
from compjax.concepts.supports import SupportPredicate
from compjax.io.dataset import read_dataset
from compjax.io.results_folder import check_destination, load_results, save_results
from compjax.messages import InputError
from compjax.readouts.features import prepare_features
from compjax.report import terminal
from compjax.results import FORMAT_VERSION, UNDEFINED, Results
from compjax.sections import data
from compjax.sections.sweep import Sweep
from compjax.settings import Settings
from compjax.version import __version__
from compjax.weights import Weights, weights_by_concept

_log = logging.getLogger("compjax")


class Analysis:
    """The results of `analyze` or `load`. `analysis["transfer.accuracy"]` reads one figure."""

    def __init__(self, results: Results, sweep: Sweep | None = None) -> None:
        self._results, self._sweep = results, sweep

    def __getitem__(self, key: str | tuple[str, ...]) -> Any:
        """By a dotted key, or by its parts where a concept's name has a dot in it."""
        entry = self._results.summary
        for part in key.split(".") if isinstance(key, str) else key:
            if not isinstance(entry, dict) or part not in entry:
                raise KeyError(key)
            entry = entry[part]
        return copy.deepcopy(entry)

    def to_dict(self) -> dict[str, Any]:
        """The contents of results.json."""
        return copy.deepcopy(self._results.summary)

    @property
    def supports(self) -> pd.DataFrame:
        """A row for each support and concept."""
        return self._table("supports")

    @property
    def cells(self) -> pd.DataFrame:
        """A row for each observed cell."""
        return self._table("cells")

    @property
    def arrays(self) -> dict[str, np.ndarray]:
        """The contents of arrays.npz: figures for each row."""
        return {name: array.copy() for name, array in self._results.arrays.items()}

    def support(self, index: int) -> np.ndarray:
        """Which of the analysed rows a support trains on, as a boolean mask."""
        j = self._support_index(index)
        if self._sweep is not None:
            return self._sweep.splits.sides(j)[0].copy()
        return np.unpackbits(self._kept("support_masks")[j], count=self["data.rows"]).astype(bool)

    def weights(self, index: int) -> Weights:
        """A support's readouts. They are fitted again, unless `keep_weights` stored them."""
        j = self._support_index(index)
        if self._sweep is not None and "weights" not in self._results.arrays:
            return self._sweep.weights(j)
        table = self._results.tables["supports"]
        return weights_by_concept(
            {concept["name"]: concept["values"] for concept in self["data.concepts"]},
            self._kept("weights")[j].copy(),
            self._kept("biases")[j].copy(),
            table["converged"][table["support"] == j].to_numpy(),
            self["settings.unit_norm"],
        )

    def save(self, folder: str | os.PathLike[str]) -> Path:
        """Write a results folder. Earlier results in it are replaced, all or none."""
        save_results(self._results, Path(folder))
        return Path(folder)

    def summary(self, width: int = 100) -> str:
        """What the command prints."""
        return terminal.summary(self._results, width)

    def __repr__(self) -> str:
        return self.summary()

    def _repr_html_(self) -> str:
        return f"<pre>{html.escape(self.summary())}</pre>"

    def _table(self, name: str) -> pd.DataFrame:
        if name not in self._results.tables:
            raise InputError("This analysis has no readouts: `only` left them out.")
        return self._results.tables[name].copy()

    def _support_index(self, index: int) -> int:
        total = self._results.get("readouts.supports") or 0
        if not -total <= operator.index(index) < total:
            raise IndexError(f"There is no support {index}: this analysis has {total:,}.")
        return int(index % total)

    def _kept(self, name: str) -> np.ndarray:
        if name not in self._results.arrays:
            raise InputError(
                "These results were saved without weights and masks. Run the analysis again with "
                "the same settings: ask it directly, or save it with keep_weights."
            )
        return self._results.arrays[name]


def analyze(
    embeddings: Any,
    labels: Any = None,
    *,
    out: str | os.PathLike[str] | None = None,
    accept: SupportPredicate | None = None,
    progress: bool | None = None,
    **options: Any,
) -> Analysis:
    """Fit readouts on many supports, and measure their transfer, stability and divisibility.

    Args:
        embeddings: A (rows, dim) array of any framework, a table, or the path of a file.
        labels: A DataFrame, a dict of columns, a (rows, concepts) array or the path of a table,
            row for row. Not needed where `embeddings` holds the labels too.
        out: A folder to save the results in. It is checked before the work starts.
        accept: Keeps only those of the rule's supports for which it returns True. It is given the
            support's cells, each a dict from concept to value.
        progress: Whether to show a progress bar. By default, in a terminal or a notebook.
        options: The fields of `Settings`.

    Raises:
        InputError: For bad input, before anything is fitted.

    >>> cells = np.array([(a, b) for a in range(3) for b in range(3)])
    >>> embeddings = np.hstack([np.eye(3)[cells[:, 0]], np.eye(3)[cells[:, 1]]])
    >>> analysis = analyze(embeddings, {"color": cells[:, 0], "shape": cells[:, 1]}, rule="cross")
    >>> analysis["readouts.supports"], analysis["transfer.accuracy"]
    (9, 1.0)
    """
    settings = Settings.from_options(options)
    if isinstance(settings.rule, str):
        parse_rule(settings.rule)
    if out is not None:
        check_destination(Path(out))
    dataset = read_dataset(embeddings, labels, settings)
    design = Design(dataset.grid.cells, dataset.grid.sizes)
    sweep = Sweep(dataset, design, settings, accept)

    results = Results(
        {
            "format_version": FORMAT_VERSION,
            "data": {},
            "settings": {},
            "readouts": {},
            "warnings": [],
        }
    )
    results.put("data", data.describe(dataset, design))
    results.put("settings", settings.to_dict() | {"versions": _versions()})
    results.arrays |= {"row_ids": dataset.row_ids, "labels": dataset.grid.labels}
    chosen = (
        " (chosen by auto)" if settings.rule == "auto" and settings.supports_from is None else ""
    )
    _log.info("%s", terminal.understood(results.get("data")))
    _log.info("Rule: %s%s. Supports: %s.", sweep.supports.rule, chosen, f"{sweep.supports.total:,}")

    features = prepare_features(
        dataset.embeddings,
        unit_norm=settings.unit_norm,
        standardize=settings.standardize,
        dtype=settings.precision,
    )
    results.note(*dataset.notices, *data.design_notices(dataset, design))
    results.note(*data.column_notices(features), *sweep.supports.notices)
    told = _log_warnings(results, 0)
    with terminal.progress_bar(sweep.supports.total + settings.controls, shown=progress) as advance:
        sweep.run(features, results, advance)
    _log_warnings(results, told)

    analysis = Analysis(results, sweep)
    if out is not None:
        analysis.save(out)
    return analysis


def load(folder: str | os.PathLike[str]) -> Analysis:
    """Open a results folder that this or an earlier version of compjax wrote."""
    return Analysis(load_results(Path(folder)))


def _log_warnings(results: Results, start: int) -> int:
    warnings = results.summary["warnings"]
    for warning in warnings[start:]:
        if warning["code"] != UNDEFINED:
            _log.warning("%s", terminal.printable(warning["message"]))
    return len(warnings)


def _versions() -> dict[str, str]:
    versions = {name: metadata.version(name) for name in ("jax", "jaxlib", "numpy")}
    return {"compjax": __version__, "python": platform.python_version(), **versions}
