"""A model's files, from a local folder or the Hugging Face hub."""

import hashlib
import json
import logging
import re
from functools import cached_property
from pathlib import Path
from typing import Any

import huggingface_hub
from huggingface_hub import errors

from compjax.encoders.library import detail
from compjax.inputs.formats.arrays import StoredArray, open_safetensors
from compjax.inputs.formats.reading import identify, reading
from compjax.messages import InputError

log = logging.getLogger(__name__)
_HUB_NAME = re.compile(r"\w[\w.-]*(/[\w.-]+)?")


class _NotCached(InputError):
    """The hub cannot be asked for a file, and the cache does not know whether it exists."""


class ModelFiles:
    """Files are fetched when first needed, and all from the commit that config.json came from."""

    def __init__(self, name: str, revision: str | None = None) -> None:
        self.name = name
        self.commit = revision
        path = Path(name).expanduser()
        self.folder = path if path.is_dir() else None
        if self.folder is None and (path.exists() or not _HUB_NAME.fullmatch(name)):
            raise InputError(
                f"{name!r} is neither a folder nor a hub name. Name the folder that holds "
                "config.json, a model such as facebook/dinov2-small, or 'pixels'."
            )
        if self.folder is not None and revision is not None:
            raise InputError(f"--revision is for hub names, and {name} is a folder. Leave it out.")
        config = self.find("config.json")
        if config is None:
            raise InputError(
                f"{name} is unsupported: it has no config.json. Use a model in the format of "
                "transformers or timm, or pass compjax.embed a function or a torch.nn.Module."
            )
        if self.folder is None:
            self.commit = config.parent.name
        self.config = _read_object(config)
        self.local = config.parent

    @property
    def is_timm(self) -> bool:
        """Whether the checkpoint is in the format of timm, and not of transformers."""
        return "architecture" in self.config and "model_type" not in self.config

    def find(self, *alternatives: str) -> Path | None:
        """The first of these files that the model has.

        `hf download` leaves no note of the files that a model lacks. So offline, a file that is
        not cached is passed over for an alternative that is.
        """
        unknown: _NotCached | None = None
        for file in alternatives:
            try:
                path = self._fetch(file)
            except _NotCached as error:
                unknown = error
                continue
            if path is not None:
                return path
        if unknown is not None:
            raise unknown
        return None

    def optional(self, *alternatives: str) -> Path | None:
        """As `find`, for a file that many models lack. Offline, one that isn't cached is absent."""
        try:
            return self.find(*alternatives)
        except _NotCached:
            # Every repository has this file, and only a download of all its files brings it.
            if not (self.local / ".gitattributes").exists():
                log.warning(
                    "The hub cannot be asked whether %s has a %s, so it is read without one. If "
                    "it has one, its embeddings are not its makers'. Run `hf download %s` online.",
                    self.name,
                    alternatives[0],
                    self.name,
                )
            return None

    def optional_json(self, *alternatives: str) -> Any:
        """The contents of an `optional` file, or None."""
        path = self.optional(*alternatives)
        if path is None:
            return None
        with reading(path, "JSON"):
            return json.loads(path.read_bytes())

    def _fetch(self, file: str) -> Path | None:
        if self.folder is not None:
            path = self.folder / file
            return path if path.is_file() else None
        name = self.name
        try:
            # The cache remembers what a commit has and lacks. A branch's commit can change.
            known = huggingface_hub.try_to_load_from_cache(name, file, revision=self.commit)
            if file != "config.json" and known is not None:
                return Path(known) if isinstance(known, str) else None
            return Path(huggingface_hub.hf_hub_download(name, file, revision=self.commit))
        except errors.RemoteEntryNotFoundError:
            return None
        except errors.GatedRepoError:
            raise InputError(
                f"{name} is gated. Accept its licence on its hub page, then run `hf auth login` "
                "or set HF_TOKEN."
            ) from None
        except errors.RevisionNotFoundError:
            raise InputError(f"{name} has no revision {self.commit!r}. Check --revision.") from None
        except (errors.RepositoryNotFoundError, errors.HFValidationError):
            raise InputError(
                f"{name} was not found, as a folder or on the hub. Check the name; for a private "
                "model, run `hf auth login`."
            ) from None
        except Exception as error:  # The HTTP client's own errors come through unwrapped.
            cause = detail(error.__cause__ or error)
            wanted = f"{name} --revision {self.commit}" if self.commit else name
            not_cached = isinstance(error, errors.LocalEntryNotFoundError)
            problem = _NotCached if not_cached else InputError
            raise problem(
                f"{name} is unreachable: the hub did not deliver it, and it is not in the cache "
                f"({cause}). Check the network and HF_HUB_OFFLINE, or run `hf download {wanted} "
                "--local-dir FOLDER` elsewhere and name that folder."
            ) from error

    def processor_settings(self) -> dict[str, Any]:
        """The settings of the model's image processor."""
        path = self.find("preprocessor_config.json", "processor_config.json")
        if path is not None:
            settings = _read_object(path)
            if path.name == "preprocessor_config.json":
                return settings
            if settings.get("image_processor"):
                return dict(settings["image_processor"])
        raise InputError(
            f"{self.name} has no preprocessor_config.json, which says how to resize and normalise "
            "pictures. Save the model's image processor beside it, with save_pretrained."
        )

    @cached_property
    def shards(self) -> list[Path]:
        """The files of the model's weights."""
        found = self.find("model.safetensors", "model.safetensors.index.json")
        if found is None:
            raise InputError(
                f"{self.name} has no model.safetensors, and compjax never opens PyTorch's pickles. "
                "If the hub has a pull request that adds one, name it with --revision refs/pr/N. "
                "Or load the model once in transformers, and save_pretrained it to a folder."
            )
        if found.name == "model.safetensors":
            return [found]
        with reading(found, "an index of shards"):
            names = sorted(set(_read_object(found)["weight_map"].values()))
        shards = []
        for name in names:
            shard = self.find(name)
            if shard is None:
                raise InputError(f"{self.name} lacks the shard {name}. Copy it.")
            shards.append(shard)
        return shards

    def tensors(self) -> dict[str, StoredArray]:
        """The model's weights by name. Only their headers are read."""
        tensors: dict[str, StoredArray] = {}
        for shard in self.shards:
            identify(shard)  # Names a Git LFS pointer or a pickle for what it is.
            tensors.update(open_safetensors(shard))
        return tensors

    def revision(self, *, with_weights: bool) -> str:
        """The hub's commit, or a digest of a folder's config and weights."""
        if self.folder is None:
            return str(self.commit)
        digest = hashlib.sha256(json.dumps(self.config, sort_keys=True).encode())
        shards = self.shards if with_weights else []
        for shard in shards:
            with shard.open("rb") as file:
                digest.update(hashlib.file_digest(file, "sha256").digest())
        return f"sha256:{digest.hexdigest()}"


def _read_object(path: Path) -> dict[str, Any]:
    with reading(path, "JSON"):
        return dict(json.loads(path.read_bytes()))
