"""Readouts that are trained in one domain and scored in another."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from compjax.arrays import safe_divide
from compjax.concepts.design import Role
from compjax.concepts.folds import deal_strata, strata_of
from compjax.inputs.scenes import units_of
from compjax.messages import Notice, listing
from compjax.metrics.fit_quality import defined_mean
from compjax.metrics.predictions import binary_concepts
from compjax.metrics.uncertainty import Sampling, Terms, jackknife
from compjax.numerics.stacking import first_values
from compjax.readouts import Readout, Status
from compjax.results import Results
from compjax.sections import intervals
from compjax.sections.inputs import Inputs
from compjax.seeds import Stream, generator
from compjax.sweep import Readouts, Tally
from compjax.sweep.loop import Advance, Sweep
from compjax.sweep.plan import plan_for, workload
from compjax.sweep.schedule import Schedule
from compjax.sweep.tallies.outcomes import Outcomes
from compjax.sweep.vetting import vet

FOLDS = 5
# Each source has a support without each fold, and then one of all its rows.
SUPPORTS_EACH = FOLDS + 1
_OUTCOMES_HELD = 2**26


class Crossing:
    """Which rows train and which are scored, for each source and target."""

    def __init__(self, inputs: Inputs) -> None:
        dataset = inputs.dataset
        assert dataset.domain is not None
        self.names, self.domains = dataset.domain.values, dataset.domain.codes
        self.units = units_of(dataset.given_ids, dataset.groups)
        strata = strata_of(
            np.column_stack([self.domains, dataset.targets.labels]), self.units, FOLDS
        )
        rng = generator(inputs.settings.seed, Stream.DOMAIN_FOLDS)
        self.folds = deal_strata(strata, FOLDS, rng)[self.units]

    def roles(self, j: int, first: int = 0) -> np.ndarray:
        """Supports count from those of the source `first`."""
        source, fold = divmod(j, SUPPORTS_EACH)
        trained = (self.domains == first + source) & (self.folds != fold)
        return np.where(trained, Role.TRAINED, Role.DETERMINED).astype(np.int8)

    def tied(self, source: int, target: int) -> bool:
        return bool(np.isin(*(self.units[self.domains == d] for d in (source, target))).any())


def measure(inputs: Inputs, advance: Advance) -> Results:
    results, crossing, settings, grid = (
        Results(),
        Crossing(inputs),
        inputs.settings,
        inputs.dataset.targets,
    )
    task, count = inputs.task(settings.learner()), len(crossing.names)
    whole = Schedule(1, crossing.roles, int(np.bincount(crossing.domains).max()))
    work = workload(
        task.learner, inputs.dataset.embeddings.shape, grid.sizes, whole, settings.precision
    )
    if (
        limit := task.learner.most_rows(grid.sizes, work.dim)
    ) is not None and limit < whole.most_rows:
        why = f"--readout {settings.readout_name} takes {limit:,} rows, and a domain has more."
        results.put("across", [])
        results.note(Notice("small_supports", "across", f"No readout crosses domains: {why}"))
        return results
    version = vet(task.learner, {}, work, inputs.weight_columns)
    sweep = Sweep(
        {"": task}, whole, plan_for(work, settings.memory_bytes(), settings.chunk_size), version
    )
    tallies: dict[str, Tally] = {"outcomes": Outcomes()}
    tallies |= {"readouts": Readouts()} if task.learner.linear else {}

    entries: list[dict[str, Any]] = []
    directions, failed = [], False
    step = max(1, _OUTCOMES_HELD // (SUPPORTS_EACH * task.labels.size))
    for sources in (range(start, min(start + step, count)) for start in range(0, count, step)):
        schedule = whole._replace(
            total=len(sources) * SUPPORTS_EACH, roles=partial(crossing.roles, first=sources.start)
        )
        found = sweep.run(schedule, {"": tallies}, advance).finish("")
        failed |= not np.isin(
            found["outcomes"]["status"], (Status.CONVERGED, Status.FINISHED)
        ).all()
        for place, source in enumerate(sources):
            own = slice(place * SUPPORTS_EACH, (place + 1) * SUPPORTS_EACH)
            outcomes = {name: array[own] for name, array in found["outcomes"].items()}
            entries += _entries(inputs, crossing, source, outcomes)
            if "readouts" in found:
                readout = Readout(*(part[own.stop - 1] for part in found["readouts"]))
                directions.append(_directions(readout, grid.sizes))

    places = {name: i for i, name in enumerate(crossing.names)}
    for entry in entries if directions else ():
        ends = (
            directions[places[entry[end]]][grid.position(entry["concept"])]
            for end in ("source", "target")
        )
        entry["cosine"] = np.clip(np.vdot(*ends), -1, 1)
    entries.sort(key=lambda entry: grid.position(entry["concept"]))
    results.put("across", entries)
    results.note(*_notices(entries))
    if failed:
        message = (
            f"Some fits within a domain did not converge or were inseparable. {task.learner.advice}"
        )
        results.note(Notice("not_converged", "across", message))
    return results


def _entries(
    inputs: Inputs, crossing: Crossing, source: int, outcomes: dict[str, np.ndarray]
) -> Iterator[dict[str, Any]]:
    grid = inputs.dataset.targets
    binary = {int(concept): place for place, concept in enumerate(binary_concepts(grid.sizes))}
    tests = len(crossing.names) ** 2 * max(len(binary), 1)
    # A domain that lies within one fold leaves nothing to train on without it.
    usable = np.array(
        [np.any(crossing.folds[crossing.domains == source] != f) for f in range(FOLDS)]
    )
    for target, name in enumerate(crossing.names):
        rows, tied = np.flatnonzero(crossing.domains == target), crossing.tied(source, target)
        sampling = Sampling({"units": np.unique(crossing.units[rows], return_inverse=True)[1]})
        folds = crossing.folds[rows] if tied else None
        for concept, codes in enumerate(grid.labels[rows].T):
            figures = {
                "accuracy": _figure(outcomes["right"][:, concept, rows], None, folds, usable)
            }
            if concept in binary:
                figures["auroc"] = _figure(
                    outcomes["log_odds"][:, binary[concept], rows], codes == 1, folds, usable
                )
            yield {
                "concept": grid.names[concept],
                "source": crossing.names[source],
                "target": name,
                "auroc": None,
                "cosine": None,
                **{key: terms.estimate for key, terms in figures.items()},
                "baseline_accuracy": np.bincount(codes).max() / len(codes),
                "cross_validated": tied,
                "inverted": "auroc" in figures
                and sampling.interval(figures["auroc"], tests).high < 0.5,
                "intervals": {
                    key: intervals.bounds(sampling, f"across.{key}", t)
                    for key, t in figures.items()
                },
            }


def _figure(
    outcomes: np.ndarray, positive: np.ndarray | None, folds: np.ndarray | None, usable: np.ndarray
) -> Terms:
    """Accuracy, or AUROC if `positive` is given, from a source's (supports, rows) outcomes."""
    everything = np.ones(outcomes.shape[1], bool)

    def score(support: int, rows: np.ndarray) -> tuple[float, np.ndarray]:
        deviations = np.zeros(len(rows))
        value, deviations[rows] = _with_deviations(
            outcomes[support, rows], None if positive is None else positive[rows]
        )
        return value, np.nan_to_num(deviations)

    if folds is None:
        refits = np.array([score(fold, everything)[0] for fold in np.flatnonzero(usable).tolist()])
        return Terms(*score(FOLDS, everything), everything * 1.0, refits=jackknife(refits))
    scored = [score(fold, folds == fold) for fold in np.unique(folds) if usable[fold]]
    values = np.array([value for value, _ in scored])
    deviations = safe_divide(
        sum((rows for _, rows in scored), 0.0 * everything), np.isfinite(values).sum(), 0
    )
    # Each row trains the other folds too, which can double the variance.
    return Terms(defined_mean(values), np.sqrt(2) * deviations, everything * 1.0)


