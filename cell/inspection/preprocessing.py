"""From a part's captures to registered views: each is checked, placed and cut to its face."""

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce

import cv2
import numpy as np
from isal import isal_zlib

from cell.configuration.calibration import Calibration, lens_of
from cell.configuration.faces import Face
from cell.configuration.lights import Light, PhaseShiftLight, Shot, StripeLight, WhiteLight
from cell.configuration.recipe import Recipe, RecipeSide, RecipeView
from cell.geometry.camera import Lens
from cell.inspection.capture import CannotInspect, Capture
from cell.inspection.exposure import FaceRoi, LightImage
from cell.inspection.finish import Lighting, measure_finish
from cell.inspection.fringes import read_phase_shift, read_stripes
from cell.inspection.grid import FaceGrid, grid_of
from cell.inspection.optics.check import OpticsCheck
from cell.inspection.optics.focus import MAX_BLUR_PX, blurred_view
from cell.inspection.pixels import (
    Bytes,
    Floats,
    Mask,
    Matrix,
    bounding_window,
    jacobian,
    resample_mask,
    to_rgb,
    wider_than,
    window_from_image,
)
from cell.inspection.plain_light import read_plain_light
from cell.inspection.registration.edges import EdgeFit, SolidEdges, fit_edges
from cell.inspection.registration.occlusion import hidden_area
from cell.inspection.registration.placement import (
    MeasuredPlacement,
    locate_part,
    require_another_surface,
)
from cell.inspection.registration.turn_over import TurnOverCheck
from cell.inspection.relief import measure_relief
from cell.inspection.view_geometry import ViewGeometry, view_geometry
from cell.inspection.views import RegisteredView
from drivers.camera.interface import Frame
from models.sample import View, photograph

_AGAIN = "Inspect the part again"
_MAX_MISALIGNMENT_MM = 1.5
_MIN_EDGE_POINTS = 20
_MIN_EDGES_FOUND = 0.5
_MIN_SIZE_PX = 32
_MAX_PIXEL_OVER_GRID = 2.5
_LARGEST_FLAW_PX = 48
"""Unusable patches narrower than this may be the flaws themselves, so the models still see them."""
_BLIND_RIM_PX = 6
"""Beside a wider patch, such as the LCD's edge, the light fades and the fringes bend."""


class Preprocessor:
    """The one path from raw frames to model input, for inspecting and for making training data."""

    def __init__(self, recipe: Recipe, calibration: Calibration | None, mm_per_px: float) -> None:
        self._recipe = recipe
        self._calibration = calibration
        self._mm_per_px = mm_per_px
        self._located: dict[str, MeasuredPlacement] = {}
        self._pending = {
            (side.name, view.name): view for side in recipe.sides for view in side.views
        }
        self._repeats = RepeatGuard()
        self._turn_over = TurnOverCheck(recipe, mm_per_px)
        self._optics = OpticsCheck(recipe, mm_per_px)

    def add(self, capture: Capture) -> tuple[Face, RegisteredView] | None:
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
            self._view_of_face(side, face, capture)
            if side.has_geometry
            else self._photograph(capture)
        )
        del self._pending[key]
        seen = replace(seen, false_curvature_per_mm=self._optics.add(side, face, capture, seen))
        self._turn_over.add(face, seen)
        return face, seen

    def require_no_marks(self) -> None:
        """For a part that ends early, before a face is judged on only some of its views."""
        self._optics.require_no_marks()

    def require_every_view(self) -> None:
        if self._pending:
            names = ", ".join(view.name for view in self._pending.values())
            raise CannotInspect("view_missing", f"No usable frames for view {names}", _AGAIN)
        self._optics.require_focus_shown()
        self._turn_over.require_turned()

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

    def _locate(self, side: RecipeSide, capture: Capture) -> None:
        self._admit(capture, self._calibrated())
        located = locate_part(
            self._calibrated(), capture, side.faces[0], self._recipe.placement, side.edges
        )
        for name, earlier in self._located.items():
            require_another_surface(located, earlier, name)
        self._located[side.name] = located
        self._optics.add_placement(side, capture, self._calibrated(), located)

    def _view_of_face(self, side: RecipeSide, face: Face, capture: Capture) -> RegisteredView:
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

    def _photograph(self, capture: Capture) -> RegisteredView:
        self._admit(capture, None)
        images = {light: to_rgb(frame) for light, frame in capture.frames.items()}
        (whole,) = photograph(next(iter(images.values()))).views
        return RegisteredView(
            View(images, whole.valid, whole.view_from_grid), whole.valid, None, None
        )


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


