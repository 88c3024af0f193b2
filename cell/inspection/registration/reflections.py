"""Where a curved gloss part lies in a view, from the fringes that it mirrors.

Such a view often shows no edge. But the LCD's image on a curve moves with the part, whereas a
slight tilt hardly moves it.
"""

from collections.abc import Mapping

import cv2
import numpy as np

from cell.configuration.lights import PhaseShiftLight
from cell.geometry.camera import Lens
from cell.geometry.mesh import Mesh
from cell.geometry.transforms import translation, unit
from cell.geometry.view_map import Viewpoint
from cell.inspection.phase import TURN, quadrature, wrap
from cell.inspection.pixels import Floats, Matrix, photosites, quantile
from drivers.camera.interface import Frame

_RAYS, _MOST_POINTS, _FEWEST_POINTS = 25_000, 1200, 20
_CURVED_OVER_FLAT = 2.0
"""How much faster than a flat mirror's a reflection must run: that of a radius of 250 mm."""
_FINEST_PERIOD_PX = 4
_SEARCH_PX = 9
_SEARCH_PENALTY = 0.04
"""At the search's reach. Along a straight fillet, every shift fits alike."""
_EXPECTED = np.array([1, 1, 1, 6e-3, 6e-3, 6e-3])
"""The part's shift in mm, and the tilt of its surface."""
_SCATTER_MM, _INDEPENDENT_POINTS = 3, 12
"""On the LCD. Errors are smooth, so that all the points count as only a few."""
_NUDGE_MM = 0.05


