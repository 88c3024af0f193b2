"""One writer per data folder. The kernel frees the lock when its holder dies."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from cell.records.errors import StorageError

FILE_NAME = "daemon.lock"


@contextmanager
def exclusive(data_dir: Path) -> Iterator[None]:
    with (data_dir / FILE_NAME).open("a+b", buffering=0) as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            file.seek(0)
            holder = file.read(16).decode(errors="replace") or "unknown"
            raise StorageError(
                f"{data_dir} is in use by another daemon (process {holder})",
                "Stop that one, or give this one a data folder of its own",
            ) from None
        # The number only improves the message above; a full disk may refuse it.
        with suppress(OSError):
            file.truncate(0)
            file.write(str(os.getpid()).encode())
        yield
