"""Readouts that are trained in one domain and scored in another."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from compjax import sweep
from compjax.arrays import safe_divide
from compjax.concepts import splitting
from compjax.concepts.folds import deal_strata, strata_of
from compjax.concepts.splits import Splits
from compjax.inputs.scenes import units_of
from compjax.messages import Notice, listing
from compjax.metrics.fit_quality import defined_mean
from compjax.metrics.predictions import binary_concepts
from compjax.metrics.uncertainty import Sampling, Terms, jackknife
from compjax.numerics.scaling import in_range
from compjax.numerics.stacking import first_values
from compjax.results import Results
from compjax.results.estimates import bounds, store_terms
from compjax.results.keys import Subject
from compjax.sections.fitting import TASK, any_failed, options_of_chosen
from compjax.sections.inputs import Inputs
from compjax.sections.section import Running, Section, too_few_concepts
from compjax.seeds import Stream, generator
from compjax.sweep import Readouts, Setup, Tally
from compjax.sweep.tallies.outcomes import Outcomes

FOLDS = 5
# Each source has a support without each fold, and then one of all its rows.
_WHOLE, _SUPPORTS_EACH = FOLDS, FOLDS + 1
_MOST_OUTCOMES_HELD = 2**25

Entry = dict[str, Any]


class _Source(NamedTuple):
    """What the readouts of one domain say of every row."""

    domain: int
    right: np.ndarray
    """(supports, concepts, rows)"""
    log_odds: np.ndarray
    """(supports, concepts of two values, rows)"""
    status: np.ndarray
    directions: list[np.ndarray] | None
    """For each concept, the weights from the whole domain. None if the readout is not linear."""


class _Score(NamedTuple):
    value: float
    deviations: np.ndarray
    """Each row's part in its error."""