def _plainest_picture(capture: Capture, recipe: Recipe, lens: Lens) -> Floats:
    first, *others = (capture.frames[shot.name] for shot in recipe.plainest_light().shots())
    colours = to_rgb(first).astype(np.float32)
    for frame in others:
        colours += to_rgb(frame)
    colours /= 1 + len(others)
    return np.asarray(lens.undistort(colours, lens.whole), np.float32)


def register_view(
    capture: Capture, recipe: Recipe, calibration: Calibration, face: Face, table_from_part: Matrix
) -> tuple[ViewGeometry, EdgeFit, Floats]:
    """The geometry that the positions predict, corrected by the part's edges in the frames.

    Also the undistorted picture in which those edges were found.
    """
    lens = lens_of(calibration.camera)
    picture = _plainest_picture(capture, recipe, lens)
    predicted = view_geometry(calibration, capture, face, table_from_part)
    edges = _planned(capture, recipe)[1].edges
    solid = None if edges is None else SolidEdges(edges, face.pose.matrix())
    fit = fit_edges(picture, lens.in_frame, predicted, face, solid)
    return predicted.moved(fit.motion), fit, picture


def _planned(capture: Capture, recipe: Recipe) -> tuple[RecipeSide, RecipeView]:
    side = next(side for side in recipe.sides if side.name == capture.side)
    return side, next(view for view in side.views if view.name == capture.view)


def preprocess_view(
    capture: Capture,
    recipe: Recipe,
    calibration: Calibration,
    grid: FaceGrid,
    table_from_part: Matrix,
) -> RegisteredView:
    lens = lens_of(calibration.camera)
    name, face = str(capture.view), grid.face
    side, planned = _planned(capture, recipe)
    geometry, fit, picture = register_view(capture, recipe, calibration, face, table_from_part)
    hidden = hidden_area(side, face, planned, geometry.camera_mm)
    shown = (
        grid.shown if hidden.is_empty else grid.shown & ~grid.fill(hidden & face.surface().envelope)
    )
    crop = _crop_to_face(name, lens, geometry, grid, shown)

    mirrors_lcd = face.finish == "gloss" and calibration.display is not None
    lit = {light.name: _read_light(crop, light, capture, mirrors_lcd) for light in recipe.lights}

    if fit.in_view.sum() >= _MIN_EDGE_POINTS:
        points_mm = fit.contours.points_mm[fit.in_view]
        moved_mm = points_mm @ fit.motion[:2, :2].T + fit.motion[:2, 3]
        error_mm = np.linalg.norm(moved_mm - points_mm, axis=1).mean()
        if fit.found[fit.in_view].mean() < _MIN_EDGES_FOUND or error_mm > _MAX_MISALIGNMENT_MM:
            raise CannotInspect(
                "view_misaligned",
                f"In view {name} the part's edges are not where the calibration puts them",
                "Check that the part is held, the table turns, the lens is in focus"
                " and the camera was not knocked",
            )
    # Only now, since where there is no edge, whatever else is found looks blurred.
    if fit.blur_px is not None and fit.blur_px > MAX_BLUR_PX:
        raise blurred_view(name, f"edges are {fit.blur_px:.1f} px wide, above {MAX_BLUR_PX:g}")

    usable = reduce(np.logical_and, (each.usable for each in lit.values()))
    valid = crop.on_face & ~_blind(~usable & crop.on_face)
    usable &= valid
    view = View(
        {light: _masked(each.image, valid) for light, each in lit.items()},
        valid,
        crop.geometry.view_from_face @ grid.face_from_grid,
    )
    reflection = next((each.reflection for each in lit.values() if each.reflection), None)
    exposed = reduce(np.logical_and, (each.unclipped for each in lit.values()))
    clipped = crop.on_face & ~exposed
    # A small patch that clips may be the flaw itself; sunlight covers more.
    in_colour = exposed | (clipped & ~_blind(clipped)) if clipped.any() else exposed
    lighting = Lighting(recipe, face.finish == "gloss", mirrors_lcd, side.edges is not None)
    finish = measure_finish(picture[crop.window], reflection, exposed, in_colour, lighting)
    relief = None
    if reflection and finish:
        relief = measure_relief(reflection, finish.gloss_lost, valid)
        usable &= ~np.isnan(relief.curvature_per_mm)
    return RegisteredView(view, usable, relief, fit.blur_px, crop.window, reflection, finish, crop)


