"""Backing up a data folder while the cell runs, restoring it, and migrating its format.

A backup is a data folder with a marker. Its database is replaced last, in one step, so a backup
that is cut short leaves the one before it whole.
"""

import json
import shutil
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from cell.records import chain, durable, lock
from cell.records.database import (
    FILE_NAME,
    FIRST_CHAINED_FORMAT,
    MIGRATIONS,
    has_database,
    to_microseconds,
)
from cell.records.errors import RESTORE, StorageError, storage_errors
from cell.records.label_history import put_back_labels
from cell.records.layout import BACKUP_MARKER, FRAMES, INSPECTIONS, JOBS, is_labelled
from cell.records.purpose import BATCH_FOLDERS
from cell.records.reader import Records
from cell.records.setups import BUNDLES
from cell.records.store import Store
from cell.records.verification import (
    database_problems,
    finished_ids,
    inspection_problems,
    setup_problems,
    with_batch_folder,
)

FORMAT_VERSION = 1
_RESTORE_MARKER = "restore.partial"
_SNAPSHOT = f"{FILE_NAME}.partial"
_NOT_COPIED = {
    INSPECTIONS,
    BUNDLES,
    *BATCH_FOLDERS,
    JOBS,
    BACKUP_MARKER,
    _RESTORE_MARKER,
    lock.FILE_NAME,
    "lost+found",
}
_FOLDERS = """
SELECT inspection_id, folder, removed_us IS NULL AS has_frames
FROM starts LEFT JOIN frame_removals USING (inspection_id)
"""
_LABELLED_FACES = (
    "SELECT DISTINCT inspection_id, folder, face FROM labels JOIN starts USING (inspection_id)"
)


@dataclass(frozen=True)
class CopyResult:
    inspections: int
    """How many the copy holds."""
    updated: int
    """Those whose files were copied and checked this time."""
    problems: list[str]
    """What is damaged or missing in the copy."""


def back_up(data_dir: Path, backup: Path, now: datetime, *, frames: bool = True) -> CopyResult:
    """Makes `backup`, or brings it up to date. Frames that retention removed leave it too.

    Without `frames`, it takes only those of parts that await review or are labelled.
    """
    with Records.open(data_dir) as source, storage_errors(f"back up {data_dir} to {backup}"):
        if source.database.format_on_disk < len(MIGRATIONS):
            # The copy would be of the new format, and of no use for going back.
            raise source.database.outdated("Back it up with the release that wrote it")
        _refuse_nesting(source.data_dir, backup)
        _claim(backup, BACKUP_MARKER, {"format_version": FORMAT_VERSION, "frames": frames})
        with lock.exclusive(backup), source.database.reading() as live:
            known_id = _last_backed_up(backup, live)
            with closing(_snapshot(live, backup)) as snapshot:
                for problem in chain.all_alterations(snapshot):
                    raise StorageError(f"{problem}, so {data_dir} was not backed up", RESTORE)
                if not frames:
                    _leave_out_frames(snapshot, source.data_dir, now)
                updated = _copy_files(snapshot, source.data_dir, backup, known_id)
                _adopt_removals(snapshot, live)
                _settle_labels(snapshot, live, backup)
            _put_in_place(backup)
            problems = []
            # After the main database, so that every run which it names is there.
            for name in BATCH_FOLDERS:
                if has_database(data_dir / name):
                    problems += back_up(data_dir / name, backup / name, now, frames=frames).problems
            with Records.open(backup) as copy:
                _drop_removed_frames(copy)
                return _check(copy, updated, problems)


