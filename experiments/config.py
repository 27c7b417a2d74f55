"""The TOML file that sizes the experiments on real encoders."""

import re
import tomllib
from collections.abc import Iterable, Mapping
from dataclasses import MISSING, dataclass, field, fields
from pathlib import Path
from typing import Any, TypeVar, get_origin

from compjax import InputError, Settings

_T = TypeVar("_T")
SHIPPED = Path(__file__).with_name("configs")
PIXELS, TEXT_GRID = "pixels", "text-grid"


@dataclass(frozen=True)
class Model:
    name: str
    pools: list[str] = field(default_factory=lambda: ["cls", "mean"])
    """Only the world model reads all. Prompts go to a model that has 'projected'."""
    revision: str = ""
    """A branch, tag or commit on the hub. Left out, it is the main branch."""
    word_vectors: bool = False
    """Read layer 0. In a model that adds no positions there, its mean is blind to order."""


@dataclass(frozen=True)
class Data:
    """One data set, and the encoders that see it."""

    dataset: str
    models: list[str]
    controls: list[str]
    """The models that also run with random weights, once for each of `control_seeds`."""
    control_seeds: list[int] = field(default_factory=lambda: [0, 1, 2])
    options: dict[str, Any] = field(default_factory=dict)
    size: int = 0
    """Left out, each checkpoint keeps its own input size."""
    crop: bool = False
    depths: int = 1
    """How many evenly spaced layers to keep, ending with the last."""
    prompts: str = ""
    pair: list[str] = field(default_factory=list)
    """The two concepts whose test of composition is reported. Left out, it is all pairs' mean."""
    supports: int = 0
    """For the test of composition. Left out, it is compjax's default."""

    def prompts_for(self, model: Model) -> str | None:
        return (self.prompts or None) if "projected" in model.pools else None


@dataclass(frozen=True)
class Survey:
    data: list[str] = field(default_factory=list)
    recipes: dict[str, dict[str, Any]] = field(default_factory=lambda: {"default": {}})
    composition: list[str] = field(default_factory=list)
    roles: str = ""
    role_supports: int = 32
    coin: list[str] = field(default_factory=list)
    """The data sets whose embeddings are also tested for a label that a coin has given."""


@dataclass(frozen=True)
class WorldModel:
    data: list[str] = field(default_factory=list)
    trajectory: str = ""
    analysis: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Predictors:
    data: list[str] = field(default_factory=list)
    rules: dict[str, dict[str, Any]] = field(default_factory=dict)
    """Each adds an outcome to those of the test of composition: its held-out accuracy."""
    paper_rule: str = "fraction:0.1"
    """The support of the readout behind the first paper's own R²."""


@dataclass(frozen=True)
class Config:
    models: dict[str, Model]
    data: dict[str, Data]
    survey: Survey
    world_model: WorldModel
    predictors: Predictors

    @property
    def uses(self) -> dict[str, list[str]]:
        """The data sets of each experiment."""
        survey = self.survey
        named = {
            "survey": [*survey.data, *survey.composition, *survey.coin, survey.roles],
            "world-model": [*self.world_model.data, self.world_model.trajectory],
            "predictors": self.predictors.data,
        }
        return {experiment: list(filter(None, data)) for experiment, data in named.items()}


def read_config(path: Path) -> Config:
    """Whatever can be checked without a model is checked here, before hours of work."""
    try:
        tables = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    except ValueError as error:
        raise InputError(f"{path} is no valid TOML: {error}.") from None
    _check_known(tables, [part.name for part in fields(Config)], f"table in {path}")
    models = {n: _built(Model, t, f"models.{n}") for n, t in _named(tables, "models").items()}
    data = {
        name: _built(Data, {"dataset": name, "controls": t.get("models")} | t, f"data.{name}")
        for name, t in _named(tables, "data").items()
    }
    for name, entry in data.items():
        _check_known(entry.models, models, f"model in [data.{name}]")
        _check_known(entry.controls, entry.models, f"model in [data.{name}]")
        if entry.pair and len(set(map(str, entry.pair))) != 2:
            raise InputError(f"pair in [data.{name}] must name two concepts.")
        seeds = entry.control_seeds
        # A repeated seed would pass for a control that does not vary.
        if not all(type(seed) is int and seed >= 0 and seeds.count(seed) == 1 for seed in seeds):
            raise InputError(f"control_seeds in [data.{name}] must be distinct whole numbers.")
    survey = _built(Survey, tables.get("survey", {}), "survey")
    world_model = _built(WorldModel, tables.get("world_model", {}), "world_model")
    predictors = _built(Predictors, tables.get("predictors", {}), "predictors")
    config = Config(models, data, survey, world_model, predictors)
    for used in config.uses.values():
        _check_known(used, data, "data set")
    for name, needed in ((survey.roles, "roles"), (world_model.trajectory, "faces")):
        if name and data[name].dataset != needed:
            raise InputError(f"[data.{name}] must be the data set {needed} to be used as it is.")
    for options in (
        *_named(vars(survey), "recipes").values(),
        *_named(vars(predictors), "rules").values(),
        {"rule": predictors.paper_rule},
        world_model.analysis,
    ):
        Settings.from_options(options)
    return config


def _named(tables: Mapping[str, Any], key: str) -> dict[str, dict[str, Any]]:
    entries = tables.get(key, {})
    if not isinstance(entries, dict) or not all(isinstance(t, dict) for t in entries.values()):
        raise InputError(f"{key} must hold a table for each name.")
    for name in entries:
        # Names become folders, captions and cells of CSV files.
        if not re.fullmatch(r"[A-Za-z0-9][\w-]*", name) or name == PIXELS:
            raise InputError(
                f"Rename {name!r} in {key}: use letters, digits, - and _, and not {PIXELS!r}."
            )
    return entries


def _built(kind: type[_T], table: Any, place: str) -> _T:
    if not isinstance(table, dict):
        raise InputError(f"[{place}] must be a table.")
    keys = {key.name: key for key in fields(kind)}  # type: ignore[arg-type]
    _check_known(table, keys, f"key in [{place}]")
    for name, key in keys.items():
        value, expected = table.get(name), get_origin(key.type) or key.type
        if value is None and key.default is key.default_factory is MISSING:
            raise InputError(f"[{place}] needs {name}.")
        if value is not None and type(value) is not expected:
            raise InputError(f"{name} in [{place}] must be of type {expected.__name__}.")  # type: ignore[union-attr]
        if type(value) is int and value < 1:
            raise InputError(f"{name} in [{place}] must be 1 or more.")
    return kind(**table)


def _check_known(names: Iterable[Any], known: Iterable[str], what: str) -> None:
    known = list(known)
    for name in names:
        if name not in known:
            raise InputError(f"Unknown {what}: {name!r}. Choose from {', '.join(known)}.")