def _masked(image: Bytes, mask: Mask) -> Bytes:
    return np.asarray(cv2.copyTo(image, mask.view(np.uint8), np.zeros_like(image)), np.uint8)


def _blind(unusable: Mask) -> Mask:
    """Wide patches, with their rims and the slivers that they leave along a slanted outline."""
    wide = wider_than(unusable, _LARGEST_FLAW_PX)
    if not wide.any():
        return wide
    distance_px = cv2.distanceTransform((~wide).astype(np.uint8), cv2.DIST_L2, 3)
    slivers = unusable & (distance_px <= 2 * _LARGEST_FLAW_PX)
    return np.asarray(slivers | (distance_px <= _BLIND_RIM_PX))


def _read_light(crop: FaceRoi, light: Light, capture: Capture, mirrors_lcd: bool) -> LightImage:
    if isinstance(light, PhaseShiftLight):
        return read_phase_shift(crop, light, capture.frames)
    frame = capture.frames[light.name]
    if isinstance(light, StripeLight):
        return read_stripes(crop, light, frame)
    return read_plain_light(crop, light, frame, mirrors_lcd and isinstance(light, WhiteLight))


def _crop_to_face(
    name: str, lens: Lens, geometry: ViewGeometry, grid: FaceGrid, shown: Mask
) -> FaceRoi:
    """Remove the background: keep what shows the face, finely enough resolved."""
    grid_from_view = np.linalg.inv(geometry.view_from_face @ grid.face_from_grid)
    on_face = resample_mask(shown, grid_from_view, lens.shape) & lens.in_frame
    on_face &= _resolved(grid_from_view, lens.shape) & (geometry.camera_mm[2] > 0)
    window = bounding_window(on_face)
    if min(on_face[window].shape) < _MIN_SIZE_PX:
        raise CannotInspect(
            "face_out_of_view",
            f"View {name} does not show face {grid.face.name} closely enough",
            "Check the view's joints_deg and table_deg, the face's pose and the calibration",
        )
    shifted = replace(geometry, camera_matrix=window_from_image(window) @ geometry.camera_matrix)
    return FaceRoi(name, lens, window, on_face[window], shifted)


def _resolved(grid_from_view: Matrix, shape: tuple[int, int]) -> Mask:
    """The pixels in front of the camera that span few enough grid pixels to show small flaws."""
    step = 8
    pixels = np.stack(np.meshgrid(*(np.arange(0.0, size, step) for size in shape[::-1])), axis=-1)
    steps = jacobian(grid_from_view, pixels)
    spans = np.hypot(steps[..., 0, :], steps[..., 1, :])
    in_front = pixels @ grid_from_view[2, :2] + grid_from_view[2, 2] > 0
    fine = in_front & (spans.max(axis=-1) < _MAX_PIXEL_OVER_GRID)
    return np.asarray(fine.repeat(step, 0).repeat(step, 1)[: shape[0], : shape[1]])
