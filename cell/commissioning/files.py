"""Replaces a file that the daemon reads."""

import os
import shutil
from contextlib import suppress
from pathlib import Path

from cell.records import durable


def replace_content(path: Path, content: bytes) -> None:
    """Whole or not at all. The daemon may run as another user, so the owner and the mode stay."""
    path = path.resolve()
    partial = path.with_name(f"{path.name}.partial")
    durable.write(partial, content)
    with suppress(FileNotFoundError, PermissionError):
        shutil.copymode(path, partial)
        os.chown(partial, path.stat().st_uid, path.stat().st_gid)
    partial.replace(path)
    durable.sync(path.parent)
