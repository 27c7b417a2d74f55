"""Where and how PyTorch runs."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import numpy as np
import torch

from compjax.messages import InputError


def best_device() -> torch.device:
    """PyTorch's accelerator if there is one, or else the CPU."""
    return torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")


@contextmanager
def inference(device: torch.device, rows: int) -> Iterator[None]:
    """Run a batch of so many rows without gradients, and in full precision."""
    with ExitStack() as stack:
        # Not inference_mode: what a user's module caches under it could never be trained again.
        stack.enter_context(torch.no_grad())
        if device.type == "cuda":
            # By default, cuDNN rounds float32 to ten bits. Its older switch, `allow_tf32`, raises
            # an error once the user has set this one.
            for operation in (torch.backends.cudnn.conv, torch.backends.cudnn.rnn):
                stack.callback(setattr, operation, "fp32_precision", operation.fp32_precision)
                operation.fp32_precision = "ieee"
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
