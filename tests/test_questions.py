"""A given split, targets, domains, folds and a chosen penalty, against scikit-learn."""

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

import compjax
from compjax import InputError
from compjax.concepts import draw_supports
from compjax.concepts.design import Role
from compjax.concepts.folds import deal_strata, strata_of
from compjax.metrics.seen_unseen import seen_unseen_curve
from compjax.readouts.penalty import penalties_around
from compjax.seeds import Stream, generator
from compjax.sweep.task import Tuning
from compjax.sweep.tuning import inner_splits
from tests import analyses
from tests.references import normalised, sklearn_posteriors, toy, warning_codes

pytestmark = pytest.mark.slow

PENALTIES = penalties_around(1e-4)
EMBEDDINGS, COLUMNS = toy()
LABELS, ROWS = np.column_stack([*COLUMNS.values()]), np.arange(96)
COLOR, SHAPE, SIZE = LABELS.T


def analyze(embeddings=EMBEDDINGS, labels=COLUMNS, **options):
    return compjax.analyze(embeddings, labels, **{"only": "readouts", "controls": 0} | options)


def scaled_by(train, embeddings):
    centred = embeddings - embeddings[train].mean(axis=0)
    return centred / np.sqrt(np.square(centred[train]).sum(axis=1).mean())


def votes(features, labels, train, l2=1e-4):
    return np.column_stack([p.argmax(1) for p in sklearn_posteriors(features, labels, train, l2)])


def test_a_split_is_scikit_learns_on_seen_and_unseen_rows_apart():
    analysis, parts = analyses.with_a_split(), analyses.PARTS
    train, test = parts == "train", parts == "Test"
    features, labels = scaled_by(train, analyses.SHIFTED), LABELS[:, :2]
    right = votes(features, labels, train) == labels
    unseen = COLOR % 3 == SHAPE
    for side, rows in (("seen", test & ~unseen), ("unseen", test & unseen)):
        assert analysis[f"split.{side}_accuracy"] == pytest.approx(right[rows].mean())
        assert analysis[f"split.{side}_joint_accuracy"] == pytest.approx(right[rows].all(1).mean())
        assert analysis[f"split.{side}_rows"] == rows.sum()
    assert analysis["transfer.accuracy"] == pytest.approx(right[test].mean())
    cells = [test & (cell == 3 * COLOR + SHAPE) for cell in range(12)]
    lowest = min(right[cell].mean(axis=0).min() for cell in cells)
    assert analysis["split.worst_group_accuracy"] == pytest.approx(lowest)
    worst = analysis["split.worst_group"]
    named = test & (int(worst["color"]) == COLOR) & (int(worst["shape"]) == SHAPE)
    assert analysis["split.worst_group_rows"] == named.sum()
    assert analysis.summary().startswith("With the given split")

    logs = [np.log(p[test]) for p in sklearn_posteriors(features, labels, train, 1e-4)]
    for key, (value, _) in seen_unseen_curve(*logs, labels[test], labels[train]).figures.items():
        assert analysis["split", key] == pytest.approx(value, abs=0.01)


@pytest.mark.parametrize("seed", range(3))
def test_the_curve_is_that_of_trying_every_bias(seed):
    rng = np.random.default_rng(seed)
    pairs = rng.permutation(np.array(list(np.ndindex(4, 5))))[:14]
    truth = rng.integers(3, 14, size=80)
    first, second = (
        rng.normal(size=(80, n)) + 2 * np.eye(n)[pairs[truth, i]] for i, n in enumerate((4, 5))
    )
    world = np.union1d(np.arange(9), truth)
    scores, new = first[:, pairs[world, 0]] + second[:, pairs[world, 1]], world >= 9
    biases = np.sort(scores[:, ~new].max(axis=1) - scores[:, new].max(axis=1))
    right = np.array(
        [world[(scores + b * new).argmax(axis=1)] == truth for b in [-99, *biases + 1e-9]]
    )
    seen, unseen = right[:, truth < 9].mean(axis=1), right[:, truth >= 9].mean(axis=1)
    found = seen_unseen_curve(first, second, pairs[truth], pairs[:9]).figures
    expected = seen.max(), unseen.max(), np.max(2 * seen * unseen / (seen + unseen))
    assert [value for value, _ in found.values()] == pytest.approx(
        [*expected, np.trapezoid(seen, unseen)]
    )


@pytest.mark.parametrize(
    ("parts", "options", "message"),
    [
        (["train", "test", "restval"], {}, "holds 'restval'"),
        (["train", "val"], {}, "no test rows"),
        ([0, 1], {}, "no test rows: it holds only '0', '1'"),
        ([1, 2], {}, "no training rows"),
        ([0, 2], {"rule": "cross"}, "only one of"),
        ([0, 2], {"only": "geometry"}, "readouts section"),
        ([0, 2], {"target": "part"}, "can be only one of"),
        ([0, 2], {"target": "colour"}, "Did you mean 'color'"),
        ([0, 2], {"l2": "auto", "readout": "means"}, "a readout with a penalty"),
        ([0, 2], {"deals": 3}, "needs --group"),
    ],
)
def test_what_cannot_be_asked_says_why(parts, options, message):
    with pytest.raises(InputError, match=message):
        analyze(labels=COLUMNS | {"part": np.resize(parts, 96)}, split="part", **options)


