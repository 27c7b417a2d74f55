"""Learners that are fitted by NumPy, against the same arithmetic on a device."""

from typing import ClassVar

import numpy as np
import pytest

from compjax import InputError, sweep
from compjax.arrays import namespace
from compjax.numerics.stacking import one_hot
from compjax.readouts import Learner, Readout
from compjax.sweep import Agreement, Counts, Directions, Tally, Transfer
from tests.sweep.runs import COLUMNS, EMBEDDINGS, analyze, assert_identical, programs

LABELS = np.column_stack([*COLUMNS.values()])
MASKS = np.random.default_rng(0).random((9, 96)) < 0.4


class OnDevice(Learner):
    """Weighted ridge regression of one-hot labels."""

    axes: ClassVar = "principal"
    joint: ClassVar = True
    l2: float = 0.01

    def fit(self, key, features, labels, *, sizes, row_weights):
        xp = namespace(features)
        row_weights = row_weights.reshape(len(features), -1).mean(axis=1)
        rows = xp.hstack([features, xp.ones_like(features[:, :1])])
        weighted = rows.T * (row_weights / row_weights.sum())[None, :]
        system = weighted @ rows + self.l2 * xp.eye(rows.shape[1])
        solved = xp.linalg.solve(system, weighted @ one_hot(labels, sizes).T).T
        # The last concept's labels move the others' bias, so that a missing context would show.
        shift = solved[-1, -1] * xp.arange(len(solved))
        return Readout(solved[:, :-1], solved[:, -1] + shift / 10)


class OnHost(OnDevice):
    backends: ClassVar = ("numpy",)

    def fit(self, key, features, labels, *, sizes, row_weights):
        assert type(features) is np.ndarray
        assert row_weights.min() > 0
        return super().fit(key, features, labels, sizes=sizes, row_weights=row_weights)


class OnEither(OnDevice):
    backends: ClassVar = ("jax", "numpy")


class Hits(Tally):
    def update(self, block):
        return Counts({"hits": (block.right[0] * block.scored).sum(axis=1)})


@pytest.mark.slow
def test_the_host_weighs_tunes_and_shuffles_as_a_device_does():
    options = {"rule": "fraction:0.5", "supports": 6, "weight": "classes", "l2": "auto"}
    options |= {"target": [*COLUMNS][:2], "permutations": 2, "tallies": {"hits": Hits()}}
    uneven = np.random.default_rng(0).random(96) < 0.8
    columns = {name: np.asarray(codes)[uneven] for name, codes in COLUMNS.items()}
    host, device = (
        analyze(EMBEDDINGS[uneven], columns, readout=learner, **options)
        for learner in (OnHost(), OnDevice())
    )
    assert host.supports["l2"].nunique() > 1
    np.testing.assert_equal(host.supports["l2"].array, device.supports["l2"].array)
    for name in ("weights", "biases", "null_accuracies", "row_hits"):
        np.testing.assert_allclose(host.arrays[name], device.arrays[name], atol=2e-3)
    assert host["tallies.hits.hits"] == device["tallies.hits.hits"]


def test_small_data_are_fitted_and_tallied_without_compiling():
    tallies = {"transfer": Transfer(), "agreement": Agreement(), "directions": Directions()}
    with programs() as launches:
        found = sweep.run(OnEither(), EMBEDDINGS, LABELS, MASKS, tallies)
    assert not launches
    assert found["transfer"].supports["accuracy"].mean() > 0.6


def test_a_fit_of_its_own_does_not_inherit_numpy():
    class WrittenForJax(OnEither):
        def fit(self, key, features, labels, *, sizes, row_weights):
            features = features.at[:, 0].set(0)
            return super().fit(key, features, labels, sizes=sizes, row_weights=row_weights)

    assert WrittenForJax.backends == ("jax",)


def test_it_resumes_unless_its_options_change(tmp_path):
    options = {"rule": "fraction:0.5", "out": tmp_path}
    analyze(readout=OnHost(), supports=8, **options)
    extended = analyze(readout=OnHost(), **options)
    assert extended["settings.resumed_supports"] == 8
    assert_identical(extended, analyze(readout=OnHost(), rule="fraction:0.5"))
    assert analyze(readout=OnHost(l2=1.0), **options)["settings.resumed_supports"] == 0


class Nonlinear(OnHost):
    def logits(self, model, features, *, sizes):
        return super().logits(model, features**2, sizes=sizes)


class Transposed(OnHost):
    def fit(self, key, features, labels, *, sizes, row_weights):
        return Readout(np.ones((features.shape[1], sum(sizes))), np.ones(sum(sizes)))


class Misspelt(OnHost):
    backends: ClassVar = "numpy"


@pytest.mark.parametrize(
    ("learner", "message"),
    [
        (Nonlinear(), "must be linear"),
        (Transposed(), "and must be"),
        (Misspelt(), "must be a tuple"),
        (OnHost(l2="small"), "failed on a trial"),
    ],
)
def test_what_cannot_run_says_why(learner, message):
    with pytest.raises(InputError, match=message):
        sweep.run(learner, EMBEDDINGS, LABELS, MASKS, {"transfer": Transfer()})
