"""A bundle's reference: named arrays that say what good parts look like. The cell reads them."""

import hashlib
import io
import shutil
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from models.runtime.bundle import REFERENCE, Bundle, BundleError, replacing, write_manifest


def read_reference(bundle: Bundle) -> Mapping[str, NDArray[Any]] | None:
    """Held compressed; each look-up unpacks one array afresh. None if the bundle has none."""
    if REFERENCE not in bundle.manifest.files:
        return None
    path = bundle.folder / REFERENCE
    try:
        packed = path.read_bytes()
    except OSError as error:
        raise BundleError(f"Cannot read {path}: {error.strerror}") from error
    if hashlib.sha256(packed).hexdigest() != bundle.manifest.files[REFERENCE]:
        raise BundleError(f"{path} has changed since it was learned. Copy the bundle again.")
    arrays: Mapping[str, NDArray[Any]] = np.load(io.BytesIO(packed), allow_pickle=False)
    return arrays


def write_with_reference(
    bundle: Bundle,
    arrays: Mapping[str, NDArray[Any]],
    out: Path,
    parts: Iterable[str] = (),
    simulated: bool = False,
) -> Bundle:
    """A copy of the bundle with this reference in place of any other. `out` may be its own folder.

    `parts` are the IDs of those that it was learned from, and `simulated` says whether they were.
    """
    kept = {name: sha256 for name, sha256 in bundle.manifest.files.items() if name != REFERENCE}
    changes: dict[str, object] = {"reference_parts": tuple(sorted(set(parts)))}
    if simulated and not bundle.manifest.simulated_only:
        changes |= {"simulated_only": True, "simulated_by_reference": True}
    with replacing(out) as staging:
        for name in kept:
            shutil.copyfile(bundle.folder / name, staging / name)
        np.savez_compressed(staging / REFERENCE, allow_pickle=False, **arrays)
        write_manifest(staging, bundle.manifest.model_copy(update=changes))
        if not kept.items() <= Bundle.open(staging, ()).manifest.files.items():
            raise BundleError(f"{bundle.folder} changed while it was being copied. Try again.")
    return Bundle.open(out, ())
