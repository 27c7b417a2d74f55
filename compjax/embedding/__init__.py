"""A data set and an encoder in, embeddings files out."""

from compjax.embedding.run import embed

__all__ = ["embed"]
