"""Reasons not to take a sweep's headline figures at face value."""

from collections.abc import Iterator

import numpy as np
import numpy.typing as npt
from scipy.special import ndtr

from compjax.arrays import safe_divide
from compjax.concepts.grid import Grid
from compjax.messages import Notice, listing
from compjax.readouts import Status
from compjax.sections.inputs import Inputs
from compjax.sections.readouts.runs import Run, Runs

_AT_EDGE = 0.25
_LOW_AUROC = 0.35
_TIED_SHARE = 0.02
_ABOVE_GUESSING = 0.02


def of_runs(inputs: Inputs, runs: Runs) -> Iterator[Notice]:
    targets, settings = inputs.dataset.targets, inputs.settings
    main, advice = runs.main, settings.learner().advice
    holds_out_pairs = settings.rule == "pairs"
    yield from _failures(targets, main, "fits", "readouts.converged", advice)
    if runs.control is not None:
        key = "readouts.control_converged"
        yield from _failures(targets, runs.control, "control fits", key, advice)
    yield from _unsampled_supports(main)
    yield from _absent_values(targets, main)
    yield from _undetermined_cells(main)
    yield from _skew(inputs, holds_out_pairs=holds_out_pairs or main.turns is not None)
    if main.turns is not None:
        yield from _penalty_at_edge(inputs, main)
        # That readouts guess, tie or turn round on unseen combinations is the finding, and not a
        # doubt about it. Only what shows on random splits too is one.
        if runs.control is not None:
            yield from _guessing(targets, runs.control, "even on random splits")
            yield from _ties(targets, runs.control, "predictions on random splits")
        return
    yield from _inversions(targets, main)
    yield from _penalty_at_edge(inputs, main)
    if not holds_out_pairs:
        yield from _guessing(targets, main, "on held-out rows")
    yield from _ties(targets, main, "held-out predictions")


def _names(targets: Grid, flagged: npt.ArrayLike) -> str:
    return listing(repr(targets.names[concept]) for concept in np.flatnonzero(flagged))


def _failures(targets: Grid, run: Run, fits: str, key: str, advice: str) -> Iterator[Notice]:
    status = run.table["status"]
    failed = np.isin(status, (Status.STEP_LIMIT, Status.NOT_FINITE)) & run.scored_concepts
    count = run.scored_concepts.sum()
    if failed.any():
        ending = "did not converge" if np.any(status == Status.STEP_LIMIT) else "overflowed"
        message = (
            f"{failed.sum():,} of {count:,} {fits} {ending} "
            f"({_names(targets, failed.any(axis=0))}), and the figures include them. {advice}"
        )
        yield Notice("not_converged", key, message)
    inseparable = (status == Status.INSEPARABLE) & run.scored_concepts
    if inseparable.any():
        message = (
            f"In {inseparable.sum():,} of {count:,} {fits} "
            f"({_names(targets, inseparable.any(axis=0))}), no linear readout labels all training "
            "rows rightly, so there is no largest margin. The figures count them as guesses. Use "
            "smaller supports, or --readout logistic."
        )
        yield Notice("inseparable", key, message)


def _unsampled_supports(run: Run) -> Iterator[Notice]:
    if 0 not in run.agreement.sampled:
        message = (
            "The first supports come from the checkpoint of an earlier compjax, which kept less of "
            "them. Disagreement on held-out rows, and the intervals of stability and of ridge "
            "readouts, rest on the later supports alone. Run again with --restart to use all."
        )
        yield Notice("older_checkpoint", "stability.heldout_disagreement", message)


def _absent_values(targets: Grid, run: Run) -> Iterator[Notice]:
    table = run.table
    absent = (table["absent_values"] > 0) & run.scored_concepts
    if not absent.any():
        return
    message = (
        f"{absent.any(axis=1).sum():,} of {run.supports:,} supports lack a value of "
        f"{_names(targets, absent.any(axis=0))}. No readout can predict a value that it never saw"
    )
    if run.turns is not None:
        # A support chooses combinations with every value, but takes only half of their groups.
        message += ", so such rows count as wrong. Each value needs rows in more groups."
        yield Notice("absent_values", "transfer.accuracy", message)
        return
    share = table["unseen_value_rows"].sum() / table["held_out_rows"].sum()
    message += (
        f", and {share:.1%} of held-out rows have one. Read the other concepts, or use the rule "
        "covering or identifying."
    )
    yield Notice("absent_values", "transfer.unseen_value_accuracy", message)


def _undetermined_cells(run: Run) -> Iterator[Notice]:
    held_out = run.table["held_out_rows"].sum()
    undetermined = run.table["undetermined_rows"].sum()
    if undetermined:
        message = (
            f"{undetermined / held_out:.1%} of held-out rows lie in cells that their support does "
            "not determine, where even ideal embeddings may fail. transfer.determined_accuracy "
            "leaves them out."
        )
        yield Notice("undetermined_cells", "transfer.undetermined_accuracy", message)


