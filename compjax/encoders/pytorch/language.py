"""The hidden states of a language model of transformers, pooled over a text or a word."""

from collections.abc import Iterator
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np
import torch

from compjax.datasets.image_set import Loader
from compjax.encoders.encoder import Advance, Encoder, Stream
from compjax.encoders.hub import ModelFiles
from compjax.encoders.library import transformers
from compjax.encoders.outputs import Choice
from compjax.encoders.pytorch import checkpoint
from compjax.encoders.pytorch.device import best_device, inference, to_host
from compjax.encoders.pytorch.tokens import Tokenizer, Tokens
from compjax.messages import InputError

_TOKENS_A_CPU_BATCH = 1024
_TOKENS_AN_ACCELERATOR_BATCH = 8192
# Rows are sorted by length within a window, whose size bounds the memory and the work at risk.
_BATCHES_A_WINDOW, _ROWS_A_WINDOW = 32, 1024
_MOST_PADDING = 0.1
_CLIP, _SIGLIP = ("clip", "metaclip_2"), ("siglip", "siglip2")


class LanguageModel(Encoder):
    """Options are checked when it is made; weights are read when they are first needed.

    Padding always goes on the right, whatever the tokenizer prefers, so no token changes position.
    """

    reads_text = True
    batch_size = _ROWS_A_WINDOW

    def __init__(
        self,
        files: ModelFiles,
        choice: Choice,
        *,
        max_tokens: int | None,
        dtype: str,
        random_init: int | None,
    ) -> None:
        self._files, self._dtype, self._seed = files, dtype, random_init
        self._config = checkpoint.read_config(files)
        words = getattr(self._config, "text_config", self._config)
        self._siglip = self._config.model_type in _SIGLIP
        self._tokenizer = Tokenizer(files, words, max_tokens, lower_case=self._siglip)
        # SigLIP was trained to attend to its padding, at full length.
        self._full_length = words.max_position_embeddings if self._siglip else 0
        with checkpoint.explained(files):
            self._depth = int(words.num_hidden_layers)
        self.outputs = choice.numbered(files.name, self._depth, self._pools(words))
        self.about = checkpoint.describe(files, "transformers", dtype, random_init)
        self.about["preprocessing"] = self._tokenizer.about
        self._device = best_device()
        on_cpu = self._device.type == "cpu"
        self._budget = _TOKENS_A_CPU_BATCH if on_cpu else _TOKENS_AN_ACCELERATOR_BATCH

    def check(self, loaders: Iterator[Loader]) -> None:
        first = next(loaders)
        whole = [pool for _, pool in self.outputs if pool in ("cls", "projected")]
        if whole and first().span is not None:
            raise InputError(
                f"--pool {whole[0]} reads one token for the whole text. With --span, use --pool "
                "mean or last."
            )
        self._tokenizer.check(chain([first], loaders))

    def stream(self, loaders: Iterator[Loader], advance: Advance) -> Stream:
        for window in self._windows(self._tokenizer.stream(loaders)):
            features: list[np.ndarray] = []
            for rows in self._batches([len(tokens.ids) for tokens in window]):
                pooled = self._encode([window[row] for row in rows])
                features = features or [np.empty((len(window), p.shape[1]), "f4") for p in pooled]
                for whole, part in zip(features, pooled, strict=True):
                    whole[rows] = part
                advance(len(rows))
            yield features

    def _pools(self, words: Any) -> list[str]:
        """The default first."""
        kind, names = words.model_type, transformers().models.auto.modeling_auto
        if self._config.model_type in (*_CLIP, *_SIGLIP):
            return ["projected", "last", "mean"]
        decodes = kind in names.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES
        if kind in names.MODEL_FOR_MASKED_LM_MAPPING_NAMES:
            decodes = getattr(words, "is_decoder", False)
        both_ways = words.is_encoder_decoder or getattr(words, "use_bidirectional_attention", False)
        if decodes and not both_ways:
            return ["last", "mean"]
        return ["mean", "last"] + ["cls"] * (self._tokenizer.library.cls_token_id is not None)

    def _windows(self, rows: Iterator[Tokens]) -> Iterator[list[Tokens]]:
        window, size = [], 0
        for tokens in rows:
            window.append(tokens)
            size += len(tokens.ids)
            if len(window) >= _ROWS_A_WINDOW or size >= _BATCHES_A_WINDOW * self._budget:
                yield window
                window, size = [], 0
        if window:
            yield window

    def _batches(self, lengths: list[int]) -> Iterator[list[int]]:
        """Rows of like length. The longest go first, so that a lack of memory shows at once."""
        shortest_share = 1 - _MOST_PADDING if self._ignores_padding else 1
        rows: list[int] = []
        for row in sorted(range(len(lengths)), key=lambda row: -lengths[row]):
            width = lengths[rows[0] if rows else row]
            room = min(self.batch_size, self._budget // max(width, self._full_length))
            if rows and (len(rows) >= room or lengths[row] < shortest_share * width):
                yield rows
                rows = []
            rows.append(row)
        yield rows

    @cached_property
    def _ignores_padding(self) -> bool:
        """Some architectures, such as FNet, mix it in despite the mask. Those never get any."""
        if self._siglip:
            return True
        rows = [Tokens([1, 2, 3, 2], 0, 4), Tokens([1, 2], 0, 2)]
        one, other = (self._hidden_states(rows, filler)[-1][1, :2] for filler in (0, 3))
        return bool((one - other).abs().max() <= 1e-5 * one.abs().max())

    @cached_property
    def _model(self) -> Any:
        model = checkpoint.load_model(self._files, self._config, self._dtype, self._seed, _tower)
        _tower(model).config.use_cache = False
        with inference(self._device, 1):
            _tower(model).to(self._device)
            if hasattr(model, "text_projection"):
                model.text_projection.to(self._device)
        return model

    def _hidden_states(self, rows: list[Tokens], filler: int) -> tuple[torch.Tensor, ...]:
        width = max(self._full_length, *(len(row.ids) for row in rows))
        ids = torch.tensor([row.ids + [filler] * (width - len(row.ids)) for row in rows])
        inputs = {"input_ids": ids}
        if not self._siglip:
            lengths = torch.tensor([len(row.ids) for row in rows])
            inputs["attention_mask"] = (torch.arange(width) < lengths[:, None]).long()
        tower = _tower(self._model)
        with inference(self._device, len(rows)), checkpoint.explained(self._files, "be run"):
            placed = {name: tensor.to(self._device) for name, tensor in inputs.items()}
            states = tower(**placed, output_hidden_states=True).hidden_states
            if len(states) != self._depth + 1 or any(s.shape[:-1] != ids.shape for s in states):
                raise ValueError("its hidden states are not one vector for each layer and token")
        return states

    def _encode(self, rows: list[Tokens]) -> list[np.ndarray]:
        states = self._hidden_states(rows, self._tokenizer.library.pad_token_id or 0)
        with inference(self._device, len(rows)):
            start, end = torch.tensor([row[1:] for row in rows], device=self._device).T
            position = torch.arange(states[0].shape[1], device=self._device)
            read = (start[:, None] <= position) & (position < end[:, None])
            shares = (read / (end - start)[:, None])[:, None]
            every = torch.arange(len(rows), device=self._device)

            def pooled(hidden: torch.Tensor, pool: str) -> torch.Tensor:
                if pool == "mean":
                    return (shares @ hidden.float())[:, 0]
                if pool != "projected":
                    return hidden[:, 0] if pool == "cls" else hidden[every, end - 1]
                tower = _tower(self._model)
                if self._siglip:
                    return tower.head(tower.final_layer_norm(hidden[:, -1]))
                return self._model.text_projection(tower.final_layer_norm(hidden[every, end - 1]))

            return [to_host(pooled(states[layer], pool)) for layer, pool in self.outputs]


def _tower(model: Any) -> Any:
    """The part that reads the text."""
    if hasattr(model, "encoder") and hasattr(model, "decoder"):
        return model.encoder
    return getattr(model, "text_model", None) or getattr(model, "language_model", model)