def restore(backup: Path, data_dir: Path, clock: Callable[[], datetime]) -> CopyResult:
    """Into a new or empty folder. Repeating a restore that was cut short completes it."""
    with storage_errors(f"restore {backup} to {data_dir}"):
        if not ((backup / BACKUP_MARKER).is_file() and has_database(backup)):
            raise StorageError(
                f"{backup} is not a complete backup", "Name one that `cell backup` made"
            )
        if json.loads((backup / BACKUP_MARKER).read_bytes())["format_version"] > FORMAT_VERSION:
            remedy = "Use the newer version of inspection-cell that wrote it"
            raise StorageError(f"{backup} has a newer format", remedy)
        _refuse_nesting(backup, data_dir)
        _claim(data_dir, _RESTORE_MARKER, {"from": str(backup.resolve())})
        # Not through Records: the backup may be of an older format, which the store upgrades.
        uri = f"{(backup.resolve() / FILE_NAME).as_uri()}?immutable=1"
        with lock.exclusive(data_dir), closing(sqlite3.connect(uri, uri=True)) as saved:
            # With this folder and no database, a daemon refuses to start afresh here.
            durable.make_folder(data_dir / INSPECTIONS)
            with closing(_snapshot(saved, data_dir)) as snapshot:
                updated = _copy_files(snapshot, backup, data_dir, known_id=0)
                if _is_chained(snapshot):
                    _settle_labels(snapshot, snapshot, data_dir)
            problems = []
            for name in BATCH_FOLDERS:
                if has_database(backup / name) and not has_database(data_dir / name):
                    problems += restore(backup / name, data_dir / name, clock).problems
            # First, so that no repeated restore can ever replace a database that is in use.
            (data_dir / _RESTORE_MARKER).unlink()
            _put_in_place(data_dir)
    with Store(data_dir, clock) as store:
        store.audit("cell restore", "restored", backup=str(backup.resolve()))
        return _check(store.records, updated, [*problems, *database_problems(store.records)])


def migrate(data_dir: Path, clock: Callable[[], datetime]) -> Iterator[tuple[Path, int, int]]:
    """Upgrades each database in turn, and gives its folder and its format before and after."""
    latest = len(MIGRATIONS)
    for folder in with_batch_folder(data_dir):
        with Records.open(folder) as records:
            before = records.database.format_on_disk
        if before < latest:
            with Store(folder, clock) as store:
                store.audit("cell migrate", "migrated", **{"from": before, "to": latest})
        yield folder, before, latest


def _refuse_nesting(source: Path, target: Path) -> None:
    source, target = source.resolve(), target.resolve()
    if source.is_relative_to(target) or target.is_relative_to(source):
        raise StorageError(f"{target} and {source} overlap", "Choose a separate folder")


def _claim(folder: Path, marker: str, purpose: dict[str, object]) -> None:
    """A folder is written only if it is empty, or was claimed before for the same purpose."""
    content = json.dumps(purpose).encode()
    durable.make_folder(folder)
    if (folder / marker).exists():
        if (earlier := (folder / marker).read_bytes()) != content:
            problem = f"{folder} was begun as {earlier.decode()}, not {content.decode()}"
            raise StorageError(problem, "Repeat that command, or choose an empty folder")
    elif any(entry.name != "lost+found" for entry in folder.iterdir()):
        raise StorageError(f"{folder} is not empty", "Move it aside, or choose another folder")
    else:
        durable.write(folder / marker, content)
        durable.sync(folder)


def _last_backed_up(backup: Path, live: sqlite3.Connection) -> int:
    """Refuses a backup that knows anything which the data folder does not."""
    if not has_database(backup):
        return 0
    uri = f"{(backup.resolve() / FILE_NAME).as_uri()}?immutable=1"
    with closing(sqlite3.connect(uri, uri=True)) as saved:
        if not _continues(live, saved):
            problem = f"{backup} holds records that this data folder lacks"
            raise StorageError(problem, "Keep it, and back up to a new folder")
        return int(saved.execute("SELECT max(inspection_id) FROM outcomes").fetchone()[0] or 0)


def _continues(live: sqlite3.Connection, saved: sqlite3.Connection) -> bool:
    # The chain has no link for a part under way, and an older backup has no chain.
    for table in ("starts", "audit"):
        newest = f"SELECT rowid, * FROM {table} ORDER BY rowid DESC LIMIT 1"
        for rowid, *row in saved.execute(newest):
            same = live.execute(f"SELECT * FROM {table} WHERE rowid = ?", [rowid]).fetchone()
            if same is None or list(same)[: len(row)] != row:
                return False
    return not _is_chained(saved) or chain.passes_through(live, chain.head(saved))


def _is_chained(sql: sqlite3.Connection) -> bool:
    return bool(sql.execute("PRAGMA user_version").fetchone()[0] >= FIRST_CHAINED_FORMAT)


