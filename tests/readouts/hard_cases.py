"""Logistic problems that are hard for a solver, and their optimum by Newton's method in float64."""

from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp, softmax

SIZES = (5, 3, 2)
ROWS = 80
COLUMNS = ("plain", "power law", "loud", "loud and turned", "low rank", "large", "small", "offset")


class Case(NamedTuple):
    features: np.ndarray
    labels: np.ndarray
    row_weights: np.ndarray
    """(rows, concepts). Held-out rows have 0."""
    l2: float


def hard_case(seed, dim, columns, l2):
    """From separable to pure noise, with rare or absent values and uneven weights."""
    rng = np.random.default_rng(seed)
    evenness = rng.choice([0.3, 30])
    labels = np.column_stack(
        [rng.choice(size, ROWS, p=rng.dirichlet([evenness] * size)) for size in SIZES]
    )
    features = sum(rng.normal(size=(n, dim))[own] for n, own in zip(SIZES, labels.T, strict=True))
    features = features + rng.choice([0.02, 0.5, 3, 30]) * rng.normal(size=(ROWS, dim))
    features = _with_columns(features, columns, rng)

    trained = rng.random(ROWS) < rng.choice([0.15, 0.5, 0.9])
    trained[0] = True
    unevenness = rng.choice([0, 0, 3])
    weights = trained[:, None] * np.exp(unevenness * rng.normal(size=(ROWS, len(SIZES))))
    return Case(features.astype(np.float32), labels, weights.astype(np.float32), l2)


def _with_columns(features, kind, rng):
    dim = features.shape[1]
    turn, _ = np.linalg.qr(rng.normal(size=(dim, dim)))
    if kind == "power law":
        features = features / np.arange(1, dim + 1)
    if kind == "low rank":
        features = features[:, :2] @ turn[:2]
    features = features - features.mean(axis=0)
    features /= np.sqrt(np.square(features).sum(axis=1).mean())
    if kind.startswith("loud"):
        features[:, rng.integers(dim)] *= 100
    if kind == "loud and turned":
        features = features @ turn
    if kind == "offset":
        return features + 10
    return features * {"large": 20, "small": 0.01}.get(kind, 1)


def optimal_logits(features, labels, row_weights, l2, sizes=SIZES):
    """For each concept, the (rows, values) logits at the optimum. An absent value's are -inf."""
    features = np.asarray(features, float)
    parts = []
    for size, codes, weights in zip(sizes, labels.T, np.asarray(row_weights, float).T, strict=True):
        trained = weights > 0
        centred = features - features[trained].mean(axis=0)
        # The optimum lies in the span of the trained rows.
        _, _, span = np.linalg.svd(centred[trained], full_matrices=False)
        design = np.column_stack([np.ones(len(centred)), centred @ span.T])
        seen = np.unique(codes[trained])
        targets = codes[trained, None] == seen
        parameters = _newton(design[trained], targets, weights[trained] / weights.sum(), l2)
        logits = np.full((len(codes), size), -np.inf)
        logits[:, seen] = design @ parameters.T
        parts.append(logits)
    return parts


def _newton(design, targets, shares, l2):
    values, columns = targets.shape[1], design.shape[1]
    penalty = np.r_[0, np.full(columns - 1, l2)]
    # The loss is flat along the sum of the biases, which this pins.
    constant = np.kron(np.eye(values), np.diag(penalty))
    constant[::columns, ::columns] += l2

    def loss(parameters):
        logits = design @ parameters.T
        losses = logsumexp(logits - logits[targets][:, None], axis=1)
        return shares @ losses + np.sum(penalty * parameters**2) / 2

    parameters = np.zeros((values, columns))
    for _ in range(300):
        posteriors = softmax(design @ parameters.T, axis=1)
        gradient = (shares[:, None] * (posteriors - targets)).T @ design + penalty * parameters
        bends = posteriors[:, :, None] * (np.eye(values) - posteriors[:, None, :])
        hessian = np.einsum("r,rab,ri,rj->aibj", shares, bends, design, design, optimize=True)
        hessian = hessian.reshape(constant.shape) + constant
        step = np.linalg.solve(hessian, -gradient.ravel()).reshape(values, columns)
        if np.abs(design @ step.T).max() < 1e-7:
            return parameters + step
        # Close to the optimum the loss is too flat to compare, and a full step is safe.
        while np.abs(design @ step.T).max() > 0.1 and loss(parameters + step) > loss(parameters):
            step /= 2
        parameters += step
    raise AssertionError("The reference did not converge.")
