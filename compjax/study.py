"""One analysis from input to results: everything is checked first, and then the sections run."""

import logging
import platform
from collections.abc import Mapping
from functools import cached_property
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np

from compjax.compiling import as_one_run
from compjax.concepts.rules import parse_rule
from compjax.concepts.splitting import SupportPredicate
from compjax.identity import Identity, bearing_on_figures
from compjax.inputs.copies import LayersCopies
from compjax.inputs.dataset import Dataset, read_dataset
from compjax.limits import release_freed_memory
from compjax.messages import InputError, check_known
from compjax.options import as_flags
from compjax.report import terminal
from compjax.results import FORMAT_VERSION, UNDEFINED, Results
from compjax.results.folder import load_summary
from compjax.results.store import plain
from compjax.sections import data
from compjax.sections.catalogue import COMMON_OPTIONS, NAMED_SECTIONS, refusals, sections_for
from compjax.sections.inputs import Inputs
from compjax.sections.near_rows import record_far_rows
from compjax.sections.readouts.section import ReadoutSweep
from compjax.sections.section import Running, Section
from compjax.settings import SCOPES, Settings
from compjax.sweep import Setup, Tally, cluster
from compjax.sweep.checkpoint import Checkpoints
from compjax.threads import one_blas_thread
from compjax.version import __version__

_log = logging.getLogger("compjax")

Measured = dict[str, Results]
"""Sections that studies measured, by all that they depend on."""


