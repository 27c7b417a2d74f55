"""A user's readouts and tallies, in `analyze` and in the sweep alone."""

import inspect
from dataclasses import fields

import jax.numpy as jnp
import numpy as np
import pytest

import compjax
from compjax import InputError, sweep
from compjax.readouts import Factor, Learner, Readout, fit_means
from compjax.sweep import Counts, Tally
from tests.references import normalised
from tests.sweep.runs import COLUMNS, EMBEDDINGS, analyze

LABELS = np.column_stack([*COLUMNS.values()])
MASKS = np.random.default_rng(0).random((9, 96)) < 0.4


def means_of_two_columns(key, features, labels, *, sizes, row_weights):
    kept = features * (jnp.arange(features.shape[1]) < 2)[None, :]
    return fit_means(kept, labels, sizes=sizes, row_weights=row_weights)


class Neighbour(Learner):
    def fit(self, key, features, labels, *, sizes, row_weights):
        values = jnp.hstack([jnp.eye(size)[labels[:, i]] for i, size in enumerate(sizes)])
        return {"rows": features + 1e6 * (row_weights == 0)[:, None], "values": values}

    def logits(self, model, features, *, sizes):
        distances = jnp.sum((features[:, None] - model["rows"][None]) ** 2, axis=2)
        return model["values"][distances.argmin(axis=1)]


class Hits(Tally):
    def update(self, block):
        hits = block.right[0] * block.scored
        return Counts({"by_support": hits.sum(axis=1)}, {"by_row": hits.sum(axis=0)})


def test_a_function_gets_the_embeddings_own_axes_and_a_tally_every_row():
    options = {"supports_from": MASKS, "supports": None, "tallies": {"hits": Hits()}}
    analysis = analyze(EMBEDDINGS * 1e3 + 7, readout=means_of_two_columns, **options)
    features, colors, hits = EMBEDDINGS[:, :2], LABELS[:, 0], []
    for mask in MASKS:
        means = np.array([features[mask & (colors == v)].mean(axis=0) for v in range(4)])
        hits.append((np.square(features[:, None] - means).sum(2).argmin(1) == colors) & ~mask)
    assert analysis["tallies.hits.by_support"] == np.sum(hits, axis=1).tolist()
    assert analysis["tallies.hits.by_row"] == np.sum(hits, axis=0).tolist()
    assert not analysis.weights(0).weights["color"][:, 2:].any()
    assert "means_of_two_columns (own)" in analysis.summary(verbose=True)


def test_the_sweep_runs_a_nonlinear_learner_and_resumes(tmp_path):
    def run(learner, masks):
        options = {"out": tmp_path, "checkpoint_every": 0, "chunk_size": 4}
        return sweep.run(learner, EMBEDDINGS, LABELS, masks, {"hits": Hits()}, **options)["hits"]

    features, colors = normalised(EMBEDDINGS), LABELS[:, 0]
    distances = np.square(features[:, None] - features).sum(axis=2)
    hits = [(colors[m][distances[:, m].argmin(axis=1)] == colors) & ~m for m in MASKS]
    masks = MASKS[np.argsort(-MASKS.sum(axis=1), kind="stable")]
    run(Neighbour(), masks[:5])
    np.testing.assert_equal(run(Neighbour(), masks)["by_row"], np.sum(hits, axis=0))


def test_a_learner_with_other_options_does_not_resume_anothers_totals(tmp_path):
    analyze(readout=Factor(shrinkage=0.1), out=tmp_path)
    assert analyze(readout=Factor(shrinkage=0.1), out=tmp_path)["settings.resumed_supports"] == 37
    assert analyze(readout=Factor(shrinkage=9.0), out=tmp_path)["settings.resumed_supports"] == 0


class Transposed(Tally):
    def update(self, block):
        return Counts({"hits": block.right[0].T})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"readout": lambda key, x, y, **_: np.linalg.svd(x)}, "cannot be traced.*pure function"),
        ({"readout": lambda x, y: None}, "cannot be traced.*TypeError"),
        ({"readout": lambda key, x, y, **_: x}, "not a compjax.readouts.Readout"),
        (
            {"readout": lambda key, x, y, **_: Readout(jnp.ones((10, 9)), jnp.ones(9))},
            r"shape is \(10, 9\), and must be \(9, 10\)",
        ),
        ({"readout": Factor}, "an instance of Learner"),
        ({"readout": "factors"}, "Did you mean 'factor'"),
        ({"readout": "means", "epochs": 3}, "--epochs needs --readout paper or mlp"),
        ({"tallies": {"hits": Transposed()}}, "Supports come first"),
        ({"tallies": {"hits": Hits}}, "instances of Tally"),
    ],
)
def test_what_cannot_run_says_why(options, message):
    with pytest.raises(InputError, match=message):
        analyze(**options)


def test_analyze_names_every_setting_with_its_default():
    keywords = inspect.signature(compjax.analyze).parameters
    for option in fields(compjax.Settings):
        assert keywords[option.name].default == option.default
