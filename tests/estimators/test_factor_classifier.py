import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from scipy.special import expit, softmax
from sklearn.base import clone
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import Normalizer, StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import compjax
from compjax.estimators import CombinationSplit, FactorClassifier
from tests.estimators.planted import CODES, LABELS, QUICK, ROWS, embeddings

X = embeddings()


@parametrize_with_checks([FactorClassifier()])
def test_it_passes_the_checks_of_scikit_learn(estimator, check):
    check(estimator)


@pytest.mark.parametrize("shrinkage", [None, 0.3])
@pytest.mark.parametrize("dim", [10, 300])
def test_it_is_the_factor_readout_of_an_analysis(shrinkage, dim):
    rows = embeddings(dim=dim)
    options = {"readout": "factor", "shrinkage": shrinkage, "precision": "float64"}
    analysis = compjax.analyze(rows, LABELS, rule="combinations", supports=3, **options, **QUICK)
    for j in range(3):
        trained = analysis.support(j)
        classifier = FactorClassifier(shrinkage).fit(rows[trained], LABELS[trained])
        expected = analysis.weights(j).posteriors(rows)
        for name, posteriors in zip(LABELS, classifier.predict_proba(rows), strict=True):
            np.testing.assert_allclose(posteriors, expected[name], atol=1e-6)


def test_it_agrees_with_the_default_precision_and_scaling_options():
    options = {"readout": "factor", "unit_norm": True, "rule": "combinations", "supports": 1}
    analysis = compjax.analyze(X, LABELS, **options, **QUICK)
    trained = analysis.support(0)
    pipeline = make_pipeline(Normalizer(), FactorClassifier()).fit(X[trained], LABELS[trained])
    expected = analysis.weights(0).posteriors(X)
    for name, posteriors in zip(LABELS, pipeline.predict_proba(X), strict=True):
        np.testing.assert_allclose(posteriors, expected[name], atol=1e-3)


def test_one_column_is_a_discriminant_analysis():
    ours = FactorClassifier(shrinkage=1e-6).fit(X, LABELS["color"])
    theirs = LinearDiscriminantAnalysis(solver="lsqr").fit(X, LABELS["color"])
    np.testing.assert_allclose(ours.predict_proba(X), theirs.predict_proba(X), atol=1e-4)


def test_its_coefficients_apply_to_the_rows_as_they_are():
    rows = 1e3 * X + 1e6
    classifier = FactorClassifier().fit(rows, LABELS)
    color, _, shiny = classifier.predict_proba(rows)
    assert [part.shape for part in classifier.coef_] == [(4, 10), (3, 10), (1, 10)]
    logits = [rows @ w.T + b for w, b in zip(classifier.coef_, classifier.intercept_, strict=True)]
    np.testing.assert_allclose(softmax(logits[0], axis=1), color)
    np.testing.assert_allclose(expit(logits[2][:, 0]), shiny[:, 1])
    np.testing.assert_allclose(color, FactorClassifier().fit(X, LABELS).predict_proba(X)[0], 1e-6)


def test_every_row_takes_part():
    rng = np.random.default_rng(0)
    labels = rng.integers(2, size=10_000)
    rows = rng.normal(size=(len(labels), 2)) + labels[:, None]
    fitted = FactorClassifier(shrinkage=1e-6).fit(rows, labels)
    reference = LinearDiscriminantAnalysis(solver="lsqr").fit(rows, labels)
    np.testing.assert_allclose(fitted.coef_, reference.coef_, rtol=1e-4)


@pytest.mark.parametrize(
    "table",
    [
        LABELS,
        LABELS.to_numpy(),
        LABELS.to_numpy().tolist(),
        LABELS.astype("category"),
        LABELS.convert_dtypes(),
        pa.table(LABELS),
        LABELS.to_dict("list"),
    ],
    ids=["frame", "objects", "lists", "categories", "nullable", "arrow", "dict"],
)
def test_each_column_of_a_table_keeps_its_type(table):
    rows = embeddings(noise=0.05)
    classifier = FactorClassifier().fit(rows, table)
    assert classifier.classes_[1].tolist() == [10, 20, 30]
    predicted = classifier.predict(rows)
    assert predicted.tolist() == LABELS.to_numpy().tolist()
    assert [type(label) for label in predicted[0]] == [str, int, bool]
    assert classifier.score(rows, table) == 1


