"""Where the LCD is, from fringes seen in a flat mirror that lies on the calibrated table."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy.optimize import least_squares

from cell.commissioning.calibration import fitting
from cell.commissioning.calibration.boards import Corners
from cell.commissioning.calibration.hand_eye import pose_figures
from cell.commissioning.calibration.pictures import error_tile
from cell.commissioning.calibration.sightings import mount_from_base
from cell.configuration.calibration import Calibration
from cell.configuration.lights import PhaseShiftLight
from cell.geometry.transforms import from_rotvec, separation, translation
from cell.inspection.phase import TURN, quadrature, unwrap, wrap
from cell.inspection.pixels import Floats, Mask, Matrix, dilate, lens_of, photosites
from cell.reports.criteria import Criterion, Report
from drivers.camera.interface import Frame

FRINGES = PhaseShiftLight(
    name="lcd", kind="phase_shift", periods_x=(0.9, 4, 16), periods_y=(0.9, 3, 9)
)
"""Under one period across the picture leaves no doubt about where a pixel looks."""
_GRID_PX = 12
_FEWEST_POINTS = 200
_LEAST_AMPLITUDE_LEVELS = 15
_MOST_PHASE_GAP_RAD = 1
_VIEW_DOUBT_MM = 0.2
_MIRROR_DOUBT = np.array([0.002, 0.002, 0.3])
"""How far the mirror is expected to lie from the stated plane: two tilts, and its height in mm."""
_REFLECTION = np.diag([1.0, 1, -1, 1])


@dataclass(frozen=True)
class Reflection:
    name: str
    corners: Corners
    """Pixels, and the places on the LCD that they see."""
    rays: Matrix
    base_from_camera: Matrix
    lcd_mount_from_base: Matrix


@dataclass(frozen=True)
class _Setup:
    mount_from_lcd: Matrix
    base_from_mirror: Matrix

    def errors(self, view: Reflection) -> Matrix:
        """Seen minus predicted, in millimetres on the LCD."""
        camera = self.behind_mirror(view)
        lcd_from_camera = np.linalg.inv(self.mount_from_lcd) @ camera
        start, headings = lcd_from_camera[:3, 3], view.rays @ lcd_from_camera[:3, :3].T
        landing_mm = start[:2] - headings[:, :2] * start[2] / headings[:, 2:]
        return np.asarray(view.corners.points_mm[:, :2] - landing_mm)

    def behind_mirror(self, view: Reflection) -> Matrix:
        """The camera's mirror image, in the frame that carries the LCD."""
        mirroring = self.base_from_mirror @ _REFLECTION @ np.linalg.inv(self.base_from_mirror)
        return np.asarray(view.lcd_mount_from_base @ mirroring @ view.base_from_camera)


def decode(
    name: str, frames: Mapping[str, Frame], base_from_flange: Matrix | None, cell: Calibration
) -> Reflection | None:
    """None if the frames show too little of the LCD."""
    assert cell.display is not None
    (x, usable_x), (y, usable_y) = _fractions(frames, "x"), _fractions(frames, "y")
    # The rims of the mirror and of the picture bend and dim the fringes.
    usable = ~dilate(~(usable_x & usable_y), 1)
    if usable.sum() < _FEWEST_POINTS:
        return None
    rows, columns = np.nonzero(usable)
    pixels = np.column_stack([columns, rows]).astype(float) * _GRID_PX
    on_lcd_mm = np.column_stack(
        [x[usable] * cell.display.width_mm, y[usable] * cell.display.height_mm, 0.0 * rows]
    )
    base_from_mount = np.linalg.inv(mount_from_base(cell.camera.mount, base_from_flange))
    return Reflection(
        name,
        Corners(on_lcd_mm, pixels),
        lens_of(cell.camera).rays(pixels),
        base_from_mount @ cell.camera.pose.matrix(),
        mount_from_base(cell.display.mount, base_from_flange),
    )


