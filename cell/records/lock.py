"""One daemon per data folder, and one writer at a time. The kernel frees a dead holder's lock."""

import fcntl
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from cell.records.errors import CLOSE_WRITER, FolderInUseError, StorageError

FILE_NAME = "daemon.lock"
TURN_WAIT_S = 5.0
"""As long as SQLite waits for a lock of its own."""
_TURN_POLL_S = 0.002


@contextmanager
def exclusive(data_dir: Path) -> Iterator[None]:
    with (data_dir / FILE_NAME).open("a+b", buffering=0) as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            file.seek(0)
            holder = file.read(16).decode(errors="replace") or "unknown"
            raise FolderInUseError(
                f"{data_dir} is in use by another daemon (process {holder})",
                "Stop that one, or give this one a data folder of its own",
            ) from None
        # The number only improves the message above; a full disk may refuse it.
        with suppress(OSError):
            file.truncate(0)
            file.write(str(os.getpid()).encode())
        yield


@contextmanager
def turn(data_dir: Path, *, writing: bool) -> Iterator[None]:
    """No other thread or process writes to this folder's database during the block.

    The lock is on the folder: closing any descriptor of the database would drop SQLite's locks.
    """
    descriptor = os.open(data_dir, os.O_RDONLY)
    try:
        deadline_s = time.monotonic() + TURN_WAIT_S
        while not _locks(descriptor, fcntl.LOCK_EX if writing else fcntl.LOCK_SH):
            if time.monotonic() > deadline_s:
                raise StorageError(f"The database in {data_dir} is locked", CLOSE_WRITER)
            time.sleep(_TURN_POLL_S)
        yield
    finally:
        # Closing is not enough while a forked child shares the descriptor.
        fcntl.flock(descriptor, fcntl.LOCK_UN)
        os.close(descriptor)


def _locks(descriptor: int, mode: int) -> bool:
    try:
        fcntl.flock(descriptor, mode | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
