"""When two runs are the same run. Checkpoints, stored jobs, hosts and comparisons all ask here."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any, Self

from compjax.options import Scope
from compjax.results import Results
from compjax.settings import SCOPES, Settings, left_open


@dataclass(frozen=True)
class Identity:
    """All that the figures of a run depend on."""

    embeddings: str
    """Their checksum."""
    labels: str
    """The fingerprint of the rows and their labels."""
    supports: str | None
    """The fingerprint of the rule's supports, if the readouts section runs."""
    sections: frozenset[str]
    options: Mapping[str, Any]
    """The values of those that the run reads, and that bear on a figure."""
    own_code: str = ""
    """A hash of what the user's own readout and tallies compute."""
    own_learner: str = ""
    """The user's own learner with its fields, as text."""
    sweep_options: frozenset[str] = field(default_factory=frozenset)
    """Those of `options` that the sweep over the rule's supports reads."""

    @classmethod
    def of(cls, results: Results) -> Self:
        """The run that gave these results."""
        # An option that was added since counts as left at its default.
        settings = Settings().to_dict() | results.get("settings")
        for name, meaning in settings.get("earlier_defaults", {}).items():
            if settings[name] == left_open(name, meaning):
                settings[name] = meaning
        read = SCOPES.keys() - set(settings.get("unread", ()))
        return cls(
            embeddings=results.get("data.checksum"),
            labels=results.get("data.fingerprint"),
            supports=results.get("readouts.fingerprint"),
            sections=frozenset(settings["only"]),
            options=bearing_on_figures(settings, read, has_sweep="readouts" in settings["only"]),
        )

    def differences(self, other: "Identity") -> list[str]:
        """The names of all that differs. An option counts only if both runs read it."""
        parts = ("embeddings", "labels", "supports", "sections", "own_code", "own_learner")
        found = [part for part in parts if getattr(self, part) != getattr(other, part)]
        for name, value in self.options.items():
            if name in other.options and other.options[name] != value:
                found.append(name)
        return found

    def is_finished_in(self, results: Results) -> bool:
        """Whether these results are this run's.

        Those of a user's own code never are, since it can change under the same name.
        """
        stored = Identity.of(results)
        never_read = self.options.keys() - stored.options.keys()
        differences = never_read.union(self.differences(stored))
        # A section that did not exist when they were stored is not missed.
        not_offered = set(results.get("settings.sections_not_offered") or ())
        if stored.sections == self.sections - not_offered:
            differences.discard("sections")
        return not differences

    def goes_on_from(self, stored: "Identity") -> bool:
        """Whether this run fits what that one did, if perhaps with other supports or sections."""
        if self.supports is not None and stored.supports is None:
            return False  # No support was fitted there, so the sweep begins today.
        fitted_by = self.sweep_options or self.options.keys()
        binding = {name for name in fitted_by if SCOPES[name] is Scope.TOTALS}
        return (binding | {"embeddings", "labels"}).isdisjoint(self.differences(stored))

    def of_totals(self) -> dict[str, Any]:
        """What a checkpoint's totals depend on, apart from the supports themselves."""
        options = {
            name: value
            for name, value in self.options.items()
            if name in self.sweep_options and SCOPES[name] is Scope.TOTALS
        }
        return options | {
            "embeddings": self.embeddings,
            "labels": self.labels,
            "own_code": self.own_code,
            "learner": self.own_learner,
        }


def bearing_on_figures(
    settings: Mapping[str, Any], read: Collection[str], *, has_sweep: bool
) -> dict[str, Any]:
    """Of the options that are read, those whose values tell two runs apart.

    A sweep's supports are told apart by their fingerprint. Without one, their number counts.
    """
    bearing = [name for name, scope in SCOPES.items() if scope in (Scope.TOTALS, Scope.FIGURES)]
    if not has_sweep:
        bearing.append("supports")
    return {name: settings[name] for name in bearing if name in read}
