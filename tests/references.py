"""Independent answers, and small data sets, that several test modules share."""

import warnings

import numpy as np
from sklearn.linear_model import LogisticRegression


def full_grid(sizes, repeats=1):
    return np.repeat(np.array(list(np.ndindex(*sizes))), repeats, axis=0)


def one_hot(labels):
    return np.hstack([np.eye(codes.max() + 1)[codes] for codes in labels.T])


def additive(labels, dim, noise=0.0, seed=0):
    rng = np.random.default_rng(seed)
    design = one_hot(labels)
    factors = rng.normal(size=(design.shape[1], dim))
    return design @ factors + noise * rng.normal(size=(len(labels), dim))


def named(labels):
    return dict(zip(("color", "shape", "size", "place"), labels.T, strict=False))


def toy(noise=1.5, seed=0):
    """Most tests of a whole analysis use these shapes, and so share compiled code."""
    labels = full_grid((4, 3, 2), repeats=4)
    return additive(labels, 10, noise, seed), named(labels)


def rotation(dim, seed=0):
    return np.linalg.qr(np.random.default_rng(seed).normal(size=(dim, dim)))[0]


def normalised(embeddings):
    centred = embeddings - embeddings.mean(axis=0)
    return centred / np.sqrt(np.square(centred).sum(axis=1).mean())


def sklearn_posteriors(features, labels, train, l2, row_weights=None):
    """For each concept, (rows, values) at scikit-learn's tight optimum."""
    parts = []
    for i, codes in enumerate(labels.T):
        seen = np.unique(codes[train])
        weights = np.ones(len(codes[train])) if row_weights is None else row_weights[i]
        strength = (2 if len(seen) == 2 else 1) / (l2 * weights.sum())
        model = LogisticRegression(C=strength, solver="newton-cg", tol=1e-11, max_iter=2000)
        with warnings.catch_warnings():
            # So tight a tolerance can end at rounding error, which the line search reports.
            warnings.filterwarnings("ignore", "(?i).*(line search|rounding)")
            model.fit(np.asarray(features[train], float), codes[train], sample_weight=weights)
        part = np.zeros((len(codes), codes.max() + 1))
        part[:, seen] = model.predict_proba(np.asarray(features, float))
        parts.append(part)
    return parts


def warning_codes(analysis):
    return {warning["code"] for warning in analysis["warnings"]}
