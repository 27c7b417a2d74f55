from functools import cache, partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from compjax.numerics.features import FeatureViews
from compjax.readouts import Logistic, Readout, Status, fit_logistic, logistic_curvature, posteriors
from compjax.readouts.learner import Pilot, PilotFit
from tests.references import additive, full_grid, normalised, sklearn_posteriors

pytestmark = pytest.mark.filterwarnings("ignore:.*(line search|Line Search|newton-cg|Rounding)")

SIZES = (4, 3, 2)
fit = jax.jit(partial(fit_logistic, sizes=SIZES))


@cache
def problem(kind):
    """Features, labels and a support. Rows outside the support are padding to the kernel."""
    rng = np.random.default_rng(1)
    labels = full_grid(SIZES, repeats=8)
    if kind == "unbalanced":
        labels = labels[rng.choice(len(labels), len(labels), p=rng.dirichlet([0.3] * len(labels)))]
    shapes = {"wide": (300, 6.0), "few rows": (1000, 12.0), "separable": (12, 0.05)}
    dim, noise = shapes.get(kind, (12, 2.0))
    features = additive(labels, dim, noise, seed=2)
    if kind in ("unbalanced", "few rows"):
        features[1::2], labels[1::2] = features[::2], labels[::2]
    return normalised(features), labels, rng.random(len(labels)) < 0.5


def fitted(kind, l2=1e-4, **options):
    features, labels, train = problem(kind)
    rows = jnp.asarray(features, jnp.float32)
    weights = jnp.asarray(train, jnp.float32)
    readout, info = fit(rows, jnp.asarray(labels), l2=l2, row_weights=weights, **options)
    return readout, info, np.asarray(posteriors(readout, rows, sizes=SIZES))


@cache
def optimum(kind, l2=1e-4):
    return np.hstack(sklearn_posteriors(*problem(kind), l2))


@pytest.mark.parametrize("l2", [1e-6, 1e-5, 1e-4, 1e-3, 1e-2, 1e-1])
@pytest.mark.parametrize("kind", ["tall", "wide", "few rows", "separable", "unbalanced"])
def test_posteriors_are_within_tolerance_of_scikit_learn(kind, l2):
    _, info, ours = fitted(kind, l2)
    assert info.converged.all()
    assert np.abs(ours - optimum(kind, l2)).max() < 1e-3


@pytest.mark.parametrize("l2", [1e-6, 1e-3])
@pytest.mark.parametrize("kind", ["tall", "wide", "few rows", "separable", "unbalanced"])
@pytest.mark.slow
def test_a_fit_that_is_not_there_never_claims_to_be(kind, l2):
    claims = []
    for steps in (1, 2, 3, 5, 8, 12, 17, 25, 40, 70, 5000):
        _, info, ours = fitted(kind, l2, max_steps=steps)
        errors = np.maximum.reduceat(np.abs(ours - optimum(kind, l2)).max(axis=0), [0, 4, 7])
        assert np.all(errors[np.asarray(info.converged)] < 1e-3)
        assert np.all(info.steps <= steps)
        claims += info.status.tolist()
    assert set(claims) == {Status.CONVERGED, Status.STEP_LIMIT}


@pytest.mark.parametrize("fault", ["nan", "infinity", "no rows", "no penalty", "bad label"])
def test_unusable_input_is_a_status(fault):
    features, labels, train = (part.copy() for part in problem("tall"))
    row = np.argmax(train)
    features[row, 0] = {"nan": np.nan, "infinity": np.inf}.get(fault, 0)
    labels[row] = 9 if fault == "bad label" else 0
    weights = jnp.asarray(train * (fault != "no rows"), jnp.float32)
    l2 = 0.0 if fault == "no penalty" else 1e-4
    _, info = fit(jnp.asarray(features), jnp.asarray(labels), l2=l2, row_weights=weights)
    assert np.all(info.status == Status.NOT_FINITE)


