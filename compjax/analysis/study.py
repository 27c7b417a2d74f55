"""One analysis from input to results: everything is checked first, and then the sections run."""

import hashlib
import logging
import platform
from contextlib import ExitStack
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np

from compjax.analysis import data, geometry, intervals, linearity, zero_shot
from compjax.analysis.sweep import Sweep
from compjax.concepts.design import Design
from compjax.concepts.rules import parse_rule
from compjax.concepts.supports import SupportPredicate
from compjax.io.dataset import read_dataset
from compjax.io.results_folder import claim
from compjax.io.scenes import units_of
from compjax.messages import InputError
from compjax.metrics.halves import random_test_half
from compjax.readouts.blocks import row_blocks
from compjax.readouts.features import prepare_features
from compjax.report import terminal
from compjax.results import FORMAT_VERSION, UNDEFINED, Results
from compjax.seeds import Stream, generator
from compjax.settings import RUN_ONLY, SECTIONS, Settings
from compjax.sweep import cluster
from compjax.version import __version__

_log = logging.getLogger("compjax")


class Study:
    def __init__(
        self, embeddings: Any, labels: Any, settings: Settings, accept: SupportPredicate | None
    ) -> None:
        """Read the input, and refuse what cannot be run. Nothing is fitted yet."""
        if isinstance(settings.rule, str):
            parse_rule(settings.rule)
        self.settings = settings
        self.dataset = dataset = read_dataset(embeddings, labels, settings)
        grid = dataset.grid
        self._design = Design(grid.cells, grid.sizes) if grid.sizes else None
        self.sections = settings.only or (SECTIONS if grid.sizes else ("linearity",))
        if not grid.sizes and self.sections != ("linearity",):
            raise InputError(
                f"Readouts and geometry need concepts, and {dataset.source} has only continuous "
                "factors. Leave out --only, or name concepts with --concepts."
            )
        lone_geometry = "geometry" in self.sections and "readouts" not in self.sections
        if lone_geometry and settings.recipe == "paper":
            raise InputError("With --recipe paper, geometry needs readouts: add them to --only.")
        self.sweep = None
        if self._design and "readouts" in self.sections:
            self.sweep = Sweep(dataset, self._design, settings, accept)
        self._encoded = (
            linearity.encode(dataset, settings) if "linearity" in self.sections else None
        )
        self.description = data.describe(dataset, self._design, _checksum(dataset.embeddings))

    def identity(self) -> dict[str, Any]:
        """All that a sweep's totals depend on, beside the supports themselves."""
        options = {k: v for k, v in self.settings.to_dict().items() if k not in RUN_ONLY}
        described = self.description
        return {"embeddings": described["checksum"], "labels": described["fingerprint"], **options}

    def gave(self, results: Results) -> bool:
        """Whether these are the results that running would give."""
        expected = {
            "data.checksum": self.description["checksum"],
            "data.fingerprint": self.description["fingerprint"],
            "readouts.fingerprint": self.sweep and self.sweep.fingerprint(),
            "settings.only": list(self.sections),
        }
        for name, value in self.settings.to_dict().items():
            if name not in RUN_ONLY or name in ("controls", "encoding"):
                expected[f"settings.{name}"] = value
        return all(results.get(key) == value for key, value in expected.items())

    def prepare(self) -> None:
        """Say what was understood, and make the last checks of the input."""
        settings, dataset = self.settings, self.dataset
        self.results = results = Results({"format_version": FORMAT_VERSION, "warnings": []})
        results.put("data", self.description)
        recorded = {"only": self.sections, "versions": _versions(), "devices": ["cpu: host"]}
        results.put("settings", settings.to_dict() | recorded)
        _log.info("%s", terminal.understood(results.get("data")))
        if self.sweep:
            supports = self.sweep.supports
            chosen = settings.rule == "auto" and settings.supports_from is None
            how = " (chosen by auto)" if chosen else ""
            _log.info("Rule: %s%s. Supports: %s.", supports.rule, how, f"{supports.total:,}")
        self._features = prepare_features(
            dataset.embeddings,
            unit_norm=settings.unit_norm,
            standardize=settings.standardize,
            dtype=settings.precision,
        )
        results.note(*dataset.notices, *data.design_notices(dataset, self._design))
        results.note(*data.column_notices(self._features))
        results.note(*(self.sweep.supports.notices if self.sweep else ()))
        if len({str(state["identity"]) for state in cluster.gather(self._for_hosts())}) > 1:
            raise InputError("The processes of this run were given different inputs or settings.")

    def occupy(self, folder: Path, held: ExitStack, *, restart: bool) -> None:
        """Hold the folder until `held` closes, and go on from its checkpoint."""
        cluster.on_primary(lambda: held.enter_context(claim(folder)))
        if self.sweep:
            self.sweep.resume(folder, self.identity(), restart=restart)

    def run(self, progress: bool | None) -> Results:
        settings, dataset, features = self.settings, self.dataset, self._features
        results, seed = self.results, settings.seed
        told = _log_warnings(results, 0)
        units = units_of(dataset.row_ids, dataset.groups)
        test = random_test_half(units, seed)
        shuffle = generator(seed, Stream.SHUFFLE).permutation(len(units))
        results.arrays |= {
            "row_ids": dataset.row_ids,
            "labels": dataset.grid.labels,
            "row_units": units,
            "test_mask": test,
        }
        shown = progress if cluster.is_primary() else False
        if self.sweep:
            total = self.sweep.supports.total + settings.controls
            with terminal.progress_bar(total, shown=shown) as advance:
                self.sweep.run(features, results, advance)
            if dataset.texts:
                zero_shot.record(results, dataset, features, shuffle, settings)
        common: dict[str, Any] = {"test": test, "shuffle": shuffle, "settings": settings}
        if "geometry" in self.sections:
            _log.info("Measuring geometry.")
            adam = self.sweep if settings.recipe == "paper" else None
            geometry.record(results, dataset.grid, features, sweep=adam, **common)
        if self._encoded:
            _log.info("Measuring linearity.")
            linearity.record(results, dataset, features, self._encoded, units=units, **common)
        intervals.record(results, units, seed)
        _log_warnings(results, told)
        # Last, for whoever reads the file.
        results.summary["warnings"] = results.summary.pop("warnings")
        return results

    def _for_hosts(self) -> cluster.State:
        supports = self.sweep.fingerprint() if self.sweep else ""
        return {"identity": np.array(repr((self.identity(), supports, self.settings.controls)))}


def _checksum(embeddings: np.ndarray) -> str:
    digest = hashlib.sha256(repr((embeddings.shape, embeddings.dtype.str)).encode())
    for part in row_blocks(np.arange(len(embeddings)), embeddings):
        digest.update(embeddings[part].tobytes())
    return digest.hexdigest()


def _log_warnings(results: Results, start: int) -> int:
    warnings = results.summary["warnings"]
    for warning in warnings[start:]:
        if warning["code"] != UNDEFINED:
            _log.warning("%s", terminal.printable(warning["message"]))
    return len(warnings)


def _versions() -> dict[str, str]:
    versions = {name: metadata.version(name) for name in ("jax", "jaxlib", "numpy")}
    return {"compjax": __version__, "python": platform.python_version(), **versions}
