import json
import re
import shutil

import numpy as np
import pandas as pd
import pytest

import compjax
from compjax.campaign.config import read_jobs
from compjax.sections.composition.section import Composition
from compjax.study import Study
from tests.references import toy
from tests.report.test_figures import assert_legible

pytestmark = pytest.mark.slow

CONFIG = """
embeddings = "acts/{checkpoint}/layer{layer}.npy"
labels = "labels.csv"
rule = ["fraction:0.5", "fraction:0.75"]
l2 = [1e-4, 1e-2]
supports = 6
controls = 0
only = "readouts"
"""
NOISE = {("early", 2): 4.0, ("early", 10): 0.1}


def write_inputs(folder):
    (folder / "acts/early").mkdir(parents=True)
    for (checkpoint, layer), noise in NOISE.items():
        np.save(folder / f"acts/{checkpoint}/layer{layer}.npy", toy(noise)[0])
    pd.DataFrame(toy()[1]).to_csv(folder / "labels.csv", index=False)
    (folder / "sweep.toml").write_text(CONFIG)
    return folder / "sweep.toml"


@pytest.fixture
def config(tmp_path):
    return write_inputs(tmp_path)


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sweep")
    return folder, compjax.run_sweep(write_inputs(folder), folder / "out")


def test_each_row_of_the_table_is_the_analysis_that_it_names(finished):
    folder, comparison = finished
    table = pd.read_csv(folder / "out/comparison.csv")
    assert len(table) == len(comparison.table) == 8
    assert table["layer"].tolist() == [2] * 4 + [10] * 4
    for _, row in table.iterrows():
        options = {
            "rule": row["rule"],
            "l2": row["l2"],
            "supports": 6,
            "controls": 0,
            "only": "readouts",
        }
        alone = compjax.analyze(*toy(NOISE[row["checkpoint"], row["layer"]]), **options)
        assert row["transfer.accuracy"] == pytest.approx(alone["transfer.accuracy"])
        assert row["stability.js_divergence"] == pytest.approx(alone["stability.js_divergence"])


def test_all_files_share_their_supports(finished):
    folder, comparison = finished
    for _, jobs in comparison.table.groupby("rule"):
        loaded = [compjax.load(folder / "out" / name) for name in jobs["folder"]]
        assert len({analysis["readouts.fingerprint"] for analysis in loaded}) == 1


def test_the_page_has_curves_against_what_varies(finished):
    folder, comparison = finished
    assert (folder / "out/comparison.html").stat().st_size
    labels = [axes.get_xlabel() for fig in comparison.figures().values() for axes in fig.axes]
    assert all(any(word in label.lower() for label in labels) for word in ("l2", "layer", "rows"))


def test_the_figure_against_support_size_names_its_lines_and_its_panels(finished, monkeypatch):
    comparison = finished[1]
    figure = comparison.figures("accuracy")["support size"]
    assert_legible(figure, monkeypatch)
    assert [text.get_text() for text in figure.legends[0].texts] == ["layer 2", "layer 10"]
    assert [panel.get_title() for panel in figure.axes] == ["l2 0.0001", "l2 0.01"]
    jobs = comparison.table.query("layer == 10 and l2 == 0.01")
    line = figure.axes[1].lines[1]
    assert line.get_xdata().tolist() == [48, 72]
    assert line.get_ydata().tolist() == jobs["transfer.accuracy"].tolist()


def test_a_sweeps_folder_gives_its_comparison_without_the_embeddings(finished, tmp_path):
    folder, comparison = finished
    again = compjax.compare(copy := shutil.copytree(folder / "out", tmp_path / "copy"))
    for name in ("table", "differences", "best", "long"):
        pd.testing.assert_frame_equal(getattr(again, name), getattr(comparison, name))
    assert "layer 10, fraction:0.75, l2 0.01" in again.summary(200)
    (copy / "comparison.csv").write_text(comparison.table.assign(layer="2-Oct").to_csv(index=False))
    with pytest.raises(compjax.InputError, match="not as the sweep wrote it"):
        compjax.compare(copy)


def test_a_value_as_the_reference_pairs_jobs_that_are_otherwise_alike(finished):
    comparison = compjax.compare(finished[0] / "out", reference="l2=1e-2")
    found = comparison.differences.query("key == 'transfer.accuracy'")
    accuracy = comparison.table.set_index("name")["transfer.accuracy"]
    assert len(found) == 4
    for row in found.itertuples():
        assert row.reference == row.name.replace("l2=0.0001", "l2=0.01") != row.name
        assert row.difference == pytest.approx(accuracy[row.name] - accuracy[row.reference])
    # Other rules have other supports.
    unpaired = compjax.compare(finished[0] / "out", reference="rule=fraction:0.5")
    assert unpaired.differences.empty
    assert "so these have no differences" in unpaired.warnings[-1]


def test_new_folders_spell_out_their_settings_and_old_ones_keep_their_names(
    finished, tmp_path, monkeypatch
):
    shutil.copytree(finished[0], tmp_path, dirs_exist_ok=True)
    folders = finished[1].table["folder"]
    assert re.fullmatch(r"jobs/acts-early-layer2_rule=fraction-0.5_l2=0.01_\w{10}", folders[1])
    old = [re.sub("_.*_", "-", folder) for folder in folders]
    for new, name in zip(folders, old, strict=True):
        (tmp_path / "out" / new).rename(tmp_path / "out" / name)
    monkeypatch.setattr(Study, "run", None)
    monkeypatch.setattr(compjax.Comparison, "save", lambda *_: None)
    assert (
        compjax.run_sweep(tmp_path / "sweep.toml", tmp_path / "out").table["folder"].tolist() == old
    )


