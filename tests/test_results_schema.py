import json
import re
from dataclasses import fields
from importlib.resources import files
from pathlib import Path

import jsonschema
import numpy as np
import pytest

import compjax
from compjax.results.keys import KEYS
from tests import analyses
from tests.references import toy

ROOT = Path(__file__).parents[1]
SCHEMA = json.loads(files("compjax.data").joinpath("results.schema.json").read_text("utf-8"))
VALIDATOR = jsonschema.Draft202012Validator(SCHEMA)
CODES = SCHEMA["properties"]["warnings"]["items"]["properties"]["code"]["enum"]


def tiny():
    return compjax.analyze(np.eye(3), {"a": [0, 1, 1], "b": [0, 0, 1]}, only="geometry,linearity")


KINDS = {
    "plain": lambda _: analyses.plain(),
    "domains and continuous factors": lambda _: analyses.with_everything(),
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


@pytest.mark.parametrize("kind", KINDS)
def test_results_follow_the_schema_and_explain_their_nulls(kind, tmp_path):
    analysis = KINDS[kind](tmp_path)
    results = json.loads(
        (analysis.save(tmp_path / "out", report=False) / "results.json").read_text()
    )
    VALIDATOR.validate(results)
    explained = {w["key"] for w in results["warnings"] if w["code"] == "undefined"}
    for key in nulls({name: part for name, part in results.items() if name != "settings"}):
        assert {key, re.sub(r"^per_concept\.\w+\.", "", key)} & explained
    assert "<p>" in analysis._repr_html_()
    assert "Additive R²" in analysis.summary() or kind in ("no concepts", "a split", "across")


@pytest.mark.parametrize(
    "damage",
    [
        lambda results: results.update(stray=1),
        lambda results: results["transfer"].update(acuracy=results["transfer"].pop("accuracy")),
        lambda results: results["per_concept"]["color"]["stability"].update(stray=1),
        lambda results: results["transfer"].update(accuracy=91.4),
        lambda results: results["linearity"].update(ceiling="0.9"),
        lambda results: results["intervals"]["transfer"]["accuracy"].pop(),
        lambda results: results.pop("stability"),
    ],
)
def test_the_schema_catches_damage(damage):
    results = analyses.plain().to_dict()
    damage(results)
    assert not VALIDATOR.is_valid(results)


def test_the_schema_knows_every_setting_and_warning():
    VALIDATOR.check_schema(SCHEMA)
    known = SCHEMA["properties"]["settings"]["properties"]
    assert {option.name for option in fields(compjax.Settings)} <= known.keys()
    source = "".join(path.read_text("utf-8") for path in (ROOT / "compjax").rglob("*.py"))
    assert {"undefined", *re.findall(r'Notice\(\s*"(\w+)"', source)} == set(CODES)


def test_the_table_of_keys_and_the_schema_agree():
    def keys(schema, path):
        schema = SCHEMA["$defs"].get(schema.get("$ref", "").rpartition("/")[2], schema)
        for name, part in schema.get("properties", {}).items():
            yield from keys(part, f"{path}.{name}") if name == "variance" else [f"{path}.{name}"]

    each = SCHEMA["properties"]["per_concept"]["additionalProperties"]["properties"]
    sections = {key.partition(".")[0] for key in KEYS}
    places = (SCHEMA["properties"], each)
    assert {key for s in sections for place in places for key in keys(place.get(s, {}), s)} == KEYS
    with pytest.raises(KeyError, match="table of keys"):
        analyses.plain()._results.get("transfer.acuracy")


def names(schema):
    if isinstance(schema, dict):
        yield from schema.get("properties", ())
        for part in schema.values():
            yield from names(part)


def test_the_docs_name_every_key_column_and_warning():
    quoted = re.findall(r"`([^`\n]+)`", (ROOT / "docs" / "results.md").read_text("utf-8"))
    documented = set(re.findall(r"\w+", " ".join(quoted)))
    analysis = analyses.with_everything()
    stored = [*analysis.supports, *analysis.cells.iloc[:, 3:], *analysis.arrays]
    needed = {*names(SCHEMA), *CODES, *(name.split(".")[0] for name in stored)}
    assert needed - documented - {option.name for option in fields(compjax.Settings)} == set()
