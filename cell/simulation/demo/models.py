"""The demo's bundle: our own heads and graphs, joined once to the ImageNet trunk."""

import fcntl
import hashlib
import os
from pathlib import Path

from drivers.process.child import ChildProcess
from models.runtime.bundle import FACE_GRAPH, HEAD_WEIGHTS, VIEW_GRAPH, Bundle, BundleError

HEADS = Path(__file__).with_name("weights")
GRAPHS = Path(__file__).with_name("graphs")
"""Without the trunk's weights. `make demo-models` writes both folders."""
_TIMEOUT_S = 1800
"""Long enough to download the trunk over a slow line."""


def cache_root() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "inspection-cell")


def cache_folder(heads: Path) -> Path:
    """Where the bundle made from these heads belongs."""
    made_of = hashlib.sha256(Bundle.open(heads, [HEAD_WEIGHTS]).sha256.encode())
    for name in (VIEW_GRAPH, FACE_GRAPH):
        made_of.update((GRAPHS / name).read_bytes())
    return cache_root() / f"demo-{made_of.hexdigest()[:16]}"


def is_bundle(folder: Path) -> bool:
    try:
        Bundle.open(folder)
    except BundleError:
        return False
    return True


async def assemble(heads: Path, folder: Path, trunk_weights: Path | None) -> None:
    """In a child process, so that the daemon holds neither the hub's client nor a runtime."""
    child = ChildProcess("model assembly", _assemble, heads, folder, trunk_weights)
    try:
        await child.start(_TIMEOUT_S)
    finally:
        await child.close()


def join_into(folder: Path, trunk_weights: Path | None, heads: Path = HEADS) -> Path:
    """In this process, which then holds the hub's client and a runtime."""
    from models.runtime.joining import join_bundle

    join_bundle(Bundle.open(heads, [HEAD_WEIGHTS]), GRAPHS, trunk_weights, folder)
    return folder


def _assemble(heads: Path, folder: Path, trunk_weights: Path | None) -> None:
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        # Another first start would replace the bundle while we read it. Held until this child ends.
        fcntl.flock(os.open(folder.parent, os.O_RDONLY), fcntl.LOCK_EX)
        if not is_bundle(folder):
            join_into(folder, trunk_weights, heads)
    except OSError as error:
        raise BundleError(
            f"Cannot write {folder}: {error.strerror}. Set XDG_CACHE_HOME to a writable folder"
        ) from None
