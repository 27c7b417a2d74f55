"""The readouts section under the rule `combinations`, against a plain loop with scikit-learn."""

from itertools import combinations

import numpy as np
import pytest
from scipy.spatial.distance import pdist
from scipy.stats import entropy
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import balanced_accuracy_score, r2_score, roc_auc_score

import compjax
from compjax import compiling
from compjax.concepts import splitting
from compjax.concepts.arrays import grid_and_design
from compjax.concepts.pairs import Pairing
from compjax.sections.readouts.turns import of_sampling_pairs, within_pairs
from tests.references import additive, full_grid, normalised
from tests.sweep.runs import analyze, assert_close, assert_identical, programs

NAMES = ["color", "shape", "size"]
LABELS = full_grid((4, 3, 2), repeats=5)[:-13]
EMBEDDINGS = additive(LABELS, 10, 1.5)
COLUMNS = dict(zip(NAMES, LABELS.T, strict=True))
SUPPORTS, L2 = 14, 1e-2
OPTIONS = {"rule": "combinations", "supports": SUPPORTS, "l2": L2, "weight": "rows"}


class Loop:
    """What each support's readouts say, by scikit-learn, for the concepts of its pair."""

    def __init__(self, analysis):
        self.pairs, self.unseen, self.trained = [], [], []
        self.models = {concept: {} for concept in range(3)}
        self.features = normalised(EMBEDDINGS)
        for j, pair in enumerate(analysis.supports.groupby("support")["pair"].first()):
            trained, pair = analysis.support(j), [NAMES.index(name) for name in pair.split(",")]
            combination = LABELS[:, pair] @ [10, 1]
            self.pairs.append(pair)
            self.trained.append(trained)
            self.unseen.append(~np.isin(combination, combination[trained]))
            for concept in pair:
                # For two values scikit-learn fits one vector, which is twice each of a softmax's.
                strength = (2 if concept == 2 else 1) / (L2 * trained.sum())
                model = LogisticRegression(C=strength, tol=1e-10, max_iter=10_000)
                model.fit(self.features[trained], LABELS[trained, concept])
                self.models[concept][j] = model

    def said(self, concept):
        """(the concept's supports, rows)"""
        return np.array([model.predict(self.features) for model in self.models[concept].values()])

    def scored(self, concept):
        return np.array([self.unseen[j] for j in self.models[concept]])

    def right(self, j, concept):
        return self.models[concept][j].predict(self.features) == LABELS[:, concept]


@pytest.fixture(scope="module")
def analysis():
    return analyze(EMBEDDINGS, COLUMNS, tolerance=1e-5, precision="float64", **OPTIONS)


@pytest.fixture(scope="module")
def loop(analysis):
    return Loop(analysis)


@pytest.mark.filterwarnings("ignore:y_pred contains classes")
def test_a_concept_is_scored_by_the_supports_of_its_pairs(analysis, loop):
    table = analysis.supports.set_index(["concept", "support"])
    for concept, name in enumerate(NAMES):
        codes, own = LABELS[:, concept], analysis["per_concept"][name]["transfer"]
        said, scored = loop.said(concept), loop.scored(concept)
        accuracies = np.mean(said == codes, axis=1, where=scored)
        supports = list(loop.models[concept])
        assert table.loc[name, "accuracy"].dropna().index.tolist() == supports
        np.testing.assert_allclose(table.loc[name, "accuracy"].dropna(), accuracies)
        assert own["accuracy"] == pytest.approx(accuracies.mean())
        assert own["determined_accuracy"] == pytest.approx(np.mean(said == codes, where=scored))
        assert own["accuracy_std"] == pytest.approx(accuracies.std(ddof=1))
        assert own["worst_support"] == supports[accuracies.argmin()]
        balanced = [
            balanced_accuracy_score(codes[rows], chosen[rows])
            for chosen, rows in zip(said, scored, strict=True)
        ]
        assert own["balanced_accuracy"] == pytest.approx(np.mean(balanced))

        hits = np.sum((said == codes) & scored, axis=0)
        np.testing.assert_equal(analysis.arrays["row_hits"][:, concept], hits)
        np.testing.assert_equal(analysis.arrays["row_times_scored"][:, concept], scored.sum(axis=0))
        in_cell = np.all(LABELS == 0, axis=1)
        expected = hits[in_cell].sum() / scored[:, in_cell].sum()
        assert analysis.cells[f"accuracy.{name}"][0] == pytest.approx(expected)
    by_concept = [analysis["per_concept"][name]["transfer"]["accuracy"] for name in NAMES]
    assert analysis["transfer.accuracy"] == pytest.approx(np.mean(by_concept))

    areas = [
        roc_auc_score(LABELS[rows, 2], loop.models[2][j].decision_function(loop.features[rows]))
        for j, rows in zip(loop.models[2], loop.scored(2), strict=True)
        if len({*LABELS[rows, 2]}) == 2
    ]
    assert analysis["transfer.auroc"] == pytest.approx(np.mean(areas))


