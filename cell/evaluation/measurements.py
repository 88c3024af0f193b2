"""What limits need of a view beyond its images, kept beside a stored sample: depth and coverage."""

import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from cell.seeing.exposure import Relief
from cell.seeing.views import SeenView
from models.data.images import DataError
from models.sample import View

_FILE = "measurements-1.npz"


def write_measurements(folder: Path, views: Sequence[SeenView]) -> None:
    arrays: dict[str, Any] = {}
    for number, seen in enumerate(views):
        arrays[f"usable{number}"] = seen.usable
        if seen.blur_px is not None:
            arrays[f"blur_px{number}"] = seen.blur_px
        if seen.relief is not None:
            arrays[f"curvature_per_mm{number}"] = seen.relief.curvature_per_mm
            arrays[f"trusted{number}"] = seen.relief.trusted
    np.savez_compressed(folder / _FILE, **arrays)


def has_measurements(folder: Path) -> bool:
    return (folder / _FILE).is_file()


def seen_views(folder: Path, views: Sequence[View]) -> list[SeenView]:
    """Without measurements every valid pixel counts as usable, and no depth is known."""
    if not has_measurements(folder):
        return [SeenView(view, view.valid, None, None) for view in views]
    try:
        with (folder / _FILE).open("rb") as file:
            arrays = dict(np.load(file, allow_pickle=False))
        return [_seen(view, arrays, number) for number, view in enumerate(views)]
    except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile) as error:
        raise DataError(f"{folder / _FILE}: damaged: {error}") from error


def _seen(view: View, arrays: dict[str, Any], number: int) -> SeenView:
    usable, blur_px, relief = arrays[f"usable{number}"], arrays.get(f"blur_px{number}"), None
    if usable.shape != view.valid.shape:
        raise ValueError("it belongs to another sample")
    if f"trusted{number}" in arrays:
        relief = Relief(arrays[f"curvature_per_mm{number}"], arrays[f"trusted{number}"])
    return SeenView(view, usable, relief, None if blur_px is None else float(blur_px))
