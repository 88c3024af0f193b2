"""Moved."""

from cell.control.paths import PlanError

__all__ = ["PlanError"]