class MirroredFringes:
    def __init__(self, light: PhaseShiftLight, frames: Mapping[str, Frame], lens: Lens) -> None:
        self._periods = np.array([light.periods_x[-1], light.periods_y[-1]])
        planes = [
            plane
            for axis in ("x", "y")
            for shots in [light.series(axis, len(light.periods(axis)) - 1)]
            for plane in quadrature([photosites(frames[shot.name]) for shot in shots])
        ]
        # The kernel holds every colour of a mosaic alike.
        kernel = np.array([0.25, 0.5, 0.25], np.float32)
        evened = cv2.sepFilter2D(cv2.merge(planes), -1, kernel, kernel)
        self._swings = np.asarray(lens.undistort(evened, lens.whole), np.float32)

    @property
    def amplitude(self) -> Floats:
        """In grey levels. It shows where the part mirrors the LCD, whatever its colour."""
        a, b, c, d = cv2.split(self._swings)
        return np.asarray((cv2.magnitude(a, b) + cv2.magnitude(c, d)) / 2, np.float32)

    def motion(self, mesh: Mesh, viewpoint: Viewpoint) -> Matrix:
        """Moves the part, in its own coordinates, to where it would mirror these fringes."""
        size_px = np.array(self._swings.shape[1::-1])
        pixels = np.random.default_rng(0).random((_RAYS, 2)) * (size_px - 1)
        lcd_mm, depth_mm = _landing(mesh, viewpoint, pixels)
        on_lcd = (np.abs(lcd_mm / viewpoint.lcd_size_mm - 0.5) < 0.5).all(axis=1)
        pixels, lcd_mm, depth_mm = pixels[on_lcd], lcd_mm[on_lcd], depth_mm[on_lcd]
        steps_mm = [_landing(mesh, viewpoint, pixels + step)[0] - lcd_mm for step in np.eye(2)]
        pixel_mm = depth_mm / viewpoint.camera_matrix[0, 0]
        lcd_mm_per_px = np.linalg.norm(steps_mm, axis=-1).max(axis=0)
        resolved = lcd_mm_per_px < (viewpoint.lcd_size_mm / self._periods).min() / _FINEST_PERIOD_PX
        curved = np.flatnonzero(resolved & (lcd_mm_per_px > _CURVED_OVER_FLAT * 2 * pixel_mm))
        curved = curved[:_MOST_POINTS]
        if len(curved) < _FEWEST_POINTS:
            return np.eye(4)
        rad_per_mm = TURN * self._periods / viewpoint.lcd_size_mm
        shift_px = self._search(pixels[curved], lcd_mm[curved] * rad_per_mm)
        across = viewpoint.camera_from_part[:2, :3].T
        start_mm = across @ shift_px * np.median(pixel_mm[curved])
        return self._refined(mesh, viewpoint, pixels[curved] + shift_px, start_mm, rad_per_mm)

    def _at(self, pixels: Matrix) -> Matrix:
        """Complex, across the LCD and down it."""
        x, y = np.ascontiguousarray(np.moveaxis(pixels, -1, 0), np.float32)
        return np.asarray(cv2.remap(self._swings, x, y, cv2.INTER_LINEAR).view(np.complex64))

    def _search(self, pixels: Matrix, phases_rad: Matrix) -> Matrix:
        """By the outline of the LCD's image, since the fringes repeat every few pixels."""
        span = np.arange(-_SEARCH_PX, _SEARCH_PX + 1.0)
        shifts_px = np.stack(np.meshgrid(span, span), axis=-1).reshape(-1, 2)
        agreeing = self._at(pixels + shifts_px[:, None]) * np.exp(-1j * phases_rad)
        scores = np.abs(agreeing.sum(axis=1)).sum(axis=1)
        scores *= 1 - _SEARCH_PENALTY * np.vecdot(shifts_px, shifts_px) / _SEARCH_PX**2
        return np.asarray(shifts_px[scores.argmax()])

    def _refined(
        self, mesh: Mesh, viewpoint: Viewpoint, pixels: Matrix, start_mm: Matrix, rad_per_mm: Matrix
    ) -> Matrix:
        (swings,) = self._at(pixels[None])
        strong = np.abs(swings) > quantile(np.abs(swings), 0.75) / 3
        unknowns = np.r_[start_mm, 0, 0, 0]

        def landing(values: Matrix) -> Matrix:
            return _landing(mesh, viewpoint.moved(translation(values[:3])), pixels, values[3:])[0]

        for _ in range(3):
            lcd_mm = landing(unknowns)
            nudges = _NUDGE_MM * np.diag(_EXPECTED)
            effects = np.stack([landing(unknowns + each) - lcd_mm for each in nudges], axis=-1)
            misfit_rad = wrap(np.angle(swings) - lcd_mm * rad_per_mm)
            used = strong & np.isfinite(effects).all(axis=-1)
            weights = 1 / (1 + misfit_rad[used] ** 2) ** 2
            weights *= _INDEPENDENT_POINTS / max(used.sum(), _FEWEST_POINTS) / _SCATTER_MM**2
            rows = effects[used] / _NUDGE_MM
            wanted = (rows.T * weights) @ (misfit_rad / rad_per_mm)[used] - unknowns / _EXPECTED
            unknowns += _EXPECTED * np.linalg.solve((rows.T * weights) @ rows + np.eye(6), wanted)
        return translation(unknowns[:3])


def _landing(
    mesh: Mesh, viewpoint: Viewpoint, pixels: Matrix, tilt: Matrix | float = 0
) -> tuple[Matrix, Matrix]:
    """Where each pixel's reflection meets the LCD's plane, or NaN, and the depth of the part."""
    rays = viewpoint.rays(pixels)
    triangles, depth_mm = mesh.cast(viewpoint.camera_mm, rays)
    met, lcd_mm = triangles >= 0, np.full(pixels.shape, np.nan)
    points_mm = viewpoint.camera_mm + rays[met] * depth_mm[met, None]
    normals = unit(mesh.smooth_normals(triangles[met], points_mm) + tilt)
    places_mm, onwards_mm = viewpoint.mirrored(points_mm, normals)
    lcd_mm[met] = np.where(onwards_mm[:, None] > 0, places_mm, np.nan)
    return lcd_mm, depth_mm
