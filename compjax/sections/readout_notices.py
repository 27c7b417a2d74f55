"""Reasons not to take a sweep's headline figures at face value."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy.special import ndtr

from compjax.arrays import safe_divide
from compjax.concepts.grid import Grid
from compjax.messages import Notice, listing
from compjax.readouts import Status
from compjax.sections.desiderata import Run
from compjax.sections.inputs import PENALTIES
from compjax.settings import Settings

_SKEW, _AT_EDGE, _LOW_AUROC = 0.2, 0.25, 0.35
_TIED_SHARE = 0.02
_ABOVE_GUESSING = 0.02


def notices(grid: Grid, main: Run, control: Run | None, settings: Settings) -> Iterator[Notice]:
    table = main.transfer.supports
    held_out = table["held_out_rows"].sum()

    def names(flagged: Any) -> str:
        return listing(repr(name) for name, flag in zip(grid.names, flagged, strict=True) if flag)

    runs = [(main, "fits", "converged"), (control, "control fits", "control_converged")]
    for run, kind, key in runs if control else runs[:1]:
        status = (run or main).transfer.supports["status"]
        if (failed := np.isin(status, (Status.STEP_LIMIT, Status.NOT_FINITE))).any():
            ending = "did not converge" if np.any(status == Status.STEP_LIMIT) else "overflowed"
            message = (
                f"{failed.sum():,} of {failed.size:,} {kind} {ending} "
                f"({names(failed.any(axis=0))}), and the figures include them. "
                f"{settings.learner().advice}"
            )
            yield Notice("not_converged", f"readouts.{key}", message)
        if (failed := status == Status.INSEPARABLE).any():
            message = (
                f"In {failed.sum():,} of {failed.size:,} {kind} ({names(failed.any(axis=0))}), no "
                "linear readout labels all training rows rightly, so there is no largest margin. "
                "The figures count them as guesses. Use smaller supports, or --readout logistic."
            )
            yield Notice("inseparable", f"readouts.{key}", message)

    if 0 not in main.agreement.sampled:
        message = (
            "The first supports come from the checkpoint of an earlier compjax, which kept less of "
            "them. Disagreement on held-out rows, and the intervals of stability and of ridge "
            "readouts, rest on the later supports alone. Run again with --restart to use all."
        )
        yield Notice("older_checkpoint", "stability.heldout_disagreement", message)

    if (absent := table["absent_values"] > 0).any():
        message = (
            f"{absent.any(axis=1).sum():,} of {main.supports:,} supports lack a value of "
            f"{names(absent.any(axis=0))}. No readout can predict a value that it never saw, and "
            f"{table['unseen_value_rows'].sum() / held_out:.1%} of held-out rows have one. "
            "Read the other concepts, or use the rule covering or identifying."
        )
        yield Notice("absent_values", "transfer.unseen_value_accuracy", message)
    if undetermined := table["undetermined_rows"].sum():
        message = (
            f"{undetermined / held_out:.1%} of held-out rows lie in cells that their support does "
            "not determine, where even ideal embeddings may fail. transfer.determined_accuracy "
            "leaves them out."
        )
        yield Notice("undetermined_cells", "transfer.undetermined_accuracy", message)

    commonest = np.array([np.bincount(codes).max() for codes in grid.labels.T]) / len(
        grid.row_cells
    )
    even = 1 / np.array(grid.sizes)
    if (skewed := commonest > np.minimum(even + _SKEW, 3 * even)).any():
        message = (
            f"Labels are skewed for {names(skewed)}: guessing the commonest value is right up to "
            f"{commonest[skewed].max():.0%} of the time. Read the balanced accuracy first. "
            "--weight classes trains for it."
        )
        if len(grid.cells) < grid.possible_cells / 100 and settings.rule != "pairs":
            message += " On a grid this sparse, --rule pairs finds the combinations that fail."
        yield Notice("skewed_labels", "transfer.balanced_accuracy", message)

    inverted = _inverted(table)
    if inverted.any():
        j, i = np.unravel_index(np.where(inverted, table["auroc"], 1).argmin(), inverted.shape)
        message = (
            f"Readouts of {names(inverted.any(axis=0))} come out inverted on "
            f"{inverted.any(axis=1).sum():,} of {main.supports:,} supports: on support {j}, the "
            f"AUROC of {grid.names[i]!r} is {table['auroc'][j, i]:.2f}. They read something that "
            "turns round on the held-out cells, which the mean hides. See supports.csv."
        )
        yield Notice("inverted", "transfer.auroc", message)
    if "l2" in table:
        low, high = (np.mean(table["l2"] == edge) for edge in (min(PENALTIES), max(PENALTIES)))
        if max(low, high) > _AT_EDGE:
            edge, beyond = (min(PENALTIES), "smaller") if low > high else (max(PENALTIES), "larger")
            message = (
                f"{max(low, high):.0%} of the supports chose l2 = {edge:g}, at the edge of the "
                f"range. A {beyond} --l2 may do better still."
            )
            yield Notice("l2_at_edge", "readouts.l2", message)

    gain = (table["balanced_accuracy"] - table["baseline_balanced_accuracy"]).mean(axis=0)
    # Where held-out rows show a single value, guessing is perfect or hopeless, and no yardstick.
    comparable = (
        ~absent.all(axis=0)
        & ~inverted.any(axis=0)
        & (settings.rule != "pairs")
        & (table["baseline_balanced_accuracy"].mean(axis=0) < 0.75)
    )
    if (guessing := (gain < _ABOVE_GUESSING) & comparable).any():
        message = (
            f"The readouts of {names(guessing)} do no better than guessing on held-out rows, so "
            "their stability says nothing good: a constant readout is perfectly stable."
        )
        yield Notice("at_chance", "transfer.accuracy", message)

    tied = (table["tied_rows"] * (table["status"] != Status.INSEPARABLE)).sum(axis=0) / held_out
    if (tied > _TIED_SHARE).any():
        message = (
            f"For {names(tied > _TIED_SHARE)}, up to {tied.max():.0%} of held-out predictions are "
            "ties within the solver's tolerance, so rounding may decide their accuracy and "
            "disagreement. Lower --l2, or --tolerance with --precision float64; ties that remain "
            "are exact."
        )
        yield Notice("tied_predictions", "transfer.accuracy", message)


def _inverted(table: dict[str, np.ndarray]) -> np.ndarray:
    """Which fits have an AUROC that is low, and beyond chance among so many."""
    # A checkpoint of format version 1 lacks these counts.
    rows, rare = table["held_out_rows"], 1.0 * table.get("rarest_rows", np.zeros(1))
    spread = np.sqrt(safe_divide(rows + 1.0, 12 * rare * (rows - rare), np.inf))
    areas = np.nan_to_num(table["auroc"], nan=0.5)
    return (areas < _LOW_AUROC) & (ndtr((areas - 0.5) / spread) < 0.025 / areas.size)
