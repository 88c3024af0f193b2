"""File writes that survive a power cut: a file's bytes and its name are synced separately."""

import hashlib
import os
import shutil
from collections.abc import Callable, Collection
from contextlib import suppress
from pathlib import Path


def write(path: Path, content: bytes) -> str:
    """Returns the SHA-256. The caller syncs the folder, once for all its files."""
    with path.open("wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())
    return sha256(content)


def replace(path: Path, content: bytes, *, keep_owner: bool = False) -> None:
    """Whole or not at all.

    `keep_owner` keeps the file's owner, mode and any link to it, for a daemon of another user.
    """
    path = path.resolve() if keep_owner else path
    partial = path.with_name(f"{path.name}.partial")
    write(partial, content)
    if keep_owner:
        with suppress(FileNotFoundError, PermissionError):
            shutil.copymode(path, partial)
            os.chown(partial, path.stat().st_uid, path.stat().st_gid)
    partial.replace(path)
    sync(path.parent)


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


def copy_tree(
    source: Path,
    target: Path,
    *,
    skip: Collection[str] = (),
    is_final: Callable[[Path], bool] = lambda _: False,
) -> int:
    """Copies the files that `target` lacks or has another version of, and counts them.

    `skip` names entries of `source` itself. A final file's copy is never replaced. What vanishes
    from `source` meanwhile is left out.
    """
    try:
        entries = [entry for entry in source.iterdir() if entry.name not in skip]
    except FileNotFoundError:
        return 0
    make_folder(target)
    copied = 0
    for entry in entries:
        copy = target / entry.name
        if entry.is_dir():
            copied += copy_tree(entry, copy, is_final=is_final)
        elif entry.is_file() and not (is_final(entry) and copy.exists()):
            copied += _update(entry, copy)
    if copied:
        sync(target)
    return copied


def _update(file: Path, copy: Path) -> bool:
    partial = copy.with_name(f"{copy.name}.partial")
    try:
        if copy.exists() and _version(copy) == _version(file):
            return False
        original = file.stat()
        shutil.copyfile(file, partial)
    except FileNotFoundError:
        if file.exists():
            raise
        return False
    # Some disks keep no modes or times. The time is from before the copy, so a change shows.
    with suppress(OSError):
        os.utime(partial, ns=(original.st_atime_ns, original.st_mtime_ns))
        partial.chmod(original.st_mode)
    sync(partial)
    partial.replace(copy)
    return True


def _version(file: Path) -> tuple[int, int]:
    status = file.stat()
    return status.st_size, status.st_mtime_ns


def sha256(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
