"""File writes that survive a power cut: a file's bytes and its name are synced separately."""

import hashlib
import os
from pathlib import Path


def write(path: Path, content: bytes) -> str:
    """Returns the SHA-256. The caller syncs the folder, once for all its files."""
    with path.open("wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())
    return sha256(content)


def sync(path: Path) -> None:
    """A file's bytes, or a folder's names."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def make_folder(path: Path) -> None:
    if path.is_dir():
        return
    make_folder(path.parent)
    path.mkdir(exist_ok=True)
    sync(path.parent)


def sha256(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
