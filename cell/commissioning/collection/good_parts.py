"""The good parts that a bundle is learned from, as a collection keeps them."""

from cell.commissioning.collection.folder import usable_parts
from cell.configuration.calibration import Calibration
from cell.configuration.recipe import Recipe
from cell.control.policy import MISLOADINGS, Batch
from cell.daemon.configuration import Configuration
from cell.qualification.fingerprint import Fingerprint, fingerprint_of, optical_changes
from cell.records.database import has_database
from cell.records.purpose import GOOD_PARTS, Purpose
from cell.records.reader import Records
from cell.records.replay import StoredInspection
from cell.records.setups import NO_BUNDLE

DEFAULT_MINUTES = 15
REFERENCE_PARTS, TRAINING_PARTS = 6, 10
"""How many good parts the cell asks for, without training and with it."""
_BATCH = "run of good parts"


def good_parts_batch(recipe: Recipe, count: int) -> Batch:
    return Batch(
        Purpose.COLLECTION, recipe.name, _BATCH, [None] * count, MISLOADINGS, only_good=True
    )


def kept_good_parts(
    records: Records, recipe: Recipe, calibration: Calibration | None
) -> list[StoredInspection]:
    """The latest run of each, in the order that they first came.

    A collection may hold defective parts too, and parts seen from other views.
    """
    wanted, latest = fingerprint_of(recipe, calibration, NO_BUNDLE), {}
    taken_with: dict[int, Fingerprint] = {}
    for record in usable_parts(records, recipe.name):
        if record.source == _BATCH:
            setup = (stored := StoredInspection.load(records, record)).setup
            if setup.id not in taken_with:
                taken_with[setup.id] = fingerprint_of(setup.recipe, setup.calibration, NO_BUNDLE)
            if not optical_changes(taken_with[setup.id], wanted):
                latest[record.part_id] = stored
    return list(latest.values())


def station_good_parts(configuration: Configuration, recipe: Recipe) -> list[StoredInspection]:
    """Those that the running cell has taken."""
    folder = configuration.settings.storage.data_dir / GOOD_PARTS
    if not has_database(folder):
        return []
    with Records.open(folder) as records:
        return kept_good_parts(records, recipe, configuration.calibration)
