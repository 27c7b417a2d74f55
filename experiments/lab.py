"""The embeddings and analyses that the experiments on real encoders share. Each is made once.

A result is named by what it is made from, and not by its embeddings file. So it can be copied to
another machine, where those embeddings are then never made.
"""

import hashlib
import json
import logging
import sys
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

import compjax
from compjax import Analysis, InputError, datasets, encoders
from compjax.encoders.outputs import POOLED
from experiments.config import PIXELS, TEXT_GRID, Config
from experiments.store import Arrays, stored

WORD_VECTORS = "word vectors"
# Raised whenever compjax's defaults change, so that results of the former ones are not reused.
_DEFAULTS = 2


class Features(NamedTuple):
    """One embeddings file."""

    data: str
    model: str
    seed: int | None
    """Of a control's random weights."""
    layer: int
    pool: str

    @property
    def encoder(self) -> str:
        return _encoder_name(self.model, self.seed)

    @property
    def kind(self) -> str:
        if self.model == PIXELS:
            return PIXELS
        if self.seed is not None:
            return "random"
        return WORD_VECTORS if self.layer == 0 else "pretrained"

    def about(self) -> dict[str, Any]:
        """The same for all seeds of a control."""
        name = self.model if self.seed is None else f"{self.model}-random"
        return {"encoder": name} | {k: getattr(self, k) for k in ("model", "kind", "layer", "pool")}

    def controls(self, among: Iterable["Features"]) -> list["Features"]:
        """The same model's features with random weights, one for each seed."""
        return [f for f in among if f.seed is not None and f._replace(seed=None) == self]


class _Checkpoint(NamedTuple):
    depth: int
    revision: str
    convention: list[Any]
    """The prompt and the steps that the encoder adds to the hidden states, if there are any."""


def _encoder_name(model: str, seed: int | None) -> str:
    return model if seed is None else f"{model}-random-{seed}"


