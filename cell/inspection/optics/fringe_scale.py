"""Whether the LCD stands where it was calibrated, which every measured height depends on.

An LCD that is farther off makes the fringes finer, and so does a crowned face. But a face has
the same slope in every view that shows it, whereas the LCD's error follows the camera.
"""

import math
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from cell.geometry.transforms import from_rotvec
from cell.inspection.capture import CannotInspect
from cell.inspection.exposure import Reflection
from cell.inspection.grid import FaceGrid
from cell.inspection.phase import TURN, wrap
from cell.inspection.pixels import Floats, Mask, Matrix, project, quantile
from cell.inspection.view_geometry import ViewGeometry

MAX_SCALE_ERROR = 0.025
"""Of the fringes' period. Heights are then off by about 6%."""
_CELL_PX = 8
_POINTS = 900
_MIN_POINTS_IN_VIEW = 6
# How far each unknown is expected to be from zero: the LCD's shift and turn, the face's tilt and
# curvature, and the slope that a view's own pose error adds.
_EXPECTED_LCD = (50, 50, 50, 0.1, 0.1, 0.1)
_EXPECTED_TILT, _EXPECTED_CURVATURE_PER_MM = 0.1, (1.5e-4, 1e-3)
_EXPECTED_BOW_MM = 0.5
"""Within those bounds. The same bow curves a small face more."""
_EXPECTED_VIEW_SLOPE = 2e-3
# Errors are smooth, so that all the points count as only a few independent ones.
_BETWEEN_VIEWS = (1e-3, 30)
_FROM_FORM = (3e-3, 6)
"""A slope's scatter, and that number of points."""
_MAX_UNEXPLAINED_SLOPE = 5e-3


@dataclass(frozen=True)
class _Slopes:
    """One view's, at the points of the face that it shows."""

    points: NDArray[np.intp]
    measured: Matrix
    per_lcd_motion: Matrix
    """Points × 2 × 6: the false slope from each shift of the LCD in mm, and each turn."""
    scale_per_lcd_motion: Matrix
    """2 × 2 × 6 for each half of the view: the relative change of the fringes' gradients."""


