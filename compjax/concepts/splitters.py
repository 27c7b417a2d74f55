"""Splitters in the manner of scikit-learn, as supports. Nothing here imports that library."""

import hashlib
import inspect
from collections.abc import Iterable
from typing import Any

import numpy as np

from compjax.concepts.grid import Grid
from compjax.concepts.splits import Kind, Sides, Splits, stacked
from compjax.messages import InputError, Notice
from compjax.options import Splitter

_DIGEST_LENGTH = 8


def description(splitter: Splitter) -> str:
    """A splitter with the arguments that are not its defaults, on one line.

    Long arguments are hashed. scikit-learn's `repr` cuts them, so two splitters can look alike.
    """
    # Repeated splitters keep some of their arguments in `cvargs`.
    held = getattr(splitter, "cvargs", {})
    arguments = []
    for name, parameter in inspect.signature(type(splitter)).parameters.items():
        value = getattr(splitter, name, held.get(name, parameter.default))
        if value is not parameter.default and _spelt(value) != _spelt(parameter.default):
            arguments.append(f"{name}={_spelt(value)}")
    return f"{type(splitter).__name__}({', '.join(arguments)})"


def _spelt(value: object) -> str:
    if isinstance(value, np.generic):
        value = value.item()
    if value is None or isinstance(value, int | float | str):
        return repr(value)
    if isinstance(value, np.random.RandomState):
        value = value.get_state()
    digest = hashlib.sha256(repr(_in_full(value)).encode()).hexdigest()
    return f"<{digest[:_DIGEST_LENGTH]}>"


def _in_full(value: object) -> object:
    """Arrays and tables as lists, of which `repr` leaves nothing out."""
    if isinstance(value, list | tuple):
        return [_in_full(part) for part in value]
    return np.asarray(value).tolist() if hasattr(value, "__array__") else value


def sides_of_positions(positions: tuple[Any, Any], rows: int) -> Sides:
    """The masks of one split, which a splitter gives as the positions of its two sets of rows."""
    trained, scored = (_mask(np.asarray(part), rows) for part in positions)
    if np.any(trained & scored):
        raise InputError("a split tests on some of its training rows")
    return Sides(trained, scored)


def _mask(positions: np.ndarray, rows: int) -> np.ndarray:
    if positions.size == 0:
        raise InputError("a split has no training rows or no test rows")
    chosen = np.arange(rows)[positions]
    mask = np.zeros(rows, bool)
    mask[chosen] = True
    if mask.sum() < len(chosen):
        raise InputError("a split names a row twice")
    return mask


def of_sides(all_sides: Iterable[Sides], rule: str, grid: Grid, units: np.ndarray) -> Splits:
    """Keep a splitter's splits as supports. No row of a trained unit is scored."""
    rows = len(units)
    packed: list[np.ndarray] = []
    leaked = tested = 0
    shares_cells = False
    times_tested = np.zeros(rows, int)
    folds = None
    for trained, scored in all_sides:
        is_given_away = scored & np.isin(units, units[trained])
        if np.array_equal(is_given_away, scored):
            raise InputError(
                f"In split {len(packed)} of {rule}, every test row shares its group with a "
                "training row, or is a copy of one. Use a splitter that takes groups. To score "
                "such rows anyway, give group='none' and copies='ignore'."
            )
        packed.append(np.packbits([trained, scored & ~is_given_away], axis=1))
        leaked += int(is_given_away.sum())
        tested += int(scored.sum())
        shares_cells |= bool(np.isin(grid.row_cells[scored], grid.row_cells[trained]).any())
        times_tested += scored
        if np.all(times_tested == 1):
            folds = len(packed)
    if not packed:
        raise InputError(f"{rule} gives no split.")

    def roles(j: int) -> np.ndarray:
        trained, scored = np.unpackbits(packed[j], axis=1, count=rows).view(bool)
        return Sides(trained, scored).to_roles()

    return Splits(
        total=len(packed),
        roles=stacked(roles),
        rule=rule,
        kind=Kind.FOLDS if shares_cells else Kind.CELLS,
        folds=folds,
        notices=(_leak_notice(rule, leaked / tested),) if leaked else (),
    )


def _leak_notice(rule: str, share: float) -> Notice:
    message = (
        f"{share:.1%} of the test rows of {rule} share their group with a training row, or are "
        "copies of one. They are not scored. To score them, give group='none' and copies='ignore'."
    )
    return Notice("unscored_test_rows", "transfer.accuracy", message)
