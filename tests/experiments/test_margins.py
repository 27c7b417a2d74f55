"""The intervals behind the experiments' verdicts, on data with a planted effect and without one."""

import numpy as np
import pandas as pd
import pytest

import compjax
from compjax import InputError
from compjax.metrics import Interval
from experiments import factor_geometry, world_model
from experiments.correlations import Correlations
from experiments.findings import verdict
from experiments.lab import Features
from experiments.margins import above, figure_of, gap, jackknife, minus, over_seeds, paired

D1 = "linearity.reverse_r2"


def decided(margins):
    """The shares that held and that failed."""
    verdicts = np.array([verdict(margin) for margin in margins])
    return np.mean(verdicts == "held"), np.mean(verdicts == "failed")


def covered(intervals):
    """How often they hold their estimates' mean."""
    estimates, low, high = np.transpose(intervals)
    return np.mean((low <= estimates.mean()) & (estimates.mean() <= high))


def test_the_jackknife_of_a_mean_is_student_s_interval():
    sample = np.array([1.0, 2, 4, 9])
    means = [sample.mean(), *(np.delete(sample, i).mean() for i in range(4))]
    reach = 3.182446 * sample.std(ddof=1) / 2
    np.testing.assert_allclose(jackknife(np.array(means)), [4, 4 - reach, 4 + reach], rtol=1e-6)


@pytest.mark.parametrize(("shared", "own"), [(1, 0.1), (1, 1), (0.1, 1)])
def test_the_mean_over_three_seeds_allows_for_what_they_share_and_what_they_do_not(shared, own):
    random = np.random.default_rng(0)
    draws = shared * random.normal(size=(600, 1)) + own * random.normal(size=(600, 3))
    reach = 1.96 * shared

    def margins(effect):
        return [over_seeds([Interval(x, x - reach, x + reach) for x in d + effect]) for d in draws]

    assert sum(decided(margins(0))) < 0.07
    assert decided(margins(6))[0] > 0.9
    assert verdict(over_seeds([Interval(9, 8, 10)])) == "inconclusive"


def test_an_unpaired_difference_allows_for_opposite_errors():
    errors = np.random.default_rng(0).normal(size=600)

    def margins(effect):
        pairs = zip(errors + effect, -errors, strict=True)
        return [minus(*(Interval(x, x - 1.96, x + 1.96) for x in pair)) for pair in pairs]

    assert sum(decided(margins(0))) < 0.07
    assert decided(margins(8))[0] > 0.9


def test_a_gap_is_paired_and_widens_with_the_seeds_spread():
    random = np.random.default_rng(0)
    factors, shared = random.random((2, 200, 2))

    def analysis(noise, rows=slice(None)):
        embeddings = factors + noise * shared + random.normal(0, 0.01, factors.shape)
        labels = pd.DataFrame(factors[rows], columns=["x", "y"])
        return compjax.analyze(embeddings[rows], labels, only="linearity")

    ours, trained = analysis(1), Features("data", "Net", None, 1, "cls")

    def gap_to(*noises):
        controls = {trained._replace(seed=i): analysis(noise) for i, noise in enumerate(noises)}
        return gap(trained, {trained: ours} | controls, D1)

    close, own = gap_to(1.1, 1.1, 1.1), figure_of(ours, D1)
    assert verdict(close) == "held"
    assert close.estimate < own.estimate - own.low
    assert verdict(gap_to(0.9, 1.1, 1.3)) == "inconclusive"
    assert verdict(gap_to(1, 1, 1)) == "inconclusive"
    with pytest.raises(InputError, match="differ in their rows"):
        paired(ours, analysis(1, slice(100)), D1)


def layers(random, networks, first, second):
    """Most of each column's variance is its network's, so the layers are far from independent."""
    own = np.repeat(random.normal(size=(networks, 3)), 4, axis=0)
    outcome, *noise = (own + 0.5 * random.normal(size=own.shape)).T
    columns = {"y": outcome, "a": first * outcome + noise[0], "b": second * outcome + noise[1]}
    return pd.DataFrame(columns | {"model": np.repeat(np.arange(networks), 4)})


