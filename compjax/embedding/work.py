"""One pass of an encoder over a data set, resumed if it was begun, into embeddings files."""

import glob
import json
import logging
import time
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from compjax.datasets.finding import origin_for
from compjax.datasets.row_set import RowSet
from compjax.embedding import files
from compjax.embedding.journal import Journal
from compjax.embedding.prompts import read_prompts, text_arrays
from compjax.encoders import Encoder
from compjax.encoders.outputs import Output
from compjax.messages import InputError, check_known, listing
from compjax.progress import progress_bar
from compjax.version import __version__

log = logging.getLogger(__name__)
_STORED_TYPES = ("float32", "float16")
# Raise this when a release changes features in a way that neither an encoder's `about` nor its
# `steps` shows. All earlier runs are then done again.
_SAME_FEATURES_SINCE = "0.1.0"


class _OtherLayers(Exception):
    """A function's first batch has shown which layers it gives."""


def write_embeddings(
    rows: RowSet, encoder: Encoder, out: str, *, prompts: Any, store: str, progress: bool | None
) -> dict[Output, Path]:
    """Make an embeddings file for each of the encoder's outputs, unless they are up to date."""
    check_known("--store", store, among=_STORED_TYPES)
    try:
        return _Run(rows, encoder, out, prompts, store).carry_out(progress)
    except _OtherLayers:
        return _Run(rows, encoder, out, prompts, store).carry_out(progress)


