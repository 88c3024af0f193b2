"""Views of a board, and reading them from a folder of photographs."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from cell.commissioning.calibration.boards import Corners, Finder
from cell.commissioning.calibration.errors import CalibrationError
from cell.commissioning.calibration.pictures import thumbnail
from cell.configuration.calibration import Mount
from cell.geometry.camera import Lens
from cell.inspection.pixels import Bytes, Matrix
from cell.reports.criteria import Progress
from models.data.images import MAX_MEGAPIXELS

MAX_PHOTOGRAPHS = 200


@dataclass(frozen=True)
class Sighting:
    name: str
    size_px: tuple[int, int]
    thumbnail: Bytes
    corners: Corners
    mount_from_carrier: Matrix = field(default_factory=lambda: np.eye(4))
    """From what carries the board or its table to what carries the camera: base or flange."""
    table_deg: float = 0

    def camera_from_board(self, lens: Lens) -> Matrix:
        return lens.camera_from_points(self.corners.points_mm, self.corners.pixels)


def sight(name: str, grey: Bytes, finder: Finder) -> Sighting | None:
    corners = finder.find(grey)
    if corners is None:
        return None
    return Sighting(name, (grey.shape[1], grey.shape[0]), thumbnail(grey), corners)


def mount_from_base(mount: Mount, base_from_flange: Matrix | None) -> Matrix:
    if mount == "base":
        return np.eye(4)
    assert base_from_flange is not None
    return np.linalg.inv(base_from_flange)


def sight_photographs(files: Sequence[Path], finder: Finder, progress: Progress) -> list[Sighting]:
    """Photographs that do not show the board are named and left out."""
    if len(files) > MAX_PHOTOGRAPHS:
        raise CalibrationError(f"{len(files)} photographs, but the limit is {MAX_PHOTOGRAPHS}")
    sightings: list[Sighting] = []
    for number, file in enumerate(files, 1):
        sighting = sight(file.name, _read_grey(file), finder)
        found = f"{len(sighting.corners.pixels)} corners" if sighting else "no board, left out"
        progress(f"{number}/{len(files)} {file.name}: {found}")
        if sighting is None:
            continue
        sightings.append(sighting)
        if sighting.size_px != sightings[0].size_px:
            sizes = [f"{s.name} is {s.size_px[0]}×{s.size_px[1]}" for s in (sightings[0], sighting)]
            raise CalibrationError(f"{' but '.join(sizes)}. Use one camera, at one size")
    if not sightings:
        raise CalibrationError(f"No photograph shows a {finder.description}. {finder.advice}")
    return sightings


def _read_grey(file: Path) -> Bytes:
    """As the sensor saw it: turning it by its orientation tag would move the principal point."""
    try:
        with Image.open(file) as image:
            if image.width * image.height > MAX_MEGAPIXELS * 1e6:
                raise ValueError(f"it has more than {MAX_MEGAPIXELS} megapixels")
            levels = np.asarray(image.convert("F"))
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise CalibrationError(f"{file}: not a usable image: {error}") from error
    return np.asarray(cv2.convertScaleAbs(levels, alpha=255 / max(levels.max(), 1e-6)), np.uint8)
