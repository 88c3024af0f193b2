"""Moved."""

from cell.control.paths import read_part as read_shape

__all__ = ["read_shape"]