class Across(Section):
    @staticmethod
    def obstacle(inputs: Inputs) -> str | None:
        if inputs.dataset.domain is None:
            return "needs --domain, with two values or more."
        return too_few_concepts(inputs, 1)

    def __init__(self, inputs: Inputs) -> None:
        super().__init__(inputs)
        dataset = inputs.dataset
        assert dataset.domain is not None
        self._names = dataset.domain.values
        self._domains = dataset.domain.codes
        # Only ids that the user gave tie the rows of two domains together, and no guessed ones.
        self._units = units_of(dataset.given_ids, dataset.groups)
        labels = np.column_stack([self._domains, dataset.targets.labels])
        strata = strata_of(labels, self._units, FOLDS)
        rng = generator(inputs.settings.seed, Stream.DOMAIN_FOLDS)
        self._folds = deal_strata(strata, FOLDS, rng)[self._units]

    def reads(self) -> frozenset[str]:
        return options_of_chosen(self.inputs.settings)

    def measure(self, running: Running) -> Results:
        results, settings, dataset = Results(), self.inputs.settings, self.inputs.dataset
        learner = settings.learner()
        limit = learner.most_rows(dataset.targets.sizes, min(dataset.embeddings.shape))
        if limit is not None and limit < np.bincount(self._domains).max():
            message = (
                f"No readout crosses domains: --readout {settings.readout_name} takes {limit:,} "
                "rows, and a domain has more."
            )
            results.put("across", [])
            results.note(Notice("small_supports", "across", message))
            return results

        entries: list[Entry] = []
        directions, has_failures = {}, False
        for source in self._sources(running):
            for target in range(len(self._names)):
                entries += self._entries(results, source, target)
            directions[self._names[source.domain]] = source.directions
            has_failures |= any_failed(source.status)
        for entry in entries:
            ours, theirs = directions[entry["source"]], directions[entry["target"]]
            if ours is not None and theirs is not None:
                concept = dataset.targets.position(entry["concept"])
                entry["cosine"] = np.clip(np.vdot(ours[concept], theirs[concept]), -1, 1)

        entries.sort(key=lambda entry: dataset.targets.position(entry["concept"]))
        results.put("across", entries)
        results.note(*_inversions(entries))
        if has_failures:
            message = (
                f"Some fits within a domain did not converge or were inseparable. {learner.advice}"
            )
            results.note(Notice("not_converged", "across", message))
        return results

    def _splits(self, sources: range) -> Splits:
        return splitting.of_domains(self._domains, self._folds, FOLDS, sources)

    def _sources(self, running: Running) -> Iterator[_Source]:
        """Fit a few domains at a time, since each support leaves an outcome for every row."""
        task = self.inputs.task(self.inputs.settings.learner())
        tallies: dict[str, Tally] = {"outcomes": Outcomes()}
        if task.learner.linear:
            tallies["readouts"] = Readouts()
        domains = range(len(self._names))
        at_once = max(1, _MOST_OUTCOMES_HELD // (_SUPPORTS_EACH * task.labels.size))
        first = self._splits(domains[:at_once])
        setup = Setup({TASK: task}, first, {TASK: tallies}, self.inputs.resources, shares=False)
        with running.progress(len(domains) * _SUPPORTS_EACH, "Supports in domains") as advance:
            for start in domains[::at_once]:
                sources = domains[start : start + at_once]
                found = sweep.run(setup.on(splits=self._splits(sources)), advance=advance)[TASK]
                for place, domain in enumerate(sources):
                    yield _source(domain, found, place * _SUPPORTS_EACH, task.sizes)

    def _entries(self, results: Results, source: _Source, target: int) -> Iterator[Entry]:
        """For each concept, how the source's readouts do on the rows of the target domain.

        The terms of those figures go into `results`.
        """
        targets = self.inputs.dataset.targets
        binary = binary_concepts(targets.sizes).tolist()
        tests = len(self._names) ** 2 * max(len(binary), 1)
        in_source = self._domains == source.domain
        rows = np.flatnonzero(self._domains == target)
        sampling = Sampling({"units": np.unique(self._units[rows], return_inverse=True)[1]})
        # Where the two share units, each fold is scored by the readout that did not train on it.
        is_tied = bool(np.isin(self._units[rows], self._units[in_source]).any())
        folds = self._folds[rows] if is_tied else None
        # A domain that lies within one fold leaves nothing to train on without it.
        usable = [fold for fold in range(FOLDS) if np.any(self._folds[in_source] != fold)]

        for concept, codes in enumerate(targets.labels[rows].T):
            figures = {"accuracy": _terms(source.right[:, concept, rows], None, folds, usable)}
            is_inverted = False
            if concept in binary:
                log_odds = source.log_odds[:, binary.index(concept), rows]
                figures["auroc"] = _terms(log_odds, codes == 1, folds, usable)
                is_inverted = bool(sampling.interval(figures["auroc"], tests).high < 0.5)
            subject = Subject(
                targets.names[concept],
                source=self._names[source.domain],
                target=self._names[target],
            )
            for name, terms in figures.items():
                store_terms(results, f"across.{name}", terms, sampling, subject, own_rows=True)
            yield {
                "concept": subject.concept,
                "source": subject.source,
                "target": subject.target,
                "auroc": None,
                "cosine": None,
                **{name: terms.estimate for name, terms in figures.items()},
                "baseline_accuracy": np.bincount(codes).max() / len(codes),
                "cross_validated": is_tied,
                "inverted": is_inverted,
                "intervals": {
                    name: bounds(sampling, f"across.{name}", terms)
                    for name, terms in figures.items()
                },
            }


def _source(domain: int, found: dict[str, Any], start: int, sizes: tuple[int, ...]) -> _Source:
    """The part of a sweep's results that begins at the support `start`."""
    supports, outcomes = slice(start, start + _SUPPORTS_EACH), found["outcomes"]
    directions = None
    if "readouts" in found:
        readouts, whole = found["readouts"], start + _WHOLE
        directions = _directions(readouts.weights[whole], readouts.bias[whole], sizes)
    return _Source(
        domain,
        right=outcomes["right"][supports],
        log_odds=outcomes["log_odds"][supports],
        status=outcomes["status"][supports],
        directions=directions,
    )


def _terms(
    outcomes: np.ndarray, positive: np.ndarray | None, folds: np.ndarray | None, usable: list[int]
) -> Terms:
    """Accuracy, or AUROC if `positive` is given, from a source's (supports, rows) outcomes."""
    everywhere = np.ones(outcomes.shape[1], bool)
    weights = np.ones(outcomes.shape[1])

    def score(support: int, rows: np.ndarray) -> _Score:
        own = outcomes[support, rows].astype(float)
        found = _accuracy(own) if positive is None else _auroc(own, positive[rows])
        deviations = np.zeros(len(rows))
        deviations[rows] = np.nan_to_num(found.deviations)
        return _Score(found.value, deviations)

    if folds is None:
        whole = score(_WHOLE, everywhere)
        refitted = np.array([score(fold, everywhere).value for fold in usable])
        return Terms(whole.value, whole.deviations, weights, refits=jackknife(refitted))
    scores = [score(fold, folds == fold) for fold in usable if fold in folds]
    values = np.array([found.value for found in scores])
    summed = sum((found.deviations for found in scores), np.zeros(len(weights)))
    deviations = safe_divide(summed, np.isfinite(values).sum(), 0)
    # Each row trains the other folds too, which can double the variance.
    return Terms(defined_mean(values), np.sqrt(2) * deviations, weights)


def _accuracy(right: np.ndarray) -> _Score:
    return _Score(float(right.mean()), (right - right.mean()) / len(right))


def _auroc(log_odds: np.ndarray, positive: np.ndarray) -> _Score:
    """By DeLong's placements: the share of the other class against which each row is in order."""
    if positive.all() or not positive.any():
        return _Score(np.nan, np.zeros(len(log_odds)))
    from scipy.stats import rankdata  # slow to import, seldom needed

    others_below = rankdata(log_odds)
    for side in (positive, ~positive):
        others_below[side] = (others_below[side] - rankdata(log_odds[side])) / np.sum(~side)
    area = float(others_below[positive].mean())
    placements = np.where(positive, others_below, 1 - others_below)
    class_rows = np.where(positive, positive.sum(), np.sum(~positive))
    return _Score(area, (placements - area) / class_rows)


def _directions(weights: np.ndarray, bias: np.ndarray, sizes: tuple[int, ...]) -> list[np.ndarray]:
    """Each concept's weights, centred over the values that it saw, at length 1."""
    weights, _ = in_range(weights)
    directions = []
    for start, size in zip(first_values(sizes), sizes, strict=True):
        own = weights[start : start + size]
        present = np.isfinite(bias[start : start + size])[:, None]
        mean = safe_divide(np.sum(own * present, axis=0), present.sum())
        centred = np.where(present, own - mean, 0)
        directions.append(safe_divide(centred, np.linalg.norm(centred)))
    return directions


def _inversions(entries: list[Entry]) -> Iterator[Notice]:
    inverted = [entry for entry in entries if entry["inverted"]]
    if not inverted:
        return
    cases = (
        "{concept!r} from {source!r} to {target!r} ({auroc:.2f})".format_map(entry)
        for entry in sorted(inverted, key=lambda entry: entry["auroc"])
    )
    message = (
        f"Some readouts come out inverted, with an AUROC clearly below 0.5: {listing(cases, 4)}. "
        "They read something that goes with the concept in one domain, and against it in another."
    )
    yield Notice("inverted", "across", message)
