"""Which cells to collect next, and how many are enough."""

from compjax.planning.planner import Plan, plan

__all__ = ["Plan", "plan"]
