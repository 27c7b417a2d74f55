"""The hidden states of a language model of transformers, pooled over a text or a word."""

import logging
from collections.abc import Iterator
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch

from compjax.datasets.image_set import Loader
from compjax.encoders.encoder import Advance, Encoder, Stream
from compjax.encoders.hub import ModelFiles
from compjax.encoders.library import transformers
from compjax.encoders.outputs import POOLED, Choice, Offer, Output
from compjax.encoders.pytorch import checkpoint
from compjax.encoders.pytorch.device import best_device, inference, to_host
from compjax.encoders.pytorch.sentence import Declared, Head
from compjax.encoders.pytorch.tokens import Tokenizer, Tokens
from compjax.messages import InputError, listing

log = logging.getLogger(__name__)
_TOKENS_A_CPU_BATCH = 1024
_TOKENS_AN_ACCELERATOR_BATCH = 8192
# Rows are sorted by length within a window, whose size bounds the memory and the work at risk.
_BATCHES_A_WINDOW = 32
_ROWS_A_WINDOW = 1024
_MOST_PADDING = 0.1
_CLIP = ("clip", "metaclip_2")
_SIGLIP = ("siglip", "siglip2")
_SPAN_POOLS = ("mean", "last")


class _Batch(NamedTuple):
    """Texts that have been through the model."""

    rows: list[Tokens]
    states: tuple[torch.Tensor, ...]
    """For each layer, (rows, positions, width)."""
    final: torch.Tensor
    """`last_hidden_state`, which in a few models is the last layer after a further norm."""


