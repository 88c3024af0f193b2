"""The SQLite file: opening it, its format, and transactions."""

import os
import sqlite3
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta, timezone
from pathlib import Path

from cell.records.errors import RESTORE, StorageError, storage_errors

FILE_NAME = "records.sqlite3"
MIGRATIONS = sorted((Path(__file__).parent / "migrations").glob("*.sql"))
LAST_ID = 2**63 - 1
_APPLICATION_ID = int.from_bytes(b"CELL")
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


class Database:
    """One connection, which any thread may use in turn."""

    def __init__(self, data_dir: Path, *, writable: bool, owner: bool = False) -> None:
        """Only the owner, who holds the folder's lock, creates or upgrades the database."""
        self._path = data_dir / FILE_NAME
        write_mode = "mode=rwc" if owner else "mode=rw"
        self._turn = threading.RLock()
        with storage_errors(f"open {self._path}"):
            self._connection = sqlite3.connect(
                f"{self._path.as_uri()}?{write_mode if writable else self._read_mode()}",
                uri=True,
                isolation_level=None,
                check_same_thread=False,
            )
            self._connection.row_factory = sqlite3.Row
            try:
                self._prepare(writable, owner)
                self._opened = self._path.stat()
            except BaseException:
                self._connection.close()
                raise

    def close(self) -> None:
        with self._turn:
            self._connection.close()

    def interrupt(self) -> None:
        """Ends the query that another thread is running, if any, with a StorageError."""
        self._connection.interrupt()

    @contextmanager
    def reading(self) -> Iterator[sqlite3.Connection]:
        with self._turn, storage_errors(f"read {self._path}"):
            yield self._connection

    @contextmanager
    def transaction(self, action: str) -> Iterator[sqlite3.Connection]:
        """Everything in the block is on the disk when it ends, or nothing is."""
        with self._turn, storage_errors(f"{action} in {self._path.parent}"):
            # SQLite would go on committing to a file that has lost its name.
            if not (self._path.exists() and os.path.samestat(self._path.stat(), self._opened)):
                problem = f"{self._path} was removed or replaced while it was open"
                raise StorageError(problem, f"Stop the daemon. {RESTORE}")
            self._connection.execute("BEGIN IMMEDIATE")
            try:
                yield self._connection
                self._connection.commit()
            except BaseException:
                self._connection.rollback()
                raise

    def _read_mode(self) -> str:
        # Reading in WAL mode creates side files. Without any, the main file is complete, and
        # can be read even on a read-only disk.
        if os.access(self._path.parent, os.W_OK) or Path(f"{self._path}-wal").exists():
            return "mode=ro"
        return "immutable=1"

    def _prepare(self, writable: bool, owner: bool) -> None:
        version = self._checked_version()
        if version < len(MIGRATIONS) and not owner:
            raise StorageError(
                f"{self._path} has format {version}, older than {len(MIGRATIONS)}",
                "Start the cell on this folder once, which upgrades it",
            )
        if not writable:
            return
        self._connection.executescript(
            "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA foreign_keys = ON"
        )
        for number, migration in enumerate(MIGRATIONS[version:], version + 1):
            self._connection.executescript(
                f"BEGIN IMMEDIATE; {migration.read_text(encoding='utf-8')};"
                f"PRAGMA application_id = {_APPLICATION_ID}; PRAGMA user_version = {number}; COMMIT"
            )

    def _checked_version(self) -> int:
        application, version, tables = self._connection.execute(
            "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_schema) "
            "FROM pragma_application_id, pragma_user_version"
        ).fetchone()
        if tables and application != _APPLICATION_ID:
            raise StorageError(f"{self._path} is not a cell's database", RESTORE)
        if version > len(MIGRATIONS):
            raise StorageError(
                f"{self._path} has format {version}, and this program knows formats up to "
                f"{len(MIGRATIONS)}",
                "Use the newer version of inspection-cell that wrote it",
            )
        return int(version)


def has_database(data_dir: Path) -> bool:
    """An empty file does not count: SQLite would take it for a new database."""
    path = data_dir / FILE_NAME
    return path.is_file() and path.stat().st_size > 0


def to_microseconds(moment: datetime) -> int:
    return (moment - _EPOCH) // timedelta(microseconds=1)


def from_microseconds(microseconds: int, utc_offset_s: int = 0) -> datetime:
    zone = timezone(timedelta(seconds=utc_offset_s))
    return (_EPOCH + timedelta(microseconds=microseconds)).astimezone(zone)


def span_in_microseconds(since: datetime | None, until: datetime | None) -> dict[str, object]:
    """The query parameters `since` and `until`. An end that is not given is open."""
    return {
        "since": to_microseconds(since) if since else -LAST_ID,
        "until": to_microseconds(until) if until else LAST_ID,
    }


def storable(text: str) -> str:
    """Python keeps undecodable bytes in names as lone surrogates, which SQLite refuses."""
    return text.encode(errors="backslashreplace").decode()
