"""The errors that storage raises, whatever failed underneath."""

import errno
import json
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager

FREE_SPACE = "Free some space on that disk"
RESTORE = "Keep a copy of the data folder as it is, then restore it from a backup"
CLOSE_WRITER = "Close the other program that is writing to the database"
CHECK_DISK = "Check the disk, and this user's permissions on the data folder"


class StorageError(Exception):
    """The data folder is full, damaged, in use or out of reach. What it held is untouched."""

    def __init__(self, problem: str, remedy: str) -> None:
        super().__init__(problem, remedy)
        self.problem = problem
        self.remedy = remedy

    def __str__(self) -> str:
        return f"{self.problem}. {self.remedy}"


class FolderInUseError(StorageError):
    """Another daemon holds the data folder."""


@contextmanager
def storage_errors(action: str) -> Iterator[None]:
    """Turns a failure of the disk or database into "Cannot <action>: <cause>. <remedy>"."""
    try:
        yield
    except OSError as error:
        remedy = FREE_SPACE if error.errno in {errno.ENOSPC, errno.EDQUOT} else CHECK_DISK
        raise StorageError(f"Cannot {action}: {error.strerror or error}", remedy) from error
    except (sqlite3.Error, json.JSONDecodeError, UnicodeDecodeError) as error:
        raise StorageError(f"Cannot {action}: {error}", _database_remedy(error)) from error


def _database_remedy(error: Exception) -> str:
    match getattr(error, "sqlite_errorcode", 0) & 0xFF:
        case sqlite3.SQLITE_FULL:
            return FREE_SPACE
        case sqlite3.SQLITE_BUSY | sqlite3.SQLITE_LOCKED:
            return CLOSE_WRITER
        case sqlite3.SQLITE_IOERR | sqlite3.SQLITE_CANTOPEN | sqlite3.SQLITE_READONLY:
            return CHECK_DISK
        case _:
            return RESTORE
