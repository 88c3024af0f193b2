"""The SQLite file: opening it, its format, and transactions."""

import os
import sqlite3
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from datetime import UTC, datetime, timedelta, timezone
from functools import lru_cache
from pathlib import Path
from typing import Any

from cell.records import chain, lock
from cell.records.errors import RESTORE, StorageError, storage_errors
from cell.records.label_history import adopt_labels

FILE_NAME = "records.sqlite3"
MIGRATIONS = sorted((Path(__file__).parent / "migrations").glob("*.sql"))
LAST_ID = 2**63 - 1
FIRST_CHAINED_FORMAT = 5
_APPLICATION_ID = int.from_bytes(b"CELL")
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


class Database:
    """One connection, which any thread may use in turn.

    SQLite up to 3.51.2 can lose a commit that coincides with another connection's checkpoint
    (sqlite.org/wal.html#walresetbug). A checkpoint follows a commit, once SQLite has freed its
    write lock, so every write holds `lock.turn` until its commit has returned. The only other
    checkpoint is made by the last connection as it closes.
    """

    def __init__(self, data_dir: Path, *, writable: bool, owner: bool = False) -> None:
        """Only the owner, who holds the folder's lock, creates or upgrades the database.

        A reader of an older format gets an upgraded copy, and leaves the file as it is.
        """
        self._path = data_dir / FILE_NAME
        write_mode = "mode=rwc" if owner else "mode=rw"
        self._turn = threading.RLock()
        with storage_errors(f"open {self._path}"):
            self._connection = self._file = sqlite3.connect(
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
                self._file.close()
                raise

    def close(self) -> None:
        with self._turn:
            self._file.close()

    def outdated(self, remedy: str) -> StorageError:
        problem = f"{self._path} has format {self.format_on_disk}, older than {len(MIGRATIONS)}"
        return StorageError(problem, remedy)

    def interrupt(self) -> None:
        """Ends the query that another thread is running, if any, with a StorageError."""
        self._connection.interrupt()

    @contextmanager
    def reading(self) -> Iterator[sqlite3.Connection]:
        with self._turn, storage_errors(f"read {self._path}"):
            yield self._connection

    def column(self, query: str, values: Sequence[object] | Mapping[str, object] = ()) -> list[Any]:
        """The first value of each row."""
        with self.reading() as sql:
            return [row[0] for row in sql.execute(query, values)]

    @contextmanager
    def transaction(self, action: str) -> Iterator[sqlite3.Connection]:
        """Everything in the block is on the disk when it ends, or nothing is."""
        with self._turn, storage_errors(f"{action} in {self._path.parent}"):
            # SQLite would go on committing to a file that has lost its name.
            if not (self._path.exists() and os.path.samestat(self._path.stat(), self._opened)):
                problem = f"{self._path} was removed or replaced while it was open"
                raise StorageError(problem, f"Stop the daemon. {RESTORE}")
            with lock.turn(self._path.parent, writing=True):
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
        self.format_on_disk = self._checked_version()
        is_older = self.format_on_disk < len(MIGRATIONS)
        if is_older and writable and not owner:
            raise self.outdated(
                "Back it up with the release that wrote it, then run `cell migrate`"
            )
        if writable:
            with lock.turn(self._path.parent, writing=True):
                self._connection.executescript(
                    "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA foreign_keys = ON"
                )
                _upgrade(self._connection, self._path.parent)
            self.format_on_disk = len(MIGRATIONS)
        elif is_older:
            uri = f"{self._path.as_uri()}?{self._read_mode()}"
            self._connection = _upgraded_copy(uri, self._path.parent, self._path.stat().st_mtime_ns)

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


def _upgrade(connection: sqlite3.Connection, data_dir: Path) -> None:
    (version,) = connection.execute("PRAGMA user_version").fetchone()
    for number, migration in enumerate(MIGRATIONS[version:], version + 1):
        connection.executescript(
            f"BEGIN IMMEDIATE; {migration.read_text(encoding='utf-8')};"
            f"PRAGMA application_id = {_APPLICATION_ID}; PRAGMA user_version = {number}"
        )
        if number == FIRST_CHAINED_FORMAT:
            adopt_labels(connection, data_dir)
            chain.link_all(connection)
        connection.execute("COMMIT")


@lru_cache(maxsize=1)
def _upgraded_copy(uri: str, data_dir: Path, _modified_ns: int) -> sqlite3.Connection:
    """In a temporary file without a name. It is kept, as some commands open a folder many times."""
    copy = sqlite3.connect("", isolation_level=None, check_same_thread=False)
    with closing(sqlite3.connect(uri, uri=True)) as original:
        original.backup(copy)
    _upgrade(copy, data_dir)
    copy.execute("PRAGMA query_only = ON")
    copy.row_factory = sqlite3.Row
    return copy


def has_database(data_dir: Path) -> bool:
    """An empty file does not count: SQLite would take it for a new database."""
    path = data_dir / FILE_NAME
    return path.is_file() and path.stat().st_size > 0


def local_time() -> datetime:
    """Now, with the PC's UTC offset."""
    return datetime.now().astimezone()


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
