"""Texts as token ids, with the tokens that are read, and never cut unasked."""

import hashlib
import logging
from collections.abc import Iterator
from itertools import islice
from typing import Any, NamedTuple

from compjax.datasets.image_set import Loader
from compjax.datasets.text_set import Passage
from compjax.encoders.hub import ModelFiles
from compjax.encoders.tokens import load_tokenizer
from compjax.messages import InputError, listing

log = logging.getLogger(__name__)
_TEXTS_A_CALL = 256
_MOST_NAMED = 8


class Tokens(NamedTuple):
    ids: list[int]
    start: int
    end: int
    """With `start`, the positions that are read, as in a slice."""


class Tokenizer:
    def __init__(
        self, files: ModelFiles, config: Any, max_tokens: int | None, *, lower_case: bool
    ) -> None:
        self.library = load_tokenizer(files)
        self.library.truncation_side = "right"
        self._model, self._cut, self._lower_case = files.name, max_tokens, lower_case
        self._vocabulary = getattr(config, "vocab_size", None)
        stated = self.library.model_max_length, getattr(config, "max_position_embeddings", None)
        self.longest = min(int(limit) for limit in stated if limit and limit > 0)
        fewest = self.library.num_special_tokens_to_add() + 1
        if max_tokens is not None and not fewest <= max_tokens <= self.longest:
            raise InputError(
                f"--max-tokens for {files.name} must be from {fewest} to {self.longest:,}."
            )
        self.about: dict[str, Any] = {"max_tokens": max_tokens}
        if files.folder is not None and self.library.is_fast:
            # A hub's commit covers the tokenizer, and a folder's digest does not.
            state = self.library.backend_tokenizer.to_str().encode()
            self.about["tokenizer"] = f"sha256:{hashlib.sha256(state).hexdigest()}"

    def check(self, loaders: Iterator[Loader]) -> None:
        """Count and name the texts that are too long."""
        limit, count, most, named = self._cut or self.longest, 0, 0, list[str]()
        for passages in _chunks(loaders):
            for passage, tokens in zip(passages, self._tokens(passages, None), strict=True):
                if (length := len(tokens.ids)) <= limit:
                    continue
                count, most = count + 1, max(most, length)
                if len(named) <= _MOST_NAMED:
                    named.append(f"{passage.place} ({length:,})")
                if self._cut and passage.span:
                    (kept,) = self._tokens([passage], self._cut)
                    if kept.end != tokens.end:
                        raise self._span_lost(passage)
        texts = "1 text has" if count == 1 else f"{count:,} texts have"
        found = f"{texts} over {limit:,} tokens: {listing(named, _MOST_NAMED)}."
        if count and self._cut is None:
            raise InputError(
                f"{found} {self._model} reads no more, and the longest has {most:,}. Shorten "
                f"them, or have their ends cut off with --max-tokens {limit}."
            )
        if count:
            log.warning("%s Their ends are cut off.", found)

    def stream(self, loaders: Iterator[Loader]) -> Iterator[Tokens]:
        for passages in _chunks(loaders):
            yield from self._tokens(passages, self._cut)

    def _tokens(self, passages: list[Passage], cut: int | None) -> Iterator[Tokens]:
        spans = passages[0].span is not None
        if spans and not self.library.is_fast:
            raise InputError(f"The tokenizer of {self._model} gives no offsets, as --span needs.")
        encoded = self.library(
            [p.text.lower() if self._lower_case else p.text for p in passages],
            truncation=cut is not None,
            max_length=cut,
            return_offsets_mapping=spans,
            return_attention_mask=False,
            return_token_type_ids=False,
            verbose=False,
        )
        added = self.library.num_special_tokens_to_add()
        for row, (passage, ids) in enumerate(zip(passages, encoded["input_ids"], strict=True)):
            if len(ids) <= added:
                raise InputError(
                    f"The text of {passage.place} is empty to {self._model}, whose tokenizer "
                    "drops all its characters. Fill it in, or remove it."
                )
            if self._vocabulary and max(ids) >= self._vocabulary:
                raise InputError(
                    f"The text of {passage.place} has a token that the tokenizer of {self._model} "
                    "knows, and its model lacks. Remove it, or replace the tokenizer."
                )
            if passage.span is None:
                yield Tokens(ids, 0, len(ids))
                continue
            first, last = passage.span
            offsets = encoded["offset_mapping"][row]
            inside = [
                i for i, (start, end) in enumerate(offsets) if max(start, first) < min(end, last)
            ]
            if not inside:
                raise self._span_lost(passage)
            yield Tokens(ids, inside[0], inside[-1] + 1)

    def _span_lost(self, passage: Passage) -> InputError:
        return InputError(
            f"The span of {passage.place} is not among the tokens that {self._model} gets. "
            + ("Raise --max-tokens, or shorten the text." if self._cut else "Choose another word.")
        )


def _chunks(loaders: Iterator[Loader]) -> Iterator[list[Passage]]:
    return iter(lambda: [load() for load in islice(loaders, _TEXTS_A_CALL)], [])