def test_correlations_over_few_networks_seldom_find_what_is_not_there():
    random = np.random.default_rng(0)
    unrelated, equal, planted = (
        [Correlations([layers(random, networks, *slopes)]) for _ in range(count)]
        for networks, slopes, count in ((6, (0, 0), 100), (6, (1, 1), 100), (8, (10, -0.5), 20))
    )
    assert sum(decided([each.of("a", "y") for each in unrelated])) <= 0.1
    assert sum(decided([each.lead("a", "b", "y") for each in equal])) <= 0.1
    assert decided([each.of("a", "y") for each in planted])[0] > 0.9
    assert decided([each.lead("a", "b", "y") for each in planted])[0] > 0.7


def test_four_points_in_perfect_order_decide_nothing():
    table = pd.DataFrame({"model": list("abcd"), "x": range(4), "y": range(4)})
    found = Correlations([table]).of("x", "y")
    assert (found.estimate, verdict(found)) == (1, "inconclusive")


def test_data_sets_are_ranked_apart():
    table = layers(np.random.default_rng(0), 6, -3, 0)
    raised = table.assign(a=table["a"] + 100, y=table["y"] + 100)
    alone, both = (Correlations(tables).of("a", "y") for tables in ([table], [table, raised]))
    assert both.estimate == pytest.approx(alone.estimate)
    assert both.estimate < 0


def test_the_geometry_s_intervals_tell_a_line_from_a_simplex():
    random = np.random.default_rng(0)
    labels = compjax.concepts.full_grid((6, 6, 3))
    line, simplex, other = labels[:, :1] / 2, np.eye(6)[labels[:, 1]], np.eye(3)[labels[:, 2]]
    clean = np.hstack([line, simplex, other])
    found = [
        factor_geometry.refitted(clean + random.normal(0, 0.2, clean.shape), labels)
        for _ in range(20)
    ]
    assert factor_geometry.rank(found[0]["0"]) == (1, 1, 1)
    assert factor_geometry.rank(found[0]["1"]) == (5, 5, 5)
    # The noise is no second dimension of the line.
    shares = [above(factor_geometry.share(each["0"][:, 0]), 1) for each in found]
    assert sum(decided(shares)) <= 0.15
    assert decided([above(jackknife(each["0"][:, 0]), 1) for each in found])[1] > 0.5
    margins = [jackknife(each["cosines"] @ [1, -1]) for each in found]
    assert covered(margins) >= 0.85
    assert decided(margins) == (1, 0)

    # Concepts on one line are as parallel across as within.
    noisy = (2 * (labels % 2) - 1).sum(axis=1, keepdims=True) + random.normal(0, 0.2, (108, 1))
    cosines = factor_geometry.refitted(noisy * [1, 1], labels)["cosines"]
    np.testing.assert_allclose(cosines, 1)


def test_the_cross_style_interval_has_the_training_rows_part():
    random = np.random.default_rng(0)
    mixing = np.eye(2, 12)
    # The second style shows the factors only where the first has noise, so a probe's correlation
    # there comes from its training rows alone. It is 0 on average, and large in each draw.
    elsewhere = 10 * np.roll(mixing, 2, axis=1)

    def margin(second):
        factors = random.normal(size=(120, 2))
        features = np.vstack([factors @ mixing, factors @ second]) + random.normal(size=(240, 12))
        labels = np.tile(factors, (2, 1)), np.repeat([0, 1], 120), np.tile(np.arange(120), 2)
        return jackknife(world_model.cross_style(features, *labels))

    assert sum(decided([margin(elsewhere) for _ in range(20)])) <= 0.15
    assert decided([margin(mixing) for _ in range(2)]) == (1, 0)