def spaced_layers(depth: int, count: int) -> list[int]:
    """
    >>> spaced_layers(12, 4), spaced_layers(2, 6)
    ([3, 6, 9, 12], [1, 2])
    """
    return sorted({-(-depth * step // count) for step in range(1, count + 1)})


class Lab:
    def __init__(self, config: Config, out: Path, share: Sequence[str] = ()) -> None:
        """With patterns in `share`, it knows only the encoders whose names match one."""
        self.config, self.out, self._share = config, out, share or ["*"]
        self._rows: dict[str, Any] = {}
        self._checkpoints: dict[str, _Checkpoint] = {}
        self._files: dict[tuple[str, str], dict[tuple[Any, str], Path]] = {}
        self.warnings: Counter[str] = Counter()
        """How many analyses gave each of compjax's warnings."""
        # Hundreds of analyses would repeat theirs, so they are counted instead.
        logging.getLogger("compjax").setLevel(logging.ERROR)
        logging.getLogger("compjax.embedding").setLevel(logging.WARNING)

    def rows(self, data: str) -> datasets.ImageSet | datasets.TextSet:
        if data not in self._rows:
            entry = self.config.data[data]
            self._rows[data] = (
                datasets.text_grid(entry.options)
                if entry.dataset == TEXT_GRID
                else datasets.load(entry.dataset, **entry.options)
            )
        return self._rows[data]

    def check_concepts(self, names: Iterable[str], fewest: int = 1) -> None:
        for data in names:
            concepts = self.rows(data).concepts
            if (count := len(concepts)) < fewest:
                raise InputError(
                    f"[data.{data}] needs {fewest} or more concepts for this, and has {count}."
                )
            for name in self.config.data[data].pair:
                if name not in concepts:
                    raise InputError(f"pair in [data.{data}] names {name!r}, which is no concept.")

    def check_share(self, names: Iterable[str]) -> None:
        known = [_encoder_name(*each) for data in names for each in self._encoders(data)]
        for pattern in self._share:
            if not any(fnmatchcase(name, pattern) for name in (*known, PIXELS)):
                raise InputError(f"--share {pattern} matches no encoder of this experiment.")

    def check_inputs(self, names: Iterable[str]) -> int:
        """Load these data sets and their checkpoints, and name all that fail in one error.

        Returns the number of checkpoints.
        """
        problems: dict[str, str] = {}
        labels = set()
        for data in dict.fromkeys(names):
            try:
                self.rows(data)
            except InputError as error:
                problems[f"[data.{data}]"] = str(error)
            for label, seed in self._encoders(data):
                try:
                    if label not in problems:
                        self._checkpoint(data, label, seed)
                except InputError as error:
                    problems[label] = str(error)
                labels.add(label)
        if problems:
            lines = "".join(f"\n  {name}: {problem}" for name, problem in problems.items())
            hint = "\nIn the config, --revision is a model's key `revision`." * (
                "--revision" in lines
            )
            raise InputError(f"These cannot be loaded, so no work was started:{lines}{hint}")
        return len(labels)

    def outputs(self, data: str, *, every_pool: bool = False) -> list[Features]:
        """Each model's and control's last layer, under its first pooling, and then the pixels."""
        found = [
            Features(data, label, seed, self._checkpoint(data, label, seed).depth, pool)
            for label, seed in self._encoders(data)
            for pool in self.config.models[label].pools[: None if every_pool else 1]
        ]
        if self._is_mine(PIXELS) and not self._is_text(data):
            found.append(Features(data, PIXELS, None, 0, PIXELS))
        return found

    def layers(self, data: str) -> list[Features]:
        """Each pretrained model at the data set's `depths`, under its first pooling."""
        found = []
        for last in self.outputs(data):
            if last.kind != "pretrained":
                continue
            # Only the last layer has a model's own pooling, so the earlier ones take the next.
            pools = [pool for pool in self.config.models[last.model].pools if pool != POOLED]
            *earlier, _ = spaced_layers(last.layer, self.config.data[data].depths)
            if pools:
                found += [last._replace(layer=layer, pool=pools[0]) for layer in earlier]
            found.append(last)
        return found

    def file(self, features: Features) -> Path:
        """One pass makes all of an encoder's layers and poolings."""
        data, encoder = features.data, features.encoder
        if (data, encoder) not in self._files:
            print(f"Embedding {data} with {encoder}.", file=sys.stderr)
            out = self.out / "embeddings" / data / encoder / "{layer}-{pool}.npz"
            name, options = self._model(features)
            if features.kind != PIXELS:
                entry, depth = self.config.data[data], self._checkpoint(*features[:3]).depth
                depths = entry.depths if features.kind == "pretrained" else 1
                options["layer"] = spaced_layers(depth, depths)
                options["prompts"] = entry.prompts_for(self.config.models[features.model])
            self._files[data, encoder] = compjax.embed(self.rows(data), name, out=out, **options)
        return self._files[data, encoder][features.layer, features.pool]

    def read(self, features: Features, *names: str) -> list[np.ndarray]:
        with np.load(self.file(features)) as file:
            return [file[name] for name in names]

    def encode(self, features: Features, pictures: Iterable[Any]) -> np.ndarray:
        """The same features of other pictures."""
        name, options = self._model(features)
        return encoders.load(name, **options).features(pictures)[features.layer, features.pool]

    def analyse(
        self, features: Features, labels: Mapping[str, np.ndarray] | None = None, /, **options: Any
    ) -> Analysis:
        """A finished analysis is loaded, and a begun one resumed. `labels` replace the file's."""
        folder = self._folder(features, options | ({"labels": labels} if labels else {}))
        if not (folder / "results.json").exists():
            source = self.read(features, "embeddings")[0] if labels else self.file(features)
            print(f"Analysing {folder.relative_to(self.out)}.", file=sys.stderr)
            compjax.analyze(source, labels, out=folder, report=False, progress=False, **options)
        analysis = compjax.load(folder)
        self.warnings.update({warning["code"] for warning in analysis["warnings"]} - {"undefined"})
        return analysis

    def composition(
        self, features: Features, labels: Mapping[str, np.ndarray] | None = None
    ) -> Analysis:
        """The test of composition, which the survey and the predictors share."""
        supports = self.config.data[features.data].supports or None
        return self.analyse(features, labels, only="composition", supports=supports)

    def measure(self, features: Features, name: str, compute: Callable[[], Arrays]) -> Arrays:
        """For a result of these features that is no analysis. It is kept as one is."""
        return stored(self._folder(features, {}), {"measure": name}, compute)

    def _folder(self, features: Features, options: dict[str, Any]) -> Path:
        rows, entry = self.rows(features.data), self.config.data[features.data]
        by_row = pd.util.hash_pandas_object(rows.labels).to_numpy()
        labels = hashlib.sha256(by_row.tobytes()).hexdigest()
        made_from: list[Any] = [_DEFAULTS, rows.fingerprint(), labels, entry.options]
        made_from += [*self._model(features), options]
        if features.kind != PIXELS:
            prompts = entry.prompts_for(self.config.models[features.model])
            written = (
                Path(prompts).read_text("utf-8") if prompts and Path(prompts).is_file() else ""
            )
            checkpoint = self._checkpoint(features.data, features.model, features.seed)
            made_from += [checkpoint.revision, written or prompts, *checkpoint.convention]
        described = json.dumps(made_from, sort_keys=True, default=np.ndarray.tolist)
        digest = hashlib.sha256(described.encode()).hexdigest()[:10]
        name = f"{features.layer}-{features.pool}-{digest}"
        return self.out / "analyses" / features.data / features.encoder / name

    def _is_mine(self, encoder: str) -> bool:
        return any(fnmatchcase(encoder, pattern) for pattern in self._share)

    def _is_text(self, data: str) -> bool:
        try:
            return isinstance(self.rows(data), datasets.TextSet)
        except InputError:  # `check_inputs` names it, and still tries its models.
            return self.config.data[data].dataset == TEXT_GRID

    def _encoders(self, data: str) -> list[tuple[str, int | None]]:
        entry = self.config.data[data]
        return [
            (label, seed)
            for label in entry.models
            for seed in [None, *(entry.control_seeds if label in entry.controls else ())]
            if self._is_mine(_encoder_name(label, seed))
        ]

    def _options(self, data: str, label: str) -> dict[str, Any]:
        entry, model = self.config.data[data], self.config.models[label]
        options = {
            "revision": model.revision or None,
            "pool": model.pools,
            "size": entry.size or None,
            "crop": entry.crop or self._is_text(data),
        }
        return options | {"layer": 0} if model.word_vectors else options

    def _model(self, features: Features) -> tuple[str, dict[str, Any]]:
        if features.kind == PIXELS:
            return PIXELS, {}
        options = self._options(features.data, features.model) | {"random_init": features.seed}
        return self.config.models[features.model].name, options

    def _checkpoint(self, data: str, label: str, seed: int | None) -> _Checkpoint:
        """Loaded once for each way that it is used. A control's seeds count as one way."""
        model, options = self.config.models[label], self._options(data, label)
        options["random_init"] = None if seed is None else 0
        options["inputs"] = "texts" if self._is_text(data) else "pictures"
        prompted = self.config.data[data].prompts_for(model) is not None
        if (use := repr((label, options, prompted))) not in self._checkpoints:
            print(f"Loading {_encoder_name(label, seed)}.", file=sys.stderr)
            encoder = encoders.load(model.name, **options)
            if prompted and seed is None:
                encoder.text_features(["a"])  # The tokenizer is read only when it is used.
            added = [encoder.about["preprocessing"].get("prompt")]
            added += [encoder.steps(output) for output in encoder.outputs]
            self._checkpoints[use] = _Checkpoint(
                depth=encoder.outputs[0][0],
                revision=encoder.about["revision"],
                convention=[entry for entry in added if entry],
            )
        return self._checkpoints[use]
