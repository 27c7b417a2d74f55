"""A model's files, from a local folder or the Hugging Face hub."""

import hashlib
import json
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


class ModelFiles:
    """Files are fetched when first needed, and all from the commit that config.json came from."""

    def __init__(self, name: str, revision: str | None = None) -> None:
        self.name, self.commit = name, revision
        folder = Path(name).expanduser()
        self.folder = folder if folder.is_dir() else None
        if self.folder is None and (
            folder.exists() or not re.fullmatch(r"\w[\w.-]*(/[\w.-]+)?", name)
        ):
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
        self.config, self.local = _read_json(config), config.parent

    def find(self, file: str) -> Path | None:
        if self.folder is not None:
            return self.folder / file if (self.folder / file).is_file() else None
        name = self.name
        try:
            # The cache remembers what a commit lacks, which keeps a sharded model usable offline.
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
            raise InputError(
                f"{name} is unreachable: the hub did not deliver it, and it is not in the cache "
                f"({cause}). Check the network and HF_HUB_OFFLINE, or run `hf download {wanted} "
                "--local-dir FOLDER` elsewhere and name that folder."
            ) from error

    def processor_settings(self) -> dict[str, Any]:
        if path := self.find("preprocessor_config.json"):
            return _read_json(path)
        if (path := self.find("processor_config.json")) and (
            nested := _read_json(path).get("image_processor")
        ):
            return dict(nested)
        raise InputError(
            f"{self.name} has no preprocessor_config.json, which says how to resize and normalise "
            "pictures. Save the model's image processor beside it, with save_pretrained."
        )

    @cached_property
    def shards(self) -> list[Path]:
        if single := self.find("model.safetensors"):
            return [single]
        index = self.find("model.safetensors.index.json")
        if index is None:
            raise InputError(
                f"{self.name} has no model.safetensors, and compjax never opens PyTorch's pickles. "
                "If the hub has a pull request that adds one, name it with --revision refs/pr/N. "
                "Or load the model once in transformers, and save_pretrained it to a folder."
            )
        with reading(index, "an index of shards"):
            names = sorted(set(_read_json(index)["weight_map"].values()))
        paths = [self.find(name) for name in names]
        if None in paths:
            raise InputError(f"{self.name} lacks the shard {names[paths.index(None)]}. Copy it.")
        return [path for path in paths if path]

    def tensors(self) -> dict[str, StoredArray]:
        for shard in self.shards:
            identify(shard)  # Names a Git LFS pointer or a pickle for what it is.
        return {key: array for s in self.shards for key, array in open_safetensors(s).items()}

    def revision(self, *, with_weights: bool) -> str:
        """The hub's commit, or a digest of a folder's config and weights."""
        if self.folder is None:
            return str(self.commit)
        digest = hashlib.sha256(json.dumps(self.config, sort_keys=True).encode())
        for shard in self.shards if with_weights else ():
            with shard.open("rb") as file:
                digest.update(hashlib.file_digest(file, "sha256").digest())
        return f"sha256:{digest.hexdigest()}"


def _read_json(path: Path) -> dict[str, Any]:
    with reading(path, "JSON"):
        return dict(json.loads(path.read_bytes()))
