"""From a part's captures to registered views: each is checked, placed and cut to its face."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from isal import isal_zlib

from cell.configuration.calibration import Calibration, lens_of
from cell.configuration.faces import Face
from cell.configuration.lights import Shot
from cell.configuration.recipe import Recipe, RecipeSide, RecipeView
from cell.inspection.capture import CannotInspect, Capture
from cell.inspection.measuring import ViewMeasurer
from cell.inspection.optics.check import OpticsCheck
from cell.inspection.pixels import (
    to_rgb,
)
from cell.inspection.registration.placement import (
    MeasuredPlacement,
    locate_part,
    require_another_surface,
)
from cell.inspection.registration.turn_over import TurnOverCheck
from cell.inspection.registration.view import register_view
from cell.inspection.view_reference import Arrays
from cell.inspection.views import RegisteredView
from drivers.camera.interface import Frame
from models.sample import photograph

_AGAIN = "Inspect the part again"


class Preprocessor:
    """The one path from raw frames to model input, for inspecting and for making training data."""

    def __init__(
        self,
        recipe: Recipe,
        calibration: Calibration | None,
        mm_per_px: float,
        reference: Arrays | None = None,
    ) -> None:
        self._recipe = recipe
        self._calibration = calibration
        self._measurer = ViewMeasurer(recipe, mm_per_px, reference)
        self._located: dict[str, MeasuredPlacement] = {}
        self._pending = {
            (side.name, view.name): view for side in recipe.sides for view in side.views
        }
        self._repeats = RepeatGuard()
        self._turn_over = TurnOverCheck(recipe, mm_per_px)
        self._optics = OpticsCheck(recipe, mm_per_px)

    def add(self, capture: Capture) -> list[tuple[Face, RegisteredView]]:
        """The view, once for each face that it shows; nothing for a placement frame."""
        side = next((side for side in self._recipe.sides if side.name == capture.side), None)
        if side is None or (capture.view and (side.name, capture.view) not in self._pending):
            problem = f"View {capture.view} of side {capture.side} was not expected"
            raise CannotInspect("unexpected_view", problem, _AGAIN)
        if capture.view is None:
            self._locate(side, capture)
            return []
        planned = self._pending[side.name, capture.view]
        shown = (
            self._measure(side, planned, capture)
            if side.has_geometry
            else [(side.face_named(planned.face), self._photograph(planned, capture))]
        )
        del self._pending[side.name, capture.view]
        shown = self._optics.add(side, planned, capture, shown)
        for face, seen in shown:
            self._turn_over.add(face, seen)
        return shown

    def require_no_marks(self) -> None:
        """For a part that ends early, before a face is judged on only some of its views."""
        self._optics.require_no_marks()

    def require_every_view(self) -> None:
        if self._pending:
            names = ", ".join(view.name for view in self._pending.values())
            raise CannotInspect("view_missing", f"No usable frames for view {names}", _AGAIN)
        self._optics.require_focus_shown()
        self._optics.require_lcd_in_place()
        self._turn_over.require_turned()

    def _admit(
        self, capture: Capture, calibration: Calibration | None, planned: RecipeView | None = None
    ) -> None:
        shots = self._recipe.shots(planned) if planned else self._recipe.placement.light.shots()
        require_frames(capture, shots, lens_of(calibration.camera).shape if calibration else None)
        for shot, frame in capture.frames.items():
            self._repeats.admit(f"{shot} of view {capture.view or 'placement'}", frame)

    def _calibrated(self) -> Calibration:
        if self._calibration is None:
            problem = "A face with an outline needs a calibration"
            raise CannotInspect("no_calibration", problem, "Name one in the settings")
        return self._calibration

    def _locate(self, side: RecipeSide, capture: Capture) -> None:
        self._admit(capture, self._calibrated())
        located = locate_part(self._calibrated(), capture, self._recipe, side)
        for name, earlier in self._located.items():
            require_another_surface(located, earlier, name)
        self._located[side.name] = located
        self._optics.add_placement(side, capture, self._calibrated(), located)

    def _measure(
        self, side: RecipeSide, planned: RecipeView, capture: Capture
    ) -> list[tuple[Face, RegisteredView]]:
        if side.name not in self._located:
            problem = f"Side {side.name} has no usable placement frame"
            raise CannotInspect("frame_missing", problem, _AGAIN)
        recipe, calibration = self._recipe, self._calibrated()
        self._admit(capture, calibration, planned)
        placed = self._located[side.name].table_from_part
        fit = register_view(capture, recipe, calibration, side, planned, placed)
        return self._measurer.measure(capture, side, planned, lens_of(calibration.camera), fit)

    def _photograph(self, planned: RecipeView, capture: Capture) -> RegisteredView:
        self._admit(capture, None, planned)
        images = {light: to_rgb(frame) for light, frame in capture.frames.items()}
        (whole,) = photograph(next(iter(images.values()))).views
        return RegisteredView(replace(whole, images=images), whole.valid, None, None)


def require_frames(capture: Capture, shots: Sequence[Shot], shape: tuple[int, int] | None) -> None:
    """Every shot is there, in the calibrated size."""
    where = f"view {capture.view}" if capture.view else "the placement"
    if set(capture.frames) != {shot.name for shot in shots}:
        raise CannotInspect(
            "frame_missing",
            f"The frames of {where} are {', '.join(capture.frames) or 'none'},"
            f" not {', '.join(shot.name for shot in shots)}",
            _AGAIN,
        )
    for frame in capture.frames.values():
        if shape is not None and frame.pixels.shape[:2] != shape:
            rows, columns = frame.pixels.shape[:2]
            raise CannotInspect(
                "frame_size",
                f"A frame of {where} is {columns}×{rows}; the calibration is for"
                f" {shape[1]}×{shape[0]}",
                "Set the camera's size as calibrated, or calibrate it again",
            )


class RepeatGuard:
    """Sensor noise makes every exposure unique, so equal pixels mean a stale buffer."""

    def __init__(self) -> None:
        self._seen: set[tuple[int, int]] = set()

    def admit(self, name: str, frame: Frame) -> None:
        pixels = np.ascontiguousarray(frame.pixels).data
        fingerprint = (isal_zlib.crc32(pixels), isal_zlib.adler32(pixels))
        # A blank frame is better explained by the exposure checks.
        if fingerprint in self._seen and np.ptp(frame.pixels) > 0:
            raise CannotInspect(
                "stale_frame",
                f"Frame {name} repeats an earlier frame exactly",
                "Check the camera's trigger and buffer settings",
            )
        self._seen.add(fingerprint)