def test_a_value_that_never_trains_is_named():
    parts = np.where((COLOR == 3) | (ROWS % 3 == 0), 2, 0)
    analysis = analyze(labels=COLUMNS | {"part": parts}, split="part")
    assert (
        "color=3"
        in next(w for w in analysis["warnings"] if w["code"] == "untrained_values")["message"]
    )


@pytest.mark.parametrize("readout", ["logistic", "factor"])
def test_a_target_gets_what_it_gets_among_all(readout):
    options = {"readout": readout, "rule": "fraction:0.5", "supports": 16}
    options["only"] = "readouts,composition"
    one, every = analyze(target="shape", **options), analyze(**options)
    assert list(one["per_concept"]) == ["shape"]
    assert one["readouts.fits"] == 16
    assert one["readouts.fingerprint"] == every["readouts.fingerprint"]
    assert one["transfer.accuracy"] == pytest.approx(
        every["per_concept.shape.transfer.accuracy"], abs=2e-3
    )
    assert list(one.cells)[:3] == list(COLUMNS)
    assert [p["concepts"] for p in one["composition.pairs"]] == [
        ["color", "shape"],
        ["shape", "size"],
    ]
    assert "Not fitted, but part of the cells: color, size" in one.report()
    assert one["composition.chance"] == pytest.approx(1 / 3)


def test_folds_are_stratified_whole_and_new_in_each_round():
    masks = draw_supports(LABELS[:, :1], "folds:4")
    assert len(masks) == len(np.unique(masks, axis=0)) == 40
    assert ((~masks).reshape(10, 4, 96).sum(axis=1) == 1).all()
    assert all((np.bincount(COLOR[~mask]) == 6).all() for mask in masks)
    # Cells too small to stratify by must not line the folds up with a concept's values.
    for mask in draw_supports(np.array(list(np.ndindex(6, 6, 4))), "folds:4", supports=4):
        assert len(set(np.flatnonzero(~mask) % 4)) == 4
    with pytest.raises(InputError, match="needs 2 to 96 folds"):
        draw_supports(LABELS, "folds:97")


def test_one_label_column_is_cross_validated_by_groups_as_in_scikit_learn():
    groups = ROWS // 2 % 12
    analysis = analyze(labels={"size": SIZE, "person": groups}, group="person", supports=5)
    assert analysis["readouts.rule"] == "folds:5"
    masks = [analysis.support(j) for j in range(5)]
    assert not any(set(groups[mask]) & set(groups[~mask]) for mask in masks)
    fitted = [sklearn_posteriors(normalised(EMBEDDINGS), SIZE[:, None], m, 1e-4)[0] for m in masks]
    scores = [roc_auc_score(SIZE[~m], p[~m, 1]) for m, p in zip(masks, fitted, strict=True)]
    assert analysis["transfer.auroc"] == pytest.approx(np.mean(scores))


def test_one_deal_of_the_groups_is_warned_of_and_can_be_repeated():
    options = {
        "labels": COLUMNS | {"person": ROWS % 8},
        "group": "person",
        "rule": "holdout:color=0,shape=0",
    }
    once, often = analyze(**options), analyze(deals=8, **options)
    assert "few_deals" in warning_codes(once) - warning_codes(often)
    masks = np.array([often.support(j) for j in range(8)])
    assert len(np.unique(masks, axis=0)) > 4
    assert (masks[0] == once.support(0)).all()
    assert not masks[:, (COLOR == 0) & (SHAPE == 0)].any()


def test_across_domains_is_scikit_learns_and_finds_an_inverted_readout():
    analysis, (embeddings, labels) = analyses.with_negation(), analyses.negated()
    features, truth, negated = normalised(embeddings), labels["truth"], labels["form"] == "negated"
    found = {(entry["source"], entry["target"]): entry for entry in analysis["across"]}
    plain, turned = (
        LogisticRegression(C=2 / (1e-4 * 48), tol=1e-10, solver="newton-cg").fit(
            features[rows], truth[rows]
        )
        for rows in (~negated, negated)
    )
    entry = found["plain", "negated"]
    assert entry["accuracy"] == pytest.approx(plain.score(features[negated], truth[negated]))
    assert entry["auroc"] == pytest.approx(
        roc_auc_score(truth[negated], plain.decision_function(features[negated]))
    )
    cosine = (
        np.vdot(plain.coef_, turned.coef_)
        / np.linalg.norm(plain.coef_)
        / np.linalg.norm(turned.coef_)
    )
    assert entry["cosine"] == pytest.approx(cosine, abs=1e-3)
    assert [e["inverted"] for e in found.values()] == [False, True, True, False]
    assert [e["cross_validated"] for e in found.values()] == [True, False, False, True]
    assert "comes out inverted" in " ".join(analysis.summary().split())
    assert {w["key"] for w in analysis["warnings"] if w["code"] == "inverted"} == {"across"}

    strata = strata_of(np.column_stack([negated == 0, truth]), ROWS, 5)
    folds = deal_strata(strata, 5, generator(0, Stream.DOMAIN_FOLDS))[~negated]
    scores = []
    for held_out in (folds == fold for fold in range(5)):
        (fitted,) = sklearn_posteriors(features[:48], truth[:48, None], ~held_out, 1e-4)
        actual, odds = truth[:48][held_out], fitted[held_out, 1]
        scores.append([np.mean((odds > 0.5) == actual), roc_auc_score(actual, odds)])
    diagonal = [found["plain", "plain"][key] for key in ("accuracy", "auroc")]
    assert diagonal == pytest.approx(np.mean(scores, axis=0))