class _Run:
    def __init__(self, rows: RowSet, encoder: Encoder, out: str, prompts: Any, store: str) -> None:
        self.rows = rows
        self.encoder = encoder
        self.store = store
        self.out = out
        self.paths = files.output_paths(out, encoder.outputs)
        self.prompts = None if prompts is None else read_prompts(prompts, rows)
        if self.prompts and encoder.text_output not in self.paths:
            raise InputError(
                "Prompts need pictures, and the projected features of the last layer of a model "
                f"with a text tower, such as CLIP or SigLIP. This run of {encoder.about['model']} "
                "has none. Change --model, --pool or --layer, or leave out --prompts."
            )
        self.labels = files.label_arrays(rows)
        self.fingerprint = rows.fingerprint()
        self.about = {**encoder.about, "store": store, "dataset": rows.about}
        self.about["compjax"] = _SAME_FEATURES_SINCE
        self.steps = {output: encoder.steps(output) for output in self.paths}
        self.keys = self._keys(self.labels)

    def carry_out(self, progress: bool | None) -> dict[Output, Path]:
        if self._up_to_date():
            self._announce("Up to date:")
            return self.paths
        with ExitStack() as held:
            for path in self.paths.values():
                held.enter_context(files.claim(path))
            zero_shot = text_arrays(self.prompts, self.encoder) if self.prompts else {}
            earlier = self._same_features()
            if earlier:
                log.info("Keeping the features, and writing the labels anew.")
                for output, file in earlier.items():
                    files.write(file.path, self._arrays(output, zero_shot), file.copy_features)
            else:
                journal = self._encode(progress)
                for number, (output, path) in enumerate(self.paths.items()):
                    copy = partial(journal.copy_features, number)
                    files.write(path, self._arrays(output, zero_shot), copy)
                journal.remove()
        self._announce("Saved")
        return self.paths

    def _announce(self, state: str) -> None:
        outputs = list(self.paths)
        log.info("%s %s.", state, files.in_words(self.out, outputs))
        strays = listing(files.strays(self.out, outputs, self.about, self.encoder.steps))
        if strays:
            log.warning(
                "These files are named like further layers, but come from another model, data set "
                "or setting: %s. Move them before you analyse the layers together.",
                strays,
            )

    def _keys(self, labels: dict[str, np.ndarray]) -> dict[Output, str]:
        """For each file, a hash of all that it is made from, if it has these labels."""
        content = files.digest([self.about, self.fingerprint], labels)
        keys = {}
        for output in self.paths:
            prompts = self.prompts if output == self.encoder.text_output else None
            keys[output] = files.digest([content, output, prompts, *self._steps_of([output])])
        return keys

    def _steps_of(self, outputs: list[Output]) -> list[dict[str, Any]]:
        """For a hash. Without any steps it gains nothing, so that stored work keeps its name."""
        steps = [self.steps[output] for output in outputs]
        return steps if any(steps) else []

    def _convention(self, output: Output) -> str:
        """Who chose this way of making one vector."""
        if self.encoder.raw:
            return "raw"
        return "makers" if output in self.encoder.makers else "named"

    def _finished(self) -> dict[Output, files.Finished]:
        """The files of an earlier run, if all are there and the encoder would give the same."""
        looked_for = {output: files.finished(path) for output, path in self.paths.items()}
        found = {output: file for output, file in looked_for.items() if file}
        return found if self.encoder.repeatable and len(found) == len(self.paths) else {}

    def _up_to_date(self) -> bool:
        found = self._finished()
        for output, file in found.items():
            origin = origin_for(self.rows, file.path)
            has_moved = bool(origin) and file.origin not in (None, origin)
            if has_moved or file.key != self.keys[output]:
                return False
        return bool(found)

    def _same_features(self) -> dict[Output, files.Finished]:
        """The finished files, if they differ from those to be made in their labels alone."""
        found = self._finished()
        same = all(file.key == self._keys(file.labels())[output] for output, file in found.items())
        return found if same else {}

    def _arrays(self, output: Output, zero_shot: dict[str, np.ndarray]) -> dict[str, Any]:
        """All arrays of an output's file but the embeddings."""
        layer, pool = output
        provenance = self.about | {"compjax": __version__, "layer": layer, "pool": pool}
        provenance["convention"] = self._convention(output)
        provenance["steps"] = self.steps[output]
        provenance["key"] = self.keys[output]
        origin = origin_for(self.rows, self.paths[output])
        if origin:
            provenance["origin"] = origin
        prompted = zero_shot if output == self.encoder.text_output else {}
        return {"provenance": json.dumps(provenance), **self.labels, **prompted}

    def _name_other_work(self, folder: Path) -> None:
        """Say what this run, whose journal is in `folder`, does not continue or will replace."""
        name = self.paths[self.encoder.outputs[0]].name
        begun = set(folder.parent.glob(f"{glob.escape(name)}.*.partial")) - {folder}
        if begun:
            log.info(
                "Not continuing %s, which was begun with other settings or another convention.",
                listing(sorted(path.name for path in begun)),
            )
        unrecorded = [file.path for file in self._finished().values() if file.convention is None]
        if unrecorded and self.encoder.makers:
            log.warning(
                "This run will replace %s, which an earlier compjax made with other settings or "
                "another convention. To keep that, stop the run and change --out.",
                listing(unrecorded),
            )

    def _encode(self, progress: bool | None) -> Journal:
        """Run the encoder on the rows that the journal lacks."""
        rows = self.rows
        encoder = self.encoder
        outputs = list(self.paths)
        encoder.check(rows.source(rows.keys))
        # Named by its settings, so that a run with a mistyped option leaves another's work alone.
        first = self.paths[outputs[0]]
        run = files.digest([self.about, outputs, *self._steps_of(outputs)])
        folder = first.with_name(f"{first.name}.{run[:8]}.partial")
        self._name_other_work(folder)
        dtype = np.dtype(self.store)
        journal = Journal(folder, rows, len(outputs), dtype, resume=encoder.repeatable)
        start = journal.rows
        began = time.perf_counter()
        title = f"{rows.noun}s"
        resumed = f", resuming after {start:,}" if start else ""
        what = f"{len(rows):,} {title} of {rows.about['name']} with {encoder.about['model']}"
        log.info("Embedding %s%s.", what, resumed)
        try:
            with (
                progress_bar(len(rows) - start, shown=progress, title=title.title()) as advance,
                closing(encoder.stream(rows.source(rows.keys[start:]), advance)) as batches,
            ):
                for features in batches:
                    if encoder.outputs != outputs:
                        raise _OtherLayers
                    journal.append(features)
        finally:
            if journal.rows and encoder.repeatable:
                journal.save()
            elif journal.rows < len(rows):
                journal.remove()
        log.info("Done, at %.1f a second.", (len(rows) - start) / (time.perf_counter() - began))
        return journal
