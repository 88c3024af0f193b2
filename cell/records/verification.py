"""Finds damage in a data folder or a backup, without changing it or stopping the daemon."""

from collections.abc import Iterator
from pathlib import Path

from cell.records.errors import StorageError
from cell.records.frames import frame_hashes, read_verified
from cell.records.labels import read_labels
from cell.records.layout import LABELS
from cell.records.reader import Records, Search
from cell.records.record import Record
from cell.records.setups import NO_BUNDLE, holds_bundle, load_setup

_SETUPS_IN_USE = "SELECT id FROM setups WHERE EXISTS (SELECT 1 FROM starts WHERE setup_id = id)"
_ORPHANS = """
SELECT DISTINCT 'rows of ' || "table" || ' refer to missing ' || parent
FROM pragma_foreign_key_check
"""


def attempt_problems(records: Records, part_id: str) -> Iterator[str]:
    """Of what a retest of this part consults. It scans one table, far quicker than the whole."""
    with records.database.reading() as sql:
        query = "SELECT id FROM inspections NOT INDEXED WHERE part_id = ? ORDER BY id"
        attempts = [id_ for (id_,) in sql.execute(query, [part_id])]
    if attempts != [record.id for record in records.search(Search(part_id))]:
        yield f"The database is damaged: its index and its table disagree about part {part_id}"
    if attempts:
        yield from _problems(records, ["PRAGMA integrity_check(reviews)"])


def database_problems(records: Records) -> Iterator[str]:
    return _problems(records, ["PRAGMA integrity_check", _ORPHANS])


def _problems(records: Records, checks: list[str]) -> Iterator[str]:
    try:
        with records.database.reading() as sql:
            found = [line for check in checks for (line,) in sql.execute(check) if line != "ok"]
    except StorageError as error:
        found = [error.problem]
    yield from (f"The database is damaged: {line}" for line in found)


def setup_problems(records: Records) -> Iterator[str]:
    """Of the recipes, calibrations and bundles that any record refers to."""
    with records.database.reading() as sql:
        ids = [id_ for (id_,) in sql.execute(_SETUPS_IN_USE)]
    bundles = {}
    for id_ in ids:
        try:
            with records.database.reading() as sql:
                setup = load_setup(sql, records.data_dir, id_)
            bundles[setup.recipe.models] = setup.bundle_sha256
        except StorageError as error:
            yield error.problem
    for folder, sha256 in bundles.items():
        if sha256 != NO_BUNDLE and not holds_bundle(folder, sha256):
            yield f"The bundle {folder} is missing or damaged"


def finished_ids(records: Records) -> list[int]:
    """IDs have no gaps, so this also names inspections whose rows were lost."""
    with records.database.reading() as sql:
        (last,) = sql.execute("SELECT coalesce(max(id), 0) FROM inspections").fetchone()
    unfinished = set(records.unfinished())
    return [id_ for id_ in range(1, last + 1) if id_ not in unfinished]


def inspection_problems(records: Records, id_: int, *, archived: bool = False) -> list[str]:
    """Checks its rows, pictures, labels and frames; with `archived`, frames in the archive too."""
    try:
        record = records.get(id_)
        if record is None:
            return [f"Inspection {id_} is missing from the database"]
        problems = [*_picture_problems(records, record), *_label_problems(record)]
        if not record.frames_removed_at or (archived and record.archived_to):
            lost = list(_frame_problems(records, record))
            # Retention may have removed them meanwhile.
            if lost and records.get(id_) != record:
                return inspection_problems(records, id_, archived=archived)
            problems += lost
    except StorageError as error:
        return [f"Inspection {id_}: {error.problem}"]
    return problems


def _picture_problems(records: Records, record: Record) -> list[str]:
    return [
        problem
        for face, sha256 in records.picture_hashes(record).items()
        for problem in _file_problems(record.pictures[face], sha256)
    ]


def _label_problems(record: Record) -> Iterator[str]:
    for description in (record.path / LABELS).glob("*.json"):
        try:
            read_labels(record.path, description.stem)
        except StorageError as error:
            yield error.problem


def _frame_problems(records: Records, record: Record) -> Iterator[str]:
    for file, sha256 in records.capture_hashes(record).items():
        try:
            frames = frame_hashes(record.frames_folder / file, sha256)
        except StorageError as error:
            yield error.problem
            continue
        for path, frame_sha256 in frames.items():
            yield from _file_problems(path, frame_sha256)


def _file_problems(path: Path, sha256: str) -> Iterator[str]:
    try:
        read_verified(path, sha256)
    except StorageError as error:
        yield error.problem