def _with_deviations(outcomes: np.ndarray, positive: np.ndarray | None) -> tuple[float, np.ndarray]:
    if positive is None:
        return float(outcomes.mean()), (outcomes - outcomes.mean()) / len(outcomes)
    if positive.all() or not positive.any():
        return np.nan, np.zeros(len(outcomes))
    # DeLong's placements: the share of the other class against which each row is in order.
    from scipy.stats import rankdata  # slow to import, seldom needed

    below = rankdata(outcomes)
    for side in (positive, ~positive):
        below[side] = (below[side] - rankdata(outcomes[side])) / np.sum(~side)
    placed, area = np.where(positive, below, 1 - below), float(below[positive].mean())
    return area, (placed - area) / np.where(positive, positive.sum(), np.sum(~positive))


def _directions(readout: Readout, sizes: tuple[int, ...]) -> list[np.ndarray]:
    """Each concept's weights, centred over the values that it saw, at length 1."""
    found = []
    for weights, bias in zip(
        *(np.split(part, first_values(sizes)[1:]) for part in readout), strict=True
    ):
        present = np.isfinite(bias)[:, None]
        centred = np.where(
            present, weights - safe_divide(np.sum(weights * present, 0), present.sum()), 0
        )
        found.append(safe_divide(centred, np.linalg.norm(centred)))
    return found


def _notices(entries: list[dict[str, Any]]) -> Iterator[Notice]:
    if inverted := sorted((e for e in entries if e["inverted"]), key=lambda e: e["auroc"]):
        cases = (
            f"{e['concept']!r} from {e['source']!r} to {e['target']!r} ({e['auroc']:.2f})"
            for e in inverted
        )
        message = (
            f"Some readouts come out inverted, with an AUROC clearly below 0.5: "
            f"{listing(cases, 4)}. They read something that goes with the concept in one domain, "
            "and against it in another."
        )
        yield Notice("inverted", "across", message)
