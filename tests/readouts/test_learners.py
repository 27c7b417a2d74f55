"""Each named readout against a reference that shares no code with it."""

import re
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import softmax
from sklearn.neighbors import NearestCentroid
from sklearn.svm import SVC

import compjax
from compjax.readouts import MLP, Status, fit_factor, fit_max_margin
from tests.references import additive, full_grid, named, normalised, one_hot, toy, warning_codes

EMBEDDINGS, COLUMNS = toy()
LABELS, SIZES = np.column_stack([*COLUMNS.values()]), (4, 3, 2)


def analyze(readout, embeddings=EMBEDDINGS, labels=COLUMNS, **options):
    defaults = {"supports": 16, "controls": 0, "only": "readouts", "keep_weights": True}
    return compjax.analyze(embeddings, labels, readout=readout, **(defaults | options))


def factor_posteriors(features, labels, train, shrinkage):
    """The definition, with one covariance for each concept."""
    rows, design = features[train], one_hot(labels)[train]
    solution = np.linalg.lstsq(design, rows, rcond=None)[0]
    parts = np.split(solution, np.cumsum(labels.max(axis=0) + 1)[:-1])
    mean, factors = sum(p.mean(axis=0) for p in parts), [p - p.mean(axis=0) for p in parts]
    residuals, spreads = rows - design @ solution, [u.T @ u / len(u) for u in factors]
    total = residuals.T @ residuals / len(rows) + sum(spreads)
    total = total + shrinkage * np.trace(total) / len(total) * np.eye(len(total))
    weights = [np.linalg.solve(total - own, u.T).T for u, own in zip(factors, spreads, strict=True)]
    return [
        softmax(features @ w.T - np.sum(w * (mean + u / 2), axis=1), axis=1)
        for w, u in zip(weights, factors, strict=True)
    ]


def test_the_factor_readout_is_its_definition():
    analysis = analyze("factor", shrinkage=0.05, rule="identifying:12")
    for j in range(3):
        expected = factor_posteriors(EMBEDDINGS, LABELS, analysis.support(j), 0.05)
        found = analysis.weights(j).posteriors(EMBEDDINGS).values()
        np.testing.assert_allclose(np.hstack([*found]), np.hstack(expected), atol=1e-4)


def test_the_factor_readout_of_wide_rows_ignores_padding():
    features, train = additive(LABELS, 80, noise=4), np.arange(96) % 7 < 2
    fit = jax.jit(partial(fit_factor, sizes=SIZES, shrinkage=0.5))
    rows = np.r_[np.flatnonzero(train), 2, 3]
    readout = fit(features[rows], LABELS[rows], row_weights=train[rows] * np.float32(1))
    logits = np.split(
        features @ np.asarray(readout.weights).T + np.asarray(readout.bias), [4, 7], 1
    )
    for own, expected in zip(logits, factor_posteriors(features, LABELS, train, 0.5), strict=True):
        np.testing.assert_allclose(softmax(own, axis=1), expected, atol=1e-4)


def test_means_is_the_nearest_centroid():
    analysis = analyze("means")
    train = analysis.support(1)
    for name, posteriors in analysis.weights(1).posteriors(EMBEDDINGS).items():
        nearest = NearestCentroid().fit(EMBEDDINGS[train], COLUMNS[name][train])
        np.testing.assert_equal(posteriors.argmax(axis=1), nearest.predict(EMBEDDINGS))


def test_max_margin_is_a_hard_svm_and_reads_concepts_of_any_scale():
    cells = full_grid((2, 2, 2))
    embeddings, options = cells * [1, 0.03, 0.001], {"labels": named(cells), "rule": "cross"}
    assert analyze("max-margin", embeddings, **options)["transfer.accuracy"] == 1

    tilted = additive(cells, 3, noise=0.05)
    analysis = analyze("max-margin", tilted, **options)
    train, weights = analysis.support(0), analysis.weights(0).weights["shape"]
    svm = SVC(kernel="linear", C=1e8, tol=1e-9).fit(tilted[train], cells[train, 1])
    np.testing.assert_allclose(weights[1] - weights[0], svm.coef_[0], rtol=1e-3)

    inseparable = np.array([[0, 0, 0, 0, 0, 0, 0, 1], [0, 0, 0, 0, 0, 0, 1, 1], [1] + [0] * 7]).T
    analysis = analyze("max-margin", inseparable * 1.0, **options)
    assert Status.INSEPARABLE.name.lower() in warning_codes(analysis)


