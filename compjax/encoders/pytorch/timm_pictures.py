"""A picture model in the format of timm."""

import inspect
from contextlib import ExitStack
from typing import Any

import torch
from safetensors.torch import load_file

from compjax.encoders.library import require
from compjax.encoders.outputs import Offer
from compjax.encoders.pytorch import checkpoint
from compjax.encoders.pytorch.vision import Layer, Pass, PictureModel

_STEM_STRIDE = 2


class TimmModel(PictureModel):
    """Its layers are those of `forward_intermediates`, numbered as on the other routes."""

    _library = "timm"
    _norms_every_layer = True

    def _load(self, size: int | None, *, crop: bool, dtype: str, seed: int | None) -> dict:
        files = self._files
        timm = require("timm", files.name)

        def build() -> Any:
            # The library reads the config alone: it would open a pickle for lack of safetensors.
            return timm.create_model(f"local-dir:{files.local}", pretrained=False)

        with checkpoint.explained(files):
            model = checkpoint.drawn(build, seed or 0)
            if seed is None:
                files.tensors()  # Fetches them, and names a file that is damaged or a pickle.
                weights: dict[str, torch.Tensor] = {}
                for shard in files.shards:
                    weights |= load_file(shard)
                model.load_state_dict(weights)

            settings = timm.data.resolve_model_data_config(model)
            if size is not None and tuple(settings["input_size"]) != (3, size, size):
                settings["input_size"] = 3, size, size
                has_one_size = model.pretrained_cfg.get("fixed_input_size")
                if has_one_size and hasattr(model, "set_input_size"):
                    _resize(timm, model, size)
            if not crop:
                settings |= {"crop_pct": 1.0, "crop_mode": "squash"}
            self._transform = timm.data.create_transform(**settings)

            options = inspect.signature(model.forward_intermediates).parameters
            self._is_vit = "return_prefix_tokens" in options
            self._first_layer = 0 if _begins_with_stem(model) and not self._is_vit else 1
        self._model = model.eval()
        self._prefers_cls = getattr(model, "global_pool", None) == "token"
        return {name: value for name, value in settings.items() if name != "input_size"}

    def _numbering(self) -> dict[str, int]:
        return {"first_intermediate": self._first_layer} if self._first_layer else {}

    def _offer(self, trial: Pass) -> Offer:
        return super()._offer(trial)._replace(all_from=self._first_layer)

    def _run(self, pixels: torch.Tensor, *, normed: bool) -> Pass:
        model = self._model
        leading = getattr(model, "num_prefix_tokens", 0) if self._is_vit else 0
        # Some models fail if they are asked for leading tokens and have none.
        options = {"return_prefix_tokens": True} if leading else {}
        first_inputs: list[torch.Tensor] = []
        with ExitStack() as hooks:
            # timm returns the blocks' outputs alone, and layer 0 is the first block's input.
            if self._is_vit and hasattr(model, "norm"):
                hook = model.blocks[0].register_forward_pre_hook(
                    lambda block, arguments: first_inputs.extend(arguments[:1])
                )
                hooks.enter_context(hook)
            last, intermediates = model.forward_intermediates(pixels, norm=normed, **options)

        layers = {
            number: self._layer(intermediate)
            for number, intermediate in enumerate(intermediates, self._first_layer)
        }
        # TNT's blocks take other tokens first, so it has no layer 0.
        if first_inputs and first_inputs[0].shape == last.shape:
            tokens = model.norm(first_inputs[0]) if normed else first_inputs[0]
            layers[0] = self._layer((tokens[:, leading:], tokens[:, :leading]))
        return Pass(layers, model.forward_head(last, pre_logits=True))

    def _layer(self, intermediate: torch.Tensor | tuple[torch.Tensor, torch.Tensor]) -> Layer:
        """From a map, or from patches with the tokens that come before them."""
        if isinstance(intermediate, torch.Tensor):
            return Layer(intermediate)
        patches, leading = intermediate
        has_cls = getattr(self._model, "cls_token", None) is not None
        return Layer(patches, leading[:, 0] if has_cls else None)


def _resize(timm: Any, model: Any, size: int) -> None:
    """Fit a model of one input size to another, with the position embeddings that Flax gives it."""
    if not isinstance(model, timm.models.VisionTransformer) or model.pos_embed is None:
        model.set_input_size(img_size=(size, size))
        return
    trained = model.pos_embed
    trained_grid = model.patch_embed.grid_size
    model.set_input_size(img_size=(size, size))
    # timm has smoothed them. The makers of ViT and DINOv2 do so only in models with registers.
    model.pos_embed.data = timm.layers.resample_abs_pos_embed(
        trained.detach(),
        new_size=model.patch_embed.grid_size,
        old_size=trained_grid,
        num_prefix_tokens=0 if model.no_embed_class else model.num_prefix_tokens,
        antialias=model.reg_token is not None,
    )


def _begins_with_stem(model: Any) -> bool:
    """Whether timm's first intermediate comes before stage 1, as a ResNet's does."""
    stages = getattr(model, "feature_info", None)
    return stages is not None and stages[0]["reduction"] <= _STEM_STRIDE
