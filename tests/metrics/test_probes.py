import numpy as np
import pytest
from sklearn.decomposition import PCA
from sklearn.linear_model import Ridge
from sklearn.metrics import r2_score

from compjax import InputError, metrics
from tests.references import rotation


def world(rows=600, dim=24, noise=1.0, seed=0):
    rng = np.random.default_rng(seed)
    factors, mixing = rng.normal(size=(rows, 3)), rng.normal(size=(3, dim))
    return factors @ mixing + noise * rng.normal(size=(rows, dim)), factors, mixing


@pytest.mark.parametrize(("rows", "dim"), [(300, 12), (40, 64)])
def test_every_figure_is_scikit_learns(rows, dim):
    features, factors, _ = world(rows, dim, noise=2)
    test = np.arange(rows) % 2 == 0
    result = metrics.linearity(features, factors, test=test, alpha=2.0)

    def predicted(inputs, targets):
        return Ridge(2.0).fit(inputs[~test], targets[~test]).predict(inputs[test])

    def pooled(inputs, targets):
        return r2_score(targets[test], predicted(inputs, targets), multioutput="variance_weighted")

    principal = PCA(8, svd_solver="full").fit(features[~test])
    scores = principal.transform(features)
    whitened = scores / np.sqrt(principal.explained_variance_)
    about_mean = np.square(features[test] - principal.mean_).sum()
    reverse = predicted(factors, features)
    expected = {
        "forward_r2": pooled(features, factors),
        "reverse_r2": pooled(factors, features),
        "ceiling": PCA(3, svd_solver="full").fit(features[test]).explained_variance_ratio_.sum(),
        "spectral_concentration": pooled(factors, whitened[:, :3]),
        "unwhitened_concentration": predicted(factors, scores[:, :3]).var(axis=0).sum()
        * test.sum()
        / about_mean,
    }
    assert {key: getattr(result, key) for key in expected} == pytest.approx(expected, abs=1e-9)
    assert result.curve[7] == pytest.approx(pooled(factors, whitened), abs=1e-9)
    in_top = principal.transform(reverse).var(axis=0).sum() / reverse.var(axis=0).sum()
    assert result.predicted_curve[7] == pytest.approx(in_top, abs=1e-9)
    correlation = np.corrcoef(predicted(features, factors)[:, 1], factors[test, 1])[0, 1]
    assert result.factor_pearson[1] == pytest.approx(correlation, abs=1e-9)


def test_d1_of_a_linear_signal_in_isotropic_noise_is_the_signals_share():
    features, factors, mixing = world(20_000, noise=1.5)
    signal = np.square(mixing).sum()
    expected = signal / (signal + 24 * 1.5**2)
    assert metrics.linearity(features, factors).reverse_r2 == pytest.approx(expected, abs=0.01)


def test_constant_and_repeated_factors_change_neither_d1_nor_the_rank():
    features, factors, _ = world()
    plain = metrics.linearity(features, factors)
    constant = metrics.linearity(features, np.column_stack([factors, np.full(600, 0.1)]))
    assert constant.reverse_r2 == pytest.approx(plain.reverse_r2, abs=1e-12)
    assert constant.factor_rank == 3
    assert metrics.linearity(features, np.hstack([factors, factors])).factor_rank == 3


@pytest.mark.parametrize("scale", [1e-3, 1, 1e3])
def test_rotation_scale_and_offset_change_nothing(scale):
    features, factors, _ = world()
    moved = metrics.linearity(scale * (features @ rotation(24) + 50), factors)
    assert moved[:5] == pytest.approx(metrics.linearity(features, factors)[:5], abs=1e-8)


@pytest.mark.parametrize("seed", range(8))
def test_d1_stays_under_its_ceiling_and_the_predicted_share_rises_to_one(seed):
    rng = np.random.default_rng(seed)
    features, factors, _ = world(rng.integers(12, 200), rng.integers(2, 40), rng.random(), seed)
    result = metrics.linearity(np.tanh(features), factors, seed=seed)
    assert result.reverse_r2 <= result.ceiling + 1e-12
    assert np.all(np.diff(result.predicted_curve) >= 0)
    assert result.predicted_curve[-1] == pytest.approx(1)


