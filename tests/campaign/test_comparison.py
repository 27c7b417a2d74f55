import math
import re
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from scipy.stats import spearmanr

import compjax
from compjax import InputError
from compjax.results.keys import DIAGNOSTICS, HEADLINES, OUTCOMES
from tests import analyses
from tests.references import toy

pytestmark = pytest.mark.slow

NOISES = (0.5, 1.5, 3.0, 6.0)


@pytest.fixture(scope="module")
def comparison():
    return compjax.compare({f"noise {noise}": analyses.plain(noise) for noise in NOISES})


def test_the_table_holds_each_analysis_own_figures(comparison):
    row, analysis = comparison.table.iloc[1], analyses.plain(1.5)
    assert row["name"] == "noise 1.5"
    assert row["linearity.reverse_r2"] == analysis["linearity.reverse_r2"]
    assert row["transfer.accuracy.low"] == analysis["intervals.transfer.accuracy"][0]
    assert comparison.warnings == []


@pytest.mark.parametrize(
    "key",
    [
        "composition.unseen_accuracy",
        "transfer.accuracy",
        "stability.disagreement",
        "linearity.reverse_r2",
    ],
)
def test_differences_are_paired(comparison, key):
    indexed = comparison.differences.set_index(["name", "reference", "key"])
    found = indexed.loc["noise 3.0", "noise 1.5", key].tolist()
    noisy, clean = analyses.plain(3.0), analyses.plain(1.5)
    assert found[0] == pytest.approx(noisy[key] - clean[key], abs=1e-6)
    assert found[1] < found[0] < found[2]
    assert found[1] * found[2] > 0


def test_an_analysis_does_not_differ_from_itself():
    twins = compjax.compare([analyses.plain(), analyses.plain()])
    intervals = analyses.plain()["intervals"]
    measured = {f"{section}.{key}" for section, keys in intervals.items() for key in keys}
    assert set(twins.differences["key"]) == measured & HEADLINES.keys()
    assert np.allclose(twins.differences[["difference", "low", "high"]], 0)
    assert "*" not in twins.summary()


def test_correlations_are_spearmans(comparison):
    table = comparison.table
    assert len(comparison.correlations) == math.prod(
        len(set(k) & set(table)) for k in (DIAGNOSTICS, OUTCOMES)
    )
    for row in comparison.correlations.itertuples():
        expected = spearmanr(table[row.diagnostic], table[row.outcome], nan_policy="omit").statistic
        assert row.correlation == pytest.approx(expected)


def test_rules_are_not_pooled_in_a_correlation():
    options = analyses.QUICK | {"only": "readouts,linearity"}
    runs = [
        compjax.analyze(*toy(n), rule=r, **options)
        for r in ("cross", "size:20")
        for n in NOISES[:3]
    ]
    found = compjax.compare(runs).correlations.set_index(["diagnostic", "outcome", "rule"])
    each = found.sort_index().loc["linearity.forward_r2", "transfer.accuracy"]["correlation"]
    assert each.to_dict() == pytest.approx({"cross": 1, "size:20": 1})


def test_too_few_clusters_give_no_interval():
    clustered = compjax.compare([*map(analyses.plain, NOISES)], clusters="aabb").correlations
    assert (clustered["clusters"] == 2).all()
    assert clustered["low"].isna().all()


def test_other_settings_are_warned_of_and_other_supports_are_not_paired():
    other = compjax.analyze(*toy(), seed=1, l2=0.01, **analyses.QUICK)
    result = compjax.compare({"first": analyses.plain(), "second": other})
    assert not result.differences["key"].str.match("composition|transfer|stab|linearity").any()
    assert "The setting l2 differs: the default in first; 0.01 in second." in result.warnings
    assert any("supports of readouts differ" in warning for warning in result.warnings)


def test_other_labels_are_not_paired_and_missing_sections_stay_empty():
    bare = compjax.analyze(toy()[0], {"depth": analyses.DEPTH})
    result = compjax.compare({"full": analyses.with_everything(), "bare": bare})
    assert result.differences.empty
    assert any("Rows or labels differ" in warning for warning in result.warnings)
    assert result.table["transfer.accuracy"].isna().tolist() == [False, True]
    assert "bare & n/a &" in result.to_latex()


