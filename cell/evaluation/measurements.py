"""What the gauge and coverage need of a view beyond its images, kept beside a stored sample."""

import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from cell.inspection.finish import FinishMap
from cell.inspection.relief import CurvatureMap
from cell.inspection.views import RegisteredView
from models.data.images import DataError
from models.sample import View

_FILE = "measurements-1.npz"


def write_measurements(folder: Path, views: Sequence[RegisteredView]) -> None:
    arrays: dict[str, Any] = {}
    for number, view in enumerate(views):
        arrays[f"usable{number}"] = view.usable
        if view.blur_px is not None:
            arrays[f"blur_px{number}"] = view.blur_px
        if view.relief is not None:
            arrays[f"curvature_per_mm{number}"] = view.relief.curvature_per_mm
            arrays[f"trusted{number}"] = view.relief.trusted
            if view.relief.hessian_per_mm is not None:
                arrays[f"hessian_per_mm{number}"] = view.relief.hessian_per_mm
        if view.finish is not None:
            arrays[f"gloss_lost{number}"] = view.finish.gloss_lost
            arrays[f"colour_change{number}"] = view.finish.colour_change
    np.savez_compressed(folder / _FILE, **arrays)


def has_measurements(folder: Path) -> bool:
    return (folder / _FILE).is_file()


def read_measurements(folder: Path, views: Sequence[View]) -> list[RegisteredView]:
    """Without measurements every valid pixel counts as usable, and no depth is known."""
    if not has_measurements(folder):
        return [RegisteredView(view, view.valid, None, None) for view in views]
    try:
        with (folder / _FILE).open("rb") as file:
            arrays = dict(np.load(file, allow_pickle=False))
        return [_registered(view, arrays, number) for number, view in enumerate(views)]
    except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile) as error:
        raise DataError(f"{folder / _FILE}: damaged: {error}") from error


def _registered(view: View, arrays: dict[str, Any], number: int) -> RegisteredView:
    usable, blur_px = arrays[f"usable{number}"], arrays.get(f"blur_px{number}")
    relief = finish = None
    if usable.shape != view.valid.shape:
        raise ValueError("it belongs to another sample")
    if f"trusted{number}" in arrays:
        # Samples from the first release have zero, not NaN, where a view shows nothing.
        curvature = np.where(view.valid, arrays[f"curvature_per_mm{number}"], np.nan)
        hessian = arrays.get(f"hessian_per_mm{number}")
        relief = CurvatureMap(curvature, arrays[f"trusted{number}"], hessian)
    if f"gloss_lost{number}" in arrays:
        finish = FinishMap(arrays[f"gloss_lost{number}"], arrays[f"colour_change{number}"])
    return RegisteredView(
        view, usable, relief, None if blur_px is None else float(blur_px), finish=finish
    )