def _snapshot(source: sqlite3.Connection, folder: Path) -> sqlite3.Connection:
    """One moment's database. In WAL mode, taking it holds up no writer."""
    for leftover in folder.glob(f"{_SNAPSHOT}*"):
        leftover.unlink()
    snapshot = sqlite3.connect(folder / _SNAPSHOT)
    try:
        source.backup(snapshot)
        # One file, which a network share or a read-only disk can hold.
        snapshot.execute("PRAGMA journal_mode = DELETE")
        # Pages are copied blindly, and damaged ones must not replace a sound backup.
        if (finding := snapshot.execute("PRAGMA quick_check").fetchone()[0]) != "ok":
            raise sqlite3.DatabaseError(f"the database is damaged ({finding})")
    except BaseException:
        snapshot.close()
        raise
    return snapshot


def _leave_out_frames(snapshot: sqlite3.Connection, data_dir: Path, now: datetime) -> None:
    rows = snapshot.execute(
        "SELECT inspection_id, folder FROM kept_frames JOIN starts USING (inspection_id) "
        "WHERE inspection_id NOT IN (SELECT inspection_id FROM review_queue)"
    ).fetchall()
    with snapshot:
        snapshot.executemany(
            "INSERT OR IGNORE INTO frame_removals VALUES (?, ?, 'not backed up', NULL)",
            [(id_, to_microseconds(now)) for id_, path in rows if not is_labelled(data_dir / path)],
        )


def _copy_files(
    snapshot: sqlite3.Connection, source: Path, target: Path, known_id: int
) -> list[int]:
    """Returns the inspections that are new, or had a file copied."""
    for (sha256,) in snapshot.execute("SELECT DISTINCT bundle_sha256 FROM setups"):
        bundle = Path(BUNDLES, sha256)
        durable.copy_tree(source / bundle, target / bundle, is_final=lambda _: True)
    durable.copy_tree(
        source, target, skip=_NOT_COPIED | {p.name for p in source.glob(f"{FILE_NAME}*")}
    )
    updated = []
    for id_, folder, has_frames in snapshot.execute(_FOLDERS):
        # Frames and pictures never change, so one that has must not replace its sound copy.
        is_final = _is_evidence if id_ <= known_id else lambda _: False
        skip = set() if has_frames else {FRAMES}
        copied = durable.copy_tree(source / folder, target / folder, skip=skip, is_final=is_final)
        if copied or id_ > known_id:
            updated.append(id_)
    return updated


def _is_evidence(path: Path) -> bool:
    return path.parent.name == FRAMES or path.suffix == ".jpg"


def _adopt_removals(snapshot: sqlite3.Connection, live: sqlite3.Connection) -> None:
    """Retention went on while the files were copied."""
    with snapshot:
        for (id_,) in snapshot.execute("SELECT inspection_id FROM kept_frames").fetchall():
            snapshot.executemany(
                "INSERT OR IGNORE INTO frame_removals VALUES (?, ?, ?, ?)",
                live.execute("SELECT * FROM frame_removals WHERE inspection_id = ?", [id_]),
            )


def _settle_labels(snapshot: sqlite3.Connection, live: sqlite3.Connection, target: Path) -> None:
    """People went on labelling while the files were copied, and copying deletes nothing."""
    for id_, folder, face in live.execute(_LABELLED_FACES).fetchall():
        put_back_labels(snapshot, id_, target / folder, face)


def _put_in_place(folder: Path) -> None:
    durable.sync(folder / _SNAPSHOT)
    (folder / _SNAPSHOT).replace(folder / FILE_NAME)
    durable.sync(folder)


def _drop_removed_frames(copy: Records) -> None:
    with copy.database.reading() as sql:
        for _, folder, has_frames in sql.execute(_FOLDERS):
            frames = copy.data_dir / folder / FRAMES
            if not has_frames and frames.exists():
                shutil.rmtree(frames)


def _check(copy: Records, updated: list[int], found: list[str]) -> CopyResult:
    finished = finished_ids(copy)
    checked = sorted(set(finished).intersection(updated))
    problems = [*found, *setup_problems(copy)]
    for id_ in checked:
        problems += inspection_problems(copy, id_)
    return CopyResult(len(finished), len(checked), problems)
