"""The concept grid, validity rules, and which cells a support determines."""

from compjax.concepts.arrays import design_rank, determined, draw_supports, full_grid

__all__ = ["design_rank", "determined", "draw_supports", "full_grid"]
