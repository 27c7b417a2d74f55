"""Vision and text towers in Flax NNX, their controls, and any function of your own."""

from compjax.encoders.encoder import Encoder
from compjax.encoders.loading import load

__all__ = ["Encoder", "load"]