class LanguageModel(Encoder):
    """A language model. Options are checked when it is made, and weights read when first needed.

    Padding always goes on the right, whatever the tokenizer prefers, so no token changes position.
    """

    reads_text = True
    batch_size = _ROWS_A_WINDOW

    def __init__(
        self,
        files: ModelFiles,
        choice: Choice,
        *,
        prompt: str | None,
        max_tokens: int | None,
        raw: bool,
        dtype: str,
        random_init: int | None,
    ) -> None:
        self._files = files
        self._choice = choice
        self._dtype = dtype
        self._seed = random_init
        self.raw = raw
        self._device = best_device()
        on_cpu = self._device.type == "cpu"
        self._budget = _TOKENS_A_CPU_BATCH if on_cpu else _TOKENS_AN_ACCELERATOR_BATCH

        self._config = checkpoint.read_config(files)
        words = getattr(self._config, "text_config", self._config)
        with checkpoint.explained(files):
            self._depth = int(words.num_hidden_layers)
        self._siglip = self._config.model_type in _SIGLIP
        self._causal = self._config.model_type in _CLIP or _is_decoder(words)
        # SigLIP was trained to attend to its padding, at full length.
        self._full_length = words.max_position_embeddings if self._siglip else 0
        self._declared = None if raw else Declared.of(files)
        self._tokenizer = Tokenizer(
            files,
            words,
            self._declared,
            prompt=prompt,
            max_tokens=max_tokens,
            lower_case=self._siglip,
        )
        self._reads_spans = False
        self._choose_outputs()
        self.about = checkpoint.describe(files, "transformers", dtype, random_init)
        self.about["preprocessing"] = self._tokenizer.about

    def read_spans(self) -> None:
        self._reads_spans = True
        self._choose_outputs()
        for _, pool in self.outputs:
            if pool not in _SPAN_POOLS:
                raise InputError(
                    f"--pool {pool} gives one vector for the whole text. With --span, use --pool "
                    "mean or last."
                )

    def steps(self, output: Output) -> dict[str, Any]:
        _, pool = output
        if pool == POOLED and self._declared is not None:
            return {"sentence_transformers": self._head.about}
        if self._skips_start(pool):
            return {"start_token": self._start_token}
        return {}

    def check(self, loaders: Iterator[Loader]) -> None:
        pools = {pool for _, pool in self.outputs}
        adds_start = any(map(self._skips_start, pools)) and not self._has_own_start
        single = self._tokenizer.check(loaders, added=int(adds_start))
        if single and self._causal and "last" in pools and not self._reads_spans:
            log.warning(
                "--pool last reads a text of one token at position 0, where a decoder's state can "
                "dwarf all others: %s. --pool mean puts a start token there.",
                listing(single),
            )

    def stream(self, loaders: Iterator[Loader], advance: Advance) -> Stream:
        for window in self._windows(self._tokenizer.stream(loaders)):
            features: list[np.ndarray] = []
            for rows in self._batches([len(tokens.ids) for tokens in window]):
                pooled = self._encode([window[row] for row in rows])
                if not features:
                    features = [np.empty((len(window), part.shape[1]), "f4") for part in pooled]
                for whole, part in zip(features, pooled, strict=True):
                    whole[rows] = part
                advance(len(rows))
            yield features

    def _choose_outputs(self) -> None:
        pools = self._plain_pools()
        pools_itself = self._declared is not None and not self._reads_spans
        # The modules and their library are needed only if their pooling may be asked for.
        if pools_itself and (not self._choice.pools or POOLED in self._choice.pools):
            pools = list(dict.fromkeys([self._head.plain_pool, *pools]))
        if self._declared is not None:
            pools.append(POOLED)
        offer = Offer(self._depth, pools, pools_itself)
        self._numbered = self._choice.numbered(self._files.name, offer)
        self.outputs = list(self._numbered)
        self.makers = frozenset() if self._reads_spans else offer.makers

    def _plain_pools(self) -> list[str]:
        """The architecture's poolings, with the default first."""
        if self._config.model_type in (*_CLIP, *_SIGLIP):
            return ["projected", "last", "mean"]
        if self._causal:
            return ["last", "mean"]
        if self._tokenizer.library.cls_token_id is None:
            return ["mean", "last"]
        return ["mean", "last", "cls"]

    def _skips_start(self, pool: str) -> bool:
        """Whether this pooling could read position 0, so that a start token must be kept there.

        In a causal model, that position's state can be tens of times as large as the others.
        """
        if self.raw or not self._causal:
            return False
        if self._reads_spans:
            return not self._has_own_start
        return pool == "mean"

    @cached_property
    def _has_own_start(self) -> bool:
        return self._tokenizer.own_start() is not None

    @cached_property
    def _start_token(self) -> int:
        return self._tokenizer.start_token()

    @cached_property
    def _head(self) -> Head:
        assert self._declared is not None, "Only a sentence encoder offers its own pooling."
        return Head(self._files, self._declared, self._seed, self._device)

    def _windows(self, rows: Iterator[Tokens]) -> Iterator[list[Tokens]]:
        window: list[Tokens] = []
        size = 0
        for tokens in rows:
            window.append(tokens)
            size += len(tokens.ids)
            if len(window) >= _ROWS_A_WINDOW or size >= _BATCHES_A_WINDOW * self._budget:
                yield window
                window = []
                size = 0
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
        long = Tokens([1, 2, 3, 2], 0, 4)
        short = Tokens([1, 2], 0, 2)

        def short_states(filler: int) -> torch.Tensor:
            _, padded = self._run([long, short], filler).final
            return padded[: short.end]

        one = short_states(0)
        other = short_states(3)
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

    def _run(self, rows: list[Tokens], filler: int) -> _Batch:
        width = max(self._full_length, *(len(row.ids) for row in rows))
        ids = torch.tensor([row.ids + [filler] * (width - len(row.ids)) for row in rows])
        inputs = {"input_ids": ids}
        if not self._siglip:
            lengths = torch.tensor([len(row.ids) for row in rows])
            inputs["attention_mask"] = (torch.arange(width) < lengths[:, None]).long()
        tower = _tower(self._model)
        with inference(self._device, len(rows)), checkpoint.explained(self._files, "be run"):
            placed = {name: tensor.to(self._device) for name, tensor in inputs.items()}
            result = tower(**placed, output_hidden_states=True)
            states = result.hidden_states
            by_token = all(state.shape[:-1] == ids.shape for state in states)
            if len(states) != self._depth + 1 or not by_token:
                raise ValueError("its hidden states are not one vector for each layer and token")
            return _Batch(rows, states, result.last_hidden_state)

    def _encode(self, rows: list[Tokens]) -> list[np.ndarray]:
        filler = self._tokenizer.library.pad_token_id or 0
        passes: list[_Batch] = []

        def run(texts: list[Tokens]) -> _Batch:
            """Only poolings that need other tokens cost another pass."""
            for earlier in passes:
                if [row.ids for row in earlier.rows] == [row.ids for row in texts]:
                    return earlier._replace(rows=texts)
            passes.append(self._run(texts, filler))
            return passes[-1]

        batches = {}
        for pool in dict.fromkeys(pool for _, pool in self.outputs):
            if self._skips_start(pool):
                batches[pool] = run([row.after(self._start_token) for row in rows])
            else:
                batches[pool] = run(rows)
        with inference(self._device, len(rows)):
            pooled = (self._pool(batches[pool], layer, pool) for layer, pool in self._numbered)
            return [to_host(features) for features in pooled]

    def _pool(self, batch: _Batch, layer: int, pool: str) -> torch.Tensor:
        hidden = batch.states[layer]
        if pool == "cls":
            return hidden[:, 0]
        start = torch.tensor([row.start for row in batch.rows], device=self._device)
        end = torch.tensor([row.end for row in batch.rows], device=self._device)
        position = torch.arange(hidden.shape[1], device=self._device)
        read = (start[:, None] <= position) & (position < end[:, None])
        if pool == "mean":
            shares = read / (end - start)[:, None]
            return (shares[:, None] @ hidden.float())[:, 0]
        if pool == POOLED:
            return self._sentence_embedding(batch, read)

        last = hidden[torch.arange(len(hidden), device=self._device), end - 1]
        if pool == "last":
            return last
        tower = _tower(self._model)
        if self._siglip:
            return tower.head(tower.final_layer_norm(hidden[:, -1]))
        return self._model.text_projection(tower.final_layer_norm(last))

    def _sentence_embedding(self, batch: _Batch, read: torch.Tensor) -> torch.Tensor:
        features = {
            "token_embeddings": batch.final.float(),
            "attention_mask": read.long(),
            "prompt_length": self._tokenizer.prompt_length,
        }
        if self._config.output_hidden_states:
            features["all_layer_embeddings"] = [state.float() for state in batch.states]
        return self._head.embed(features)


def _is_decoder(config: Any) -> bool:
    """Whether each token sees only those before it."""
    if config.is_encoder_decoder or getattr(config, "use_bidirectional_attention", False):
        return False
    names = transformers().models.auto.modeling_auto
    if config.model_type in names.MODEL_FOR_MASKED_LM_MAPPING_NAMES:
        return bool(getattr(config, "is_decoder", False))
    return config.model_type in names.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES


def _tower(model: Any) -> Any:
    """The part that reads the text."""
    if hasattr(model, "encoder") and hasattr(model, "decoder"):
        return model.encoder
    if getattr(model, "text_model", None) is not None:
        return model.text_model
    return getattr(model, "language_model", model)