def test_max_margin_names_its_limit_before_it_starts():
    with pytest.raises(compjax.InputError, match="up to 76 rows"):
        compjax.analyze(compjax.demo_path(), readout="max-margin", rule="fraction:0.1", supports=2)


def test_max_margin_hands_lapack_one_matrix_at_a_time():
    """Batches from all threads at once deadlock XLA's pool on a CPU."""
    with jax.enable_x64(True):
        fit = jax.jit(partial(fit_max_margin, sizes=SIZES))
        program = fit.trace(EMBEDDINGS, LABELS).lower(lowering_platforms=("cpu",)).as_text()
    shapes = re.findall(r"@lapack_dgetrf.* : \(tensor<([\dx]+)xf64>", program)
    assert {len(shape.split("x")) for shape in shapes} == {2}


def test_the_network_is_adam_on_its_loss():
    features, key = normalised(EMBEDDINGS).astype(np.float32), jax.random.key(0)

    def fit(rate):
        rows, labels = jnp.array(features), jnp.array(LABELS)
        learner, options = MLP(width=8, epochs=20, l2=0.01, learning_rate=rate), {"sizes": SIZES}
        model, _ = learner.fit(key, rows, labels, row_weights=jnp.ones(96), **options)
        return jax.tree.leaves(model[0]), learner.logits(model, rows, **options)

    fit = jax.jit(fit)
    parameters = [np.array(leaf, float) for leaf in fit(0.0)[0]]
    (b1, w1, b2, w2), first, second = parameters, [0] * 4, [0] * 4
    for step in range(1, 21):
        hidden = np.maximum(features @ w1 + b1, 0)
        parts = np.split(hidden @ w2 + b2, [4, 7], axis=1)
        outer = (np.hstack([softmax(p, axis=1) for p in parts]) - one_hot(LABELS)) / 96
        inner = outer @ w2.T * (hidden > 0)
        slopes = (
            inner.sum(0),
            features.T @ inner + 0.01 * w1,
            outer.sum(0),
            hidden.T @ outer + 0.01 * w2,
        )
        rate = 0.05 * (1 + np.cos(np.pi * (step - 1) / 20)) / 2
        for i, slope in enumerate(slopes):
            first[i], second[i] = 0.9 * first[i] + 0.1 * slope, 0.999 * second[i] + 1e-3 * slope**2
            size = np.sqrt(second[i] / (1 - 0.999**step)) + 1e-8
            parameters[i] -= rate * first[i] / (1 - 0.9**step) / size
    np.testing.assert_allclose(fit(0.05)[1], np.maximum(features @ w1 + b1, 0) @ w2 + b2, atol=1e-3)


@pytest.mark.slow
def test_the_network_reads_what_no_linear_readout_can():
    rng = np.random.default_rng(0)
    embeddings = additive(LABELS * [1, 1, 0], 10, noise=0.1)
    signs = rng.choice([-1, 1], 96)
    embeddings[:, :2] = 4 * np.column_stack([signs, signs * (2 * LABELS[:, 2] - 1)])
    masks = rng.random((16, 96)) < 0.5
    accuracy = {
        name: analyze(name, embeddings, supports_from=masks, keep_weights=False)
        for name in ("mlp", "logistic")
    }
    key = "per_concept.size.transfer.accuracy"
    assert accuracy["mlp"][key] > 0.95 > 0.6 > accuracy["logistic"][key]
    assert accuracy["mlp"]["stability.direction_cosine"] is None
    with pytest.raises(compjax.InputError, match="not linear"):
        accuracy["mlp"].weights(0)