def test_probes_of_other_encodings_are_not_paired():
    ordinal = compjax.analyze(*toy(), encoding="ordinal", **analyses.QUICK)
    keys = set(compjax.compare([analyses.plain(), ordinal]).differences["key"])
    assert "transfer.accuracy" in keys
    assert not any(key.startswith("linearity") for key in keys)


def test_names_stay_text_in_every_export(tmp_path):
    names = ["<script>a</script>", "=1+1", r"[5%] \input{x} $a_b$ & #~^"]
    folder = compjax.compare(dict(zip(names, map(analyses.plain, NOISES), strict=False))).save(
        tmp_path
    )
    page = (folder / "comparison.html").read_text("utf-8")
    assert "<script" not in page
    drawn = ElementTree.fromstring(re.search("<svg.*?</svg>", page, re.S)[0])
    assert set(names) <= set(drawn.itertext())
    for file in ("comparison.csv", "differences.csv"):
        assert "'=1+1" in set(pd.read_csv(folder / file)["name"])
    escaped = (
        r"{[}5\%] {\textbackslash}input\{x\} \$a\_b\$ \& \#{\textasciitilde}{\textasciicircum}"
    )
    assert f"\n{escaped} & $" in (folder / "comparison.tex").read_text("utf-8")


def test_bad_input_is_refused(tmp_path):
    for given in ("folder", tmp_path, analyses.plain(), [analyses.plain()]):
        with pytest.raises(InputError, match="at least two"):
            compjax.compare(given)
    with pytest.raises(InputError, match="2 analyses, but 1 clusters"):
        compjax.compare([analyses.plain()] * 2, clusters=["a"])


def test_folders_give_the_differences_of_their_analyses_under_a_target(tmp_path):
    options = {"target": "shape", "only": "readouts", "supports": 16, "controls": 0}
    runs = {str(noise): compjax.analyze(*toy(noise), **options) for noise in NOISES[1:3]}
    saved = {name: run.save(tmp_path / name, report=False) for name, run in runs.items()}
    expected = compjax.compare(runs).differences
    assert expected["low"].notna().any()
    pd.testing.assert_frame_equal(compjax.compare(saved).differences, expected)


def test_the_reference_is_subtracted_from_each_other_analysis(comparison):
    named = {f"noise {noise}": analyses.plain(noise) for noise in NOISES}
    found = compjax.compare(named, reference="noise 3.0").differences.set_index(["name", "key"])
    assert set(found["reference"]) == {"noise 3.0"}
    assert set(found.index.levels[0]) == named.keys() - {"noise 3.0"}
    usual = comparison.differences.set_index(["name", "reference", "key"])
    mirrored = usual.loc["noise 3.0", "noise 1.5", "transfer.accuracy"]
    assert found.loc["noise 1.5", "transfer.accuracy"][
        ["difference", "low", "high"]
    ].tolist() == pytest.approx((-mirrored[["difference", "high", "low"]]).tolist())
    with pytest.raises(InputError, match=r"Unknown reference 'noise'. Give one of noise 0\.5"):
        compjax.compare(named, reference="noise")


def test_the_long_table_holds_every_number_once(comparison):
    long, analysis = comparison.long, analyses.plain(1.5)
    assert not long.duplicated(
        ["kind", "name", "key", "concept", "other_concept", "reference"]
    ).any()
    kinds = dict(list(long.groupby("kind")))
    pooled = kinds["value"][kinds["value"]["concept"].isna()]
    table = comparison.table.set_index("name")
    for column in set(table) - set(long):
        key, end = re.fullmatch(r"(.*?)\.?(low|high)?", column).groups()
        numbers = pooled[pooled["key"] == key].set_index("name")[end or "value"]
        assert numbers.dropna().to_dict() == table[column].dropna().to_dict()
    for kind, frame in (
        ("difference", comparison.differences),
        ("correlation", comparison.correlations),
    ):
        np.testing.assert_equal(
            kinds[kind][kinds[kind]["concept"].isna()][["value", "low", "high"]].to_numpy(),
            frame[[kind, "low", "high"]].to_numpy(),
        )
    own = long.query("name == 'noise 1.5' and key == 'transfer.accuracy' and concept == 'shape'")
    own = own[own["kind"] != "difference"]
    assert own.set_index("kind")["value"].to_dict() == {
        "value": analysis["per_concept.shape.transfer.accuracy"],
        "baseline": analysis["per_concept.shape.baselines.transfer.accuracy"],
    }
    assert own["low"].iloc[0] == analysis["per_concept.shape.intervals.transfer.accuracy"][0]
