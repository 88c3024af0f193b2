"""Moved."""

from cell.control.paths import lacks_mesh, require_clear_paths

__all__ = ["lacks_mesh", "require_clear_paths"]
