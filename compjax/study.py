"""One analysis from input to results: everything is checked first, and then the sections run."""

import logging
import platform
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np

from compjax.concepts.design import Design
from compjax.concepts.rules import parse_rule
from compjax.concepts.supports import SupportPredicate
from compjax.inputs.dataset import read_dataset
from compjax.messages import InputError
from compjax.packing import checksum
from compjax.readouts import Learner
from compjax.report import terminal
from compjax.results import FORMAT_VERSION, UNDEFINED, Results
from compjax.sections import (
    across,
    composition,
    data,
    geometry,
    linearity,
    null,
    pairs,
    readouts,
    zero_shot,
)
from compjax.sections.inputs import Inputs
from compjax.settings import RUN_ONLY, SECTIONS, TRAINING, Settings, completed
from compjax.sweep import Tally, cluster
from compjax.sweep.checkpoint import Checkpoints
from compjax.version import __version__

_log = logging.getLogger("compjax")

# The settings that a section does not read. Any other, and so any new one, keeps two studies apart.
_OF_SUPPORTS = {"rule", "deals", "permutations", "keep_weights"}
_OF_READOUTS = {"readout", "recipe", "shrinkage", "weight", "pairs", *TRAINING}
_UNREAD = {
    "composition": _OF_SUPPORTS | {"alpha"},
    "geometry": _OF_SUPPORTS | _OF_READOUTS | {"alpha"},
    "linearity": _OF_SUPPORTS | _OF_READOUTS | {"l2", "tolerance", "max_steps"},
}
# Sections that studies measured, by all that they depend on.
Measured = dict[str, Results]


