"""Files that ship with the package."""

from pathlib import Path

__all__: list[str] = []


def demo_path() -> Path:
    """The demo's embeddings file: DINOv2-small features of 5,400 rendered sprites."""
    return Path(__file__).with_name("sprites_dinov2_small.npz")
