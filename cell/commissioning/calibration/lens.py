"""The camera's intrinsics, from views of a board."""

from collections.abc import Sequence

import cv2
import numpy as np

from cell.commissioning.calibration import fitting
from cell.commissioning.calibration.errors import CalibrationError, require
from cell.commissioning.calibration.sightings import Sighting
from cell.configuration.calibration import CameraCalibration
from cell.geometry.camera import Lens
from cell.geometry.transforms import transform_points
from cell.inspection.pixels import Matrix
from cell.reports.criteria import Criterion, Report

_NAMES = ("fx", "fy", "cx", "cy", "k1", "k2", "p1", "p2", "k3")
_TILT = "Tilt the board by 20° to 40°, towards each side in turn"


def with_lens(camera: CameraCalibration, lens: Lens) -> CameraCalibration:
    names = ("width_px", "height_px", "fx_px", "fy_px", "cx_px", "cy_px", "distortion")
    values = (*lens.size_px, *lens.values[:4].round(4), lens.values[4:].round(7).tolist())
    return CameraCalibration(**dict(camera) | dict(zip(names, values, strict=True)))


def lens_figures(lens: Lens) -> dict[str, float]:
    size = {"width_px": lens.size_px[0], "height_px": lens.size_px[1]}
    return dict(zip(_NAMES, lens.values.tolist(), strict=True)) | size


def require_size(lens: Lens, size_px: tuple[int, int]) -> None:
    if size_px != lens.size_px:
        sizes = ["×".join(map(str, size)) for size in (size_px, lens.size_px)]
        raise CalibrationError(
            f"The images are {sizes[0]}, but the lens was calibrated at {sizes[1]}."
            " Calibrate this camera's lens"
        )


def calibrate_lens(sightings: Sequence[Sighting], most_px: float) -> tuple[Lens, Report]:
    lens, criteria = first_lens(sightings)
    errors = fitting.held_out_errors(sightings, lambda some: _fit(some)[0], _errors)
    remedy = "Keep the board flat, still and in focus, and do not touch the lens between views"
    names = [sighting.name for sighting in sightings]
    criteria += fitting.held_out_criteria(names, errors, most_px, " px", remedy)
    figures = lens_figures(lens) | {
        "rms_px": fitting.rms([_errors(lens, sighting) for sighting in sightings]),
        "held_out_px": fitting.rms(errors),
        "views": len(sightings),
    }
    return lens, Report(figures, criteria, fitting.error_tiles(sightings, errors))


def first_lens(sightings: Sequence[Sighting]) -> tuple[Lens, list[Criterion]]:
    """Raises CalibrationError unless the views can pin a lens down."""
    width, height = sightings[0].size_px
    # Judged with a plausible lens, since one fitted to poor views can make them look varied.
    guess = Lens((width, height), np.array([width, width, width / 2, height / 2, *[0] * 5]))
    criteria = require(fitting.enough_poses([s.camera_from_board(guess) for s in sightings]))
    lens, focal_doubt = _fit(sightings)
    normals = np.array([s.camera_from_board(lens)[:3, 2] for s in sightings])
    tilt_deg = np.degrees(np.arccos(np.clip((normals @ normals.T).min(), -1, 1)))
    hull = cv2.convexHull(np.concatenate([s.corners.pixels for s in sightings]).astype(np.float32))
    covered = cv2.contourArea(hull) / (width * height)
    off_centre = np.abs(lens.values[2:4] / (width, height) - 0.5).max()
    return lens, criteria + require(
        Criterion("Range of tilts", tilt_deg, "°", _TILT, least=15),
        Criterion(
            "Share of the image covered",
            100 * covered,
            "%",
            "Come closer, and show the board near each corner of the image",
            least=30,
        ),
        Criterion("Uncertainty of the focal length", 100 * focal_doubt, "%", _TILT, most=1),
        Criterion("Principal point's offset", 100 * off_centre, "%", _TILT, most=25),
    )


def _fit(sightings: Sequence[Sighting]) -> tuple[Lens, float]:
    """With the focal length's relative standard error. k3 stays 0, as it only fits noise."""
    size_px = sightings[0].size_px
    try:
        _, matrix, distortion, _, _, doubts, _, _ = cv2.calibrateCameraExtended(
            [sighting.corners.points_mm.astype(np.float32) for sighting in sightings],
            [sighting.corners.pixels.astype(np.float32) for sighting in sightings],
            size_px,
            np.eye(3),
            np.zeros(5),
            flags=cv2.CALIB_FIX_K3,
        )
    except cv2.error:
        raise CalibrationError(f"No lens fits these views. {_TILT}") from None
    values = np.concatenate([matrix[[0, 1, 0, 1], [0, 1, 2, 2]], distortion.ravel()], dtype=float)
    if not (np.isfinite(values).all() and (values[:2] > 10).all()):
        raise CalibrationError(f"The answer is not a finite focal length. {_TILT}")
    return Lens(size_px, values), float(np.max(doubts.ravel()[:2] / values[:2]))


def _errors(lens: Lens, sighting: Sighting) -> Matrix:
    corners = sighting.corners
    seen_mm = transform_points(sighting.camera_from_board(lens), corners.points_mm)
    return corners.pixels - lens.project(seen_mm)