@pytest.mark.parametrize(
    ("varied", "times_geometry"),
    [
        ({"l2": [1e-2, 1e-4], "rule": ["size:12", "auto:cells"]}, 2),
        # Under `auto`, composition takes the rule's supports, and under another rule its own.
        ({"rule": ["size:12", "auto"], "keep_weights": [True, False]}, 1),
    ],
)
def test_jobs_share_sections_and_get_the_numbers_of_an_analysis_alone(
    varied, times_geometry, tmp_path, monkeypatch, caplog
):
    np.savez(tmp_path / "x.npz", embeddings=toy()[0], **toy()[1])
    options = {"supports": 24, "controls": 2}
    config = tmp_path / "sweep.toml"
    entries = {"embeddings": "x.npz", **options, **varied}
    config.write_text("\n".join(f"{key} = {json.dumps(value)}" for key, value in entries.items()))
    alone = compjax.analyze(*toy(), **options, **{key: tried[-1] for key, tried in varied.items()})
    measured = []
    measure = Composition.measure

    def counted(section, running):
        measured.append(section)
        return measure(section, running)

    monkeypatch.setattr(Composition, "measure", counted)
    monkeypatch.setattr(compjax.Comparison, "save", lambda *_: None)
    caplog.clear()
    with caplog.at_level("INFO", "compjax"):
        table = compjax.run_sweep(config, tmp_path / "out").table
    # There are four jobs.
    assert len(measured) == 2
    assert caplog.messages.count("Measuring geometry.") == times_geometry
    assert caplog.messages.count("Measuring linearity.") == 1
    # The last job measured none of the three itself.
    last = compjax.load(tmp_path / "out" / table["folder"].iloc[-1])
    assert last.to_dict() | {"data": None} == alone.to_dict() | {"data": None}
    np.testing.assert_equal(last.arrays, alone.arrays)


@pytest.mark.parametrize(
    ("flag", "message"),
    [("--reference=layer=3", "Unknown layer '3'"), ("--figures=eps", "Unknown figure format")],
)
def test_a_bad_reference_or_format_is_refused_before_any_work(config, command, flag, message):
    code, _, errors = command("sweep", config, "--out", config.parent / "out", flag)
    assert code == 2
    assert message in errors
    assert not (config.parent / "out").exists()


def test_only_jobs_whose_input_changed_run_again(finished, tmp_path, monkeypatch):
    shutil.copytree(finished[0], tmp_path, dirs_exist_ok=True)
    np.save(tmp_path / "acts/early/layer2.npy", toy(NOISE["early", 10])[0])
    ran, run = [], Study.run
    monkeypatch.setattr(
        Study, "run", lambda s, f, **o: ran.append(s.dataset.source) or run(s, f, **o)
    )
    table = compjax.run_sweep(tmp_path / "sweep.toml", tmp_path / "out").table
    assert [source.endswith("layer2.npy") for source in ran] == [True] * 4
    assert table["transfer.accuracy"][:4].tolist() == table["transfer.accuracy"][4:].tolist()


def test_a_dry_run_lists_jobs_with_their_memory_and_writes_nothing(config, command):
    code, output, _ = command("sweep", config, "--dry-run", "--out", config.parent / "out")
    assert code == 0
    assert output.count("to run") == 8
    assert "device memory" in output
    assert not (config.parent / "out").exists()


def test_a_bad_last_job_is_refused_before_the_first_runs(config):
    np.save(config.parent / "acts/early/layer11.npy", np.full((96, 3), np.nan))
    with pytest.raises(compjax.InputError, match="layer11"):
        compjax.run_sweep(config, config.parent / "out")
    assert not (config.parent / "out").exists()


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("supports =", "suports =", "Did you mean 'supports'"),
        ("[1e-4, 1e-2]", "[]", "l2 is an empty list"),
        ("[1e-4, 1e-2]", "[1e-4, 0.0001]", "comes up twice"),
        ("[1e-4, 1e-2]", '"small"', "--l2 must be a number"),
        ("supports = 6", "supports = [6, 7]", "one value"),
        ("supports = 6", 'recipe = "paper"', "Did you mean 'readout'"),
        ("supports = 6", "[run]", "without sections"),
        ("supports = 6", "supports = ", "no valid TOML"),
        ("acts/", "missing/", "No file matches"),
        ("{layer}", "{seed}", "Rename {seed}"),
        ("supports = 6", "#" * 10**6, "over the limit"),
    ],
    ids=lambda text: text[:20],
)
def test_bad_configurations_name_the_file_and_the_cause(config, old, new, message):
    config.write_text(CONFIG.replace(old, new))
    with pytest.raises(compjax.InputError, match=message) as refusal:
        read_jobs(config)
    assert "sweep.toml" in str(refusal.value)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_configuration_saved_on_windows_gives_the_same_jobs(config, encoding):
    jobs = read_jobs(config)
    config.write_text(CONFIG, encoding, newline="\r\n")
    assert read_jobs(config) == jobs


@pytest.mark.parametrize("capture", ["split", "target", "readout", "id"])
def test_a_capture_may_have_the_name_of_an_option_that_is_not_varied(config, capture):
    config.write_text(CONFIG.replace("{checkpoint}", f"{{{capture}}}"))
    assert read_jobs(config)[0].captures[capture] == "early"


def test_a_list_of_readouts_gives_each_the_options_that_it_takes(config):
    config.write_text(CONFIG + 'readout = ["factor", "mlp"]\nepochs = 7')
    chosen = {(job.settings.readout_name, job.settings.epochs) for job in read_jobs(config)}
    assert chosen == {("factor", 500), ("mlp", 7)}
