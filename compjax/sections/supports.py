"""The supports of an analysis: from its rule, from the user's masks, or from a given split."""

from functools import partial

import numpy as np

from compjax.concepts import splitting
from compjax.concepts.design import Design
from compjax.concepts.pairs import Pairing
from compjax.concepts.splits import Splits
from compjax.concepts.splitting import SupportPredicate
from compjax.inputs.dataset import Dataset
from compjax.inputs.parts import Part
from compjax.inputs.sources import read_masks
from compjax.limits import check_memory
from compjax.messages import InputError
from compjax.options import Splitter
from compjax.sections.splitter_supports import of_splitter
from compjax.settings import Settings
from compjax.sweep import cluster

_TABLE_BYTES_PER_FIT = 500


def draw_splits(
    dataset: Dataset,
    settings: Settings,
    design: Design,
    units: np.ndarray,
    accept: SupportPredicate | None,
) -> Splits:
    """Draw the supports, and refuse those that cannot be run."""
    if settings.deals > 1 and (dataset.parts is not None or not dataset.group_count):
        raise InputError("--deals needs --group, and a rule in place of --split.")
    if dataset.parts is not None:
        if accept is not None:
            raise InputError("`accept` filters the supports of a rule, and a split has one.")
        train, test = dataset.parts == Part.TRAIN, dataset.parts == Part.TEST
        return splitting.of_column(train, test, dataset.grid, design)

    check_count = partial(check_room_for_results, dataset, settings)
    if isinstance(settings.rule, Splitter):
        if accept is not None:
            raise InputError("`accept` filters supports of cells, and a splitter splits rows.")
        return of_splitter(settings.rule, dataset, settings, design, units, check_count)
    if settings.supports_from is None:
        return splitting.of_rule(
            settings.rule,
            dataset.grid,
            design,
            wanted=settings.supports,
            seed=settings.seed,
            groups=dataset.groups,
            deals=settings.deals,
            accept=accept,
            units=units,
            strata=dataset.targets.labels,
            pairing=pairing_of(dataset, settings),
            check_count=check_count,
            pooled=cluster.pooled,
        )

    if accept is not None:
        raise InputError("`accept` filters the supports of a rule. Filter masks yourself.")
    masks = read_masks(settings.supports_from, dataset.input_rows)
    check_count(len(masks[: settings.supports]))
    return splitting.of_masks(
        masks if len(dataset.rows) == dataset.input_rows else masks[:, dataset.rows],
        dataset.grid,
        design,
        wanted=settings.supports,
        seed=settings.seed,
        groups=dataset.groups,
        deals=settings.deals,
        check_count=check_count,
        pooled=cluster.pooled,
    )


def pairing_of(dataset: Dataset, settings: Settings) -> Pairing:
    """The targets and the limits by which pairs of concepts are tested."""
    targets = dataset.targets
    return Pairing(
        targets=[dataset.grid.position(name) for name in targets.names],
        budget=settings.pairs,
        readout_rows=settings.learner().most_rows(targets.sizes, min(dataset.embeddings.shape)),
    )


def check_room_for_results(dataset: Dataset, settings: Settings, supports: int) -> None:
    """Refuse more supports than the host has memory for the results of."""
    sizes = dataset.targets.sizes
    bytes_each = _TABLE_BYTES_PER_FIT * len(sizes)
    if settings.keep_weights:
        bytes_each += 16 * sum(sizes) * dataset.dim + len(dataset.rows) // 4
    check_memory(
        bytes_each * supports,
        f"The results of {supports:,} supports",
        "Ask for fewer, or go without --keep-weights.",
    )