class Study:
    """An analysis that is known to be possible."""

    def __init__(
        self,
        embeddings: Any,
        labels: Any,
        settings: Settings,
        accept: SupportPredicate | None = None,
        tallies: Mapping[str, Tally] | None = None,
        measured: Measured | None = None,
        *,
        refuse_unused: bool = True,
        layers_copies: LayersCopies | None = None,
    ) -> None:
        """Read the input, and refuse what cannot be run. Nothing is fitted yet.

        `embeddings` may be a `Dataset` that was read already. Studies that are given one dict as
        `measured` share the sections that are the same in them.
        """
        # A mistyped name should not wait for a large file.
        check_known("section", *(settings.only or ()), among=NAMED_SECTIONS)
        if isinstance(settings.rule, str):
            parse_rule(settings.rule)
        self.settings = settings
        if isinstance(embeddings, Dataset):
            self.dataset = embeddings
        else:
            self.dataset = read_dataset(embeddings, labels, settings, layers_copies)
        self._inputs = Inputs(self.dataset, settings, accept, tallies or {})
        self._measured = {} if measured is None else measured
        self._sections = sections_for(self._inputs)
        self._is_prepared = False
        self.checkpoints: Checkpoints | None = None
        self.earlier_defaults: dict[str, Any] = {}
        """Those of the stored work that it goes on with."""
        self.kept_defaults: dict[str, Any] = {}
        """Those of them that stand in for today's, since the user gave no value."""
        self._keeping: dict[str, Study] = {}

        self._read = COMMON_OPTIONS.union(*(part.reads() for part in self._sections.values()))
        self.unused = refusals(settings, self._read) | self.dataset.unused
        """For each option that was given and that no part of the run reads, the refusal."""
        if self.unused and refuse_unused:
            raise InputError(" ".join(self.unused.values()))
        if self.readouts is None and (tallies or accept):
            asked = "`tallies`" if tallies else "`accept`"
            raise InputError(f"{asked} needs concepts, and the readouts section in --only.")

    def keeping(self, earlier_defaults: Mapping[str, Any]) -> "Study":
        """The same study, with these values for the options that the user left at default."""
        if not earlier_defaults:
            return self
        key = repr(sorted(earlier_defaults.items()))
        if key not in self._keeping:
            self._keeping[key] = self._with_defaults(earlier_defaults)
        return self._keeping[key]

    def _with_defaults(self, earlier_defaults: Mapping[str, Any]) -> "Study":
        read = {name: value for name, value in earlier_defaults.items() if name in self._read}
        settings = self.settings.with_defaults(read)
        accept, tallies = self._inputs.accept, self._inputs.tallies
        study = Study(
            self.dataset, None, settings, accept, tallies, self._measured, refuse_unused=False
        )
        asked, used = self.settings.to_dict(), settings.to_dict()
        changed = [name for name in read if used[name] != asked[name]]
        study.kept_defaults = {name: used[name] for name in changed if name in study._read}
        study.earlier_defaults = dict(earlier_defaults)
        return study

    @property
    def readouts(self) -> ReadoutSweep | None:
        """The sweep over the rule's supports, if it is among the sections."""
        section = self._sections.get("readouts")
        return section if isinstance(section, ReadoutSweep) else None

    @property
    def setup(self) -> Setup | None:
        return self.readouts.setup if self.readouts else None

    @cached_property
    def identity(self) -> Identity:
        readouts, own_learner = self.readouts, self.settings.own_learner
        values = self.settings.to_dict()
        return Identity(
            embeddings=self.dataset.checksum(),
            labels=self.dataset.fingerprint(),
            supports=readouts.splits.fingerprint() if readouts else None,
            sections=frozenset(self._named_sections()),
            options=bearing_on_figures(values, self._read, has_sweep=readouts is not None),
            own_code=readouts.setup.own_code if readouts else "",
            own_learner="" if own_learner is None else repr(own_learner),
            sweep_options=COMMON_OPTIONS | readouts.reads() if readouts else frozenset(),
        )

    @cached_property
    def _description(self) -> dict[str, Any]:
        return data.describe(self._inputs)

    @one_blas_thread()
    def prepare(self) -> None:
        """Say what was read, and make the last check: embeddings that do not vary are refused.

        That check takes time, so the user hears first.
        """
        if self._is_prepared:
            return
        _log.info("%s", terminal.understood(plain(self._description)))
        if self.kept_defaults:
            _log.warning(
                "This run goes on with the work of an earlier compjax, and keeps its defaults: %s. "
                "For today's, choose another folder, or give analyze --restart.",
                as_flags(self.kept_defaults),
            )
        if self.readouts:
            splits = self.readouts.splits
            is_chosen = not self.settings.given() & {"rule", "supports_from", "split"}
            how = " (chosen by auto)" if is_chosen else ""
            _log.info("Rule: %s%s. Supports: %s.", splits.rule, how, f"{splits.total:,}")
        _ = self._inputs.features
        self._is_prepared = True

    @as_one_run()
    @one_blas_thread()
    def run(self, folder: Path | None, *, restart: bool, progress: bool | None) -> Results:
        """`folder` holds the checkpoints, and must be claimed already."""
        self.prepare()
        results = self._opening()
        self._check_that_hosts_agree()
        if self.readouts and folder:
            self.checkpoints = Checkpoints(
                folder,
                self.identity.of_totals(),
                self.readouts.splits,
                self.settings.checkpoint_every,
                restart=restart,
                earlier_defaults=self.earlier_defaults,
            )
        running = Running(progress if cluster.is_primary() else False, self.checkpoints)
        warnings = results.summary["warnings"]
        _log_warnings(warnings)
        logged = len(warnings)
        for name, section in self._sections.items():
            release_freed_memory()
            results.merge(self._measure(name, section, running))
        _log_warnings(warnings[logged:])
        if folder and not restart:
            _warn_of_another_method(load_summary(folder), results)
        # Last, for whoever reads the file.
        results.summary["warnings"] = results.summary.pop("warnings")
        return results

    def _named_sections(self) -> list[str]:
        """Those that `--only` has a name for, in the user's order."""
        running = [name for name in self._sections if name in NAMED_SECTIONS]
        running.sort(key=lambda name: name != "composition")  # It has the headline.
        return list(self.settings.only or running)

    def _opening(self) -> Results:
        """What the results hold before any section has run."""
        inputs, identity = self._inputs, self.identity
        results = Results({"format_version": FORMAT_VERSION, "warnings": []})
        checksums = {"fingerprint": identity.labels, "checksum": identity.embeddings}
        results.put("data", self._description | checksums)
        results.put("settings", self._used_settings())
        results.arrays |= data.row_arrays(inputs)
        results.note(*self.dataset.notices, *data.design_notices(inputs))
        if self.readouts:
            results.note(*self.readouts.notices())
        results.note(*data.column_notices(inputs.features))
        if "far_rows" in self._read:
            record_far_rows(results, inputs)
        return results

    def _used_settings(self) -> dict[str, Any]:
        """The options as they were used. One that no part of the run read has no value."""
        inputs, settings = self._inputs, self.settings
        learner = inputs.penalised(settings.learner())
        has_one_l2 = "l2" in self._read and not settings.tunes_l2
        unread = [name for name in SCOPES if name not in self._read or name in self.unused]
        readout_options = {
            name: value
            for name, value in learner.options.items()
            if value is None or np.isscalar(value)
        }
        if settings.tunes_l2 and "l2" in readout_options:
            readout_options["l2"] = settings.l2
        return {
            **settings.to_dict(),
            **dict.fromkeys(unread),
            "readout": settings.readout_name,
            "readout_options": readout_options,
            "used_l2": inputs.l2 if has_one_l2 else None,
            "used_weight": inputs.weight_of(learner) if "weight" in self._read else None,
            "only": self._named_sections(),
            "unread": unread,
            "earlier_defaults": self.earlier_defaults,
            "versions": _versions(),
            "devices": ["cpu: host"],
        }

    def _check_that_hosts_agree(self) -> None:
        identity = self.identity
        ours = repr(
            (identity.of_totals(), identity.supports, identity.options, list(self._sections))
        )
        everyone = cluster.gather({"identity": np.array(ours)})
        if any(str(state["identity"]) != ours for state in everyone):
            raise InputError(cluster.UNLIKE)

    def _measure(self, name: str, section: Section, running: Running) -> Results:
        """A section's results, taken from another study where that measured the same."""
        if "readouts" in (name, *section.follows):
            return section.measure(running)  # Those on the rule's supports are a study's own.
        identity = self.identity
        read = COMMON_OPTIONS | section.reads()
        options = bearing_on_figures(self.settings.to_dict(), read, has_sweep=False)
        same = repr((name, identity.embeddings, identity.labels, identity.own_learner, options))
        if same not in self._measured:
            self._measured[same] = section.measure(running)
        return self._measured[same]


def _warn_of_another_method(stored: Results | None, results: Results) -> None:
    """Say so if the figures of composition that these results replace meant something else."""
    before = stored.get("composition.method") if stored else None
    now = results.get("composition.method")
    if before and now and before != now:
        _log.warning(
            "Composition was measured again by today's method, so its figures differ from those "
            "that an earlier compjax stored in this folder."
        )


def _log_warnings(warnings: list[dict[str, str]]) -> None:
    for warning in warnings:
        if warning["code"] != UNDEFINED:
            _log.warning("%s", terminal.printable(warning["message"]))


def _versions() -> dict[str, str]:
    versions = {name: metadata.version(name) for name in ("jax", "jaxlib", "numpy")}
    return {"compjax": __version__, "python": platform.python_version(), **versions}
