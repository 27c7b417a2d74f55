"""Under jit, vmap and grad the metrics give the host's figures, and its finite differences."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from compjax import InputError, metrics
from tests.gradients import quickly, slope
from tests.references import additive, full_grid, one_hot, rotation

pytestmark = pytest.mark.slow

SIZES = (3, 3, 2)
GRID = full_grid(SIZES)
UNEVEN = np.random.default_rng(0).permutation(np.vstack([GRID[2:], GRID[5:9]]))
READOUT = np.random.default_rng(1).normal(size=(8, 7))


def geometry(embeddings, labels, readout=READOUT, **sizes):
    factors = metrics.fit_factors(embeddings, labels, **sizes)
    return {
        "r2": metrics.factorization_r2(embeddings, labels, **sizes),
        "projected": metrics.projected_r2(embeddings, labels, readout, **sizes),
        "split": metrics.variance_split(embeddings, labels, **sizes),
        "pairs": metrics.interactions(embeddings, labels, **sizes),
        "predicted": factors.predict(GRID),
        "design_rank": factors.design_rank,
        "orthogonality": metrics.orthogonality(factors),
        "angles": metrics.principal_angles(factors),
        "spectra": metrics.factor_spectra(factors),
        "ranks": metrics.factor_ranks(factors),
    }


def flat(tree):
    xp = jnp if any(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(tree)) else np
    return xp.concatenate([xp.ravel(xp.asarray(leaf, float)) for leaf in jax.tree.leaves(tree)])


def change_of(function, point, direction):
    """By reverse mode, which also has to transpose every rule."""
    figures, pull = jax.vjp(function, *point)
    gradients = jax.vmap(pull)(jnp.eye(len(figures)))
    pairs = zip(gradients, direction, strict=True)
    return figures, sum(gradient.reshape(len(figures), -1) @ d.ravel() for gradient, d in pairs)


def direction_at(point):
    return [np.random.default_rng(2).normal(size=np.shape(part)) for part in point]


def test_traced_labels_in_float32_give_the_hosts_geometry():
    absent = np.where(UNEVEN == [2, 9, 9], 0, UNEVEN)
    confounded = UNEVEN[:, [0, 0, 2]]
    outside = np.where(np.arange(20)[:, None] == 3, -1, UNEVEN)
    labels = np.stack([UNEVEN, absent, confounded, outside])
    embeddings = additive(UNEVEN, 7, noise=0.5) + 3

    def measure(codes, rows):
        return geometry(rows, codes, sizes=SIZES), metrics.fit_factors(rows, codes, sizes=SIZES)

    found, factors = quickly(jax.vmap(measure, (0, None)))(labels, np.float32(embeddings))
    assert found["r2"].dtype == np.float32
    assert np.isnan([found["r2"][3], found["split"].additive[3], *factors.mean[3]]).all()
    for case in range(3):
        own, fitted = jax.tree.map(lambda leaf, case=case: leaf[case], (found, factors))
        expected = geometry(embeddings, labels[case], sizes=SIZES)
        # What has left jit is no longer traced, and is worked on like any array.
        np.testing.assert_allclose(fitted.predict(GRID), expected["predicted"], atol=1e-4)
        assert metrics.factor_ranks(fitted) == expected["ranks"]
        for pair, degrees in expected.pop("angles").items():
            padded = np.append(degrees, [np.nan] * (len(own["angles"][pair]) - len(degrees)))
            np.testing.assert_allclose(own["angles"][pair], padded, atol=1e-2)
        for (shares, *_), (traced, *_) in zip(expected.pop("spectra"), own["spectra"], strict=True):
            np.testing.assert_allclose(traced[traced > 0], shares, atol=1e-4)
        for key, value in expected.items():
            if key == "pairs":
                value, own[key] = (sorted(pairs) for pairs in (value, own[key]))
            np.testing.assert_allclose(flat(own[key]), flat(value), atol=1e-4, err_msg=key)


def test_the_geometrys_gradients_are_its_finite_differences():
    def figures(embeddings, readout):
        found = geometry(embeddings, GRID.repeat(2, axis=0), readout)
        return flat(
            [found[key] for key in ("r2", "projected", "split", "pairs", "orthogonality")]
            + [found["angles"], found["spectra"][0][:2]]
        )

    generic = additive(GRID.repeat(2, axis=0), 7, noise=0.5), READOUT
    generic[0][:] += np.random.default_rng(3).normal(size=(18, 7)).repeat(2, axis=0)
    # White rows and a readout of simplices repeat every singular value.
    white = np.linalg.qr(generic[0] - generic[0].mean(axis=0))[0]
    simplices = np.linalg.svd(one_hot(GRID) - one_hot(GRID).mean(axis=0))[2][:7].T
    ideal = one_hot(GRID.repeat(2, axis=0)) @ simplices, simplices
    direction = direction_at(generic)
    with jax.enable_x64(True):
        change = quickly(lambda point: change_of(figures, point, direction))
        found = jax.device_get([change(point) for point in (generic, (white, simplices), ideal)])
    np.testing.assert_allclose(found[0][0], figures(*generic), atol=1e-10)
    np.testing.assert_allclose(found[0][1], slope(figures, generic, direction), atol=1e-6)
    expected = slope(lambda *point: figures(*point)[:7], (white, simplices), direction)
    np.testing.assert_allclose(found[1][1][:7], expected, atol=1e-6)
    assert np.isfinite(found[2][1]).all()


@pytest.mark.parametrize(("rows", "dim", "alpha"), [(24, 4, None), (12, 8, 0.3)])
def test_the_probes_gradients_are_their_finite_differences(rows, dim, alpha):
    rng, test = np.random.default_rng(0), np.arange(rows) % 2 == 1
    factors = rng.normal(size=(rows, 2))
    features = factors @ rng.normal(size=(2, dim)) + rng.normal(size=(rows, dim))

    def figures(features, factors, scale):
        penalty = alpha and alpha * scale
        found = metrics.linearity(features, factors, test=test, alpha=penalty)
        halves = features[~test], factors[~test], features[test], factors[test]
        shift = metrics.probe_transfer(*halves, alpha=alpha and penalty) if alpha else ()
        return flat([found[:6], found.curve[3], found.predicted_curve[1], found.alphas, shift])

    # The training rows' top two components, and the next two, get equal variances.
    left, _, right = np.linalg.svd(features[~test] - features[~test].mean(axis=0))
    tied = features.copy()
    lengths = [4, 4, 2, 2, 1][: min(dim, 5)]
    tied[~test] = left[:, : len(lengths)] * lengths @ right[: len(lengths)]
    direction = direction_at((features, factors, 1.0))
    with jax.enable_x64(True):
        change = quickly(lambda point: change_of(figures, point, direction))
        for point in ((features, factors, 1.0), (tied, factors, 1.0)):
            found = jax.device_get(change(point))
            np.testing.assert_allclose(found[0], figures(*point), atol=1e-9)
            np.testing.assert_allclose(found[1], slope(figures, point, direction), atol=1e-6)


def test_probes_of_traced_codes_leave_jit_in_float32():
    labels = np.tile(GRID, (3, 1))
    features = additive(labels, 6, noise=1) @ rotation(6)

    def measure(features, labels):
        factors = metrics.encode_concepts(labels, ["one-hot", "cyclic", "omit"], sizes=(4, 3, 2))
        shift = metrics.probe_transfer(features[:36], factors[:36], features[36:], factors[36:])
        return metrics.linearity(features, factors), shift

    found, shift = quickly(measure)(np.float32(features), labels)
    expected, expected_shift = measure(features, labels)
    np.testing.assert_allclose(
        flat([found[:11], shift]), flat([expected[:11], expected_shift]), atol=1e-4
    )
    assert found.factor_rank == 4
    assert not any(found.at_edge.values())


def test_grad_needs_no_jit_and_untraced_arrays_stay_on_the_host():
    embeddings = jnp.asarray(additive(GRID, 4, noise=1))
    gradient = jax.grad(lambda x: metrics.factorization_r2(x, GRID))(embeddings)
    centred = np.asarray(embeddings, float) - np.mean(embeddings, axis=0).tolist()
    residuals = centred - one_hot(GRID) @ np.linalg.lstsq(one_hot(GRID), centred)[0]
    r2 = metrics.factorization_r2(embeddings, jnp.asarray(GRID))
    expected = 2 * ((1 - r2) * centred - residuals) / np.square(centred).sum()
    np.testing.assert_allclose(gradient, expected, atol=1e-6)
    assert type(r2) is float
    assert metrics.fit_factors(embeddings, GRID).mean.dtype == np.float64


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: metrics.factorization_r2(x, x.astype(int)), "Traced labels need sizes"),
        (lambda x: metrics.factorization_r2(x, GRID, sizes=(3, 2, 2)), "below"),
        (lambda x: metrics.factorization_r2(x, GRID, sizes=(3, 3.5, 2)), "whole number from 1"),
        (lambda x: metrics.factorization_r2(x, GRID, sizes=x[0]), "sizes sets shapes"),
        (lambda x: metrics.linearity(x, x, test=x[:, 0] > 0), "test sets shapes"),
        (lambda x: metrics.linearity(x, x, groups=x[:, 0]), "groups sets shapes"),
    ],
)
def test_what_sets_a_shape_must_be_known(call, message):
    with pytest.raises(InputError, match=message):
        jax.eval_shape(call, np.zeros((18, 3), np.float32))


def test_accuracy_and_stability_are_the_hosts_under_jit_and_vmap():
    logits = np.random.default_rng(0).normal(size=(2, 3, len(UNEVEN), sum(SIZES)))

    def measure(logits):
        parts = jnp.split(logits, np.cumsum(SIZES)[:-1], axis=2)
        posteriors = jnp.concatenate([jax.nn.softmax(part) for part in parts], axis=2)
        return (
            metrics.transfer_accuracy(logits[0], UNEVEN, sizes=SIZES),
            metrics.readout_stability(posteriors, sizes=SIZES),
            metrics.direction_cosine(logits.transpose(0, 2, 1), sizes=SIZES),
            metrics.auroc(logits[0, :, 0], UNEVEN[:, 0] == 0),
        )

    found = quickly(jax.vmap(measure))(np.float32(logits))
    second = jax.tree.map(lambda leaf: leaf[1], found)
    np.testing.assert_allclose(flat(second), flat(measure(logits[1])), atol=1e-5)
