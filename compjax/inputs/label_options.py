"""What a user can say about label columns and their rows."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Self

from compjax.settings import Settings

NO_GROUP = "none"
"""As `--group`: no column is the group, unless one has this name."""


@dataclass(frozen=True, kw_only=True)
class LabelOptions:
    """The options of these names in `Settings`. An empty list of columns means none at all."""

    concepts: Sequence[str] | None = None
    target: Sequence[str] | None = None
    continuous: Sequence[str] | None = None
    group: str | None = None
    domain: str | None = None
    split: str | None = None
    missing: Sequence[str] | None = None
    where: Sequence[str] = ()
    drop_missing: bool = False
    max_rows: int | None = None
    min_cell_rows: int = 1
    seed: int = 0

    @property
    def keeps_markers(self) -> bool:
        """Whether an empty entry in `--missing` says that all other labels are values."""
        return "" in (self.missing or ())

    @classmethod
    def of(cls, settings: Settings) -> Self:
        return cls(**{option.name: getattr(settings, option.name) for option in fields(cls)})
