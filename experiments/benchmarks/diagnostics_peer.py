"""Geometry and linearity as a careful user of NumPy and scikit-learn would compute them.

It takes the short cuts that the demo's full, balanced grid allows, and chooses alpha with
`RidgeCV`, whose leave-one-out formula is scikit-learn's quickest.
"""

from concurrent.futures import ThreadPoolExecutor
from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np
from scipy.linalg import subspace_angles
from sklearn.linear_model import LogisticRegression, Ridge, RidgeCV
from threadpoolctl import threadpool_limits

from experiments.benchmarks.harness import cores
from experiments.benchmarks.sklearn_peer import L2

_RESAMPLES = 2000
_ALPHAS = np.logspace(-10, 2, 25)


def figures(path: Path, test: np.ndarray) -> dict[str, Any]:
    """By compjax's keys, with shuffled-label baselines and intervals. `test` is the scored half."""
    with np.load(path) as file:
        features, labels = file["embeddings"], file["labels"]
        ordered = ~np.isin(file["concepts"], ["color", "shape"])
    features = _centred(features.astype(float))
    features /= np.sqrt(np.square(features).sum(axis=1).mean())
    rng = np.random.default_rng(0)
    found = _headlines(features, labels, test)
    found["baselines"] = _headlines(features, rng.permutation(labels), test)
    found["interactions"] = _interactions(features, labels)
    found["ood"] = _shifts(features, labels, ordered, test, found["alpha"], rng)
    rows = found.pop("rows")
    for count in {len(terms) for terms in rows.values()}:
        draws = rng.integers(count, size=(_RESAMPLES, count))
        times = np.array([np.bincount(draw, minlength=count) for draw in draws], float)
        for key in (key for key in rows if len(rows[key]) == count):
            errors, totals = (times @ rows[key]).T
            found[f"intervals.{key}"] = np.percentile(1 - errors / totals, [2.5, 97.5])
    return found


def _headlines(features: np.ndarray, labels: np.ndarray, test: np.ndarray) -> dict[str, Any]:
    design, everything = _one_hot(labels), np.ones(len(labels), bool)
    rows = {
        "factorization.r2": _additive(features, design),
        "factorization.r2_projected": _projected(features, labels, everything, everything),
        "factorization.r2_projected_heldout": _projected(features, labels, ~test, test),
    }
    rank = design.shape[1] - labels.shape[1]
    variances, axes = np.linalg.eigh(np.cov(features[~test].T))
    whitened = (features - features[~test].mean(axis=0)) @ (axes / np.sqrt(variances))[:, ::-1]
    alphas = {}
    for key, inputs, targets in (
        ("linearity.forward_r2", features, design),
        ("linearity.reverse_r2", design, features),
        ("linearity.spectral_concentration", design, whitened[:, :rank]),
    ):
        grid = _ALPHAS * np.square(_centred(inputs[~test])).sum()
        probe = RidgeCV(grid).fit(inputs[~test], targets[~test])
        rows[key], alphas[key] = _terms(probe.predict(inputs[test]), targets[test]), probe.alpha_
    probe = Ridge(alphas["linearity.spectral_concentration"]).fit(design[~test], whitened[~test])
    errors = np.square(probe.predict(design[test]) - whitened[test]).sum(axis=0)
    spectrum = np.linalg.eigvalsh(np.cov(features[test].T))
    return {
        **{key: 1 - terms[:, 0].sum() / terms[:, 1].sum() for key, terms in rows.items()},
        **_factor_geometry(features, labels),
        "linearity.ceiling": spectrum[-rank:].sum() / spectrum.sum(),
        "curve": 1 - np.cumsum(errors) / np.cumsum(np.square(_centred(whitened[test])).sum(axis=0)),
        "alpha": alphas["linearity.forward_r2"],
        "rows": rows,
    }


