"""What a data folder is for. Only production's parts are counted, shown and reported."""

import json
from enum import StrEnum
from pathlib import Path

from cell.records import durable
from cell.records.database import has_database
from cell.records.errors import StorageError, storage_errors

_MARKER = "purpose.json"
TRIALS = "trials"
"""The data folder of known parts' runs, which lies inside production's."""


class Purpose(StrEnum):
    PRODUCTION = "production"
    COLLECTION = "collection"
    TRIALS = "trials"


def require_purpose(data_dir: Path, purpose: Purpose) -> None:
    """A folder without records is still free for anything."""
    with storage_errors(f"open the data folder {data_dir}"):
        found: object = Purpose.PRODUCTION if has_database(data_dir) else purpose
        if (data_dir / _MARKER).is_file():
            try:
                found = json.loads((data_dir / _MARKER).read_bytes())["purpose"]
            except (ValueError, LookupError, TypeError):
                found = "an unreadable purpose"
    if found != purpose:
        problem = f"{data_dir} holds parts stored for {found}, not for {purpose}"
        raise StorageError(problem, "Name another folder")


def dedicate(data_dir: Path, purpose: Purpose) -> None:
    """Call before a store is opened on a folder that is not production's."""
    require_purpose(data_dir, purpose)
    with storage_errors(f"open the data folder {data_dir}"):
        if not (data_dir / _MARKER).exists():
            durable.make_folder(data_dir)
            marker = {"format_version": 1, "purpose": purpose}
            durable.replace(data_dir / _MARKER, json.dumps(marker).encode())