class FringeScale:
    def __init__(self, grid: FaceGrid) -> None:
        self._face = grid.face.name
        step = max(round(math.sqrt(grid.inspected.sum() / _POINTS)), 1)
        pixels = np.argwhere(grid.inspected[step // 2 :: step, step // 2 :: step])[:, ::-1]
        self._points_mm = project(grid.face_from_grid, np.array(pixels * step + step // 2, float))
        height_mm, width_mm = np.multiply(grid.shape, grid.mm_per_px)
        per_mm = 8 * _EXPECTED_BOW_MM / np.array([width_mm**2, width_mm * height_mm, height_mm**2])
        self._expected_form = [*[_EXPECTED_TILT] * 2, *per_mm.clip(*_EXPECTED_CURVATURE_PER_MM)]
        self._views: list[_Slopes] = []
        self._first_rad: Matrix | None = None

    def add(self, reflection: Reflection, trusted: Mask) -> None:
        geometry, shape = reflection.crop.geometry, np.array(trusted.shape[::-1])
        size = np.maximum(shape // _CELL_PX, 1)
        cells = ((np.stack(np.meshgrid(*map(np.arange, size)), -1) + 0.5) * shape / size) - 0.5
        x, y = np.rint(cells).astype(int).transpose(2, 0, 1)
        sound = trusted[y, x]
        pixels = project(geometry.view_from_face, self._points_mm)
        at = np.floor((pixels + 0.5) * size / shape).astype(int)
        inside = np.flatnonzero(((at >= 0) & (at < size)).all(axis=1))
        points = inside[sound[at[inside, 1], at[inside, 0]]]
        if len(points) < _MIN_POINTS_IN_VIEW:
            return
        column, row = at[points].T
        screen = np.stack([fraction[y, x] for fraction in reflection.screen], axis=-1)
        unwrapped = [_unwrapped(each[y, x], sound, screen) for each in reflection.departure_rad]
        middle_rad = np.array([middle for _, middle in unwrapped])
        # Whole turns are unknown, but the same in every view.
        self._first_rad = middle_rad if self._first_rad is None else self._first_rad
        middle_rad = self._first_rad + wrap(middle_rad - self._first_rad)
        phase_rad = np.stack([about[row, column] for about, _ in unwrapped], axis=-1) + middle_rad
        pixels = cells[row, column]
        slope_per_screen = geometry.slope_per_screen(pixels)
        shifts = _shifts_per_lcd_motion(geometry, pixels)
        shift = phase_rad / (TURN * np.array(reflection.periods))
        self._views.append(
            _Slopes(
                points,
                (slope_per_screen @ shift[..., None])[..., 0],
                slope_per_screen @ shifts,
                _scale_per_lcd_motion(geometry, screen[row, column], shifts),
            )
        )

    def false_curvature_per_mm(self) -> Matrix:
        """The ∂xx, ∂xy and ∂yy that the LCD's error adds. Refuses an error that spoils heights."""
        if not self._views:
            return np.zeros(3)
        motion, unexplained = self._fit()
        if unexplained > _MAX_UNEXPLAINED_SLOPE:
            return np.zeros(3)  # The face is too far out of shape, which the gauge will say.
        scales = np.stack([view.scale_per_lcd_motion @ motion for view in self._views])
        error = float(np.median(np.abs(scales).max(axis=(1, 2, 3))))
        if error > MAX_SCALE_ERROR:
            raise lcd_moved(
                f"The fringes on face {self._face} are {error:.0%} off their calibrated scale:"
                f" the LCD {_described(motion)}",
            )
        gradients = [
            _gradient(self._points_mm[view.points], view.per_lcd_motion @ motion)
            for view in self._views
        ]
        (xx, xy), (yx, yy) = np.mean(gradients, axis=0)
        return np.array([xx, (xy + yx) / 2, yy])

    def _fit(self) -> tuple[Matrix, float]:
        """The LCD's motion, and the slope by which views still differ."""
        points = np.concatenate([view.points for view in self._views])
        terms = np.concatenate([self._terms(number) for number in range(len(self._views))])
        views = np.bincount(points)[points]
        means = np.zeros((len(self._points_mm), *terms.shape[1:]))
        np.add.at(means, points, terms / views[:, None, None])
        between, whole = (
            rows.reshape(-1, terms.shape[-1])
            for rows in ((terms - means[points])[views > 1], means[np.unique(points)])
        )
        expected = [
            *_EXPECTED_LCD,
            *self._expected_form,
            *[_EXPECTED_VIEW_SLOPE] * 2 * len(self._views),
        ]
        unknowns = np.zeros(len(expected))
        for _ in range(4):
            normal = np.diag(np.array([*expected, np.inf]) ** -2.0)
            for rows, (scatter, count) in ((between, _BETWEEN_VIEWS), (whole, _FROM_FORM)):
                misfit = np.abs(rows[:, -1] - rows[:, :-1] @ unknowns)
                usual = max(2 * quantile(misfit, 0.5), scatter)
                weights = count / max(len(rows), count) / (usual**2 + misfit**2)
                normal += rows.T * weights @ rows
            unknowns = np.linalg.solve(normal[:-1, :-1], normal[:-1, -1])
        return unknowns[:6], quantile(np.abs(between[:, -1] - between[:, :-1] @ unknowns), 0.5)

    def _terms(self, number: int) -> Matrix:
        """Points × 2 × (each unknown's share in the slope, then the measured slope)."""
        view = self._views[number]
        x, y = (self._points_mm[view.points] - self._points_mm.mean(axis=0)).T
        one, zero = np.ones_like(x), np.zeros_like(x)
        form = np.array([[one, zero, x, y, zero], [zero, one, zero, x, y]]).transpose(2, 0, 1)
        own = np.zeros((len(x), 2, 2 * len(self._views)))
        own[..., 2 * number : 2 * number + 2] = np.eye(2)
        return np.concatenate([view.per_lcd_motion, form, own, view.measured[..., None]], axis=-1)


def lcd_moved(observed: str) -> CannotInspect:
    remedy = "Check the LCD's mount and that its picture fills it, then calibrate it again"
    return CannotInspect("lcd_moved", observed, remedy)


def _described(motion: Matrix) -> str:
    away_mm, turn_deg = motion[2], math.degrees(np.linalg.norm(motion[3:]))
    moved = f"stands {abs(away_mm):.0f} mm {'farther off' if away_mm > 0 else 'closer'}"
    return moved if abs(away_mm) > 2 * turn_deg else f"has turned by {turn_deg:.0f}°"


def _unwrapped(phase_rad: Floats, sound: Mask, screen: Floats) -> tuple[Matrix, float]:
    """The phase less its value at the LCD's middle, and that value."""
    per_row, per_column = (
        quantile(wrap(np.diff(phase_rad, axis=axis))[np.delete(sound, 0, axis)], 0.5)
        for axis in (0, 1)
    )
    rows, columns = np.indices(phase_rad.shape)
    ramp = per_row * rows + per_column * columns
    ramp += np.angle(np.exp(1j * (phase_rad - ramp))[sound].sum())
    terms = np.column_stack([np.ones(sound.sum()), screen[sound] - 0.5])
    middle_rad = float(np.linalg.lstsq(terms, ramp[sound])[0][0])
    return ramp + wrap(phase_rad - ramp) - middle_rad, middle_rad


def _size_mm(geometry: ViewGeometry) -> Matrix:
    assert geometry.screen_from_face is not None
    return np.asarray(1 / np.linalg.norm(geometry.screen_from_face[:3, :3], axis=1))


def _shifts_per_lcd_motion(geometry: ViewGeometry, pixels: Matrix) -> Matrix:
    """Points × 2 × 6, in fractions of its picture. It turns about its middle."""
    assert geometry.screen_from_face is not None
    size_mm, flat, small = _size_mm(geometry), geometry.mirrored(pixels), 1e-3
    mm_from_screen = np.diag([*size_mm, 1])
    mm_from_screen[:2, 3] = -size_mm[:2] / 2
    shifts = []
    for step in small * np.eye(6):
        motion = from_rotvec(-step[3:], -step[:3])
        moved = np.linalg.inv(mm_from_screen) @ motion @ mm_from_screen @ geometry.screen_from_face
        shifts.append((replace(geometry, screen_from_face=moved).mirrored(pixels) - flat) / small)
    return np.stack(shifts, axis=-1)


def _scale_per_lcd_motion(geometry: ViewGeometry, screen: Matrix, shifts: Matrix) -> Matrix:
    size_mm = _size_mm(geometry)[:2]
    places_mm, shifts_mm = screen * size_mm, shifts * size_mm[:, None]
    sides = places_mm > np.median(places_mm, axis=0)
    halves = [half for side in sides.T for half in (side, ~side)]
    gradients = [_gradient(places_mm[half], shifts_mm[half].reshape(-1, 12)) for half in halves]
    return np.stack(gradients).reshape(4, 2, 2, 6)


def _gradient(places: Matrix, values: Matrix) -> Matrix:
    """Of each column of values, along the places' x and then their y."""
    centred = places - places.sum(axis=0) / max(len(places), 1)
    return np.asarray(np.linalg.lstsq(centred, values, rcond=0.05)[0], np.float64)