def test_joint_accuracy_counts_the_pair(analysis, loop):
    joint, guessed = [], []
    for j, (pair, rows) in enumerate(zip(loop.pairs, loop.unseen, strict=True)):
        joint.append(np.mean(loop.right(j, pair[0]) & loop.right(j, pair[1]), where=rows))
        counts = [np.bincount(LABELS[:, concept]) for concept in pair]
        chances = [(count == count.max()) / np.sum(count == count.max()) for count in counts]
        guessed.append(np.outer(*chances)[*LABELS[rows][:, pair].T].mean())
    assert analysis["transfer.joint_concepts"] == "pair"
    assert analysis["transfer.joint_accuracy"] == pytest.approx(np.mean(joint))
    assert analysis["baselines.transfer.joint_accuracy"] == pytest.approx(np.mean(guessed))


def test_a_pair_of_values_is_scored_only_while_it_is_unseen(analysis, loop):
    rows = (LABELS[:, 0] == 1) & (LABELS[:, 1] == 2)
    credit = [
        loop.right(j, concept)[rows]
        for j, pair in enumerate(loop.pairs)
        for concept in pair
        if pair == [0, 1] and loop.unseen[j][rows].all()
    ]
    assert analysis.arrays["pair_accuracy"][1, 4 + 2] == pytest.approx(np.mean(credit))


@pytest.mark.parametrize("concept", range(3))
def test_stability_compares_the_supports_that_score_a_concept(analysis, loop, concept):
    own = analysis["per_concept"][NAMES[concept]]["stability"]
    said, scored = loop.said(concept), loop.scored(concept)
    both = np.array([one & other for one, other in combinations(scored, 2)])
    differ = np.array([one != other for one, other in combinations(said, 2)])
    assert own["disagreement"] == pytest.approx(differ.mean())
    compared = both.any(axis=0)
    by_row = np.mean(differ[:, compared], axis=0, where=both[:, compared])
    assert own["heldout_disagreement"] == pytest.approx(by_row.mean())

    models = loop.models[concept].values()
    posteriors = np.array([model.predict_proba(loop.features) for model in models])
    divergence = entropy(posteriors.mean(axis=0), axis=1) - entropy(posteriors, axis=2).mean(axis=0)
    assert own["js_divergence"] == pytest.approx(divergence.mean(), abs=1e-4)
    assert own["max_gap"] == pytest.approx(np.ptp(posteriors, axis=0).max(), abs=1e-4)
    cosine = 1 - pdist([model.coef_.ravel() for model in models], "cosine").mean()
    assert own["direction_cosine"] == pytest.approx(cosine, abs=1e-4)


