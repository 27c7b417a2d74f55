"""Towers in Flax NNX, other checkpoints through PyTorch, their controls, and models of your own."""

from compjax.encoders.encoder import Encoder
from compjax.encoders.loading import load

__all__ = ["Encoder", "load"]
