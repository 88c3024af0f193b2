"""Follows one part through its captures, side by side and view by view."""

from dataclasses import replace

from cell.configuration.calibration import Calibration
from cell.configuration.faces import Face
from cell.configuration.recipe import Recipe, Side
from cell.inspection.capture import CannotInspect, Capture
from cell.inspection.grid import grid_of
from cell.inspection.optics.check import OpticsCheck
from cell.inspection.pixels import lens_of, to_rgb
from cell.inspection.registration.placement import Located, locate_part, require_another_surface
from cell.inspection.registration.turn_over import TurnOverCheck
from cell.inspection.views import RegisteredView, RepeatGuard, preprocess_view, require_frames
from models.sample import View, photograph

_AGAIN = "Inspect the part again"


class Preprocessor:
    """The one path from raw frames to model input, for inspecting and for making training data."""

    def __init__(self, recipe: Recipe, calibration: Calibration | None, mm_per_px: float) -> None:
        self._recipe = recipe
        self._calibration = calibration
        self._mm_per_px = mm_per_px
        self._located: dict[str, Located] = {}
        self._pending = {
            (side.name, view.name): view for side in recipe.sides for view in side.views
        }
        self._repeats = RepeatGuard()
        self._turning = TurnOverCheck(recipe, mm_per_px)
        self._optics = OpticsCheck(recipe, mm_per_px)

    def see(self, capture: Capture) -> tuple[Face, RegisteredView] | None:
        """The view and the face that it shows; nothing for a placement frame."""
        side = next((side for side in self._recipe.sides if side.name == capture.side), None)
        if side is None or (capture.view and (side.name, capture.view) not in self._pending):
            problem = f"View {capture.view} of side {capture.side} was not expected"
            raise CannotInspect("unexpected_view", problem, _AGAIN)
        if capture.view is None:
            self._locate(side, capture)
            return None
        key = (side.name, capture.view)
        face = next(face for face in side.faces if face.name == self._pending[key].face)
        seen = (
            self._see_face(side, face, capture) if side.has_geometry else self._see_whole(capture)
        )
        del self._pending[key]
        seen = replace(seen, false_curvature_per_mm=self._optics.add(side, face, capture, seen))
        self._turning.add(face, seen)
        return face, seen

    def require_no_marks(self) -> None:
        """For a part that ends early, before a face is judged on only some of its views."""
        self._optics.require_no_marks()

    def require_every_view(self) -> None:
        if self._pending:
            names = ", ".join(view.name for view in self._pending.values())
            raise CannotInspect("view_missing", f"No usable frames for view {names}", _AGAIN)
        self._optics.require_focus_shown()
        self._turning.require_turned()

    def _admit(self, capture: Capture, calibration: Calibration | None) -> None:
        shots = self._recipe.shots() if capture.view else self._recipe.placement.light.shots()
        require_frames(capture, shots, lens_of(calibration.camera).shape if calibration else None)
        for shot, frame in capture.frames.items():
            self._repeats.admit(f"{shot} of view {capture.view or 'placement'}", frame)

    def _calibrated(self) -> Calibration:
        if self._calibration is None:
            problem = "A face with an outline needs a calibration"
            raise CannotInspect("no_calibration", problem, "Name one in the settings")
        return self._calibration

    def _locate(self, side: Side, capture: Capture) -> None:
        self._admit(capture, self._calibrated())
        located = locate_part(
            self._calibrated(), capture, side.faces[0], self._recipe.placement, side.edges
        )
        for name, earlier in self._located.items():
            require_another_surface(located, earlier, name)
        self._located[side.name] = located
        self._optics.add_placement(side, capture, self._calibrated(), located)

    def _see_face(self, side: Side, face: Face, capture: Capture) -> RegisteredView:
        if side.name not in self._located:
            problem = f"Side {side.name} has no usable placement frame"
            raise CannotInspect("frame_missing", problem, _AGAIN)
        self._admit(capture, self._calibrated())
        return preprocess_view(
            capture,
            self._recipe,
            self._calibrated(),
            grid_of(face, self._mm_per_px),
            self._located[side.name].table_from_part,
        )

    def _see_whole(self, capture: Capture) -> RegisteredView:
        self._admit(capture, None)
        images = {light: to_rgb(frame) for light, frame in capture.frames.items()}
        (whole,) = photograph(next(iter(images.values()))).views
        return RegisteredView(
            View(images, whole.valid, whole.view_from_grid), whole.valid, None, None
        )
