"""Runs parts through the cell, and stores them without a judgement."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from cell.commissioning.collection.folder import keep_mesh, usable_parts
from cell.configuration.recipe import Recipe
from cell.control.policy import MISLOADINGS, Batch
from cell.daemon.batches import BatchHost, cell_to_ourselves, run_batch
from cell.daemon.configuration import Configuration, RequestError
from cell.daemon.storage import open_store
from cell.qualification.known_parts import read_known_parts
from cell.records.listed_parts import note_listed
from cell.records.purpose import Purpose
from cell.records.record import Record
from cell.records.store import Store
from cell.reports.criteria import Criterion, StepReport
from cell.reports.pictures import image_tile

_PARTS_PICTURED = 12


@dataclass(frozen=True)
class Collected:
    stored: list[Record]
    """Every usable part of the recipe in the collection."""
    unusable: list[str]
    """The IDs of the parts just run whose frames were unusable."""

    def report(self) -> StepReport:
        remedy = f"Mend the cause, and collect {', '.join(self.unusable)} again"
        criteria = [
            Criterion("Parts in the collection", len(self.stored), "", "Collect some", least=1),
            Criterion("Parts whose frames were unusable", len(self.unusable), "", remedy, most=0),
        ]
        tiles = [
            image_tile(f"{record.part_id}, {face}", path)
            for record in self.stored[-_PARTS_PICTURED:]
            for face, path in record.pictures.items()
        ]
        return StepReport({}, criteria, tiles[-_PARTS_PICTURED:])


def collect(
    configuration: Configuration, recipe: Recipe, out: Path, parts: Path | int, host: BatchHost
) -> Collected:
    """`parts` is a list of known parts, of which the missing ones are asked for, or a number."""
    settings, count = configuration.settings, parts if isinstance(parts, int) else 0
    rows = read_known_parts(parts) if isinstance(parts, Path) else []
    listed = {part.part_id: part.defect for part in rows}
    if count and settings.scanner is None:
        host.tell("warning: these parts get no IDs of their own. Keep them out of qualifications")
    with collection_store(configuration, recipe, out) as store:
        if listed:
            note_listed(store, listed)
        known = {each.part_id.casefold() for each in usable_parts(store.records, recipe.name)}
        wanted = [*(each for each in listed if each.casefold() not in known), *[None] * count]
        host.tell(f"{len(known)} parts are in {out}; collecting {len(wanted)} more.")
        batch = Batch(Purpose.COLLECTION, recipe.name, "collection", wanted, MISLOADINGS)
        run_batch(configuration, store, batch, host)
        unusable = [record.part_id for record in batch.records if record.outcome.error_code]
        return Collected(list(usable_parts(store.records, recipe.name)), unusable)


@contextmanager
def collection_store(configuration: Configuration, recipe: Recipe, folder: Path) -> Iterator[Store]:
    """With the cell's devices claimed, and a copy of the part's CAD file."""
    settings = configuration.settings
    if folder.resolve() == settings.storage.data_dir.resolve():
        raise RequestError(
            f"{folder} is production's data folder. A collection needs one of its own"
        )
    with cell_to_ourselves(settings), open_store(settings, folder, Purpose.COLLECTION) as store:
        if recipe.cad:
            file = settings.recipes[list(configuration.recipes).index(recipe.name)]
            keep_mesh(store.data_dir, recipe.cad, recipe.cad.path(file))
        yield store
