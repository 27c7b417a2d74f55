import warnings

import numpy as np
import pytest
from sklearn import linear_model
from sklearn.base import clone
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis, QuadraticDiscriminantAnalysis
from sklearn.linear_model import LogisticRegression, RidgeClassifier, SGDClassifier
from sklearn.model_selection import FixedThresholdClassifier, GridSearchCV, KFold
from sklearn.multiclass import OneVsRestClassifier
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import Normalizer, StandardScaler
from sklearn.svm import SVC, LinearSVC
from sklearn.tree import DecisionTreeClassifier

import compjax
from compjax.estimators import FactorClassifier
from compjax.study import Study
from tests.estimators.planted import CODES, LABELS, QUICK, ROWS, accuracies, embeddings

X = embeddings()
MASKS = np.random.default_rng(0).random((4, ROWS)) < 0.5


def analyze(classifier, rows=X, labels=LABELS, masks=MASKS, **options):
    return compjax.analyze(rows, labels, readout=classifier, supports_from=masks, **QUICK | options)


def plain_loop(classifier, concept, rows=X, masks=MASKS):
    labels = LABELS[concept]
    fitted = (clone(classifier).fit(rows[mask], labels[mask]) for mask in masks)
    return [each.score(rows[~m], labels[~m]) for each, m in zip(fitted, masks, strict=True)]


@pytest.mark.parametrize(
    "classifier",
    [
        LogisticRegression(C=0.1, max_iter=1000),
        LinearSVC(),
        RidgeClassifier(alpha=30, fit_intercept=False),
        LinearDiscriminantAnalysis(solver="lsqr", shrinkage="auto"),
        SGDClassifier(random_state=0),
        OneVsRestClassifier(SVC(kernel="linear", C=0.1)),
        make_pipeline(StandardScaler(copy=False), PCA(5), LogisticRegression()),
        GridSearchCV(RidgeClassifier(), {"alpha": [1, 1000]}, cv=2),
    ],
    ids=lambda classifier: type(classifier).__name__,
)
def test_its_accuracies_are_those_of_a_plain_loop(classifier):
    analysis = analyze(classifier)
    for concept in LABELS:
        expected = plain_loop(classifier, concept)
        np.testing.assert_allclose(accuracies(analysis, concept), expected, atol=1e-6)
    assert not hasattr(classifier, "classes_")


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_it_is_fitted_in_the_type_that_a_plain_loop_would_give_it(dtype):
    rows, trained = X.astype(dtype), MASKS[0]
    pipeline = make_pipeline(PCA(8), SGDClassifier(random_state=0, loss="log_loss", alpha=0.01))
    found = analyze(pipeline, rows, target="shiny").weights(0).posteriors(rows)["shiny"]
    expected = pipeline.fit(rows[trained], LABELS["shiny"][trained]).predict_proba(
        rows.astype(float)
    )
    np.testing.assert_allclose(found, expected, atol=1e-10)


def test_weights_give_the_posteriors_of_the_classifier_far_from_the_origin():
    rows = X + 1e7
    pipeline = make_pipeline(StandardScaler(), LogisticRegression())
    analysis = analyze(pipeline, rows)
    assert analysis["settings.readout"].startswith("make_pipeline(StandardScaler(), Logistic")
    posteriors = analysis.weights(1).posteriors(rows)
    for concept, labels in LABELS.items():
        expected = clone(pipeline).fit(rows[MASKS[1]], labels[MASKS[1]]).predict_proba(rows)
        np.testing.assert_allclose(posteriors[concept], expected, atol=1e-5)


def test_a_value_that_a_support_lacks_is_never_predicted():
    # Of the colors, these have three, two and one.
    masks = np.array([np.isin(CODES[:, 0], kept) for kept in ([0, 2, 3], [1, 3], [2], [0, 1, 2])])
    analysis = analyze(RidgeClassifier(), masks=masks & MASKS)
    expected = plain_loop(RidgeClassifier(), "color", masks=masks & MASKS)
    np.testing.assert_allclose(accuracies(analysis, "color"), expected, atol=1e-6)
    assert np.isinf(analysis.weights(1).bias["color"]).tolist() == [True, False, True, False]


def test_weights_reach_it_only_if_they_are_asked_for():
    skewed = {"rare": CODES[:, 0] + CODES[:, 2] == 0, "size": LABELS["size"]}
    trained = MASKS[0]
    for options, class_weight in [({}, None), ({"weight": "classes"}, "balanced")]:
        pipeline = make_pipeline(StandardScaler(), LogisticRegression(C=0.1, tol=1e-8))
        found = analyze(pipeline, labels=skewed, **options).weights(0).posteriors(X)["rare"]
        pipeline.set_params(logisticregression__class_weight=class_weight)
        expected = pipeline.fit(X[trained], skewed["rare"][trained]).predict_proba(X)
        np.testing.assert_allclose(found, expected, atol=1e-5)
    with pytest.raises(compjax.InputError, match="weighted as --weight asks"):
        analyze(LinearDiscriminantAnalysis(), labels=skewed, weight="classes")