@pytest.mark.parametrize("values", [[0.5, 0.75, 1.0], [1, "two", 3], [(0, 1), (1, 0), (1, 1)]])
def test_any_labels_will_do(values):
    rows, labels = embeddings(noise=0.05), pd.Series([values[code] for code in CODES[:, 1]])
    assert FactorClassifier().fit(rows, labels).predict(rows).tolist() == labels.tolist()


def test_a_list_that_mixes_text_and_numbers_keeps_its_numbers():
    rows, labels = embeddings(noise=0.05), [[1, "two", 3][code] for code in CODES[:, 1]]
    assert FactorClassifier().fit(rows, labels).predict(rows).tolist() == labels


def test_columns_in_another_order_are_not_scored():
    with pytest.raises(ValueError, match="in the order of the fit"):
        FactorClassifier().fit(X, LABELS).score(X, LABELS[LABELS.columns[::-1]])


def test_a_concept_may_have_one_value():
    table = LABELS.assign(site="here")
    classifier = FactorClassifier().fit(X, table)
    assert set(classifier.predict(X)[:, 3]) == {"here"}
    assert classifier.score(X, table) == FactorClassifier().fit(X, LABELS).score(X, LABELS)


def test_the_score_counts_rows_in_which_every_concept_is_right():
    classifier = FactorClassifier().fit(X, LABELS)
    is_right = (classifier.predict(X) == LABELS.to_numpy()).all(axis=1)
    assert 0.2 < classifier.score(X, LABELS) == is_right.mean() < 0.9
    assert classifier.score(X, LABELS, sample_weight=is_right) == 1


def test_it_clones_pickles_and_is_tuned_in_a_pipeline():
    pipeline = make_pipeline(StandardScaler(), FactorClassifier())
    grid = {"factorclassifier__shrinkage": [1e4, 0.01]}
    search = GridSearchCV(pipeline, grid, cv=CombinationSplit(6, random_state=0))
    rows = embeddings(noise=0.3)
    search = clone(search).fit(rows, LABELS)
    assert search.best_params_ == {"factorclassifier__shrinkage": 0.01}
    restored = pickle.loads(pickle.dumps(search))
    assert restored.predict(rows).tolist() == search.predict(rows).tolist()


def test_it_cures_a_concept_that_a_louder_one_drowns():
    rng = np.random.default_rng(3)
    quiet, loud = rng.normal(size=(4, 32)), 8 * rng.normal(size=(3, 32))
    rows = quiet[CODES[:, 0]] + loud[CODES[:, 1]] + rng.normal(size=(ROWS, 32))
    color, both = LABELS["color"], LABELS[["color", "size"]]
    splits = CombinationSplit(8, across=LABELS["size"], random_state=0)
    logistic = cross_val_score(LogisticRegression(max_iter=1000), rows, color, cv=splits).mean()
    factor = cross_val_score(FactorClassifier(), rows, both, cv=list(splits.split(rows, color)))
    assert logistic < 0.6 < 0.9 < factor.mean()


@pytest.mark.parametrize(
    ("shrinkage", "labels", "message"),
    [
        (-1, LABELS, "shrinkage must be"),
        (None, LABELS.assign(color=None), "lacks some labels"),
        (None, LABELS.assign(depth=np.linspace(0, 1, ROWS)), "continuous"),
        (None, LABELS[:5], "inconsistent numbers of samples"),
        (None, LABELS[[]], "no column"),
        (None, {"color": LABELS["color"], "size": [1, 2]}, "one label for each row"),
        (None, np.zeros((ROWS, 2, 2)), "one column of labels, or a table"),
    ],
)
def test_bad_input_is_refused(shrinkage, labels, message):
    with pytest.raises(ValueError, match=message):
        FactorClassifier(shrinkage).fit(X, labels)


@pytest.mark.slow
def test_scikit_learn_is_an_extra():
    program = """
import sys, compjax, compjax.cli
assert "sklearn" not in sys.modules
sys.modules["sklearn"] = None
compjax.Settings(readout="factor", rule="folds:3").to_dict()
compjax.estimators
"""
    run = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert run.stderr.splitlines()[-1].endswith('pip install ".[sklearn]"')