def test_it_resumes(tmp_path):
    analyze(EMBEDDINGS, COLUMNS, **OPTIONS | {"supports": 8, "out": tmp_path})
    extended = analyze(EMBEDDINGS, COLUMNS, **OPTIONS, out=tmp_path)
    assert extended["settings.resumed_supports"] == 8
    assert_identical(extended, analyze(EMBEDDINGS, COLUMNS, **OPTIONS))


@pytest.mark.slow
def test_a_device_counts_as_the_host_does_and_once_for_the_controls_too(analysis):
    with compiling.as_if_on("gpu"), programs() as launches:
        on_device = analyze(EMBEDDINGS, COLUMNS, tolerance=1e-5, precision="float64", **OPTIONS)
    assert len(launches) == 2
    for key in ("transfer.accuracy", "transfer.joint_accuracy", "stability.heldout_disagreement"):
        assert on_device[key] == pytest.approx(analysis[key])
        assert on_device[f"intervals.{key}"] == pytest.approx(analysis[f"intervals.{key}"], 1e-4)
    for name in ("pair_accuracy", "row_times_scored", "row_hits"):
        np.testing.assert_allclose(on_device.arrays[name], analysis.arrays[name])


@pytest.mark.slow
def test_fitting_only_the_pair_changes_no_figure():
    labels = full_grid((2, 8, 6, 7, 9))[:-500]
    embeddings = additive(labels, 256, 8.0)
    columns = dict(zip("abcde", labels.T, strict=True))
    # The supports of a pair with e score one concept.
    options = {"rule": "combinations", "supports": 10, "weight": "classes", "target": [*"abcd"]}
    whole = analyze(embeddings, columns, **options)
    with programs() as launches:
        pairs = analyze(embeddings, columns, keep_weights=False, **options)
    fittings = [launch.static.get("fitting") for launch in launches.values()]
    assert {fitting.sizes for fitting in fittings if fitting} == {(8, 7), (2, 8, 6, 7)}

    scored = whole.supports.dropna(subset="accuracy").reset_index(drop=True)
    assert pairs.supports[["support", "concept"]].equals(scored[["support", "concept"]])
    assert pairs["readouts.converged"] == pairs["readouts.fits"] == len(scored)
    np.testing.assert_allclose(pairs.supports["accuracy"], scored["accuracy"], atol=2e-3)
    assert_close(pairs, whole, embeddings)


def test_a_target_that_no_support_scores_leaves_the_others_their_figures():
    # No combination of an item with its color or its shape can be held out.
    columns = {"color": LABELS[:, 0], "shape": LABELS[:, 1], "item": LABELS[:, :2] @ [3, 1]}
    options = {"concepts": [*columns], "rule": "combinations", "permutations": 3}
    found = analyze(EMBEDDINGS, columns, readout="factor", **options)
    reasons = {warning["key"]: warning["message"] for warning in found["warnings"]}
    for key in ("transfer.accuracy", "transfer.gap", "stability.disagreement", "null.accuracy"):
        color, shape, item = (found[f"per_concept.{name}.{key}"] for name in columns)
        assert item is None
        assert "none scores it" in reasons[f"per_concept.item.{key}"]
        assert found[key] == pytest.approx((color + shape) / 2)
    for key in ("transfer.accuracy", "transfer.gap", "stability.heldout_disagreement"):
        low, high = found[f"intervals.{key}"]
        assert low < found[key] < high
    assert found.cells["accuracy"].notna().all()
    assert {warning["code"] for warning in found["warnings"]} <= {"undefined", "confounded"}
    assert found.weights(0).weights["item"].any()


