"""A view's picture is named for its part, view and light, so that its label finds its way back."""

import re
from pathlib import PurePath

from cell.records.record import Record

MASKS = "masks"
# Label tools put numbers before a name, and a second suffix after it.
_NAME = re.compile(r"(\d{8,18}-[0-9a-f]{8})\.([A-Za-z0-9_-]+)\.[A-Za-z0-9_-]+\.[^/]+$")


def picture_name(record: Record, view: str, light: str) -> str:
    return f"{record.path.name}.{view}.{light}.png"


def part_and_view(name: str) -> tuple[str, str] | None:
    """The name of the inspection's folder, and the view."""
    found = _NAME.search(PurePath(name).name)
    return (found[1], found[2]) if found else None
