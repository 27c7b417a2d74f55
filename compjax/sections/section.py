"""What every section is: it says when it applies and what it reads, and then it measures."""

from abc import ABC, abstractmethod
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Any, ClassVar

from compjax.progress import Advance, progress_bar
from compjax.results import Results
from compjax.sections.inputs import Inputs
from compjax.sweep.checkpoint import Checkpoints


@dataclass(frozen=True)
class Running:
    """How a section shows its progress, secures it and saves work. No figure depends on this."""

    shows_progress: bool | None
    checkpoints: Checkpoints | None
    shared: dict[str, Any] = field(default_factory=dict)
    """What earlier sections have computed, and a later one would otherwise compute again."""

    def progress(self, total: int, title: str) -> AbstractContextManager[Advance]:
        return progress_bar(total, shown=self.shows_progress, title=title)


class Section(ABC):
    """One part of an analysis. No section depends on another's results.

    Making one is quick, and raises `InputError` for whatever would make `measure` fail.
    """

    options: ClassVar[frozenset[str]] = frozenset()
    """The options of its own. An option that no section lists is read by all of them."""
    follows: ClassVar[tuple[str, ...]] = ()
    """The sections that it runs along with, if `--only` has no name for it."""

    def __init__(self, inputs: Inputs) -> None:
        self.inputs = inputs

    @staticmethod
    def obstacle(inputs: Inputs) -> str | None:
        """Why it does not apply to this input, to follow "The section NAME"."""
        return None

    def reads(self) -> frozenset[str]:
        """The options that it reads of those that some section lists, its learners' included."""
        return self.options

    @abstractmethod
    def measure(self, running: Running) -> Results:
        """Compute its part of the results."""


def too_few_concepts(inputs: Inputs, fewest: int) -> str | None:
    """The obstacle of a section that needs so many concepts."""
    count = len(inputs.dataset.grid.sizes)
    if count >= fewest:
        return None
    return (
        f"needs concepts ({fewest} or more), and {inputs.dataset.source} has "
        f"{count or 'only continuous labels'}. Leave out --only, or name concepts with --concepts."
    )
