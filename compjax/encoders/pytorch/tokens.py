"""Texts as token ids, with the tokens that are read, and never cut in silence."""

import hashlib
import logging
from collections.abc import Iterator
from itertools import islice
from typing import Any, NamedTuple

from compjax.datasets.image_set import Loader
from compjax.datasets.text_set import Passage
from compjax.encoders.hub import ModelFiles
from compjax.encoders.pytorch.sentence import Declared
from compjax.encoders.tokens import load_tokenizer
from compjax.messages import InputError, listing

log = logging.getLogger(__name__)
_TEXTS_A_CALL = 256
_MOST_NAMED = 8
_NO_LIMIT = 10**9  # transformers' own stand-in is too large for its tokenizers to take.


class Tokens(NamedTuple):
    """One text as the model gets it."""

    ids: list[int]
    start: int
    end: int
    """With `start`, the positions that are read, as in a slice."""

    def after(self, start_token: int) -> "Tokens":
        """The same text after a start token, which is not read. One that it has already serves."""
        if self.ids[0] == start_token and self.end > 1:
            return self._replace(start=max(self.start, 1))
        return Tokens([start_token, *self.ids], self.start + 1, self.end + 1)


class Tokenizer:
    """A checkpoint's tokenizer, with the prompt and the limit on a text's length."""

    def __init__(
        self,
        files: ModelFiles,
        config: Any,
        declared: Declared | None,
        *,
        prompt: str | None,
        max_tokens: int | None,
        lower_case: bool,
    ) -> None:
        self.library = load_tokenizer(files)
        self._model = files.name
        self._config = config
        self._vocabulary = getattr(config, "vocab_size", None) or _NO_LIMIT
        self._prompt = prompt or ""
        self._lower_case = lower_case
        self._cut = max_tokens
        self._longest = _lowest_limit(self.library.model_max_length, config)

        self.about: dict[str, Any] = {"max_tokens": max_tokens}
        if files.folder is not None and self.library.is_fast:
            # A hub's commit covers the tokenizer, and a folder's digest does not.
            state = self.library.backend_tokenizer.to_str().encode()
            self.about["tokenizer"] = f"sha256:{hashlib.sha256(state).hexdigest()}"
        if declared is None:
            self.library.truncation_side = "right"
        else:
            self._follow(declared, prompt)
        if self._prompt:
            self.about["prompt"] = self._prompt

        self._blank_ids = self._encoded([""], None)["input_ids"][0]
        fewest = len(self._blank_ids) + 1
        if fewest > self._longest:
            raise InputError(f"The prompt fills all that {files.name} reads. Shorten --prompt.")
        if self._cut is not None and not fewest <= self._cut <= self._longest:
            raise InputError(
                f"--max-tokens for {files.name} must be from {fewest} to {self._longest:,}."
            )

    def _follow(self, declared: Declared, prompt: str | None) -> None:
        """Read texts as sentence-transformers does, but for what the user has set."""
        if prompt is None:
            self._prompt = declared.prompt
        if declared.lower_case:
            self._lower_case = True
            self.about["lower_case"] = True
        if self.library.truncation_side != "right":
            self.about["cut_from"] = self.library.truncation_side

        own_limit = _lowest_limit(declared.max_tokens or self._longest, self._config)
        if self._cut is None:
            self._cut = own_limit
            if own_limit != self._longest:
                self.about["max_tokens"] = own_limit
        self._longest = max(self._longest, own_limit)

    @property
    def prompt_length(self) -> int:
        """How many tokens come before the text, as sentence-transformers counts them."""
        if not self._prompt or not self._blank_ids:
            return 0
        if self._blank_ids[-1] in self.library.all_special_ids:
            return len(self._blank_ids) - 1
        return len(self._blank_ids)

    def own_start(self) -> int | None:
        """The token that the tokenizer puts before every text, if there is one."""
        encoded = self.library("a", return_special_tokens_mask=True)
        is_special = encoded["special_tokens_mask"]
        return encoded["input_ids"][0] if is_special and is_special[0] else None

    def start_token(self) -> int:
        """The token that begins a document, or else the one that stands between two."""
        candidates = (
            self.own_start(),
            self.library.bos_token_id,
            getattr(self._config, "bos_token_id", None),
            self.library.eos_token_id,
        )
        for token in candidates:
            if token is not None and token < self._vocabulary:
                return int(token)
        raise InputError(
            f"{self._model} has no start token to take position 0, whose state would swamp the "
            "others. Give its tokenizer a bos_token, or pool that position too with --raw."
        )

    def check(self, loaders: Iterator[Loader], *, added: int) -> list[str]:
        """Count and name the texts that are too long, if `added` tokens go before each.

        Returns:
            The places of the first few texts that are a single token.
        """
        room = self._longest - added
        limit = min(self._cut or room, room)
        count = 0
        most = 0
        named: list[str] = []
        single: list[str] = []
        for passages in _chunks(loaders):
            for passage, tokens in zip(passages, self._tokens(passages, None), strict=True):
                length = len(tokens.ids)
                if length == 1 and len(single) <= _MOST_NAMED:
                    single.append(passage.place)
                if length <= limit:
                    continue
                count += 1
                most = max(most, length)
                if len(named) <= _MOST_NAMED:
                    named.append(f"{passage.place} ({length:,})")
                if self._cut and passage.span:
                    (kept,) = self._tokens([passage], self._cut)
                    if kept.end - kept.start != tokens.end - tokens.start:
                        raise self._span_lost(passage)
        if not count:
            return single

        texts = "1 text has" if count == 1 else f"{count:,} texts have"
        found = f"{texts} over {limit:,} tokens: {listing(named, _MOST_NAMED)}."
        if self._cut != limit:
            beside = " beside its start token" if added else ""
            raise InputError(
                f"{found} {self._model} reads no more{beside}, and the longest has {most:,}. "
                f"Shorten them, or have their ends cut off with --max-tokens {limit}."
            )
        parts = "ends" if self.library.truncation_side == "right" else "beginnings"
        log.warning("%s Their %s are cut off.", found, parts)
        return single

    def stream(self, loaders: Iterator[Loader]) -> Iterator[Tokens]:
        """Each row's tokens, in order."""
        for passages in _chunks(loaders):
            yield from self._tokens(passages, self._cut)

    def _encoded(self, texts: list[str], cut: int | None, *, offsets: bool = False) -> Any:
        texts = [self._prompt + text for text in texts]
        if self._lower_case:
            texts = [text.lower() for text in texts]
        return self.library(
            texts,
            truncation=cut is not None,
            max_length=cut,
            return_offsets_mapping=offsets,
            return_attention_mask=False,
            return_token_type_ids=False,
            verbose=False,
        )

    def _tokens(self, passages: list[Passage], cut: int | None) -> Iterator[Tokens]:
        has_spans = passages[0].span is not None
        if has_spans and not self.library.is_fast:
            raise InputError(f"The tokenizer of {self._model} gives no offsets, as --span needs.")
        encoded = self._encoded([passage.text for passage in passages], cut, offsets=has_spans)
        for row, passage in enumerate(passages):
            ids = encoded["input_ids"][row]
            if ids == self._blank_ids:
                raise InputError(
                    f"The text of {passage.place} is empty to {self._model}, whose tokenizer "
                    "drops all its characters. Fill it in, or remove it."
                )
            if max(ids) >= self._vocabulary:
                raise InputError(
                    f"The text of {passage.place} has a token that the tokenizer of {self._model} "
                    "knows, and its model lacks. Remove it, or replace the tokenizer."
                )
            if passage.span is None:
                yield Tokens(ids, 0, len(ids))
                continue
            first, last = (len(self._prompt) + offset for offset in passage.span)
            inside = [
                position
                for position, (start, end) in enumerate(encoded["offset_mapping"][row])
                if max(start, first) < min(end, last)
            ]
            if not inside:
                raise self._span_lost(passage)
            yield Tokens(ids, inside[0], inside[-1] + 1)

    def _span_lost(self, passage: Passage) -> InputError:
        fix = "Raise --max-tokens, or shorten the text." if self._cut else "Choose another word."
        return InputError(
            f"The span of {passage.place} is not among the tokens that {self._model} gets. {fix}"
        )


def _lowest_limit(limit: int | None, config: Any) -> int:
    """A limit on a text's tokens, or the model's number of positions if that is lower."""
    stated = (limit, getattr(config, "max_position_embeddings", None), _NO_LIMIT)
    return min(int(number) for number in stated if number and number > 0)


def _chunks(loaders: Iterator[Loader]) -> Iterator[list[Passage]]:
    while passages := [load() for load in islice(loaders, _TEXTS_A_CALL)]:
        yield passages
