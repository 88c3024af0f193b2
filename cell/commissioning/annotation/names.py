"""Moved."""

from cell.commissioning.annotation.pictures import MASKS, picture_name

__all__ = ["MASKS", "picture_name"]
