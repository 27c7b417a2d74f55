"""One pass of an encoder over a data set, resumed if it was begun, into embeddings files."""

import json
import logging
import time
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np

from compjax.datasets import ImageSet
from compjax.embedding import files
from compjax.embedding.files import Output
from compjax.embedding.journal import Journal
from compjax.embedding.prompts import read_prompts, text_arrays
from compjax.encoders import Encoder
from compjax.messages import InputError, listing, unknown
from compjax.report.terminal import progress_bar
from compjax.version import __version__

log = logging.getLogger(__name__)
_STORED_TYPES = ("float32", "float16")


def write_embeddings(
    images: ImageSet, encoder: Encoder, out: str, *, prompts: Any, store: str, progress: bool | None
) -> dict[Output, Path]:
    if store not in _STORED_TYPES:
        raise unknown("--store", str(store), _STORED_TYPES)
    paths = files.output_paths(out, encoder.outputs)
    texts = None if prompts is None else read_prompts(prompts, images)
    if texts and encoder.text_output not in paths:
        raise InputError(
            f"Prompts need the projected features of the last layer of a model with a text tower, "
            f"such as CLIP or SigLIP, and this run of {encoder.about['model']} has none. Change "
            "--model, --pool or --layer, or leave out --prompts."
        )
    labels = files.label_arrays(images)
    about = {**encoder.about, "store": store, "dataset": images.about, "compjax": __version__}
    content = files.digest([about, images.fingerprint()], labels)
    keys = {
        output: files.digest([content, output, texts if output == encoder.text_output else None])
        for output in paths
    }
    existing = {output: files.existing_key(path) for output, path in paths.items()}
    if encoder.repeatable and existing == keys:
        log.info("Up to date: %s.", listing(paths.values()))
        return paths

    zero_shot = text_arrays(texts, encoder) if texts else {}
    for path in paths.values():
        with files.writing(path):
            path.parent.mkdir(parents=True, exist_ok=True)
    # Named by its settings, so that a run with a mistyped option leaves another's work alone.
    first, run = next(iter(paths.values())), files.digest([about, encoder.outputs])
    folder = first.with_name(f"{first.name}.{run[:8]}.partial")
    journal = Journal(folder, images, len(paths), np.dtype(store), resume=encoder.repeatable)
    _fill(journal, images, encoder, progress)
    for number, (output, path) in enumerate(paths.items()):
        provenance = about | {"layer": output[0], "pool": output[1], "key": keys[output]}
        arrays: dict[str, Any] = labels | (zero_shot if output == encoder.text_output else {})
        with files.replacing(path) as file:
            features = journal.features(number)
            np.savez(file, embeddings=features, provenance=json.dumps(provenance), **arrays)
    journal.remove()
    log.info("Saved %s.", listing(paths.values()))
    return paths


def _fill(journal: Journal, images: ImageSet, encoder: Encoder, progress: bool | None) -> None:
    start, began = journal.rows, time.perf_counter()
    resumed = f", resuming after {start:,}" if start else ""
    what = f"{len(images):,} pictures of {images.about['name']} with {encoder.about['model']}"
    log.info("Embedding %s%s.", what, resumed)
    try:
        with (
            progress_bar(len(images) - start, shown=progress, title="Pictures") as advance,
            closing(encoder.stream(images.source(images.keys[start:]))) as batches,
        ):
            for features in batches:
                journal.append(features)
                advance(len(features[0]))
    finally:
        if journal.rows and encoder.repeatable:
            journal.save()
        elif journal.rows < len(images):
            journal.remove()
    log.info("Done, at %.1f a second.", (len(images) - start) / (time.perf_counter() - began))