def _skew(inputs: Inputs, *, holds_out_pairs: bool) -> Iterator[Notice]:
    targets, skewed = inputs.dataset.targets, inputs.skewed
    if not skewed.any():
        return
    commonest = np.array([np.bincount(codes).max() / len(codes) for codes in targets.labels.T])
    message = (
        f"Labels are skewed for {_names(targets, skewed)}: guessing the commonest value is right "
        f"up to {commonest[skewed].max():.0%} of the time. Read the balanced accuracy first."
    )
    if inputs.weight_of(inputs.settings.learner()) == "classes":
        message += " The readouts are trained for it, with all values counting equally."
    else:
        message += " --weight classes trains for it."
    if len(targets.cells) < targets.possible_cells / 100 and not holds_out_pairs:
        message += " On a grid this sparse, --rule pairs finds the combinations that fail."
    yield Notice("skewed_labels", "transfer.balanced_accuracy", message)


def _inverted_fits(run: Run) -> np.ndarray:
    """(supports, concepts): which have an AUROC that is low, and beyond chance among so many."""
    rows = run.table["held_out_rows"].astype(float)
    rare = run.table["rarest_rows"].astype(float)
    # Mann and Whitney's, for scores that say nothing of the label.
    spread = np.sqrt(safe_divide(rows + 1, 12 * rare * (rows - rare), np.inf))
    areas = np.nan_to_num(run.table["auroc"], nan=0.5)
    return (areas < _LOW_AUROC) & (ndtr((areas - 0.5) / spread) < 0.025 / areas.size)


def _inversions(targets: Grid, run: Run) -> Iterator[Notice]:
    inverted = _inverted_fits(run)
    if not inverted.any():
        return
    areas = np.where(inverted, run.table["auroc"], 1)
    support, concept = np.unravel_index(areas.argmin(), areas.shape)
    message = (
        f"Readouts of {_names(targets, inverted.any(axis=0))} come out inverted on "
        f"{inverted.any(axis=1).sum():,} of {run.supports:,} supports: on support {support}, the "
        f"AUROC of {targets.names[concept]!r} is {areas[support, concept]:.2f}. They read "
        "something that turns round on the held-out cells, which the mean hides. See supports.csv."
    )
    yield Notice("inverted", "transfer.auroc", message)


def _penalty_at_edge(inputs: Inputs, run: Run) -> Iterator[Notice]:
    if "l2" not in run.table:
        return
    at_lowest = np.mean(run.table["l2"] == min(inputs.penalties))
    at_highest = np.mean(run.table["l2"] == max(inputs.penalties))
    if at_lowest > at_highest:
        share, edge, beyond = at_lowest, min(inputs.penalties), "smaller"
    else:
        share, edge, beyond = at_highest, max(inputs.penalties), "larger"
    if share > _AT_EDGE:
        message = (
            f"{share:.0%} of the supports chose l2 = {edge:g}, at the edge of the range. "
            f"A {beyond} --l2 may do better still."
        )
        yield Notice("l2_at_edge", "readouts.l2", message)


def _guessing(targets: Grid, run: Run, where: str) -> Iterator[Notice]:
    baselines = run.table["baseline_balanced_accuracy"]
    gain = (run.table["balanced_accuracy"] - baselines).mean(axis=0)
    always_lacking = (run.table["absent_values"] > 0).all(axis=0)
    inverted = _inverted_fits(run).any(axis=0)
    # Where held-out rows show a single value, guessing is perfect or hopeless, and no yardstick.
    comparable = ~always_lacking & ~inverted & (baselines.mean(axis=0) < 0.75)
    guessing = comparable & (gain < _ABOVE_GUESSING)
    if guessing.any():
        message = (
            f"The readouts of {_names(targets, guessing)} do no better than guessing {where}, so "
            "their stability says nothing good: a constant readout is perfectly stable."
        )
        yield Notice("at_chance", "transfer.accuracy", message)


def _ties(targets: Grid, run: Run, predictions: str) -> Iterator[Notice]:
    table = run.table
    tied_rows = np.where(table["status"] == Status.INSEPARABLE, 0, table["tied_rows"])
    shares = tied_rows.sum(axis=0) / table["held_out_rows"].sum()
    if np.any(shares > _TIED_SHARE):
        message = (
            f"For {_names(targets, shares > _TIED_SHARE)}, up to {shares.max():.0%} of "
            f"{predictions} are ties within the solver's tolerance, in which each tied value gets "
            "equal credit. Lower --l2, or --tolerance with --precision float64; ties that remain "
            "are exact."
        )
        yield Notice("tied_predictions", "transfer.accuracy", message)