def test_an_absent_value_gets_no_probability():
    features, labels, train = problem("tall")
    train = train & (labels[:, 0] != 2)
    rows = jnp.asarray(features)
    readout, info = fit(rows, jnp.asarray(labels), l2=1e-4, row_weights=jnp.asarray(1.0 * train))
    ours = np.asarray(posteriors(readout, rows, sizes=SIZES))
    assert info.converged.all()
    assert not ours[:, 2].any()
    assert np.abs(ours - np.hstack(sklearn_posteriors(features, labels, train, 1e-4))).max() < 1e-3


@pytest.mark.slow
def test_starts_and_curvature_leave_the_optimum_alone():
    features, labels, _ = problem("tall")
    rng = np.random.default_rng(0)
    far = Readout(jnp.asarray(30 * rng.normal(size=(9, 12))), jnp.asarray(5 * rng.normal(size=9)))
    other, *_ = fitted("separable")
    wrong = logistic_curvature(
        other, jnp.asarray(features), jnp.asarray(labels), sizes=SIZES, l2=1e-2
    )
    for start in (far, other):
        _, info, ours = fitted("tall", init=start, curvature=wrong)
        assert info.converged.all()
        assert np.abs(ours - optimum("tall")).max() < 1e-3


def test_vmap_over_supports_and_penalties():
    features, labels, train = problem("tall")
    rows, codes = jnp.asarray(features), jnp.asarray(labels)
    masks, penalties = np.stack([train, ~train]), np.array([1e-2, 1e-5])
    readouts, info = jax.vmap(lambda mask, l2: fit(rows, codes, l2=l2, row_weights=mask))(
        jnp.asarray(1.0 * masks), jnp.asarray(penalties)
    )
    ours = jax.vmap(lambda readout: posteriors(readout, rows, sizes=SIZES))(readouts)
    assert info.converged.all()
    for got, mask, l2 in zip(ours, masks, penalties, strict=True):
        assert np.abs(got - np.hstack(sklearn_posteriors(features, labels, mask, l2))).max() < 1e-3


def test_float64_reaches_a_tight_tolerance():
    features, labels, train = problem("tall")
    with jax.enable_x64(True):
        rows, weights = jnp.asarray(features), jnp.asarray(1.0 * train)
        readout, info = fit(rows, jnp.asarray(labels), l2=1e-4, row_weights=weights, tolerance=1e-8)
        ours = np.asarray(posteriors(readout, rows, sizes=SIZES))
    assert np.all(info.converged)
    assert np.abs(ours - optimum("tall")).max() < 1e-7


def test_a_known_curvature_and_a_start_each_save_steps():
    features, labels, train = map(jnp.asarray, problem("separable"))
    readout, cold, _ = fitted("separable")
    curvature = jax.jit(partial(logistic_curvature, sizes=SIZES))(
        readout, features, labels, l2=1e-4, row_weights=train.astype(float)
    )
    assert fitted("separable", curvature=curvature)[1].steps.sum() < cold.steps.sum()
    assert fitted("separable", init=readout)[1].steps.sum() < cold.steps.sum() / 4


def shared_start(supports=16, support_rows=192, **options):
    """The arrays of a prepared learner, given pilots that all end alike."""
    embeddings, _, _ = problem("tall")
    features = FeatureViews(embeddings).principal
    readout, info, _ = fitted("tall")

    def fit_first(learner, count):
        return [PilotFit(readout, info)] * count

    pilot = Pilot(features, SIZES, supports, support_rows, fit_first, dim=12, masked=True)
    return jax.tree.leaves(Logistic(**options).prepare(pilot))


@pytest.mark.parametrize(
    "reason", [{"supports": 1}, {"support_rows": 20}, {"tolerance": 0.1}, {"max_steps": 40}]
)
def test_no_start_is_shared_where_it_would_not_pay_or_might_be_left_over(reason):
    warm, cold = shared_start(), shared_start(**reason)
    # One compiled program serves both.
    assert list(map(jax.typeof, warm)) == list(map(jax.typeof, cold))
    assert all(np.any(leaf) for leaf in warm if np.ndim(leaf))
    assert not any(np.any(leaf) for leaf in cold if np.ndim(leaf))
