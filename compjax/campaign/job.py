"""One analysis of a sweep, and the folder name by which it is known again."""

import hashlib
import json
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from compjax.campaign.patterns import Match
from compjax.inputs.copies import LayersCopies
from compjax.messages import InputError
from compjax.settings import Settings, left_open
from compjax.study import Measured, Study

ALWAYS_SHOWN = ("rule", "l2", "seed")
"""The options that a sweep's table shows, varied or not."""
DIGEST_LENGTH = 10
NOT_IN_DIGEST = frozenset(
    {
        "supports",
        "supports_from",
        "allow_overlap",
        "controls",
        "encoding",
        "only",
        "checkpoint_every",
        "memory",
        "chunk_size",
    }
)
"""With other values of these, a job keeps its folder. Stored folders' names rest on this list."""
_LONGEST_STEM = 60
_LONGEST_VALUE = 40
_LONGEST_FOLDER = 150


class Job(NamedTuple):
    name: str
    folder: str
    """The file, the varied settings, and a digest of all settings."""
    embeddings: object
    labels: object
    settings: Settings
    captures: dict[str, str]
    axes: dict[str, Any]
    """The file, and the settings that the table shows."""
    layers_copies: LayersCopies | None = None
    """If it is one layer of several."""

    @property
    def digest(self) -> str:
        """It only finds the job's folder. Whether that holds this run is for `Identity` to say."""
        return self.folder[-DIGEST_LENGTH:]

    def digest_under(self, earlier_defaults: Mapping[str, Any]) -> str:
        """Its digest at a time when these were the defaults."""
        values = self.settings.to_dict()
        for option, default in earlier_defaults.items():
            if values[option] == default:
                values[option] = left_open(option, default)
        return _digest(self.axes["file"], values)

    @property
    def stem(self) -> str:
        """How the folders of all jobs of its file begin."""
        return _stem(self.axes["file"])

    def study(self, measured: Measured | None = None) -> Study:
        """Read and check the job's input. An option that it does not use may serve another job."""
        try:
            return Study(
                self.embeddings,
                self.labels,
                self.settings,
                measured=measured,
                refuse_unused=False,
                layers_copies=self.layers_copies,
            )
        except InputError as error:
            raise InputError(f"Job {self.name}: {error}") from None


def job_of(
    file: Match, embeddings: object, labels: object, settings: Settings, varied: Sequence[str] = ()
) -> Job:
    """The job of one file. `varied` names the options that tell it from the file's other jobs."""
    values = settings.to_dict()
    own_values = {option: values[option] for option in varied}
    shown = {option: values[option] for option in ALWAYS_SHOWN} | own_values
    conditions = [f"{option}={value}" for option, value in own_values.items()]
    return Job(
        name=" ".join([file.name, *conditions]),
        folder=_folder_name(file.name, own_values, _digest(file.name, values)),
        embeddings=embeddings,
        labels=labels,
        settings=settings,
        captures=file.captures,
        axes={"file": file.name} | shown,
    )


def _digest(file_name: str, values: Mapping[str, Any]) -> str:
    defaults = Settings().to_dict()
    # Defaults stay out, so that an option added later renames no folder.
    chosen = {
        option: value
        for option, value in values.items()
        if option not in NOT_IN_DIGEST and value != defaults[option]
    }
    if "readout" in chosen:
        chosen["recipe"] = chosen.pop("readout")  # Stored folders' digests spell it so.
    text = json.dumps([file_name, chosen], sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()[:DIGEST_LENGTH]


def _stem(file_name: str) -> str:
    without_suffix = file_name.rpartition(".")[0] or file_name
    return re.sub(r"[^A-Za-z0-9]+", "-", without_suffix)[-_LONGEST_STEM:].strip("-")


def _folder_name(file_name: str, own_values: Mapping[str, Any], digest: str) -> str:
    stem = _stem(file_name)
    if not own_values:
        return f"{stem}-{digest}"
    parts = [stem]
    for option, value in own_values.items():
        spelt = re.sub(r"[^A-Za-z0-9.+]+", "-", str(value))[:_LONGEST_VALUE]
        parts.append(f"{option}={spelt}")
    return f"{'_'.join(parts)[:_LONGEST_FOLDER]}_{digest}"
