"""What several good parts have in common in one view, on each of its charts."""

from collections import defaultdict
from collections.abc import Sequence
from statistics import median
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from cell.configuration.faces import Face
from cell.configuration.recipe import Recipe
from cell.inspection.finish import amplitude_per_ms
from cell.inspection.pixels import Floats
from cell.inspection.relief import PhaseGradients
from cell.inspection.sliding import undone
from cell.inspection.view_reference import PLANES, packed
from cell.inspection.views import MeasuredFrame, RegisteredView
from models.windows import Window

Shown = Sequence[tuple[Face, RegisteredView]]


class ViewMeans:
    def __init__(self, recipe: Recipe, key: str) -> None:
        self._recipe, self._key = recipe, key
        self._amplitudes: list[float] = []
        self._pieces: dict[str, list[tuple[Window, Floats]]] = defaultdict(list)

    def add(self, shown: Shown) -> None:
        """One part's view, measured without a reference."""
        frame = shown[0][1].frame
        assert frame is not None
        planes, back = _planes(frame), None
        if reflection := frame.reflection:
            self._amplitudes.append(amplitude_per_ms(reflection, frame.usable, self._recipe))
            back = undone(reflection.shift)
        for face, chart in zip(frame.faces, frame.crop.surface.charts, strict=True):
            grid_map, window = chart.map.grid_map, chart.map.window
            assert window is not None
            x, y = grid_map.pixels(window.image_from_window(), (window.rows, window.columns))
            if back:
                x, y = (_sampled(each, x, y, cv2.INTER_LINEAR, -1) for each in back)
            on_chart = np.array([_sampled(each, x, y, cv2.INTER_CUBIC, 0) for each in planes])
            unusable = (~frame.usable).astype(np.float32)
            on_chart[:, _sampled(unusable, x, y, cv2.INTER_LINEAR, 1) > 0] = np.nan
            self._pieces[face.name].append((window, on_chart))

    def arrays(self) -> dict[str, NDArray[Any]]:
        arrays = {f"{self._key}/amplitude": np.array(median(self._amplitudes or [1.0]))}
        for face, pieces in self._pieces.items():
            top, left = (min(getattr(w, side) for w, _ in pieces) for side in ("top", "left"))
            rows = max(w.top + w.rows for w, _ in pieces) - top
            columns = max(w.left + w.columns for w, _ in pieces) - left
            parts = np.full((len(pieces), PLANES, rows, columns), np.nan, np.float32)
            for part, (w, planes) in zip(parts, pieces, strict=True):
                part[:, *Window(w.top - top, w.left - left, w.rows, w.columns).slices()] = planes
            arrays |= packed(f"{self._key}/{face}", Window(top, left, rows, columns), parts)
        return arrays


def _planes(frame: MeasuredFrame) -> list[Floats]:
    nothing = np.zeros(frame.usable.shape, np.float32)
    rates, finish = [nothing] * 4, [nothing] * 2
    if frame.reflection:
        rates = PhaseGradients(frame.reflection, frame.reflection.departure_rad).per_px
    if frame.finish:
        finish = [np.nan_to_num(frame.finish.gloss_lost), np.nan_to_num(frame.finish.colour_change)]
    return rates + finish


def _sampled(image: Floats, x: Floats, y: Floats, how: int, beyond: float) -> Floats:
    return np.asarray(cv2.remap(image, x, y, how, borderValue=(beyond,)), np.float32)
