"""Options: their ranges, the refusal of those that nothing uses, and the record of the others."""

import inspect
from dataclasses import fields

import numpy as np
import pytest

import compjax
from compjax import InputError, Settings
from compjax.readouts import MLP, Factor, Logistic, Paper
from compjax.results.folder import load_results
from compjax.study import Study
from tests import analyses
from tests.references import toy


def analyze(**options):
    return compjax.analyze(*toy(), **options)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"supports": np.int64(5)}, 5),
        ({"l2": "0.1"}, 0.1),
        ({"l2": " Auto "}, "auto"),
        ({"l2": 1}, 1.0),
        ({"unit_norm": np.True_}, True),
        ({"concepts": "a, b"}, ["a", "b"]),
        ({"concepts": np.array([0, 1])}, ["0", "1"]),
        ({"where": "size=1,2"}, ["size=1,2"]),
        ({"token_pool": -1}, "-1"),
    ],
)
def test_a_value_is_kept_in_one_spelling(options, expected):
    (name,) = options
    found = Settings(**options).to_dict()[name]
    assert (found, type(found)) == (expected, type(expected))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"supports": 2.0}, "--supports must be a whole number from 1 to 100,000,000, not 2.0"),
        ({"supports": True}, "whole number"),
        ({"seed": None}, "whole number"),
        ({"max_rows": 1}, "--max-rows must be a whole number from 2 up"),
        ({"tolerance": 0.1}, "--tolerance must be a number from 1e-09 to 0.001"),
        ({"l2": "small"}, "--l2 must be a number"),
        ({"standardize": "yes"}, "True or False"),
        ({"concepts": "a,,b"}, "an empty or a repeated entry"),
        ({"concepts": ["a", "a"]}, "an empty or a repeated entry"),
        ({"concepts": 3}, "a list of names"),
        ({"group": ["a"]}, "--group must be text"),
        ({"group": "x" * 70_000}, "over the limit"),
        ({"readout": "logistik"}, "Did you mean 'logistic'"),
        ({"readout": Logistic}, "an instance of Learner"),
        ({"memory": "12"}, "Write it like 4GB"),
    ],
)
def test_a_bad_value_is_refused_with_what_would_do(options, message):
    with pytest.raises(InputError, match=message):
        Settings(**options)


@pytest.mark.parametrize(
    ("memory", "size"),
    [("4GB", 4 * 10**9), ("4g", 4 * 10**9), ("1.5 MiB", 3 * 2**19), ("2Gi", 2**31), (5000, 5000)],
)
def test_memory_is_read_as_schedulers_write_it(memory, size):
    assert Settings(memory=memory).memory_bytes() == size


def test_each_field_of_the_settings_is_a_keyword_of_analyze():
    keywords = inspect.signature(compjax.analyze).parameters
    for field in fields(Settings):
        assert keywords[field.name].default == field.default


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"readout": Logistic(), "l2": 0.1}, r"Write Logistic\(l2=0.1\)"),
        ({"readout": Paper(), "epochs": 3}, r"Write Paper\(epochs=3\)"),
        ({"epochs": 3}, "--epochs needs --readout paper or mlp"),
        ({"readout": "mlp", "batch_size": 3}, "--batch-size needs --readout paper"),
        ({"only": "readouts", "shrinkage": 0.1}, "--shrinkage needs --readout factor"),
        ({"only": "readouts", "readout": "means", "l2": 0.1}, "--l2 needs --readout logistic"),
        ({"only": "geometry", "l2": "auto"}, "auto needs a readout with a penalty"),
        ({"only": "geometry", "readout": "factor"}, "--readout needs one of the sections"),
        ({"only": "linearity", "weight": "cells"}, "--weight needs one of the sections"),
        ({"only": "composition", "rule": "cross"}, "--rule needs the readouts section"),
        ({"only": "geometry", "supports": 5}, "--supports needs the readouts.*or composition"),
        ({"only": "composition", "permutations": 9}, "--permutations needs the readouts section"),
        ({"only": "geometry", "keep_weights": True}, "--keep-weights needs the readouts section"),
        (
            {"only": "readouts", "rule": "cross", "pairs": 2},
            "--pairs needs the composition section",
        ),
        ({"only": "readouts", "alpha": 1.0}, "--alpha needs the linearity section"),
        ({"only": "readouts", "encoding": "ordinal"}, "--encoding needs the linearity section"),
        ({"only": "geometry", "accept": lambda cells: True}, "`accept` needs"),
        ({"checkpoint_every": 5}, "checkpoints need a folder"),
        ({"recipe": "paper"}, "readout"),
    ],
)
def test_an_option_that_nothing_would_use_is_refused(options, message):
    with pytest.raises(InputError, match=message):
        analyze(**options)


