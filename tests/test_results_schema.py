import json
import re
from dataclasses import fields
from importlib.resources import files
from pathlib import Path

import jsonschema
import numpy as np
import pytest

import compjax
from compjax.results import Results
from compjax.results.keys import KEYS
from tests import analyses
from tests.references import toy

ROOT = Path(__file__).parents[1]
SCHEMA = json.loads(files("compjax.data").joinpath("results.schema.json").read_text("utf-8"))
VALIDATOR = jsonschema.Draft202012Validator(SCHEMA)
OPTIONS = {option.name for option in fields(compjax.Settings)}


def tiny():
    return compjax.analyze(np.eye(3), {"a": [0, 1, 1], "b": [0, 0, 1]}, only="geometry,linearity")


KINDS = {
    "plain": lambda _: analyses.plain(),
    "domains and continuous labels": lambda _: analyses.with_everything(),
    "the paper's recipe": lambda _: analyses.by_the_papers_recipe(),
    "zero-shot": lambda folder: compjax.analyze(analyses.zero_shot_file(folder), **analyses.QUICK),
    "a split": lambda _: analyses.with_a_split(),
    "across": lambda _: analyses.with_negation(),
    "no concepts": lambda _: compjax.analyze(toy()[0], {"depth": analyses.DEPTH}),
    "one support": lambda _: compjax.analyze(*toy(), rule="holdout:color=0,shape=0", controls=0),
    "three rows": lambda _: tiny(),
}


def nulls(entry, path=()):
    if entry is None:
        yield ".".join(path)
    for key, value in entry.items() if isinstance(entry, dict) else ():
        yield from nulls(value, (*path, key))


def assert_valid(results):
    """The contents of a results.json follow the schema, and give a reason for each null."""
    VALIDATOR.validate(results)
    explained = {w["key"] for w in results["warnings"] if w["code"] == "undefined"}
    for key in nulls({name: part for name, part in results.items() if name != "settings"}):
        assert {key, re.sub(r"^per_concept\.\w+\.", "", key)} & explained, key


def stored_results():
    return compjax.load(ROOT / "tests/data/released/grid").to_dict()


@pytest.mark.parametrize("kind", KINDS)
def test_results_follow_the_schema_and_explain_their_nulls(kind, tmp_path):
    analysis = KINDS[kind](tmp_path)
    results = json.loads(
        (analysis.save(tmp_path / "out", report=False) / "results.json").read_text()
    )
    assert_valid(results)
    assert results["settings"].keys() >= OPTIONS
    assert "<p>" in analysis._repr_html_()
    has_geometry = kind not in ("no concepts", "a split", "across")
    assert "Additive R²" in analysis.summary(verbose=True) or not has_geometry


@pytest.mark.parametrize(
    "damage",
    [
        lambda results: results.update(stray=1),
        lambda results: results["transfer"].update(acuracy=results["transfer"].pop("accuracy")),
        lambda results: results["per_concept"]["color"]["stability"].update(stray="text"),
        lambda results: results["transfer"].update(accuracy=91.4),
        lambda results: results["linearity"].update(ceiling="0.9"),
        lambda results: results["intervals"]["transfer"]["accuracy"].pop(),
        lambda results: results.pop("stability"),
        lambda results: results["readouts"].pop("kind"),
        lambda results: results["settings"].update(seed={"a": 1}),
    ],
)
def test_the_schema_catches_damage(damage):
    results = stored_results()
    assert VALIDATOR.is_valid(results)
    damage(results)
    assert not VALIDATOR.is_valid(results)


@pytest.mark.parametrize(
    "damage",
    [
        lambda composition: composition.pop("directions"),
        lambda composition: composition["directions"][0].update(verdict="fine"),
        lambda composition: composition["directions"][0].update(causes=["noise"]),
        lambda composition: composition["directions"][0].pop("overlap_loss"),
    ],
)
def test_the_schema_catches_damage_to_directions(damage):
    results = analyses.plain().to_dict()
    damage(results["composition"])
    assert not VALIDATOR.is_valid(results)


def test_a_new_option_figure_or_warning_needs_no_change_of_the_schema():
    VALIDATOR.check_schema(SCHEMA)
    results = stored_results()
    results["settings"]["new_option"] = 3
    results["warnings"].append({"code": "new_code", "key": None, "message": "Mind this."})
    for section in ("transfer", "composition", "factorization", "linearity"):
        for place in (results, results["baselines"], results["per_concept"]["color"]):
            place.setdefault(section, {})["new_figure"] = 0.5
        results["intervals"][section]["new_figure"] = [0.4, 0.6]
    VALIDATOR.validate(results)


def test_the_table_of_keys_has_all_that_the_schema_names():
    for section in {key.partition(".")[0] for key in KEYS}:
        schema = SCHEMA["properties"][section]
        schema = SCHEMA["$defs"].get(schema.get("$ref", "").removeprefix("#/$defs/"), schema)
        for name in {*schema.get("properties", ()), *schema["required"]} - {"variance"}:
            assert f"{section}.{name}" in KEYS
    with pytest.raises(KeyError, match="table of keys"):
        Results().put("transfer.acuracy", 1.0)


def names(schema):
    if isinstance(schema, dict):
        yield from schema.get("properties", ())
        yield from schema.get("required", ())
        for part in schema.values():
            yield from names(part)


def test_the_docs_name_every_key_column_and_warning():
    quoted = re.findall(r"`([^`\n]+)`", (ROOT / "docs" / "results.md").read_text("utf-8"))
    documented = set(re.findall(r"\w+", " ".join(quoted)))
    analysis = analyses.with_everything()
    stored = [*analysis.supports, *analysis.cells.iloc[:, 3:], *analysis.arrays]
    source = "".join(path.read_text("utf-8") for path in (ROOT / "compjax").rglob("*.py"))
    codes = re.findall(r'Notice\(\s*"(\w+)"', source)
    needed = {*names(SCHEMA), *codes, *(name.split(".")[0] for name in stored)}
    needed |= {key.rpartition(".")[2] for key in KEYS}
    assert needed - documented - OPTIONS == set()
