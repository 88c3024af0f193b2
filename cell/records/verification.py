"""Finds damage in a data folder or a backup, without changing it or stopping the daemon."""

import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from cell.records import chain, lock
from cell.records.capture_files import frame_hashes, read_verified
from cell.records.database import FIRST_CHAINED_FORMAT, has_database
from cell.records.errors import StorageError
from cell.records.label_history import are_as_saved, labelled_faces
from cell.records.labels import read_labels
from cell.records.layout import LABELS
from cell.records.purpose import BATCH_FOLDERS
from cell.records.reader import Records
from cell.records.record import Record
from cell.records.setups import NO_BUNDLE, holds_bundle, load_setup

_SETUPS_IN_USE = "SELECT id FROM setups WHERE EXISTS (SELECT 1 FROM starts WHERE setup_id = id)"
_ORPHANS = """
SELECT DISTINCT 'rows of ' || "table" || ' refer to missing ' || parent
FROM pragma_foreign_key_check
"""


@dataclass(frozen=True)
class Verification:
    inspections: int
    heads: dict[Path, str | None]
    """The head of each folder's chain of hashes; None for a format that has no chain."""
    problems: Iterator[str]
    """Reads the rows and files as it goes."""


@contextmanager
def verifying(
    data_dir: Path, *, last: int | None = None, archived: bool = False, heads: Sequence[str] = ()
) -> Iterator[Verification]:
    """Checks each database, and the files of all its inspections or only the `last` few.

    `heads` are from earlier verifications. If a sound chain still passes through one, nothing
    stored before it has changed.
    """
    checks: list[tuple[Records, list[int]]] = []
    found: dict[Path, str | None] = {}
    lost = list(heads)

    def problems() -> Iterator[str]:
        for records, ids in checks:
            yield from database_problems(records)
            yield from setup_problems(records)
            for id_ in ids:
                yield from inspection_problems(records, id_, archived=archived)
        for head in lost:
            yield f"The chain lacks the head {head}: it was cut off or rewritten since"

    with ExitStack() as stack:
        for folder in with_batch_folder(data_dir):
            records = stack.enter_context(Records.open(folder))
            checks.append((records, finished_ids(records)[::-1][:last]))
            found[folder] = None
            if records.database.format_on_disk >= FIRST_CHAINED_FORMAT:
                with records.database.reading() as sql:
                    found[folder] = chain.head(sql).hex()
                    lost = [h for h in lost if not chain.passes_through(sql, bytes.fromhex(h))]
        yield Verification(sum(len(ids) for _, ids in checks), found, problems())


def with_batch_folder(data_dir: Path) -> list[Path]:
    """The data folder, and those for batches inside it that hold records."""
    return [data_dir, *filter(has_database, (data_dir / name for name in BATCH_FOLDERS))]


def database_problems(records: Records) -> Iterator[str]:
    """Of its structure, then of each row against the chain."""
    for check in (_structure_problems, chain.all_alterations):
        found: list[str] = []
        try:
            with records.database.reading() as sql:
                found.extend(check(sql))
        except StorageError as error:
            found.append(f"The database is damaged: {error.problem}")
        yield from found


def _structure_problems(sql: sqlite3.Connection) -> Iterator[str]:
    for check in ("PRAGMA integrity_check", _ORPHANS):
        lines = [line for (line,) in sql.execute(check) if line != "ok"]
        yield from (f"The database is damaged: {line}" for line in lines)


def setup_problems(records: Records) -> Iterator[str]:
    """Of the recipes, calibrations and bundles that any record refers to."""
    bundles = {}
    for id_ in records.database.column(_SETUPS_IN_USE):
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
    (last,) = records.database.column("SELECT coalesce(max(id), 0) FROM inspections")
    unfinished = set(records.unfinished())
    return [id_ for id_ in range(1, last + 1) if id_ not in unfinished]


def inspection_problems(records: Records, id_: int, *, archived: bool = False) -> list[str]:
    """Checks its rows, pictures, labels and frames; with `archived`, frames in the archive too."""
    try:
        record = records.get(id_)
        if record is None:
            return [f"Inspection {id_} is missing from the database"]
        problems = [*_picture_problems(records, record), *label_problems(records, record)]
        if not record.frames_removed_at or (archived and record.archived_to):
            lost = list(frame_problems(records, record))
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
        for files in records.picture_files(record).values()
        for file in files
        for problem in _file_problems(file.path, file.sha256)
    ]


def label_problems(records: Records, record: Record) -> list[str]:
    """Names each face whose files cannot be read, or differ from those in the chain."""
    with records.database.reading() as sql:
        faces = labelled_faces(sql, record.id, record.path)
    return [problem for face in faces if (problem := _label_problem(records, record, face))]


def _label_problem(records: Records, record: Record, face: str) -> str | None:
    try:
        # Not in the middle of a save, when the files are ahead of the database.
        with records.database.reading() as sql, lock.turn(records.data_dir, writing=False):
            as_saved = are_as_saved(sql, record.id, record.path, face)
            read_labels(record.path, face)
    except StorageError as error:
        return error.problem
    path = record.path / LABELS / f"{face}.json"
    return None if as_saved else f"The labels in {path} are not those that were last saved"


def frame_problems(records: Records, record: Record) -> Iterator[str]:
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
