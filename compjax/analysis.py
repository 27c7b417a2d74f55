"""Embeddings and labels in, one `Analysis` out."""

import copy
import inspect
import operator
import os
from collections.abc import Callable, Iterator, KeysView, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import fields
from functools import partial
from inspect import Parameter
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
import pandas as pd

from compjax.concepts.grid import Concept
from compjax.concepts.splitting import SupportPredicate
from compjax.earlier_work import going_on_in
from compjax.messages import InputError, listing
from compjax.metrics import Factors
from compjax.report import screen
from compjax.results import Results
from compjax.results.exploring import Key, dotted_keys, entry_at, has_key, table_at
from compjax.results.folder import (
    check_destination,
    claim,
    load_results,
    replace_files,
    save_results,
)
from compjax.sections.readouts.section import ReadoutSweep
from compjax.settings import Settings
from compjax.study import Study
from compjax.sweep import Tally, cluster
from compjax.weights import Weights, weights_by_concept

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_Function = TypeVar("_Function", bound=Callable[..., Any])


class Analysis(Mapping[Key, Any]):
    """The results of `analyze` or `load`, as a mapping that cannot be changed.

    `analysis["transfer.accuracy"]` reads one figure, and `in` and `get` take such keys too.
    """

    # Two runs stay two objects whatever their figures, so that they can be keys and set members.
    __eq__ = object.__eq__
    __hash__ = object.__hash__

    def __init__(self, results: Results, sweep: ReadoutSweep | None = None) -> None:
        self._results, self._sweep = results, sweep

    def __getitem__(self, key: Key) -> Any:
        """Read a figure by its dotted key, or by the key's parts if a name has a dot in it."""
        return copy.deepcopy(entry_at(self._results.summary, key))

    def __contains__(self, key: object) -> bool:
        return has_key(self._results.summary, key)

    def __iter__(self) -> Iterator[str]:
        return iter(self._results.summary)

    def __len__(self) -> int:
        return len(self._results.summary)

    def keys(self) -> KeysView[str]:
        """The first parts of the keys, such as `composition` and `data`."""
        return self._results.summary.keys()

    def _ipython_key_completions_(self) -> list[str]:
        return list(dotted_keys(self._results.summary))

    def table(self, key: Key) -> pd.DataFrame:
        """A list of entries, such as `composition.directions`, with a row for each.

        An interval becomes the columns `NAME.low` and `NAME.high`, and a pair of concepts the
        columns `concept` and `other`. `per_concept` and `per_domain` make tables too.
        """
        return table_at(self._results.summary, key)

    def to_dict(self) -> dict[str, Any]:
        """The contents of results.json."""
        return copy.deepcopy(self._results.summary)

    @property
    def supports(self) -> pd.DataFrame:
        """The table supports.csv, with a row for each support and concept."""
        return self._stored_table("supports")

    @property
    def cells(self) -> pd.DataFrame:
        """The table cells.csv, with a row for each observed cell."""
        return self._stored_table("cells")

    @property
    def arrays(self) -> dict[str, np.ndarray]:
        """The contents of arrays.npz: figures for each row."""
        return {name: array.copy() for name, array in self._results.arrays.items()}

    def support(self, index: int) -> np.ndarray:
        """Which of the analysed rows a support trains on, as a boolean mask."""
        support = self._support_index(index)
        if self._sweep is not None:
            return self._sweep.splits.sides(support).trained.copy()
        return np.unpackbits(
            self._stored("support_masks")[support], count=self["data.rows"]
        ).astype(bool)

    def weights(self, index: int) -> Weights:
        """A support's readouts. They are fitted again, unless `keep_weights` stored them."""
        support = self._support_index(index)
        if self._sweep is not None and "weights" not in self._results.arrays:
            return self._sweep.weights(support)
        table = self._results.tables["supports"]
        return weights_by_concept(
            {concept["name"]: concept["values"] for concept in self["data.concepts"]},
            self._stored("weights")[support].copy(),
            self._stored("biases")[support].copy(),
            table["converged"][table["support"] == support].to_numpy(),
            self["settings.unit_norm"],
        )

    def predict_embedding(self, cell: Mapping[str, object]) -> np.ndarray:
        """The embedding that the factors give a cell, seen or not: a value for each concept."""
        arrays = self._results.arrays
        if "factors" not in arrays:
            raise InputError("This analysis has no factors: `only` left geometry out.")
        stored = self["data.concepts"]
        concepts = [Concept(entry["name"], tuple(entry["values"])) for entry in stored]
        if set(cell) != set(self._results.concepts):
            raise InputError(f"Name one value for each of: {listing(self._results.concepts, 40)}.")
        ends = np.cumsum([len(concept.values) for concept in concepts])[:-1]
        vectors = tuple(np.split(arrays["factors"], ends))
        factors = Factors(arrays["factor_mean"], vectors, np.nan, arrays["factor_ambiguity"])
        codes = [concept.code(str(cell[concept.name])) for concept in concepts]
        (predicted,) = factors.predict(codes)
        if np.isnan(predicted).any():
            raise InputError(f"The observed cells do not determine {dict(cell)}.")
        return predicted

    def figure(self, name: str, *, concepts: Sequence[str] | None = None) -> "Figure":
        """One figure of the report, for all concepts or for some."""
        from compjax.report import figures

        return figures.draw(self._results, name, concepts)

    def figures(self) -> dict[str, "Figure"]:
        """The report's figures, by name."""
        from compjax.report import figures

        return {name: self.figure(name) for name in figures.available(self._results)}

    def save_figures(self, folder: str | os.PathLike[str], *, suffix: str = "pdf") -> list[Path]:
        """Write each figure as PDF, SVG or PNG."""
        return write_figures(self.figures, Path(folder), suffix)

    def report(self) -> str:
        """The contents of report.html."""
        from compjax.datasets.finding import find
        from compjax.report import page

        file, provenance = Path(self["data.source"]), self._results.get("data.provenance")
        return page.report(self._results, partial(find, file, provenance))

    def save(self, folder: str | os.PathLike[str], *, report: bool = True) -> Path:
        """Write a results folder. Earlier results in it are replaced, all or none."""

        def write() -> None:
            pages = {}
            try:
                pages = {"report.html": self.report()} if report else {}
            finally:
                # A figure that fails must not cost the numbers.
                save_results(self._results, Path(folder), pages)

        cluster.on_primary(write)
        return Path(folder)

    def summary(self, width: int = 100, *, verbose: bool = False) -> str:
        """What the command prints: the answer, and with `verbose` the other figures too."""
        return screen.summary(self._results, width, verbose=verbose)

    def __repr__(self) -> str:
        return self.summary()

    def _repr_html_(self) -> str:
        from compjax.report import page

        return page.overview(self._results)

    def _stored_table(self, name: str) -> pd.DataFrame:
        if name not in self._results.tables:
            raise InputError("This analysis has no readouts: `only` left them out.")
        return self._results.tables[name].copy()

    def _support_index(self, index: int) -> int:
        total = self._results.get("readouts.supports") or 0
        if not -total <= operator.index(index) < total:
            raise IndexError(f"There is no support {index}: this analysis has {total:,}.")
        return int(index % total)

    def _stored(self, name: str) -> np.ndarray:
        if name not in self._results.arrays:
            raise InputError(
                "These results were saved without weights and masks. Run the analysis again with "
                "the same settings: ask it directly, or save it with keep_weights."
            )
        return self._results.arrays[name]