def _projected(
    features: np.ndarray, labels: np.ndarray, train: np.ndarray, scored: np.ndarray
) -> np.ndarray:
    inputs = features[train].astype(np.float32)

    def weights(codes: np.ndarray) -> np.ndarray:
        # The fastest setting that keeps posteriors within 1e-3, as compjax does.
        model = LogisticRegression(C=1 / (L2 * len(inputs)), solver="newton-cg", tol=1e-6)
        return _centred(model.fit(inputs, codes[train]).coef_.astype(float))[1:]

    with threadpool_limits(1), ThreadPoolExecutor(cores()) as pool:
        span = np.concatenate(list(pool.map(weights, labels.T)))
    whitened = np.linalg.qr(_centred(features[scored] @ span.T))[0]
    return _additive(whitened, _one_hot(labels[scored]))


def _factor_geometry(features: np.ndarray, labels: np.ndarray) -> dict[str, Any]:
    factors = [_means(features, codes) for codes in labels.T]
    units = [part / np.linalg.norm(part, axis=1, keepdims=True) for part in factors]
    within = [np.abs(u @ u.T)[np.triu_indices(len(u), 1)].mean() for u in units]
    spectra = [np.square(np.linalg.svd(part, compute_uv=False)) for part in factors]
    return {
        "orthogonality.within": np.mean(within),
        "orthogonality.across": np.mean(
            [np.abs(u @ v.T).mean() for u, v in combinations(units, 2)]
        ),
        "angles": [subspace_angles(u[1:].T, v[1:].T) for u, v in combinations(factors, 2)],
        "rank": [int(np.searchsorted(np.cumsum(s) / s.sum(), 0.95)) + 1 for s in spectra],
    }


def _interactions(features: np.ndarray, labels: np.ndarray) -> list[float]:
    def explained(codes: np.ndarray) -> float:
        return np.square(_means(features, codes)).sum(axis=1).mean()

    alone = [(codes, explained(codes)) for codes in labels.T]
    return [explained(a * (b.max() + 1) + b) - u - v for (a, u), (b, v) in combinations(alone, 2)]


def _shifts(
    features: np.ndarray,
    labels: np.ndarray,
    ordered: np.ndarray,
    test: np.ndarray,
    alpha: float,
    rng: np.random.Generator,
) -> list[float]:
    """The mean correlation beyond each region, and that of a probe fitted on random rows."""
    tops = labels.max(axis=0)
    places = 2 * labels / tops - 1
    radii = np.linalg.norm(places[:, ordered], axis=1)
    even = labels[:, np.argsort(-tops, kind="stable")[:2]].sum(axis=1) % 2 == 0
    regions = [(radii <= np.median(radii), places[:, ordered]), (even, _one_hot(labels))]
    regions += [(places[:, i] <= 0, places[:, [i]]) for i in np.flatnonzero(ordered & (tops > 2))]
    scores = []
    for inside, targets in regions:
        trained, scored = np.flatnonzero(inside & ~test), ~inside & test
        for rows in (trained, rng.permutation(np.flatnonzero(~test))[: len(trained)]):
            predicted = Ridge(alpha).fit(features[rows], targets[rows]).predict(features[scored])
            left, right = _centred(predicted.reshape(scored.sum(), -1)), _centred(targets[scored])
            lengths = np.linalg.norm(left, axis=0) * np.linalg.norm(right, axis=0)
            scores.append(np.mean(np.sum(left * right, axis=0) / lengths))
    return scores


def _additive(values: np.ndarray, design: np.ndarray) -> np.ndarray:
    return _terms(design @ (np.linalg.pinv(design) @ values), values)


def _terms(predicted: np.ndarray, actual: np.ndarray) -> np.ndarray:
    """Each row's squared error, and its squared distance from the mean."""
    return np.column_stack(
        [np.square(d).sum(axis=1) for d in (predicted - actual, _centred(actual))]
    )


def _means(features: np.ndarray, codes: np.ndarray) -> np.ndarray:
    members = _one_hot(codes[:, None])
    return members.T @ features / members.sum(axis=0)[:, None]


def _one_hot(labels: np.ndarray) -> np.ndarray:
    return np.hstack([np.eye(codes.max() + 1)[codes] for codes in labels.T])


def _centred(rows: np.ndarray) -> np.ndarray:
    return rows - rows.mean(axis=0)
