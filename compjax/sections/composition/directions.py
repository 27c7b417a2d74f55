"""The figures of each direction of a pair: one concept, read across the values of the other."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from compjax.concepts.combinations import Combinations, PairSupports
from compjax.concepts.splits import Sides
from compjax.metrics.uncertainty import Family, Sampling, Terms
from compjax.sections.composition.controls import Controls
from compjax.sections.composition.ladder import Ladder
from compjax.sections.composition.scoring import HINT, SEEN, UNSEEN, Scoring, chance_of, hint_credit
from compjax.sections.inputs import Inputs

# A twin's error, over accuracy · (1 - accuracy). It was set by simulation, on other seeds than
# those of `python -m experiments.calibration`.
_SLACK_OF_A_TWIN = 0.05


class Chosen(NamedTuple):
    """What the chosen readout gets right. Credit is (supports, the concepts read, rows)."""

    scores: np.ndarray
    """`scores_of` each of the pair's supports."""
    sides: Sides
    """Of the first supports."""
    credit: np.ndarray
    controls: Controls
    random_credit: np.ndarray
    cross_credit: np.ndarray


class Direction(NamedTuple):
    concept: int
    other: int
    figures: dict[str, Terms]
    """By their keys under `composition`."""
    chance: float


def has_fixed_cells(inputs: Inputs) -> bool:
    """Whether the cells are the pair's combinations, which are all there and so no sample."""
    return len(inputs.dataset.grid.sizes) == 2


def directions_of(
    inputs: Inputs, supports: PairSupports, read: list[int], chosen: Chosen, ladder: Ladder
) -> tuple[list[Direction], Sampling]:
    """The figures of each concept that is `read`, and the sampling behind their intervals."""
    observed, pair = supports.combinations, supports.pair
    sampling, names = _sampling(inputs, pair, chosen, ladder)
    repeats = _repeats(observed, sampling.codes)

    def scoring(family: str, scored: np.ndarray) -> Scoring:
        return Scoring(names[family], observed, repeats, scored)

    seen_rows = np.array([observed.seen_rows(rows, inputs.units) for rows in chosen.sides.trained])
    on_seen = scoring("chosen", seen_rows)
    on_unseen = scoring("chosen", chosen.sides.scored)
    on_random = scoring("random", chosen.controls.random.scored)
    on_ladder = scoring("twins", ladder.sides.scored)

    directions = []
    for slot, concept in enumerate(read):
        side = pair.index(concept)
        credit, scores = chosen.credit[:, slot], chosen.scores
        unseen = on_unseen.accuracy(credit, scores[:, UNSEEN, slot])
        unknown = replace(unseen, estimate=np.nan)
        factor, twin, orthogonal = (
            on_ladder.accuracy(found[concept]) if found else unknown
            for found in (ladder.factor, ladder.twin, ladder.orthogonal)
        )
        own_turns = np.arange(len(chosen.cross_credit)) % 2 == side
        on_halves = scoring("cross", chosen.controls.cross_condition.scored & own_turns[:, None])
        accuracies = {
            "random_split_accuracy": on_random.accuracy(chosen.random_credit[:, slot]),
            "seen_accuracy": on_seen.accuracy(credit, scores[:, SEEN, slot]),
            "hint_accuracy": on_seen.accuracy(
                hint_credit(observed, seen_rows, side), scores[:, HINT, side]
            ),
            "unseen_accuracy": unseen,
            "factor_accuracy": factor if ladder.factor else unseen,
            "twin_accuracy": _with_slack(twin, twins=1),
            "orthogonal_accuracy": _with_slack(orthogonal, twins=2),
            "cross_condition_accuracy": _in_turns(on_halves.accuracy(chosen.cross_credit[:, slot])),
        }
        figures = accuracies | _losses(accuracies)
        directions.append(Direction(concept, pair[1 - side], figures, chance_of(observed, side)))
    return directions, sampling


def _with_slack(accuracy: Terms, twins: int) -> Terms:
    """Allow for the errors of so many twins, each made from the one before."""
    variance = accuracy.estimate * (1 - accuracy.estimate)
    return replace(accuracy, slack=twins * _SLACK_OF_A_TWIN * variance)


def _losses(accuracies: Mapping[str, Terms]) -> dict[str, Terms]:
    """The fall, and the four parts of the error on unseen combinations."""
    unseen, factor = accuracies["unseen_accuracy"], accuracies["factor_accuracy"]
    twin, orthogonal = accuracies["twin_accuracy"], accuracies["orthogonal_accuracy"]
    has_twin = np.isfinite(twin.estimate)
    perfect = Terms(1.0 if has_twin else np.nan, np.zeros(len(twin.rows)), orthogonal.weights)
    return {
        "fall": accuracies["seen_accuracy"] - unseen,
        "readout_loss": factor - unseen,
        "interaction_loss": twin - factor,
        "overlap_loss": orthogonal - (twin if has_twin else factor),
        "noise_loss": perfect - orthogonal,
    }


def _in_turns(terms: Terms) -> Terms:
    """The terms of a figure that has every second support of its family to itself."""
    supports = {name: 2 * np.nan_to_num(own) for name, own in terms.supports.items()}
    return replace(terms, supports=supports)


def _sampling(
    inputs: Inputs, pair: tuple[int, int], chosen: Chosen, ladder: Ladder
) -> tuple[Sampling, dict[str, str]]:
    """The sampling of a pair's figures, and the name of each kind of supports in it."""
    codes = inputs.sampling.codes
    if has_fixed_cells(inputs):
        codes = {"units": codes["units"]}
    totals = {
        "chosen": len(chosen.scores),
        "twins": len(ladder.sides.trained),
        "random": len(chosen.random_credit),
        "cross": len(chosen.cross_credit),
    }
    names = {kind: f"{kind}_{pair[0]}_{pair[1]}" for kind in totals}
    return Sampling(codes, {names[kind]: Family(total) for kind, total in totals.items()}), names


def _repeats(observed: Combinations, codes: Mapping[str, np.ndarray]) -> np.ndarray:
    """For each combination, its number of units; or of cells, if those are fewer but several."""
    counts = {}
    for kind, of_row in codes.items():
        distinct = np.unique(of_row.astype(np.int64) * len(observed) + observed.of_row)
        counts[kind] = np.bincount(distinct % len(observed))
    cells = counts.get("cells", counts["units"])
    return np.where(cells > 1, np.minimum(cells, counts["units"]), counts["units"])