@pytest.mark.slow
def test_the_penalty_is_chosen_by_the_scored_concepts_alone():
    options = {"rule": "combinations", "supports": 6, "l2": "auto", "weight": "rows"}
    found = analyze(EMBEDDINGS, COLUMNS, **options)
    # The same supports of color and shape, beside a size that is mere noise.
    noisy = COLUMNS | {"size": np.random.default_rng(0).permutation(LABELS[:, 2])}
    other = analyze(EMBEDDINGS, noisy, **options)
    chosen = [
        side.supports.query("pair == 'color,shape'")["l2"].tolist() for side in (found, other)
    ]
    assert chosen[0] == chosen[1]

    refitting = analyze(EMBEDDINGS, COLUMNS, keep_weights=False, **options)
    for j in range(6):
        kept, again = (side.weights(j).weights["size"] for side in (found, refitting))
        np.testing.assert_allclose(again, kept, atol=1e-3)


def test_continuous_factors_are_scored_on_the_unseen_rows(loop):
    factor = EMBEDDINGS[:, 0] + np.random.default_rng(0).normal(size=len(LABELS))
    options = OPTIONS | {"continuous": ["age"], "alpha": 2.0}
    found = analyze(EMBEDDINGS, COLUMNS | {"age": factor}, **options)
    scores = []
    for trained, unseen in zip(loop.trained, loop.unseen, strict=True):
        model = Ridge(alpha=2.0).fit(EMBEDDINGS[trained], factor[trained])
        scores.append(r2_score(factor[unseen], model.predict(EMBEDDINGS[unseen])))
    assert found["ridge.r2"] == pytest.approx(np.mean(scores), abs=1e-4)
    assert found["intervals.ridge.r2"][0] < found["ridge.r2"]


@pytest.mark.parametrize("keep_weights", [False, True])
def test_the_table_of_supports_is_read_back(tmp_path, keep_weights):
    columns = {f"={name}": codes for name, codes in COLUMNS.items()}
    found = analyze(EMBEDDINGS, columns, out=tmp_path, keep_weights=keep_weights, **OPTIONS)
    table = compjax.load(tmp_path).supports
    assert len(table) == SUPPORTS * (3 if keep_weights else 2)
    assert table["pair"].tolist() == found.supports["pair"].tolist()


def test_differences_between_pairs_count_as_error_only_where_the_pairs_are_a_sample():
    labels = full_grid((4, 4, 4, 4))
    grid, design = grid_and_design(labels, None)
    rng = np.random.default_rng(0)
    levels = rng.normal(size=6)

    def turns_of(budget):
        options = {"wanted": 240, "seed": 0, "pairing": Pairing(budget=budget)}
        return splitting.of_rule("combinations", grid, design, **options).pairs

    # A figure that the supports of two of the six pairs have, each with an error of variance 1.
    turns = turns_of(6)
    figures = np.where(turns.of_support < 2, 50 * levels[turns.of_support], np.nan)
    draws = figures + rng.normal(size=(200, 240))
    variances = [within_pairs(draw, turns).var() / 240 for draw in draws]
    assert np.mean(variances) == pytest.approx(1 / 80, rel=0.05)
    assert not of_sampling_pairs(levels[turns.of_support][None], turns).any()

    # Over all samples of four pairs, the estimated variance averages to the true one.
    turns, samples = turns_of(4), np.array([*combinations(levels, 4)])
    deviations = [of_sampling_pairs(sample[turns.of_support][None], turns) for sample in samples]
    assert np.square(deviations).sum(axis=1).mean() == pytest.approx(samples.mean(axis=1).var())


def codes_of_warnings(embeddings, labels):
    found = compjax.analyze(
        embeddings, labels, rule="combinations", supports=16, only="readouts", report=False
    )
    return found, {warning["code"] for warning in found["warnings"]} - {"undefined"}


def test_failing_on_unseen_combinations_is_a_finding_and_no_warning():
    labels = full_grid((2, 2), repeats=30)
    noise = np.random.default_rng(0).normal(size=(len(labels), 10))
    by_cell = 5 * np.eye(10)[labels @ [2, 1]]
    found, codes = codes_of_warnings(by_cell + noise, labels)
    assert found["transfer.accuracy"] < 0.6
    assert not codes
    assert codes_of_warnings(noise, labels)[1] == {"at_chance"}
