"""A checkpoint as a PyTorch model, from installed code and safetensors alone."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib import metadata
from typing import Any

import torch

from compjax.encoders.hub import ModelFiles
from compjax.encoders.library import broken_import, detail, transformers
from compjax.messages import InputError, listing

# With these, a config.json could name a pickle to open, or code on the hub to run.
_NEVER_FOLLOWED = (
    "auto_map",
    "transformers_weights",
    "attn_implementation",
    "experts_implementation",
)
_OWN_MODEL = "Load it yourself, and pass compjax.embed the torch.nn.Module or a function."


def reads_text(files: ModelFiles, wanted: str | None) -> bool:
    """Whether the model is to read texts. It must be able to read the `wanted` inputs."""
    takes = "pixel_values"
    if not files.is_timm:
        config = read_config(files)
        with explained(files):
            classes = transformers().MODEL_MAPPING[type(config)]
        model_class = classes[0] if isinstance(classes, tuple) else classes
        takes = model_class.main_input_name
        if hasattr(config, "text_config") and hasattr(config, "vision_config"):
            if wanted == "texts":
                return True
            is_naflex = config.model_type == "siglip2"
            hint = "Use a fixed-resolution SigLIP 2, not NaFlex. " if is_naflex else ""
            raise InputError(
                f"{files.name} is unsupported for pictures: its model_type is "
                f"{config.model_type!r}. {hint}{_OWN_MODEL}"
            )
    kind = {"input_ids": "texts", "pixel_values": "pictures"}.get(takes, takes)
    accepted = [wanted] if wanted else ["pictures", "texts"]
    if kind not in accepted:
        raise InputError(f"{files.name} reads {kind}, not {' or '.join(accepted)}. Change --model.")
    return kind == "texts"


def read_config(files: ModelFiles) -> Any:
    """The checkpoint's config of transformers, less the entries that could run code."""

    def harmless(entries: dict[str, Any]) -> dict[str, Any]:
        return {
            name: value
            for name, value in entries.items()
            if not name.lstrip("_").startswith(_NEVER_FOLLOWED)
        }

    library = transformers()
    kind = files.config.get("model_type")
    if str(kind) not in library.CONFIG_MAPPING:
        cause = f"transformers {library.__version__} does not know the model_type {kind!r}"
        if "auto_map" in files.config:
            cause = "it needs code of its own from the hub, which compjax never runs"
        elif kind is None:
            cause = "its config.json has no model_type"
        raise InputError(f"{files.name} is unsupported: {cause}. {_OWN_MODEL}")
    with explained(files):
        settings = json.loads(json.dumps(files.config), object_hook=harmless)
        return library.CONFIG_MAPPING[kind].from_dict(settings)


def load_model(
    files: ModelFiles,
    config: Any,
    dtype: str,
    seed: int | None,
    used: Callable[[Any], Any] = lambda model: model,
    **options: Any,
) -> Any:
    """Load a model without its head. Its `used` part must have every weight but its pooler's."""
    auto = transformers().AutoModel
    options |= {"dtype": getattr(torch, dtype), "trust_remote_code": False}
    if seed is not None:
        with explained(files):
            model = drawn(lambda: auto.from_config(config, **options), seed)
        return model.eval()
    files.tensors()  # Fetches them, and names a file that is damaged or a pickle.
    with explained(files), _quiet():
        model, report = auto.from_pretrained(
            files.local, config=config, use_safetensors=True, output_loading_info=True, **options
        )
    needed = set(map(id, used(model).parameters()))
    named = model.named_parameters(remove_duplicate=False)
    missing = [
        name for name, weight in named if id(weight) in needed and name in report["missing_keys"]
    ]
    lacking = [name for name in missing if "pooler" not in name]
    if lacking:
        raise InputError(
            f"{files.name} has no tensor for {listing(lacking, 3)}, which would be left random. "
            "Check that its weights belong to its config.json."
        )
    if missing:
        model.pooler = None
    return model.eval()


def drawn(build: Callable[[], Any], seed: int) -> Any:
    """A model with its library's initial weights. The caller's random state is left alone."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed % 2**64)
        model = build()
    for part in model.modules():
        # timm starts residual branches at zero, which would leave a control with shortcuts alone.
        scales = isinstance(part, torch.nn.BatchNorm2d | torch.nn.GroupNorm)
        if scales and part.weight is not None and not part.weight.any():
            torch.nn.init.ones_(part.weight)
    return model


def describe(files: ModelFiles, library: str, dtype: str, seed: int | None) -> dict[str, Any]:
    """The part of the provenance that every checkpoint in PyTorch has."""
    about: dict[str, Any] = {
        "model": files.name,
        "revision": files.revision(with_weights=seed is None),
        "library": library,
        "random_init": seed,
        "dtype": dtype,
    }
    if seed is not None:
        about["drawn_by"] = {name: metadata.version(name) for name in ("torch", library)}
    return about


@contextmanager
def explained(files: ModelFiles, doing: str = "be loaded") -> Iterator[None]:
    """Turn a library's failure into a message that names the model."""
    try:
        yield
    except (InputError, MemoryError, torch.OutOfMemoryError):
        raise
    except ImportError as error:
        raise broken_import(files.name, error) from error
    except Exception as error:  # The libraries raise every kind there is.
        raise InputError(f"{files.name} cannot {doing} ({detail(error)}). {_OWN_MODEL}") from error


@contextmanager
def _quiet() -> Iterator[None]:
    """No bar for the weights, and no report that the head goes unused."""
    settings = transformers().logging
    level = settings.get_verbosity()
    bar = settings.is_progress_bar_enabled()
    settings.set_verbosity_error()
    settings.disable_progress_bar()
    try:
        yield
    finally:
        settings.set_verbosity(level)
        if bar:
            settings.enable_progress_bar()