def test_factors_hidden_in_small_directions_are_read_but_not_concentrated():
    rng = np.random.default_rng(0)
    factors = rng.normal(size=(4000, 3))
    features = np.hstack([factors, 3 * rng.normal(size=(4000, 12))]) @ rotation(15)
    result = metrics.linearity(features, factors)
    assert result.forward_r2 > 0.999
    assert result.predicted_curve[2] < 0.1
    assert result.spectral_concentration < 0.1


def test_the_curve_falls_like_its_bound_even_for_a_linear_world():
    features, factors, _ = world(4000, 64, noise=0.01)
    curve = metrics.linearity(features, factors).curve
    assert curve[2] > 0.999
    assert curve[63] == pytest.approx(3 / 64, abs=0.005)
    # Training rows overstate the top noise components' variance, by Marchenko and Pastur's edge.
    edge = (1 + np.sqrt(61 / 2000)) ** 2
    assert curve[3] == pytest.approx(3 / (3 + 1 / edge), abs=0.02)


def test_float32_features_of_large_norm_and_tiny_variance_give_the_float64_answer():
    features, factors, _ = world(1000, 768, noise=3)
    features *= np.sqrt(0.1 / features.var(axis=0).sum())
    exact = metrics.linearity(features, factors)
    found = metrics.linearity((features + 1).astype(np.float32), factors)
    assert found[:5] == pytest.approx(exact[:5], abs=1e-5)
    assert exact.forward_r2 > 0.9


def test_a_loud_column_does_not_silence_the_forward_probe():
    rng = np.random.default_rng(0)
    factors, noise = rng.normal(size=(2, 200, 1))
    for loudness in (1, 1e5, 5e5):
        found = metrics.linearity(np.hstack([factors, loudness * noise]), factors)
        assert found.forward_r2 > 0.999
        assert found.at_edge == ()


def test_groups_stay_on_one_side():
    features, factors = (
        np.repeat(np.random.default_rng(s).normal(size=(60, d)), 5, axis=0)
        for s, d in ((0, 100), (1, 2))
    )
    assert metrics.linearity(features, factors).forward_r2 > 0.5
    assert metrics.linearity(features, factors, groups=np.arange(300) // 5).forward_r2 < 0.05


def test_a_rescaled_domain_keeps_the_correlation_but_not_the_r2():
    features, factors, _ = world(noise=0.1)
    source = features[:300], factors[:300]
    scaled = metrics.probe_transfer(*source, 3 * features[300:] + 7, factors[300:])
    assert scaled.pearson > 0.99
    assert scaled.calibrated_r2 > 0.98
    assert scaled.zero_shot_r2 < scaled.mean_corrected_r2 < -1
    shifted = metrics.probe_transfer(*source, features[300:] + 7, factors[300:])
    assert shifted.zero_shot_r2 < 0 < 0.97 < shifted.mean_corrected_r2
    assert metrics.probe_transfer(*source, -features[300:], factors[300:]).pearson < -0.99


def test_the_encoding_decides_whether_a_circle_is_linear():
    codes = np.arange(600) % 12
    circle = np.column_stack([np.cos(codes * np.pi / 6), np.sin(codes * np.pi / 6)])
    cyclic, ordinal = (
        metrics.linearity(circle, metrics.encode_concepts(codes, kind))
        for kind in ("cyclic", "ordinal")
    )
    assert (cyclic.factor_rank, ordinal.factor_rank) == (2, 1)
    assert ordinal.reverse_r2 < 0.4 < 0.9999 < cyclic.reverse_r2


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"alpha": -1.0}, "alpha must be"),
        ({"test": [0, 1]}, "True or False"),
        ({"test": np.arange(600) == 0}, "two to score"),
        ({"groups": [1, 2]}, "one entry for each"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(InputError, match=message):
        metrics.linearity(*world()[:2], **options)
