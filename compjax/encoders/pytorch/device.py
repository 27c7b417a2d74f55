"""Where and how PyTorch runs."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import numpy as np
import torch

from compjax.messages import InputError


def best_device() -> torch.device:
    return torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")


@contextmanager
def inference(device: torch.device, rows: int) -> Iterator[None]:
    with ExitStack() as stack:
        # Not inference_mode: what a user's module caches under it could never be trained again.
        stack.enter_context(torch.no_grad())
        if device.type == "cuda":
            # By default, convolutions round float32 to ten bits.
            stack.enter_context(torch.backends.cudnn.flags(enabled=True, allow_tf32=False))
        try:
            yield
        except torch.OutOfMemoryError:
            raise InputError(
                f"The {device.type} device ran out of memory on a batch of {rows:,}. Run the "
                "command again with a lower --batch-size, or with --dtype bfloat16."
            ) from None


def to_host(features: torch.Tensor) -> np.ndarray:
    """A copy, which a later operation in place cannot reach."""
    return features.to("cpu", torch.float32, copy=True).numpy()
