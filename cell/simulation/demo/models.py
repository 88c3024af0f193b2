"""The demo's bundle: our own heads from the package, joined once to the ImageNet trunk."""

import fcntl
import os
from pathlib import Path

from drivers.process.child import ChildProcess
from models.runtime.bundle import HEAD_WEIGHTS, Bundle, BundleError

HEADS = Path(__file__).with_name("weights")
_TIMEOUT_S = 1800
"""Long enough to download the trunk over a slow line."""


def cache_root() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "inspection-cell")


def cache_folder(heads: Path) -> Path:
    """Where the bundle made from these heads belongs."""
    return cache_root() / f"demo-{Bundle.open(heads, [HEAD_WEIGHTS]).sha256[:16]}"


def is_bundle(folder: Path) -> bool:
    try:
        Bundle.open(folder)
    except BundleError:
        return False
    return True


async def assemble(heads: Path, folder: Path, trunk_weights: Path | None) -> None:
    """In a child process, so that the daemon never imports torch."""
    child = ChildProcess("model assembly", _assemble, heads, folder, trunk_weights)
    try:
        await child.start(_TIMEOUT_S)
    finally:
        await child.close()


def _assemble(heads: Path, folder: Path, trunk_weights: Path | None) -> None:
    from models.training.heads import assemble_bundle

    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        # Another first start would replace the bundle while we read it. Held until this child ends.
        fcntl.flock(os.open(folder.parent, os.O_RDONLY), fcntl.LOCK_EX)
        if not is_bundle(folder):
            assemble_bundle(heads, folder, trunk_weights)
    except OSError as error:
        raise BundleError(
            f"Cannot write {folder}: {error.strerror}. Set XDG_CACHE_HOME to a writable folder"
        ) from None