def solve_lcd_pose(
    views: Sequence[Reflection], cell: Calibration, height_mm: float, most_mm: float
) -> tuple[Matrix, Report]:
    assert cell.display is not None
    plane = cell.table.matrix() @ translation((0, 0, height_mm))
    # The camera sees the LCD's mirror image as it would see a board.
    corners = views[0].corners
    camera_from_image = lens_of(cell.camera).camera_from_points(corners.points_mm, corners.pixels)
    camera = _Setup(np.eye(4), plane).behind_mirror(views[0])
    first = _Setup(camera @ camera_from_image @ _REFLECTION, plane)
    setup = _fitted(first, views)
    errors = [setup.errors(view) for view in views]
    figures = pose_figures("", setup.mount_from_lcd) | {"rms_mm": fitting.rms(errors)}
    remedy = "Use a flat mirror, and check the LCD's mount, width_mm and height_mm in the file"
    criteria = [Criterion("Error on the LCD", figures["rms_mm"], " mm", remedy, most=most_mm)]
    if len(views) > 1:
        errors = fitting.held_out_errors(views, lambda some: _fitted(first, some), _Setup.errors)
        names = [view.name for view in views]
        criteria = fitting.held_out_criteria(names, errors, most_mm, " mm", remedy)
        figures["held_out_mm"] = fitting.rms(errors)
    off_mm, off_deg = separation(plane, setup.base_from_mirror)
    remedy = "Lay the mirror flat, and give the height of its reflecting layer as --height-mm"
    criteria += [
        Criterion("Mirror's distance from the stated height", off_mm, " mm", remedy, most=2),
        Criterion("Mirror's tilt", off_deg, "°", remedy, most=1),
    ]
    size_mm = np.array([cell.display.width_mm, cell.display.height_mm])
    tiles = [
        error_tile(
            f"{view.name} on the LCD: {fitting.rms([each]):.2f} mm, errors x20",
            view.corners.points_mm[::7, :2] / size_mm,
            20 * each[::7] / size_mm,
        )
        for view, each in zip(views, errors, strict=True)
    ]
    return setup.mount_from_lcd, Report(figures | {"views": len(views)}, criteria, tiles)


def _fitted(first: _Setup, views: Sequence[Reflection]) -> _Setup:
    """The mirror stays near its stated plane, unless the views can tell that it is elsewhere."""

    def after(step: Matrix) -> _Setup:
        mirror = from_rotvec(np.append(step[6:8], 0), np.append((0, 0), step[8]))
        lcd = from_rotvec(step[:3], step[3:6])
        return _Setup(first.mount_from_lcd @ lcd, first.base_from_mirror @ mirror)

    def residuals(step: Matrix) -> Matrix:
        setup = after(step)
        # A view's points share their errors, so each view counts once.
        seen = [setup.errors(v).ravel() / (_VIEW_DOUBT_MM * len(v.rays) ** 0.5) for v in views]
        return np.concatenate([*seen, step[6:] / _MIRROR_DOUBT])

    return after(least_squares(residuals, np.zeros(9), x_scale="jac", ftol=1e-6, max_nfev=40).x)


def _fractions(frames: Mapping[str, Frame], axis: Literal["x", "y"]) -> tuple[Floats, Mask]:
    """The share of the picture's width or height that a grid of pixels sees."""
    periods, phases = FRINGES.periods(axis), []
    usable: Mask = np.ones(1, bool)
    for level in range(len(periods)):
        shots = FRINGES.series(axis, level)
        steps = [photosites(frames[shot.name])[::_GRID_PX, ::_GRID_PX] for shot in shots]
        cosine, sine = quadrature(steps)
        phases.append(np.arctan2(sine, cosine))
        strong = np.hypot(cosine, sine) > _LEAST_AMPLITUDE_LEVELS
        usable = usable & strong & (np.max(steps, axis=0) < 255)
    middle_rad = np.float32(np.pi * periods[0])
    phases[0] = middle_rad + wrap(phases[0] - middle_rad)
    fractions = unwrap(phases, periods) / np.float32(TURN * periods[-1])
    for phase_rad, count in zip(phases, periods, strict=True):
        usable &= np.abs(wrap(phase_rad - TURN * count * fractions)) < _MOST_PHASE_GAP_RAD
    return fractions, usable & (np.abs(fractions - 0.5) < 0.47)
