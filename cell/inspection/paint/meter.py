"""Gathers one part's paint on its faces' tiles, view by view."""

from collections.abc import Mapping, Sequence

import cv2
import numpy as np

from cell.configuration.lights import Light, PhaseShiftLight, StripeLight, WhiteLight
from cell.configuration.recipe import Recipe
from cell.inspection.capture import Capture
from cell.inspection.exposure import FaceRoi
from cell.inspection.gauge.merged import MergedSurface
from cell.inspection.grid import FaceGrid
from cell.inspection.paint.peel import measure_peel, no_peel
from cell.inspection.paint.tiles import TILE_PX, PaintTiles, tiles_of
from cell.inspection.pixels import Floats, Matrix, to_rgb
from cell.inspection.views import MeasuredFrame
from drivers.camera.interface import Frame

_STEP_PX = 5
"""Odd, so that every colour of a mosaic is met."""
_FEWEST_SAMPLES = 3


class PaintMeter:
    def __init__(self, recipe: Recipe, grids: Mapping[str, FaceGrid]) -> None:
        self._recipe, self._grids = recipe, grids
        self._sums: dict[str, Matrix] = {}
        """By face and tile: the samples, then their gloss, red, green and blue."""
        self.tiles: dict[str, PaintTiles] = {}
        """Of each face that is complete."""

    def add(self, capture: Capture, frame: MeasuredFrame | None) -> None:
        """A photograph has no frame, and stripes alone show neither gloss nor colour."""
        plainest = self._recipe.plainest_light()
        if frame is None or isinstance(plainest, StripeLight):
            return
        lights = self._recipe.lights_of(self._recipe.view_named(capture.side, str(capture.view)))
        sparse = np.s_[::_STEP_PX, ::_STEP_PX]
        rgb = _colour(frame.crop, lights, plainest.name, capture.frames)
        gloss = np.full(rgb.shape[:2], np.nan)
        if frame.reflection:
            fringes = next(each for each in lights if isinstance(each, PhaseShiftLight))
            gloss = frame.reflection.amplitude[sparse] * 1000 / fringes.exposure_us
        planes = np.dstack([np.ones_like(gloss), gloss, rgb])
        for face, chart in zip(frame.faces, frame.crop.surface.charts, strict=True):
            # The view's lattice, within the chart's window.
            own = tuple(slice(-span.start % _STEP_PX, None, _STEP_PX) for span in chart.window)
            part = tuple(
                slice(-(-span.start // _STEP_PX), -(-span.stop // _STEP_PX))
                for span in chart.window
            )
            shown = chart.mask[own] & frame.usable[chart.window][own]
            shape = tiles_of(self._grids[face.name])
            column, row = ((chart.cells[own][shown] + 0.5) // TILE_PX).astype(np.intp).T
            tiles = np.ravel_multi_index((row, column), shape, mode="clip")
            sums = self._sums.setdefault(face.name, np.zeros((planes.shape[2], *shape)))
            for total, values in zip(sums, planes[part][shown].T, strict=True):
                total += np.bincount(tiles, values, total.size).reshape(shape)

    def complete(self, surface: MergedSurface) -> None:
        """Call once the face has had all of its views."""
        name = surface.grid.face.name
        if (sums := self._sums.pop(name, None)) is None:
            return
        means = (sums[1:] / np.where(sums[0] < _FEWEST_SAMPLES, np.nan, sums[0])).astype(np.float32)
        peel = measure_peel(surface) if self._recipe.measures_relief else no_peel(surface)
        self.tiles[name] = PaintTiles(peel, means[0], np.moveaxis(means[1:], 0, -1))


def _colour(
    crop: FaceRoi, lights: Sequence[Light], plainest: str, frames: Mapping[str, Frame]
) -> Floats:
    """In grey levels a millisecond, with the LCD's image: the light that the paint returns."""
    rows, columns = (slice(span.start, span.stop, _STEP_PX) for span in crop.window)

    def under(light: Light) -> Floats:
        shots = light.shots()
        if isinstance(light, PhaseShiftLight):
            # Two opposite steps are as even a grey as all of them.
            shots = light.series("x", 0)[:: 1 if light.steps % 2 else light.steps // 2]
        samples = [
            crop.lens.undistort(to_rgb(frames[shot.name]), (rows, columns)) for shot in shots
        ]
        return np.asarray(np.mean(samples, 0, np.float32) * 1000 / light.exposure_us, np.float32)

    white, fringes = (
        next((each for each in lights if isinstance(each, kind)), None)
        for kind in (WhiteLight, PhaseShiftLight)
    )
    if white and fringes:
        # The fringes average to half of white, and daylight is the same in both.
        return np.asarray(cv2.addWeighted(under(white), 2, under(fringes), -2, 0), np.float32)
    return under(next(each for each in lights if each.name == plainest))
