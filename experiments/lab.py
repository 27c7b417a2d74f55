"""The embeddings and analyses that the experiments on real encoders share. Each is made once."""

import hashlib
import json
import logging
import sys
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import compjax
from compjax import Analysis, InputError, datasets, encoders
from experiments.config import PIXELS, Config


class Features(NamedTuple):
    """One embeddings file."""

    data: str
    model: str
    seed: int | None
    """Of a control's random weights."""
    layer: int
    pool: str
    path: Path

    @property
    def encoder(self) -> str:
        return _encoder_name(self.model, self.seed)

    @property
    def kind(self) -> str:
        return PIXELS if self.model == PIXELS else "pretrained" if self.seed is None else "random"

    def about(self) -> dict[str, Any]:
        return {key: getattr(self, key) for key in ("model", "encoder", "kind", "layer", "pool")}

    def read(self, *names: str) -> list[np.ndarray]:
        with np.load(self.path) as file:
            return [file[name] for name in names]

    def controls(self, among: Iterable["Features"]) -> list["Features"]:
        """The same model's features with random weights, one for each seed."""
        place = self.data, self.model, self.layer, self.pool
        alike = (f for f in among if (f.data, f.model, f.layer, f.pool) == place)
        return [features for features in alike if features.kind == "random"]


def _encoder_name(model: str, seed: int | None) -> str:
    return model if seed is None else f"{model}-random-{seed}"


def spaced_layers(depth: int, count: int) -> list[int]:
    """
    >>> spaced_layers(12, 4), spaced_layers(2, 6)
    ([3, 6, 9, 12], [1, 2])
    """
    return sorted({-(-depth * step // count) for step in range(1, count + 1)})


def last_layers(found: list[Features]) -> list[Features]:
    depths = {f.model: f.layer for f in sorted(found, key=lambda f: f.layer)}
    return [features for features in found if features.layer == depths[features.model]]


class Lab:
    def __init__(self, config: Config, out: Path) -> None:
        self.config, self.out = config, out
        self.warnings: Counter[str] = Counter()
        """How many analyses gave each of compjax's warnings."""
        # Hundreds of analyses would repeat theirs, so they are counted instead.
        logging.getLogger("compjax").setLevel(logging.ERROR)
        logging.getLogger("compjax.embedding").setLevel(logging.WARNING)

    def images(self, data: str) -> datasets.ImageSet:
        entry = self.config.data[data]
        return datasets.load(entry.dataset, **entry.options)

    def check_concepts(self, names: Iterable[str]) -> None:
        for data in names:
            if not self.images(data).concepts:
                raise InputError(f"This experiment needs concepts, and [data.{data}] has none.")

    def check_inputs(self, names: Iterable[str]) -> int:
        """Load these data sets and their checkpoints, and name all that fail in one error.

        Returns the number of checkpoints.
        """
        problems: dict[str, str] = {}
        loaded: list[tuple[str, dict[str, Any], bool]] = []
        for data in dict.fromkeys(names):
            entry = self.config.data[data]
            try:
                self.images(data)
            except InputError as error:
                problems[f"[data.{data}]"] = str(error)
            for label in entry.models:
                model, options = self.config.models[label], self._options(data, label)
                prompted = entry.prompts_for(model) is not None
                if label in problems or (label, options, prompted) in loaded:
                    continue
                print(f"Loading {label}.", file=sys.stderr)
                try:
                    encoder = encoders.load(model.name, **options)
                    if prompted:
                        encoder.text_features(["a"])  # The tokenizer is read only when it is used.
                except InputError as error:
                    problems[label] = str(error)
                loaded.append((label, options, prompted))
        if problems:
            lines = "".join(f"\n  {name}: {problem}" for name, problem in problems.items())
            hint = "\nIn the config, --revision is a model's key `revision`." * (
                "--revision" in lines
            )
            raise InputError(f"These cannot be loaded, so no work was started:{lines}{hint}")
        return len({label for label, _, _ in loaded})

    def _options(self, data: str, label: str) -> dict[str, Any]:
        entry, model = self.config.data[data], self.config.models[label]
        return {
            "revision": model.revision or None,
            "pool": model.pools,
            "size": entry.sizes.get(label, entry.size) or None,
            "crop": entry.crop,
        }

    def embed(
        self, data: str, *, instead: tuple[str, datasets.ImageSet] | None = None
    ) -> list[Features]:
        """Every layer and pooling of a data set's models, of their controls and of its pixels.

        `instead` gives the same encoders other pictures, under another name.
        """
        entry = self.config.data[data]
        name, images = instead or (data, self.images(data))
        found: list[Features] = []

        def run(label: str, model: str, seed: int | None = None, **options: Any) -> None:
            encoder = _encoder_name(label, seed)
            print(f"Embedding {name} with {encoder}.", file=sys.stderr)
            out = self.out / "embeddings" / name / encoder / "{layer}-{pool}.npz"
            files = compjax.embed(images, model, out=out, random_init=seed, **options)
            found.extend(Features(name, label, seed, *key, path) for key, path in files.items())

        for label in entry.models:
            model, options = self.config.models[label], self._options(data, label)
            depth, _ = encoders.load(model.name, random_init=0, **options).outputs[0]
            layers, prompts = spaced_layers(depth, entry.depths), entry.prompts_for(model)
            for seed in [None, *(entry.control_seeds if label in entry.controls else ())]:
                run(label, model.name, seed, layer=layers, prompts=prompts, **options)
        run(PIXELS, PIXELS)
        return found

    def outputs(self, found: list[Features]) -> list[Features]:
        """Each encoder's last layer, under its model's first pooling."""
        first = {label: model.pools[0] for label, model in self.config.models.items()}
        return [f for f in last_layers(found) if f.pool == first.get(f.model, PIXELS)]

    def analyse(self, features: Features, **options: Any) -> Analysis:
        """A finished analysis of the same file and options is loaded, and a begun one resumed."""
        (provenance,) = features.read("provenance")
        described = json.dumps(
            [str(provenance), options], sort_keys=True, default=np.ndarray.tolist
        )
        digest = hashlib.sha256(described.encode()).hexdigest()[:10]
        name = f"{features.data}/{features.encoder}/{features.layer}-{features.pool}-{digest}"
        folder = self.out / "analyses" / name
        if not (folder / "results.json").exists():
            print(f"Analysing {name}.", file=sys.stderr)
            options = {"only": "readouts,geometry,linearity"} | options
            compjax.analyze(features.path, out=folder, report=False, progress=False, **options)
        analysis = compjax.load(folder)
        self.warnings.update({warning["code"] for warning in analysis["warnings"]} - {"undefined"})
        return analysis
