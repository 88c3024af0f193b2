"""Where a view is dimmer than its own smooth shading, laid out on the lens and on the LCD."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

import cv2
import numpy as np
from numpy.typing import NDArray

from cell.configuration.faces import Face
from cell.configuration.lights import PhaseShiftLight, StripeLight, WhiteLight
from cell.configuration.recipe import Recipe, RecipeSide
from cell.geometry.camera import Lens
from cell.inspection.capture import Capture
from cell.inspection.exposure import SATURATED_LEVEL, FaceRoi, Reflection
from cell.inspection.grid import FaceGrid
from cell.inspection.phase import TURN
from cell.inspection.pixels import (
    Floats,
    Mask,
    Matrix,
    Window,
    enlarging,
    local_mean,
    photosites,
    quantile,
    resample,
    resample_mask,
    shrink,
    shrink_mask,
    window_from_image,
)
from cell.inspection.view_geometry import ViewGeometry
from drivers.camera.interface import Frame

CELL_PX = 4
_COARSE_STEP = 4
_LCD_CELLS = (152, 264)
_LCD_BORDER = 4
"""In cells. The picture's own edge is out of focus, and known no better than the LCD's pose."""
_LCD_CELLS_FROM_SCREEN = np.array([[_LCD_CELLS[1], 0, -0.5], [0, _LCD_CELLS[0], -0.5], [0, 0, 1]])
_FLAT_DEPARTURE_RAD = 1.0
_MIN_CELLS = 200
_PLAIN_SHARES = (0.8, 1.3)
_FITTED_CELLS = 1500
_GRAIN_SMOOTHING_CELLS = 1.2


@dataclass(frozen=True)
class DimmingMap:
    """One view on the cells of the frame, or on those of the LCD. NaN is where it shows no face."""

    left: Floats
    """The share of the light that its shading would give; under fringes, of their amplitude."""
    mean_lost: Floats | None
    """Under fringes: how far their mean lies below its shading, in amplitudes."""
    face_from_cell: Matrix


@dataclass(frozen=True)
class ViewDimming:
    name: str
    face: str
    on_lens: DimmingMap
    on_lcd: DimmingMap | None
    amplitude: Floats
    """In grey levels, here and there in the frame. Under a plain light, the grey itself."""
    mean_over_amplitude: float
    pose: Matrix
    """Alike for views that get the same light from a good face."""
    plain_sheet: bool
    """Nothing of the part can cast a shadow, or throw the reflection off the LCD."""

    def plain(self, crop: FaceRoi) -> Mask:
        """The view's pixels that are about as bright as the rest of the face."""
        low, high = _PLAIN_SHARES
        odd = (self.on_lens.left < low) | (self.on_lens.left > high)
        cell_from_view = enlarging(1 / CELL_PX) @ np.linalg.inv(window_from_image(crop.window))
        return ~resample_mask(odd, cell_from_view, crop.on_face.shape)


def placement_dimming(
    frame: Frame, lens: Lens, geometry: ViewGeometry, grid: FaceGrid
) -> Floats | None:
    """By cell of the frame, as `DimmingMap.left`."""
    grey = _cells_of(photosites(frame), lens, lens.whole)
    frame_from_grid = geometry.view_from_face @ grid.face_from_grid
    shown = resample_mask(
        grid.shown, np.linalg.inv(frame_from_grid) @ enlarging(CELL_PX), grey.shape
    )
    shown &= shrink_mask(lens.in_frame, CELL_PX) & (grey < SATURATED_LEVEL - 1)
    if np.count_nonzero(shown) < _MIN_CELLS:
        return None
    return _left_of(grey, shown, has_grain=True)


