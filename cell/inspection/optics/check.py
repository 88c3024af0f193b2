"""The lens and the LCD, checked from each part's own frames before its faces are judged."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from statistics import median

import cv2
import numpy as np

from cell.configuration.calibration import Calibration, lens_of
from cell.configuration.faces import Face
from cell.configuration.recipe import Recipe, RecipeSide, RecipeView
from cell.inspection.capture import CannotInspect, Capture
from cell.inspection.exposure import FaceRoi, Reflection
from cell.inspection.grid import grid_of
from cell.inspection.optics.dimming import measure_dimming, placement_dimming
from cell.inspection.optics.fading import require_contrast
from cell.inspection.optics.focus import MAX_BLUR_PX, FaceFocus, blurred_view
from cell.inspection.optics.fringe_scale import MAX_SCALE_ERROR, FringeScale, lcd_moved
from cell.inspection.optics.marks import OpticsMarkCheck
from cell.inspection.pixels import Mask, Matrix, dilate, wider_than
from cell.inspection.registration.placement import MeasuredPlacement
from cell.inspection.texture import measure_texture
from cell.inspection.view_geometry import view_geometry
from cell.inspection.views import MeasuredFrame, RegisteredView

_LEVEL_MM, _LEVEL_SLOPE = 4, 0.05
_NARROWEST_PX, _BEAD_PX = 120, 12
_MOST_FRINGE_BLUR_PX = 1.8
"""What widens an edge to MAX_BLUR_PX."""
_SCALE_DOUBT = 0.15
"""Of one view of a curve, whose part is never quite its mesh."""


class OpticsCheck:
    def __init__(self, recipe: Recipe, mm_per_px: float) -> None:
        self._recipe, self._mm_per_px = recipe, mm_per_px
        self._to_come = Counter(view.face for side in recipe.sides for view in side.views)
        self._focus: dict[str, FaceFocus] = {}
        self._scales: dict[str, FringeScale] = {}
        self._marks = OpticsMarkCheck()
        self._scale_errors: list[float] = []
        self._shown_sharp: dict[str, bool] = {}

    def add_placement(
        self,
        side: RecipeSide,
        capture: Capture,
        calibration: Calibration,
        located: MeasuredPlacement,
    ) -> None:
        face, (frame,) = side.faces[0], capture.frames.values()
        geometry = view_geometry(calibration, capture, face, located.table_from_part)
        grid, lens = grid_of(face, self._mm_per_px), lens_of(calibration.camera)
        self._marks.placement = (
            None if face.curved else placement_dimming(frame, lens, geometry, grid)
        )
        self._shown_sharp[side.name] = (
            located.blur_px is not None and located.blur_px <= MAX_BLUR_PX
        )

    def add(
        self,
        side: RecipeSide,
        planned: RecipeView,
        capture: Capture,
        shown: Sequence[tuple[Face, RegisteredView]],
    ) -> list[tuple[Face, RegisteredView]]:
        """Raises CannotInspect, at the latest with the last view that is aimed at a face.

        That view comes back with the curvature that the LCD's slight misplacement adds to all.
        """
        if not shown or (frame := shown[0][1].frame) is None:
            return list(shown)
        face = side.face_named(planned.face)
        self._shown_sharp[side.name] |= shown[0][1].blur_px is not None
        if frame.reflection:
            self._add_curve(side, planned.name, frame.reflection)
        false_per_mm = self._add(side, face, capture, frame)
        return [
            (each, replace(seen, false_curvature_per_mm=false_per_mm) if each == face else seen)
            for each, seen in shown
        ]

    def _add_curve(self, side: RecipeSide, view: str, reflection: Reflection) -> None:
        if reflection.scale_error is not None:
            self._scale_errors.append(reflection.scale_error)
        if (blur_px := reflection.blur_px) is not None:
            if blur_px > _MOST_FRINGE_BLUR_PX:
                raise blurred_view(
                    view, f"its fringes have lost contrast as if by {blur_px:.1f} px"
                )
            self._shown_sharp[side.name] = True

    def _add(
        self, side: RecipeSide, face: Face, capture: Capture, frame: MeasuredFrame
    ) -> Matrix | None:
        crop = frame.crop
        grid = grid_of(face, self._mm_per_px)
        if face.name not in self._focus:
            self._focus[face.name] = FaceFocus(grid, crop.lens.shape)
            self._scales[face.name] = FringeScale(grid)
        focus = self._focus[face.name]
        if (
            frame.faces[0] == face
            and (level := _level(crop) if self._recipe.mesh else crop.on_face).any()
        ):
            crop, reflection = replace(crop, on_face=level), frame.reflection
            if reflection and frame.trusted is not None:
                self._scales[face.name].add(reflection, frame.trusted & level)
            if dimming := measure_dimming(self._recipe, side, face, capture, crop, reflection):
                if self._marks.is_due:
                    self.require_no_marks()
                self._marks.add(dimming)
                # A patch of something else has no texture to lose.
                usable = frame.usable & level & dimming.plain(crop)
                surface = reflection or frame.images[self._recipe.plainest_light().name]
                if texture := measure_texture(grid, crop, usable, surface):
                    focus.add(crop, texture)

        self._to_come[face.name] -= 1
        if self._to_come[face.name]:
            return None
        del self._focus[face.name]
        false_per_mm = self._scales.pop(face.name).false_curvature_per_mm()
        self._marks.require_none()
        focus.require_sharp()
        require_contrast(self._marks.dimmings["lens"], focus.proven_sharp())
        return false_per_mm

    def require_no_marks(self) -> None:
        # The edge of an LCD that has moved looks like a dead area of it.
        for scale in self._scales.values():
            scale.false_curvature_per_mm()
        self._marks.require_none()

    def require_lcd_in_place(self) -> None:
        """By the views of tight curves together. Level faces have been checked one by one."""
        if not (errors := self._scale_errors):
            return
        if abs(error := median(errors)) > MAX_SCALE_ERROR + _SCALE_DOUBT / math.sqrt(len(errors)):
            raise lcd_moved(
                f"The fringes on the part's curves are {abs(error):.0%} off their calibrated scale"
            )

    def require_focus_shown(self) -> None:
        """Texture finds blur by comparison, so something must show that not all is blurred."""
        for side, shown in self._shown_sharp.items():
            if not shown:
                raise CannotInspect(
                    "blurred",
                    f"No view of side {side} shows an edge, and the placement frame's edges are"
                    " not sharp",
                    "Clean and focus the lens, or let one view take in an edge or a hole",
                )


def _level(crop: FaceRoi) -> Mask:
    """The pixels on which the first chart is near enough to its plane for these checks."""
    chart, level = crop.surface.charts[0], np.zeros_like(crop.on_face)
    height_mm, *slopes = cv2.split(chart.map.chart.relief(chart.cells))
    near = (np.abs(height_mm) < _LEVEL_MM) & (cv2.magnitude(*slopes) < _LEVEL_SLOPE)
    level[chart.window] = chart.mask & near
    # The bead of paint along an edge would pass for the optics' own error.
    inner = ~dilate(~crop.surface.mask, _BEAD_PX)
    return wider_than(level & inner & crop.on_face, _NARROWEST_PX)