def test_rows_that_a_group_ties_across_domains_are_never_on_both_sides():
    # Each statement can be recognised, and its label cannot be read.
    statements = np.arange(96) % 48
    embeddings = np.random.default_rng(0).normal(size=(48, 60))[statements]
    labels = {"truth": statements % 2, "language": ROWS // 48, "statement": statements}
    options = {"domain": "language", "concepts": "truth", "only": "across", "readout": "means"}
    leaking, tied = (
        analyze(embeddings, labels, group=group, copies="ignore", **options)["across"][1]
        for group in ("none", "statement")
    )
    assert leaking["intervals"]["auroc"][0] > 0.8
    assert tied["intervals"]["auroc"][0] < 0.5 < tied["intervals"]["auroc"][1]


def test_an_inverted_readout_on_held_out_cells_is_not_called_chance():
    embeddings, labels = analyses.negated()
    masks = [labels["form"] == "plain", ROWS % 8 < 4]
    analysis = analyze(embeddings, labels, target="truth", supports_from=masks)
    assert "inverted" in warning_codes(analysis)
    assert "at_chance" not in warning_codes(analysis)


def best_penalty(features, splits):
    scores = [
        np.mean([(votes(features, LABELS, a, l2) == LABELS)[b].mean() for a, b in splits]).round(9)
        for l2 in PENALTIES
    ]
    return PENALTIES[np.argmax(scores)]


def test_the_penalty_is_chosen_by_validation_rows_or_by_folds_of_the_training_rows():
    embeddings, parts = toy(noise=3)[0], ROWS % 4 % 3
    labels = COLUMNS | {"part": parts}
    analysis = analyze(embeddings, labels, split="part", l2="auto")
    features = scaled_by(parts == 0, embeddings)
    chosen = best_penalty(features, [(parts == 0, parts == 1)])
    assert analysis["readouts.l2"] == pytest.approx(chosen)
    right = votes(features, LABELS, parts == 0, chosen) == LABELS
    assert analysis["transfer.accuracy"] == pytest.approx(right[parts == 2].mean())

    analysis = analyze(embeddings, supports_from=np.array([parts == 0] * 4), l2="auto")
    tuning = Tuning("l2", PENALTIES, units=ROWS)
    inner = list(inner_splits(tuning, np.where(parts == 0, Role.TRAINED, Role.DETERMINED), 0))
    assert not np.any(np.array(inner)[:, parts != 0])
    chosen = best_penalty(
        normalised(embeddings), [(r == Role.TRAINED, r == Role.DETERMINED) for r in inner]
    )
    assert analysis.supports["l2"].tolist() == pytest.approx([chosen] * 12)
    posteriors = sklearn_posteriors(normalised(embeddings), LABELS, parts == 0, chosen)[0]
    assert np.abs(analysis.weights(0).posteriors(embeddings)["color"] - posteriors).max() < 1e-3


def test_a_penalty_at_the_edge_is_warned_of():
    embeddings = toy(noise=0.1)[0]
    embeddings[:, :2] = 500 * np.random.default_rng(0).normal(size=(96, 2))
    columns = COLUMNS | {"part": ROWS % 4 % 3}
    analysis = analyze(embeddings, columns, split="part", l2="auto:fixed")
    assert analysis["readouts.l2"] == pytest.approx(min(PENALTIES))
    assert "l2_at_edge" in warning_codes(analysis)


def test_the_worst_of_many_equal_groups_has_an_interval_around_their_accuracy():
    """Each concept has a column of its own, so all 64 cells are equally hard."""
    codes = np.repeat(np.array(list(np.ndindex((2,) * 6))), 150, axis=0)
    embeddings = 1.7 * codes + np.random.default_rng(0).normal(size=codes.shape)
    parts = np.resize(["train", "test"], len(codes))
    labels = dict(zip("abcdef", codes.T, strict=True)) | {"part": parts}
    analysis = analyze(embeddings, labels, split="part", readout="means")
    low, high = analysis["intervals.split.worst_group_accuracy"]
    assert low < analysis["split.worst_group_accuracy"] < 0.7
    assert analysis["transfer.accuracy"] < high < 0.9