def _with_settings_as_keywords(function: _Function) -> _Function:
    """List the fields of `Settings` in place of `**options`, for `help` and for completion."""
    signature = inspect.signature(function)
    *own, _ = signature.parameters.values()
    keywords = [
        Parameter(field.name, Parameter.KEYWORD_ONLY, default=field.default, annotation=field.type)
        for field in fields(Settings)
    ]
    function.__signature__ = signature.replace(parameters=own + keywords)  # type: ignore[attr-defined]
    return function


@_with_settings_as_keywords
def analyze(
    embeddings: Any,
    labels: Any = None,
    *,
    out: str | os.PathLike[str] | None = None,
    accept: SupportPredicate | None = None,
    report: bool = True,
    restart: bool = False,
    progress: bool | None = None,
    tallies: Mapping[str, Tally] | None = None,
    **options: Any,
) -> Analysis:
    """Test readouts on unseen combinations, and measure the geometry that explains the result.

    Args:
        embeddings: A (rows, dim) array of any framework, a table, or the path of a file.
        labels: A DataFrame, a dict of columns, a (rows, concepts) array or the path of a table,
            row for row or with ids. Not needed where `embeddings` holds the labels too.
        out: A folder to save the results in. It is checked before the work starts, and holds
            the checkpoints from which the same call resumes.
        accept: Keeps only those of the rule's supports for which it returns True. It is given the
            support's cells, each a dict from concept to value.
        report: Whether `out` gets report.html too.
        restart: Whether to discard a checkpoint in `out`.
        progress: Whether to show a progress bar. By default, in a terminal or a notebook.
        tallies: Your own tallies, by name. Each one's result is at `analysis["tallies.NAME"]`.
        readout: A name; a `Learner`; or a pure function `fit(key, features, labels, *, sizes,
            row_weights)` that returns a `Readout`, and is given centred and scaled embeddings.

    The other keywords are the fields of `Settings`, and `compjax analyze --help` explains each.

    Raises:
        InputError: For bad input, before anything is fitted.

    >>> cells = np.array([(a, b) for a in range(3) for b in range(3)])
    >>> embeddings = np.hstack([np.eye(3)[cells[:, 0]], np.eye(3)[cells[:, 1]]])
    >>> analysis = analyze(embeddings, {"color": cells[:, 0], "shape": cells[:, 1]}, rule="cross")
    >>> analysis["readouts.supports"], analysis["transfer.accuracy"]
    (9, 1.0)
    """
    settings = Settings.from_options(options)
    folder = None if out is None else Path(out)
    if folder is not None:
        cluster.on_primary(lambda: check_destination(folder))
    elif restart or "checkpoint_every" in settings.given():
        asked = "restart" if restart else "checkpoint_every"
        raise InputError(f"`{asked}` would have no effect: checkpoints need a folder, as `out`.")
    study = Study(embeddings, labels, settings, accept, tallies)
    return carry_out(study, folder, report=report, restart=restart, progress=progress)


