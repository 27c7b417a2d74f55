"""Run the test of composition on the pairs of some supports."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import jax
import numpy as np

from compjax import sweep
from compjax.concepts import splitting
from compjax.concepts.pairs import Pair
from compjax.concepts.splits import Sides, Splits
from compjax.limits import frugal_bytes, host_cores
from compjax.metrics.uncertainty import Sampling
from compjax.sections.composition.controls import Controls, draw_controls
from compjax.sections.composition.directions import Chosen, Direction, directions_of
from compjax.sections.composition.hits import Hits, PairHits, tally_of
from compjax.sections.composition.ladder import MOST_SAMPLED_ROWS, Shape, climb
from compjax.sections.composition.scoring import LEAST_SUPPORTS
from compjax.sections.fitting import TASK, any_failed
from compjax.sections.inputs import Inputs
from compjax.sections.section import Running
from compjax.sweep import Setup
from compjax.threads import ahead

# Of its rows' embeddings, that the test of one pair holds at once.
_COPIES = 8
# The multiplications of one fit of the factor readout.
_LEAST_WORK_FOR_THREADS = 4e6


class Tested(NamedTuple):
    """The findings on one pair."""

    pair: Pair
    directions: list[Direction]
    sampling: Sampling
    parallelism: float
    supports: int
    train_rows: float
    has_failed_fits: bool


def twin_supports(pairs: int) -> int:
    """How many supports of each pair the factor readout fits, on the embeddings and each twin."""
    if pairs <= 3:
        return 32
    return 16 if pairs <= 7 else LEAST_SUPPORTS


def run_tests(
    inputs: Inputs, splits: Splits, running: Running, hits: Hits | None = None
) -> Iterator[Tested]:
    """Test the pairs of the rule `combinations`, in their order in the grid.

    `hits` are those of the chosen readout, if it has been fitted on these supports already.
    """
    assert splits.pairs is not None
    task = inputs.task(inputs.settings.learner(), validates=False)
    setup = Setup({TASK: task}, splits, {TASK: {"hits": tally_of(splits.pairs)}}, inputs.resources)
    if hits is None:
        with running.progress(splits.total, "Supports of the pairs") as advance:
            hits = sweep.run(setup, advance=advance)[TASK]["hits"]

    pairs = splits.pairs.tested
    places = sorted(np.unique(splits.pairs.of_support).tolist(), key=pairs.__getitem__)
    cores = _useful_cores(splits.most_rows, inputs.features.values.shape[1])
    threads = _threads(inputs, min(cores, len(places)))
    sizes = np.array(inputs.dataset.grid.sizes)
    shape = Shape(
        support_rows=splits.most_rows,
        new_columns=int(sizes[np.array(pairs)].max()) - 1,
        workers=max(1, cores // threads),
    )
    for_controls = setup.on(workers=shape.workers)
    test = partial(_test_pair, inputs, splits, hits, for_controls, shape)
    with running.progress(len(places), "Pairs of concepts") as advance:
        for tested in ahead(test, places, threads):
            yield tested
            advance(1)


def _useful_cores(support_rows: int, dim: int) -> int:
    """Small fits are mostly Python, in which threads only hold each other up."""
    multiplications = support_rows * dim * min(support_rows, dim)
    return host_cores() if multiplications >= _LEAST_WORK_FOR_THREADS else 1


def _threads(inputs: Inputs, most: int) -> int:
    """One pair's twins keep few cores busy, so pairs run side by side."""
    if jax.process_count() > 1:
        return 1  # All hosts must take the pairs in one order.
    values = inputs.features.values
    budget = inputs.resources.memory or frugal_bytes(values.nbytes)
    room = budget // (_COPIES * values[:MOST_SAMPLED_ROWS].nbytes)
    return max(1, min(most, room))


def _test_pair(
    inputs: Inputs, splits: Splits, hits: Hits, setup: Setup, shape: Shape, place: int
) -> Tested:
    turns = splits.pairs
    assert turns is not None
    supports = turns.supports[place]
    own = np.flatnonzero(turns.of_support == place)
    kept = own[own < len(hits.tied)]
    numbers = turns.numbers[own[: twin_supports(len(turns.tested))]].tolist()
    is_read = splits.scored_concepts(range(own[0], own[0] + 1))
    assert is_read is not None
    targets = inputs.dataset.targets.names
    read = [turns.grid.position(targets[target]) for target in np.flatnonzero(is_read)]

    # Controls vary little, so half as many do. They come in fours.
    controls = draw_controls(supports, numbers[: 4 * max(len(numbers) // 8, 1)])
    of_controls = _fit_controls(setup, controls, is_read)
    random_credit, cross_credit = np.split(of_controls.credit(np.arange(len(of_controls.tied))), 2)
    sides = Sides(*np.stack([splits.sides(j) for j in kept], axis=1))
    chosen = Chosen(
        hits.scores[own], sides, hits.credit(kept), controls, random_credit, cross_credit
    )

    ladder = climb(inputs, supports, numbers, read, shape)
    status = np.concatenate([hits.status[own], of_controls.status])
    directions, sampling = directions_of(inputs, supports, read, chosen, ladder)
    return Tested(
        pair=supports.pair,
        directions=sorted(directions, key=lambda direction: direction.concept),
        sampling=sampling,
        parallelism=ladder.parallelism,
        supports=len(own),
        train_rows=float(sides.trained.sum(axis=1).mean()),
        has_failed_fits=ladder.has_failed_fits or any_failed(status),
    )


def _fit_controls(setup: Setup, controls: Controls, is_read: np.ndarray) -> Hits:
    roles = np.concatenate([sides.to_roles() for sides in controls])
    splits = replace(
        splitting.of_roles(roles),
        scored_concepts=lambda supports: np.repeat(is_read, len(supports), axis=0),
    )
    tallies = {TASK: {"hits": PairHits(kept=len(roles))}}
    hits: Hits = sweep.run(setup.on(splits=splits, tallies=tallies))[TASK]["hits"]
    return hits