def test_a_given_split_takes_no_count_of_supports_or_controls():
    embeddings, labels = toy()
    for name in ("supports", "controls"):
        with pytest.raises(InputError, match=f"--{name} needs.*--split"):
            compjax.analyze(
                embeddings, labels | {"part": analyses.PARTS}, split="part", **{name: 4}
            )


def test_results_record_the_options_that_were_used_and_no_others():
    settings = analyses.plain()["settings"]
    assert (settings["readout"], settings["l2"], settings["pairs"]) == ("logistic", None, 21)
    assert (settings["used_l2"], settings["used_weight"]) == (1e-4, "rows")
    assert settings["readout_options"] == {"l2": 1e-4, "tolerance": 1e-3, "max_steps": 5000}
    assert {"epochs", "learning_rate", "batch_size"} <= set(settings["unread"])
    assert [settings[name] for name in settings["unread"]] == [None] * len(settings["unread"])


def test_a_built_in_learner_is_the_same_as_its_name_with_options():
    by_name = analyze(l2=0.1, only="readouts,geometry", **analyses.QUICK)
    by_instance = analyze(readout=Logistic(l2=0.1), only="readouts,geometry", **analyses.QUICK)
    assert by_instance["settings.l2"] == 0.1
    assert by_instance.to_dict() == by_name.to_dict()
    assert by_name["transfer.accuracy"] != analyses.plain()["transfer.accuracy"]


@pytest.mark.slow
def test_the_papers_readout_stores_the_same_by_name_and_as_an_instance():
    by_instance = analyze(readout=Paper(epochs=30), **analyses.QUICK)
    assert by_instance.to_dict() == analyses.by_the_papers_recipe().to_dict()


def test_a_learner_that_no_options_describe_is_recorded_as_own():
    assert Settings(readout=MLP(epochs=7)).to_dict()["readout"] == "mlp"
    assert Settings(readout=MLP(epochs=7)).to_dict()["epochs"] == 7
    assert Settings(readout=MLP(width=8)).to_dict()["readout"] == "MLP (own)"
    assert Settings(readout=Factor(shrinkage=0.5)).learner("factor").shrinkage == 0.5


@pytest.mark.parametrize("change", [{"supports": 32}, {"pairs": 1}])
def test_composition_alone_is_another_run_with_other_supports(change, tmp_path):
    options = {"only": "composition", "supports": 24}
    stored = load_results(analyze(**options).save(tmp_path, report=False))
    same, other = (Study(*toy(), Settings(**options | more)) for more in ({}, change))
    assert same.identity.is_finished_in(stored)
    assert not other.identity.is_finished_in(stored)


def test_studies_share_composition_only_where_it_has_the_same_supports():
    measured = {}
    for supports in (24, 32):
        study = Study(*toy(), Settings(only="composition", supports=supports), measured=measured)
        results = study.run(None, restart=False, progress=False)
        assert results.get("composition.supports") == supports


def test_results_without_permutations_do_not_finish_a_run_that_asks_for_them(tmp_path):
    stored = load_results(analyses.plain().save(tmp_path, report=False))
    same, more = (Study(*toy(), Settings(permutations=n, **analyses.QUICK)) for n in (0, 9))
    assert same.identity.is_finished_in(stored)
    assert not more.identity.is_finished_in(stored)
