"""Remembers which paths the cell has run to their end. Any other is run slowly."""

import asyncio
import json
from pathlib import Path

import structlog

from cell.configuration.recipe import Recipe, Side
from cell.records import durable

log = structlog.get_logger()


class ProvenPaths:
    """One empty file for each, named by its hash. Losing a file costs one more slow cycle."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._proven = {file.name for file in folder.glob("*")}

    def holds(self, recipe: Recipe, side: Side) -> bool:
        return _fingerprint(recipe, side) in self._proven

    async def add(self, recipe: Recipe, side: Side) -> None:
        self._proven.add(fingerprint := _fingerprint(recipe, side))
        try:
            await asyncio.to_thread(self._write, fingerprint)
        except OSError as error:
            log.warning("proven_path_not_stored", recipe=recipe.name, error=str(error))

    def _write(self, fingerprint: str) -> None:
        self._folder.mkdir(exist_ok=True)
        (self._folder / fingerprint).touch()


def _fingerprint(recipe: Recipe, side: Side) -> str:
    """Of the stations and the part's shape: a known path around another part is new too."""
    stations = [each.model_dump(include={"joints_deg", "table_deg"}) for each in recipe.path(side)]
    faces = [face.model_dump(include={"pose", "outline"}) for face in side.faces]
    cad = recipe.cad and recipe.cad.model_dump(exclude={"file"})
    content = json.loads(json.dumps([stations, faces, cad]), parse_int=float)
    return durable.sha256(json.dumps(content, sort_keys=True).encode())