def carry_out(
    study: Study, folder: Path | None, *, report: bool, restart: bool, progress: bool | None
) -> Analysis:
    """Run a study, and save its results if there is a folder."""
    if folder is None:
        return Analysis(study.run(None, restart=False, progress=progress), study.readouts)
    if not restart:
        study = going_on_in(folder, study)
    study.prepare()  # Bad input must not leave a folder behind.
    with ExitStack() as held:
        cluster.on_primary(lambda: held.enter_context(claim(folder)))
        analysis = Analysis(study.run(folder, restart=restart, progress=progress), study.readouts)
        analysis.save(folder, report=report)
        if study.checkpoints is not None:
            study.checkpoints.finish()
    return analysis


def write_figures(draw: Callable[[], dict[str, "Figure"]], folder: Path, suffix: str) -> list[Path]:
    from compjax.report import canvas

    canvas.check_format(suffix)
    drawn = {f"{name.replace(' ', '-')}.{suffix}": figure for name, figure in draw().items()}
    replace_files(folder, {name: partial(canvas.save, figure) for name, figure in drawn.items()})
    return [folder / name for name in drawn]


def load(folder: str | os.PathLike[str]) -> Analysis:
    """Open a results folder that this or an earlier version of compjax wrote."""
    return Analysis(load_results(Path(folder)))
