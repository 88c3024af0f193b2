"""What a part is inspected for, and which data folder may hold it."""

import json
from enum import StrEnum
from pathlib import Path

from cell.records import durable
from cell.records.database import has_database
from cell.records.errors import StorageError, storage_errors

_MARKER = "purpose.json"
_UNMARKED = "production"
TRIALS = "trials"
"""The data folder of known parts' runs, which lies inside production's."""
GOOD_PARTS = "good-parts"
"""The collection of those that the station took, which lies there too."""
BATCH_FOLDERS = (TRIALS, GOOD_PARTS)


class Purpose(StrEnum):
    PRODUCTION = "production"
    REFERENCE_CHECK = "reference check"
    QUALIFICATION = "qualification"
    COLLECTION = "collection"
    HARDWARE_TEST = "hardware test"

    @property
    def shows_verdict(self) -> bool:
        """Otherwise no lamp, PLC or page gets the outcome, and no count includes it."""
        return self in (Purpose.PRODUCTION, Purpose.HARDWARE_TEST)

    @property
    def folder_mark(self) -> str:
        """What marks a data folder of such parts. A folder without a mark is production's."""
        if self in (Purpose.REFERENCE_CHECK, Purpose.QUALIFICATION):
            return TRIALS
        return "collection" if self is Purpose.COLLECTION else _UNMARKED


def require_purpose(data_dir: Path, purpose: Purpose) -> None:
    """A folder without records is still free for anything."""
    with storage_errors(f"open the data folder {data_dir}"):
        found: object = _UNMARKED if has_database(data_dir) else purpose.folder_mark
        if (data_dir / _MARKER).is_file():
            try:
                found = json.loads((data_dir / _MARKER).read_bytes())["purpose"]
            except (ValueError, LookupError, TypeError):
                found = "an unreadable purpose"
    if found != purpose.folder_mark:
        problem = f"{data_dir} holds parts stored for {found}, not for {purpose.folder_mark}"
        raise StorageError(problem, "Name another folder")


def dedicate(data_dir: Path, purpose: Purpose) -> None:
    """Call before a store is opened on the folder."""
    require_purpose(data_dir, purpose)
    with storage_errors(f"open the data folder {data_dir}"):
        if purpose.folder_mark != _UNMARKED and not (data_dir / _MARKER).exists():
            durable.make_folder(data_dir)
            marker = {"format_version": 1, "purpose": purpose.folder_mark}
            durable.replace(data_dir / _MARKER, json.dumps(marker).encode())