class Study:
    def __init__(
        self,
        embeddings: Any,
        labels: Any,
        settings: Settings,
        accept: SupportPredicate | None = None,
        tallies: Mapping[str, Tally] | None = None,
        measured: Measured | None = None,
    ) -> None:
        """Read the input, and refuse what cannot be run. Nothing is fitted yet."""
        if isinstance(settings.rule, str):
            parse_rule(settings.rule)
        self.settings, self.dataset = settings, read_dataset(embeddings, labels, settings)
        dataset, grid = self.dataset, self.dataset.grid
        self._inputs = Inputs(dataset, settings)
        self._measured = {} if measured is None else measured
        self._design = Design(grid.cells, grid.sizes) if grid.sizes else None
        possible = [name for name, concepts in SECTIONS.items() if len(grid.sizes) >= concepts]
        if not dataset.domain and "across" in possible:
            if "across" in (settings.only or ()):
                raise InputError("The section across needs --domain, with two values or more.")
            possible.remove("across")
        self.sections = list(settings.only or possible)
        for name in self.sections:
            if name not in possible:
                raise InputError(
                    f"The section {name} needs concepts ({SECTIONS[name]} or more), and "
                    f"{dataset.source} has {len(grid.sizes) or 'only continuous factors'}. Leave "
                    "out --only, or name concepts with --concepts."
                )
        self.sweep = None
        if self._design and "readouts" in self.sections:
            self.sweep = readouts.check(self._inputs, self._design, accept, tallies or {})
        elif tallies or settings.permutations or settings.split:
            asked = "Tallies" if tallies else "--split" if settings.split else "--permutations"
            raise InputError(f"{asked}: this needs concepts, and the readouts section in --only.")
        elif "geometry" in self.sections and settings.follows_paper:
            raise InputError("With --recipe paper, geometry needs readouts: add them to --only.")
        self._encoded = (
            linearity.encode(dataset, settings) if "linearity" in self.sections else None
        )
        self.description = data.describe(dataset, self._design, checksum(dataset.embeddings))

    def gave(self, results: Results) -> bool:
        """Whether these results are of this input and these settings.

        A section that their version did not run by default is not missed.
        """
        stored, asked = completed(results.get("settings")), self.settings.to_dict()
        older = not self.settings.only and "pairs" not in results.get("settings")
        excused = {"composition", "across"} if older else set()
        return (
            # A user's own code can change under the same name.
            isinstance(self.settings.readout, str | None)
            and all(
                results.get("data")[key] == self.description[key]
                for key in ("checksum", "fingerprint")
            )
            and results.get("readouts.fingerprint")
            == (self.sweep and self.sweep.schedule.fingerprint())
            and set(stored["only"]) == set(self.sections) - excused
            and all(
                stored[k] == asked[k] for k in asked.keys() - RUN_ONLY | {"controls", "encoding"}
            )
        )

    def prepare(self) -> None:
        """The last check, which is slow: embeddings that do not vary are refused."""
        _ = self._inputs.features

    def run(self, folder: Path | None, *, restart: bool, progress: bool | None) -> Results:
        """`folder` holds the checkpoints, and must be claimed already."""
        results, settings, sweep = self._opening(), self.settings, self.sweep
        # These leave the sweep's totals as they are.
        beside = {"pairs": settings.pairs, "permutations": settings.permutations}
        identity = {k: v for k, v in settings.to_dict().items() if k not in RUN_ONLY | {*beside}}
        identity |= {
            "embeddings": self.description["checksum"],
            "own_code": sweep and sweep.version,
            "learner": repr(settings.readout) if isinstance(settings.readout, Learner) else "",
        }
        identity["labels"] = self.description["fingerprint"]
        own = repr((identity, sweep and sweep.schedule.fingerprint(), settings.controls, beside))
        if len({str(state["own"]) for state in cluster.gather({"own": np.array(own)})}) > 1:
            raise InputError(cluster.UNLIKE)
        checkpoints = None
        if sweep and folder:
            every = settings.checkpoint_every
            checkpoints = Checkpoints(folder, identity, sweep.schedule, every, restart=restart)
        told = _log_warnings(results, 0)
        for section in self._sections(checkpoints, progress if cluster.is_primary() else False):
            results.merge(section)
        _log_warnings(results, told)
        # Last, for whoever reads the file.
        results.summary["warnings"] = results.summary.pop("warnings")
        return results

    def _opening(self) -> Results:
        """Say what was understood, and make the last checks of the input."""
        settings, dataset, inputs = self.settings, self.dataset, self._inputs
        results = Results({"format_version": FORMAT_VERSION, "warnings": []})
        results.put("data", self.description)
        recorded = {"only": self.sections, "versions": _versions(), "devices": ["cpu: host"]}
        results.put("settings", settings.to_dict() | recorded)
        _log.info("%s", terminal.understood(results.get("data")))
        results.note(*dataset.notices, *data.design_notices(dataset, self._design))
        if self.sweep:
            supports = self.sweep.splits.supports
            chosen = settings.rule == "auto" and settings.supports_from is settings.split is None
            how = " (chosen by auto)" if chosen else ""
            _log.info("Rule: %s%s. Supports: %s.", supports.rule, how, f"{supports.total:,}")
            results.note(*supports.notices, *self.sweep.splits.notices())
        results.note(*data.column_notices(inputs.features))
        results.arrays |= {
            "row_ids": dataset.row_ids,
            "row_positions": dataset.rows,
            "labels": dataset.targets.labels,
            "row_units": inputs.units,
            "test_mask": inputs.test,
        }
        if dataset.grid is not dataset.targets:
            results.arrays["other_labels"] = inputs.other_labels
        return results

    def _sections(self, checkpoints: Checkpoints | None, shown: bool | None) -> Iterator[Results]:
        inputs, sweep = self._inputs, self.sweep
        if sweep:
            total = sweep.schedule.total + sweep.controls
            with terminal.progress_bar(total, shown=shown) as advance:
                yield readouts.measure(sweep, checkpoints, advance)
            if self.dataset.texts:
                yield zero_shot.measure(inputs)
            if shuffles := self.settings.permutations:
                total = (1 + shuffles) * null.supports_each(sweep)
                with terminal.progress_bar(
                    total, shown=shown, title="Shuffled supports"
                ) as advance:
                    yield null.measure(inputs, sweep, advance)
        if "across" in self.sections:
            total = len(self.description["domains"]) * across.SUPPORTS_EACH
            with terminal.progress_bar(total, shown=shown, title="Supports in domains") as advance:
                yield across.measure(inputs, advance)
        if "composition" in self.sections:
            yield self._once("composition", partial(self._composition, shown))
        if "geometry" in self.sections and self.settings.follows_paper:
            # The paper's projected R² rests on a readout of this study's own first support.
            yield self._geometry(sweep)
        elif "geometry" in self.sections:
            yield self._once("geometry", partial(self._geometry, None))
        if self._encoded:
            yield self._once("linearity", partial(self._linearity, self._encoded))

    def _composition(self, shown: bool | None) -> Results:
        choice = pairs.choose(self._inputs)
        total = len(choice.tested)
        with terminal.progress_bar(total, shown=shown, title="Pairs of concepts") as advance:
            return composition.measure(self._inputs, choice, advance)

    def _geometry(self, sweep: readouts.ReadoutSweep | None) -> Results:
        _log.info("Measuring geometry.")
        return geometry.measure(self._inputs, sweep)

    def _linearity(self, encoded: linearity.Encoded) -> Results:
        _log.info("Measuring linearity.")
        return linearity.measure(self._inputs, encoded)

    def _once(self, section: str, measure: Callable[[], Results]) -> Results:
        """A section, taken from another study where that has the same input and settings for it."""
        read = {k: v for k, v in self.settings.to_dict().items() if k not in _UNREAD[section]}
        identity = repr((section, self.description, read))
        if identity not in self._measured:
            self._measured[identity] = measure()
        return self._measured[identity]


def _log_warnings(results: Results, start: int) -> int:
    warnings = results.summary["warnings"]
    for warning in warnings[start:]:
        if warning["code"] != UNDEFINED:
            _log.warning("%s", terminal.printable(warning["message"]))
    return len(warnings)


def _versions() -> dict[str, str]:
    versions = {name: metadata.version(name) for name in ("jax", "jaxlib", "numpy")}
    return {"compjax": __version__, "python": platform.python_version(), **versions}
