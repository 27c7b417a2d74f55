"""What a checkpoint of sentence-transformers declares beyond its language model.

The language model is loaded as any other is, which keeps out pickles and the hub's code, and gives
every layer in one pass. The modules that follow it are the library's own.
"""

import hashlib
from collections import OrderedDict
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import Any, Self

import torch

from compjax.encoders.hub import ModelFiles
from compjax.encoders.library import require
from compjax.encoders.pytorch import checkpoint
from compjax.inputs.formats.reading import identify
from compjax.messages import InputError, listing

_LIBRARY = "sentence_transformers"
_MODULES = ("Pooling", "WeightedLayerPooling", "Dense", "Normalize", "LayerNorm", "Dropout")
_POOLS = {"cls": "cls", "mean": "mean", "lasttoken": "last"}
# Early releases named the language model's settings after its architecture.
_ARCHITECTURES = ("bert", "roberta", "distilbert", "camembert", "albert", "xlm-roberta", "xlnet")
# Those of the settings that are followed here, or that `encode` does not read.
_FOLLOWED = ("max_seq_length", "do_lower_case", "unpad_inputs", "query_length", "document_length")
_USUAL = {
    "transformer_task": "feature-extraction",
    "modality_config": {"text": {"method": "forward", "method_output_name": "last_hidden_state"}},
    "module_output_name": "token_embeddings",
}


@dataclass(frozen=True)
class Declared:
    """The checkpoint's own settings."""

    prompt: str
    max_tokens: int | None
    lower_case: bool
    columns: int | None
    """How many of the embedding's columns are kept, if not all."""
    modules: list[dict[str, Any]]
    """The entries of modules.json after the language model."""
    unsupported: list[str]
    """The modules and settings that are not followed here."""

    @classmethod
    def of(cls, files: ModelFiles) -> Self | None:
        """Read a checkpoint's settings. It has none unless it is a sentence encoder."""
        listed = files.optional_json("modules.json")
        if listed is None:
            return None
        with checkpoint.explained(files):
            general = files.optional_json("config_sentence_transformers.json") or {}
            if general.get("model_type", "SentenceTransformer") != "SentenceTransformer":
                return None
            names = [f"sentence_{name}_config.json" for name in _ARCHITECTURES]
            settings = files.optional_json(*names) or {}

            first, *modules = listed
            unsupported = [entry["type"] for entry in modules if _kind(entry) not in _MODULES]
            if _kind(first) != "Transformer" or first["path"]:
                unsupported.append(first["type"])
            for name, value in settings.items():
                if value and name not in _FOLLOWED and value != _USUAL.get(name):
                    unsupported.append(name)
            prompt_name = general.get("default_prompt_name")
            prompt = general["prompts"][prompt_name] if prompt_name else None
            return cls(
                prompt=prompt or "",
                max_tokens=settings.get("max_seq_length"),
                lower_case=bool(settings.get("do_lower_case")),
                columns=general.get("truncate_dim"),
                modules=modules,
                unsupported=unsupported,
            )


class Head:
    """The modules that turn a language model's states into the sentence's embedding."""

    def __init__(
        self, files: ModelFiles, declared: Declared, seed: int | None, device: torch.device
    ) -> None:
        if declared.unsupported:
            raise InputError(
                f"{files.name} declares {listing(declared.unsupported)}, which compjax does not "
                "follow. Pass compjax.embed the function SentenceTransformer(NAME).encode, or "
                "read the plain hidden states with --raw."
            )
        self._files = files
        self._seed = seed
        self._columns = declared.columns
        require(_LIBRARY, files.name)
        self._library = require(f"{_LIBRARY}.sentence_transformer.modules", files.name)
        self._digest = hashlib.sha256()

        def build() -> torch.nn.Sequential:
            loaded = [(entry["name"], self._load(entry)) for entry in declared.modules]
            return torch.nn.Sequential(OrderedDict(loaded))

        with checkpoint.explained(files):
            self._modules = checkpoint.drawn(build, seed or 0).eval().to(device)
        self.about = {
            "modules": [_kind(entry) for entry in declared.modules],
            "pooling": self._modes(),
            "columns": declared.columns,
            # A folder's revision does not cover the modules' files.
            "files": f"sha256:{self._digest.hexdigest()}",
        }

    @property
    def plain_pool(self) -> str:
        """The pooling that comes closest, for the earlier layers."""
        return next((_POOLS[mode] for mode in self._modes() if mode in _POOLS), "mean")

    def embed(self, features: dict[str, Any]) -> torch.Tensor:
        """The embeddings, from the features that the library's first module would give."""
        with checkpoint.explained(self._files, "be run"):
            return self._modules(features)["sentence_embedding"][:, : self._columns]

    def _modes(self) -> list[str]:
        """The library's names for the poolings that are declared."""
        modes: list[str] = []
        for module in self._modules:
            mode = getattr(module, "pooling_mode", ())
            modes.extend([mode] if isinstance(mode, str) else mode)
        return modes

    def _load(self, entry: dict[str, Any]) -> torch.nn.Module:
        files = self._files
        folder = PurePosixPath(entry["path"])
        if folder.is_absolute() or ".." in folder.parts:
            raise ValueError(f"its module {entry['path']} lies outside its folder")
        kind = getattr(self._library, _kind(entry))
        # Normalize has no settings in most checkpoints. The others fail to load without theirs.
        settings = files.optional(f"{folder / 'config.json'}")
        if settings is not None:
            self._digest.update(settings.read_bytes())

        def load_weights(*arguments: Any, model: torch.nn.Module, **options: Any) -> Any:
            if self._seed is not None:
                return model
            weights = files.find(f"{folder / 'model.safetensors'}")
            if weights is None:
                raise InputError(
                    f"{files.name} has no {folder}/model.safetensors, and compjax never opens "
                    "PyTorch's pickles. Load it once with SentenceTransformer, and save it to a "
                    "folder."
                )
            identify(weights)  # Names a Git LFS pointer or a pickle for what it is.
            self._digest.update(weights.read_bytes())
            return kind.load_torch_weights(*arguments, model=model, **options)

        # The library would open a pickle for lack of safetensors, and a control needs no weights.
        overrides = {"load_torch_weights": staticmethod(load_weights)}
        guarded: Any = type(kind.__name__, (kind,), overrides)
        return guarded.load(str(files.local), subfolder=entry["path"], local_files_only=True)


def _kind(entry: dict[str, Any]) -> str:
    """The name of a module's class, in full unless it is one of the library's."""
    name = entry["type"]
    return name.rpartition(".")[-1] if name.startswith(f"{_LIBRARY}.") else name
