"""A checkpoint's tokenizer, and prompts as token ids, padded as each text tower was trained."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from compjax.encoders.architecture import Text
from compjax.encoders.hub import ModelFiles
from compjax.encoders.library import detail, transformers
from compjax.messages import InputError, listing


def load_tokenizer(files: ModelFiles) -> Any:
    """The checkpoint's tokenizer, as `AutoTokenizer` loads it."""
    try:
        tokenizer = transformers().AutoTokenizer.from_pretrained(
            files.folder or files.name, revision=files.commit, trust_remote_code=False
        )
        # Without its files, the library makes up a tokenizer with no words. One of bytes has none.
        sources = set(tokenizer.vocab_files_names.values()) - {"tokenizer_config.json"}
        present = [name for name in ("tokenizer.json", *sources) if (files.local / name).is_file()]
        if (sources and not present) or len(tokenizer) <= len(tokenizer.added_tokens_decoder):
            raise FileNotFoundError("it has no vocabulary")
    except Exception as error:  # Each tokenizer backend has errors of its own.
        raise InputError(
            f"The tokenizer of {files.name} cannot be loaded ({detail(error)}). Save it beside the "
            "model, with save_pretrained."
        ) from error
    return tokenizer


def tokenize(
    files: ModelFiles, shape: Text, prompts: Sequence[str]
) -> tuple[np.ndarray, np.ndarray]:
    """The ids, and the position in each row that the tower's feature is read from."""
    if isinstance(prompts, str) or not prompts:
        raise InputError("Give the prompts as a list of at least one string.")
    tokenizer = load_tokenizer(files)
    # SigLIP 2 was trained on lower case, but its tokenizer keeps capitals.
    texts = [prompt if shape.causal else prompt.lower() for prompt in prompts]
    rows = tokenizer(texts, verbose=False).input_ids
    lengths = np.array([len(row) for row in rows], np.int32)
    if lengths.max() > shape.length:
        raise InputError(
            f"The prompt {listing([prompts[int(lengths.argmax())]])!r} has {lengths.max()} tokens, "
            f"and {files.name} reads {shape.length}. Shorten it."
        )
    # SigLIP attends to its padding, so it needs all of it. Under CLIP's mask none is seen.
    width = int(lengths.max()) if shape.causal else shape.length
    ids = np.array([row + [tokenizer.pad_token_id or 0] * (width - len(row)) for row in rows])
    if ids.max() >= shape.vocabulary:
        raise InputError(
            f"The tokenizer of {files.name} has words that its model lacks. Replace it."
        )
    read_at = lengths - 1 if shape.causal else np.full_like(lengths, width - 1)
    return ids.astype(np.int32), read_at