def measure_dimming(
    recipe: Recipe,
    side: RecipeSide,
    face: Face,
    capture: Capture,
    crop: FaceRoi,
    reflection: Reflection | None,
) -> ViewDimming | None:
    """None if the view shows too little of the face, or has no even light."""
    light, geometry = recipe.plainest_light(), crop.geometry
    if reflection is None and isinstance(light, StripeLight):
        return None
    shown, lcd_from_cell = shrink_mask(crop.on_face, CELL_PX), None
    has_lcd = face.finish == "gloss" and geometry.screen_from_face is not None
    if reflection or (has_lcd and isinstance(light, WhiteLight)):
        screen_from_view = geometry.screen_from_view(crop.on_face.shape)
        lcd_from_cell = _LCD_CELLS_FROM_SCREEN @ screen_from_view @ enlarging(CELL_PX)
        picture = np.pad(np.ones(np.subtract(_LCD_CELLS, 2 * _LCD_BORDER), bool), _LCD_BORDER)
        shown &= resample_mask(picture, lcd_from_cell, shown.shape)
    if np.count_nonzero(shown) < _MIN_CELLS:
        return None
    if reflection:
        cells = _under_fringes(reflection, _mean_of_steps(recipe, capture, crop), shown)
    else:
        grey = _cells_of(photosites(capture.frames[light.shots()[0].name]), crop.lens, crop.window)
        cells = _Cells(_left_of(grey, shown, has_grain=face.finish == "matt"), grey)

    face_from_cell = np.linalg.inv(geometry.view_from_face) @ enlarging(CELL_PX)
    cell_from_frame = enlarging(1 / CELL_PX) @ window_from_image(crop.window) @ enlarging(CELL_PX)
    frame_cells = [size // CELL_PX for size in crop.lens.shape]
    on_lens, on_lcd = cells.laid_out(face_from_cell, cell_from_frame, frame_cells), None
    if lcd_from_cell is not None:
        on_lcd = cells.laid_out(face_from_cell, np.linalg.inv(lcd_from_cell), _LCD_CELLS, True)
    coarse = [size // _COARSE_STEP for size in frame_cells]
    strength = np.where(shown, cells.strength, np.nan)
    return ViewDimming(
        crop.view,
        face.name,
        on_lens,
        on_lcd,
        _moved(strength, _cells_at(cell_from_frame @ enlarging(_COARSE_STEP), coarse)),
        cells.mean_over_amplitude,
        _pose(geometry),
        not (recipe.mesh or side.edges) and len(side.faces) == 1 and cells.is_flat,
    )


@dataclass(frozen=True)
class _Cells:
    """Of the view's own window."""

    left: Floats
    strength: Floats
    mean_lost: Floats | None = None
    mean_over_amplitude: float = 1
    lcd_shifts: tuple[Floats, ...] = ()
    """How far from a flat face's place each lands, in cells across and down the LCD."""
    is_flat: bool = True

    def laid_out(
        self,
        face_from_cell: Matrix,
        cell_from_output: Matrix,
        shape: Sequence[int],
        on_lcd: bool = False,
    ) -> DimmingMap:
        shifts = [resample(each, cell_from_output, (*shape,)) for each in self.lcd_shifts if on_lcd]
        cells = _cells_at(cell_from_output, shape, shifts)
        mean_lost = None if self.mean_lost is None else _moved(self.mean_lost, cells)
        return DimmingMap(_moved(self.left, cells), mean_lost, face_from_cell @ cell_from_output)


def _cells_at(
    cell_from_output: Matrix, shape: Sequence[int], shifts: Sequence[Floats] = ()
) -> Floats:
    places = np.dstack([*np.indices(shape, np.float32)[::-1]])
    if shifts:
        places -= np.dstack(shifts)
    return np.asarray(cv2.perspectiveTransform(places, cell_from_output), np.float32)


def _moved(plane: Floats, cells: Floats) -> Floats:
    columns, rows = cv2.split(cells)
    moved = cv2.remap(plane, columns, rows, cv2.INTER_LINEAR, borderValue=(np.nan,))
    return np.asarray(moved, np.float32)


def _left_of(grey: Floats, shown: Mask, has_grain: bool) -> Floats:
    left = grey / _shadings([grey], shown, [])[0]
    left = local_mean(left, shown, _GRAIN_SMOOTHING_CELLS) if has_grain else left
    return np.where(shown, left, np.nan)


def _under_fringes(reflection: Reflection, mean: Floats, shown: Mask) -> _Cells:
    amplitude = shrink(reflection.amplitude, CELL_PX)
    departures_rad = [_middles(plane) for plane in reflection.departure_rad]
    axes = zip(reflection.periods, reflection.screen, departures_rad, strict=True)
    phases_rad = [TURN * periods * _middles(screen) + each for periods, screen, each in axes]
    ripples = [wave(phase_rad) for phase_rad in phases_rad for wave in (np.cos, np.sin)]
    shading, usual_mean = _shadings([amplitude, mean], shown, ripples)
    left = np.where(shown, amplitude / shading, np.nan)
    smooth_rad = [_smoothed(each, left > 0.5) for each in departures_rad]
    cells_per_rad = np.divide(_LCD_CELLS[::-1], reflection.periods) / TURN
    return _Cells(
        left,
        amplitude,
        np.where(shown, (usual_mean - mean) / shading, np.nan),
        quantile((usual_mean / shading)[shown], 0.5),
        tuple(
            each * np.float32(cells) for each, cells in zip(smooth_rad, cells_per_rad, strict=True)
        ),
        all(quantile(np.abs(each[shown]), 0.99) < _FLAT_DEPARTURE_RAD for each in smooth_rad),
    )


def _pose(geometry: ViewGeometry) -> Matrix:
    """Where the face's plane and the LCD are from the camera, in numbers of about one."""
    pose = [*geometry.camera_from_face[:3, 2], np.log(geometry.camera_mm[2])]
    if geometry.screen_from_face is not None:
        from_camera = (geometry.screen_from_face @ np.linalg.inv(geometry.camera_from_face))[:3]
        pose += [*(from_camera / np.linalg.norm(from_camera[:, :3], axis=1)[:, None])[2, :3]]
        pose += [*from_camera[:2, 3]]
    return np.array(pose)


def _cells_of(raw: NDArray[np.uint8 | np.uint16], lens: Lens, window: Window) -> Floats:
    """A block holds as many photosites of each colour wherever it lies."""
    rows, columns = (
        slice(span.start + CELL_PX // 2, span.stop - CELL_PX // 2 + 1, CELL_PX) for span in window
    )
    blocks = np.asarray(cv2.boxFilter(raw, cv2.CV_32F, (CELL_PX, CELL_PX)), np.float32)
    return np.asarray(lens.undistort(blocks, (rows, columns)), np.float32)


def _middles(image: Floats) -> Floats:
    middle = slice(CELL_PX // 2, 1 - CELL_PX // 2, CELL_PX)
    return image[middle, middle]


def _mean_of_steps(recipe: Recipe, capture: Capture, crop: FaceRoi) -> Floats:
    light = next(light for light in recipe.lights if isinstance(light, PhaseShiftLight))
    first, *others = (photosites(capture.frames[shot.name]) for shot in light.series("x", 0))
    total = reduce(np.add, others, first.astype(np.uint16))
    return np.asarray(_cells_of(total, crop.lens, crop.window) / light.steps, np.float32)


def _smoothed(phase_rad: Floats, mask: Mask) -> Floats:
    sine, cosine = (local_mean(wave(phase_rad), mask, 6) for wave in (np.sin, np.cos))
    return np.asarray(np.arctan2(sine, cosine), np.float32)


def _shadings(images: list[Floats], shown: Mask, ripples: list[Floats]) -> list[Floats]:
    """The smooth light under each image, fitted where the first is neither dimmed nor lit up.

    Fringes also light the paint diffusely, which makes their amplitude ripple with their phase.
    """
    rows, columns = shown.shape
    y, x = (np.linspace(-1, 1, size, dtype=np.float32) for size in (rows, columns))
    x, y = np.broadcast_arrays(x, y[:, None])
    curves = [np.ones_like(x), x, y, x * x, x * y, y * y]
    terms = np.stack(curves + [ripple * curve for ripple in ripples for curve in curves[:3]])
    places = np.flatnonzero(shown)
    places = places[:: len(places) // _FITTED_CELLS + 1]
    some = terms.reshape(len(terms), -1)[:, places].astype(np.float64)
    logs = np.log(np.maximum([image.ravel()[places] for image in images], 0.5))
    sound = logs[0] > quantile(logs[0], 0.75) - 0.5
    for least in (0.15, 0.08, 0.05, 0.03, 0.03):
        weighted = some * sound
        fit = np.linalg.solve(weighted @ some.T + 0.01 * np.eye(len(some)), weighted @ logs.T)
        misfit = logs[0] - fit[:, 0] @ some
        tolerance = max(least, 3 * quantile(np.abs(misfit[sound]), 0.5))
        sound = (misfit > -tolerance) & (misfit < 4 * tolerance)
    return list(np.exp(np.einsum("tn,trc->nrc", fit.astype(np.float32), terms).clip(-1, 7)))
