"""What one checkpoint holds."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from compjax.sweep.totals import State

FORMAT_VERSION = 3


class About(NamedTuple):
    """What a checkpoint's totals are the totals of."""

    identity: dict[str, Any]
    """All that they depend on, apart from the supports."""
    supports: str
    """The fingerprint of the supports that are done."""
    done: int
    wanted: int
    """How many supports the run that wrote it was asked for."""
    earlier_defaults: dict[str, Any]
    """What the options' defaults stood for when the work began, where that has changed."""


class Checkpoint(NamedTuple):
    about: About
    totals: State
    finished: bool = False
    """Whether its run went on to store its results, so that nothing is lost with it."""
    has_unchecked_code: bool = False
    """Whether it is of the user's own code, with no hash of it that today's can be set against."""


def differing_keys(first: Mapping[str, Any], second: Mapping[str, Any]) -> list[str]:
    """Where two identities differ. An option that only one of them reads is no difference."""
    return [key for key in first if key in second and first[key] != second[key]]