def test_an_unseeded_classifier_follows_the_seed():
    def weights(seed):
        pipeline = make_pipeline(StandardScaler(), SGDClassifier())
        return analyze(pipeline, seed=seed, keep_weights=True).arrays["weights"]

    first = weights(0)
    np.testing.assert_array_equal(first, weights(0))
    assert not np.allclose(first, weights(1))


def test_fits_that_stop_early_are_counted_and_reported_once():
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        analysis = analyze(LogisticRegression(max_iter=2))
    assert (analysis["readouts.converged"], analysis["readouts.max_steps"]) == (0, 2)
    (notice,) = [each for each in analysis["warnings"] if each["code"] == "not_converged"]
    assert "max_iter" in notice["message"]
    assert analyze(RidgeClassifier())["readouts.converged"] == 12


def test_any_other_warning_is_passed_on_once():
    class Complaining(RidgeClassifier):
        def fit(self, rows, labels):
            warnings.warn("A complaint.", UserWarning, stacklevel=1)
            return super().fit(rows, labels)

    with pytest.warns(UserWarning, match="A complaint") as caught:
        analysis = analyze(Complaining())
    assert len(caught) == 1
    assert analysis["readouts.converged"] == 12


def test_one_vs_one_is_linear_for_two_values_and_refused_for_three():
    analysis = analyze(SVC(kernel="linear"), target="shiny")
    expected = plain_loop(SVC(kernel="linear"), "shiny")
    np.testing.assert_allclose(accuracies(analysis, "shiny"), expected, atol=1e-6)
    # Three values make three pairs, so the coefficients have the shape of a linear readout's.
    for shape in ("ovr", "ovo"):
        with pytest.raises(compjax.InputError, match="OneVsRestClassifier"):
            analyze(SVC(kernel="linear", decision_function_shape=shape), target="size")


@pytest.mark.parametrize(
    ("classifier", "message"),
    [
        (DecisionTreeClassifier(), "is not linear"),
        (SVC(), "is not linear"),
        (GaussianNB(), "is not linear"),
        (QuadraticDiscriminantAnalysis(), "is not linear"),
        (make_pipeline(Normalizer(), RidgeClassifier()), "is not linear"),
        (FixedThresholdClassifier(LogisticRegression(), threshold=0.9), "is not linear"),
        (linear_model.Ridge(), "is no classifier"),
        (LogisticRegression, "a classifier of scikit-learn"),
        (LogisticRegression(C=-1), "cannot fit .* 'C' parameter"),
        (make_pipeline(StandardScaler(), FactorClassifier()), "readout='factor'"),
    ],
)
def test_what_is_no_linear_classifier_is_refused(classifier, message):
    with pytest.raises(compjax.InputError, match=message):
        analyze(classifier, target="shiny")


def test_the_factor_classifier_stands_for_the_factor_readout():
    named = analyze("factor", shrinkage=0.5)
    given = analyze(FactorClassifier(shrinkage=0.5))
    assert given["transfer"] == named["transfer"]
    assert given["settings.readout"] == "factor"


def test_two_classifiers_are_two_runs():
    def identity(alphas):
        settings = compjax.Settings(readout=linear_model.RidgeClassifierCV(alphas), rule=KFold())
        return Study(X, LABELS, settings).identity.of_totals()

    # scikit-learn's own repr leaves out the end of so long a list.
    many = list(range(1, 100))
    assert identity(many) == identity(list(many))
    assert identity(many) != identity([*many[:60], 1000, *many[61:]])


def test_it_runs_in_the_test_of_composition():
    rng = np.random.default_rng(3)
    quiet, loud = rng.normal(size=(4, 32)), 8 * rng.normal(size=(3, 32))
    rows = quiet[CODES[:, 0]] + loud[CODES[:, 1]] + rng.normal(size=(ROWS, 32))
    classifier = make_pipeline(StandardScaler(), RidgeClassifier(alpha=100))
    options = {"readout": classifier, "supports": 48, "only": "composition"}
    analysis = compjax.analyze(rows, LABELS[["color", "size"]], **options)
    verdicts = {entry["concept"]: entry["verdict"] for entry in analysis["composition.directions"]}
    assert verdicts == {"color": "readout", "size": "transfers"}


def test_a_checkpoint_serves_only_the_same_classifier(tmp_path):
    def run(classifier, supports):
        options = {"out": tmp_path, "report": False, "checkpoint_every": 0, "supports": supports}
        return analyze(classifier, **options)

    run(SGDClassifier(), supports=2)
    extended = run(SGDClassifier(), supports=4)
    assert extended["settings.resumed_supports"] == 2
    assert extended["transfer.accuracy"] == pytest.approx(
        analyze(SGDClassifier())["transfer.accuracy"]
    )
    assert run(SGDClassifier(alpha=1), supports=4)["settings.resumed_supports"] == 0
