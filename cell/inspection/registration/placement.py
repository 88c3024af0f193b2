"""Is the right part there, and exactly where? From one frame taken at the load pose."""

from dataclasses import dataclass

import cv2
import numpy as np

from cell.configuration.calibration import Calibration, lens_of
from cell.configuration.faces import Face
from cell.configuration.recipe import Edges, PlacementCheck
from cell.configuration.schema import Pose
from cell.geometry.transforms import in_plane_motion
from cell.inspection.capture import CannotInspect, Capture
from cell.inspection.exposure import DARK_LEVEL, SATURATED_LEVEL
from cell.inspection.grid import grid_of
from cell.inspection.pixels import (
    Floats,
    Mask,
    Matrix,
    blur,
    project,
    resample,
    resample_mask,
    to_rgb,
)
from cell.inspection.registration.edges import (
    SPACING_MM,
    Contours,
    EdgeFit,
    SolidEdges,
    contours_of,
    fit_edges,
)
from cell.inspection.view_geometry import ViewGeometry, view_geometry

_SEARCH_MARGIN = 2.5
"""The search reaches past the allowed placement, to tell a shifted part from a missing one."""
MIN_OUTLINE_FOUND = 0.85
MIN_HOLE_FOUND = 0.5
_MAX_GAP_MM = 15
_TEXTURE_MM_PER_PX = 0.5
_SAME_SURFACE_CORRELATION = 0.3


@dataclass(frozen=True)
class MeasuredPlacement:
    table_from_part: Matrix
    texture: Floats
    """The first face's fine detail, by which the same surface is known again."""
    blur_px: float | None


def locate_part(
    calibration: Calibration,
    capture: Capture,
    face: Face,
    rules: PlacementCheck,
    edges: Edges | None = None,
) -> MeasuredPlacement:
    """By the face's outline and holes or, for a solid part, by its `edges`."""
    lens = lens_of(calibration.camera)
    (frame,) = capture.frames.values()
    middle, brightest = np.quantile(frame.pixels[::3, ::3], [0.5, 0.98])
    if brightest < DARK_LEVEL or middle >= SATURATED_LEVEL:
        raise CannotInspect(
            "placement_exposure",
            "The placement frame is too dark or too bright to find the part in",
            "Check the lens cap and the light, or change placement.light.exposure_us",
        )
    image = lens.undistort(to_rgb(frame), lens.whole).astype(np.float32)
    # A solid part slides on the table, so it is fitted in a level plane, however faces slant.
    level = Pose(position_mm=(0, 0, max(z for edge in edges for *_, z in edge))) if edges else None
    plane = face.model_copy(update={"pose": level}) if level else face
    table_from_plane = plane.pose.matrix()
    solid = SolidEdges(edges, table_from_plane) if edges else None
    nominal = view_geometry(calibration, capture, plane, np.eye(4))
    motion = _search(image, nominal, solid.seen_in(nominal) if solid else contours_of(face), rules)
    roughly = nominal.moved(motion)
    fit = fit_edges(image, lens.in_frame, roughly, face, solid, start_is_measured=False)
    _require_this_part(fit, face)
    motion = motion @ fit.motion
    _require_in_place(motion, fit.contours.centre_mm, rules)
    table_from_part = table_from_plane @ motion @ np.linalg.inv(table_from_plane)
    geometry = view_geometry(calibration, capture, face, table_from_part)
    return MeasuredPlacement(
        table_from_part, _texture(image, lens.in_frame, geometry, face), fit.blur_px
    )


def _search(
    image: Floats, nominal: ViewGeometry, contours: Contours, rules: PlacementCheck
) -> Matrix:
    """The motion, to within a few pixels, that puts the most contour on strong gradients."""
    points_mm = contours.points_mm[:: max(1, len(contours.points_mm) // 200)]
    homography = nominal.view_from_face
    pixel_mm = 1 / np.linalg.norm(
        np.ptp(project(homography, contours.centre_mm + np.array([[0, 0], [0.7, 0.7]])), axis=0)
    )
    step_mm = 4 * pixel_mm
    smooth = blur(np.sqrt(image), 2)
    across, down = (cv2.Sobel(smooth, cv2.CV_32F, *order) for order in ((1, 0), (0, 1)))
    squared = cv2.transform(across * across + down * down, np.ones((1, 3)))
    # The second root keeps one bright edge from outweighing a whole faint outline.
    strength = cv2.sqrt(cv2.sqrt(squared))

    def span(limit: float, step: float) -> Matrix:
        count = min(int(np.ceil(limit * _SEARCH_MARGIN / step)), 25)
        return np.linspace(-limit, limit, 2 * count + 1) * _SEARCH_MARGIN

    shifts_mm = np.stack(np.meshgrid(*[span(rules.max_shift_mm, step_mm)] * 2), -1).reshape(-1, 2)
    reach_mm = np.linalg.norm(points_mm - contours.centre_mm, axis=1).max()
    best: Matrix = np.eye(4)
    best_score = -1.0
    for turn_rad in span(np.radians(rules.max_turn_deg), step_mm / reach_mm):
        turn = in_plane_motion(np.zeros(2), turn_rad, contours.centre_mm)
        moved_mm = points_mm @ turn[:2, :2].T + turn[:2, 3] + shifts_mm[:, None]
        where = project(homography, moved_mm).astype(np.float32)
        scores = cv2.remap(strength, where[..., 0], where[..., 1], cv2.INTER_LINEAR).mean(axis=1)
        if scores.max() > best_score:
            best_score = float(scores.max())
            best = in_plane_motion(shifts_mm[np.argmax(scores)], turn_rad, contours.centre_mm)
    return best


def _require_this_part(fit: EdgeFit, face: Face) -> None:
    contours = fit.contours
    outline = (contours.contour == 0) & fit.in_view
    if outline.sum() < 0.5 * np.sum(contours.contour == 0):
        raise CannotInspect(
            "part_out_of_view",
            f"Less than half of face {face.name}'s outline is in view from the load pose",
            "Teach a load pose from which the camera sees the whole part",
        )
    if fit.found[outline].mean() < 0.3:
        raise CannotInspect(
            "part_missing",
            "No part of this type is in the fixture",
            "Load the right part against its stops, then start again",
        )
    for number in np.unique(contours.contour[fit.in_view]):
        seen = (contours.contour == number) & fit.in_view
        found = fit.found[seen]
        longest_gap = np.diff(np.flatnonzero(np.r_[True, found, found, True])).max() - 1
        if found.mean() < (MIN_HOLE_FOUND if number else MIN_OUTLINE_FOUND) or (
            number == 0 and longest_gap * SPACING_MM > _MAX_GAP_MM
        ):
            x_mm, y_mm = _middle_of_gap(contours.points_mm[seen], found, is_hole=number > 0)
            raise CannotInspect(
                "wrong_part",
                f"The part lacks face {face.name}'s {'hole' if number else 'outline'}"
                f" near ({x_mm:.0f}, {y_mm:.0f}) mm",
                "Check the part's type and which way it lies; if they are right, the camera may"
                " have been knocked",
            )


def _middle_of_gap(points_mm: Matrix, found: Mask, is_hole: bool) -> Matrix:
    missing_mm = points_mm[~found]
    return np.asarray(points_mm.mean(axis=0) if is_hole else missing_mm[len(missing_mm) // 2])


def _shift_and_turn(motion: Matrix, pivot_mm: Matrix) -> tuple[float, float]:
    """How far a motion moves the pivot in mm, along the worse axis, and its turn in degrees."""
    shift_mm = motion[:2, :2] @ pivot_mm + motion[:2, 3] - pivot_mm
    return float(np.abs(shift_mm).max()), abs(
        float(np.degrees(np.arctan2(motion[1, 0], motion[0, 0])))
    )


def _require_in_place(motion: Matrix, centre_mm: Matrix, rules: PlacementCheck) -> None:
    shift_mm, turn_deg = _shift_and_turn(motion, centre_mm)
    if shift_mm > rules.max_shift_mm or turn_deg > rules.max_turn_deg:
        raise CannotInspect(
            "part_misplaced",
            f"The part lies {shift_mm:.1f} mm and {turn_deg:.1f}° out of place; the recipe allows"
            f" {rules.max_shift_mm:g} mm and {rules.max_turn_deg:g}°",
            "Seat the part against its stops; if it is seated, the camera may have been knocked",
        )


def _texture(image: Floats, in_frame: Mask, geometry: ViewGeometry, face: Face) -> Floats:
    grid = grid_of(face, _TEXTURE_MM_PER_PX)
    view_from_grid = geometry.view_from_face @ grid.face_from_grid
    flat = resample(cv2.transform(image, np.full((1, 3), 1 / 3)), view_from_grid, grid.shape)
    seen = grid.inspected & resample_mask(in_frame, view_from_grid, grid.shape)
    # Edges and the lamp's glint look alike on both sides of a part, so they are left well out.
    seen &= flat < SATURATED_LEVEL
    interior = cv2.erode(seen.astype(np.uint8), np.ones((21, 21), np.uint8), borderValue=(0,))
    return np.asarray((blur(flat, 0.8) - blur(flat, 3)) * interior, np.float32)


def require_another_surface(
    located: MeasuredPlacement, earlier: MeasuredPlacement, earlier_side: str
) -> None:
    """Refuse a side that shows a surface seen before, whichever way round it was put back."""
    for quarter_turns in range(4):
        before, now = np.rot90(earlier.texture, quarter_turns), located.texture
        if before.shape != now.shape:
            continue
        scale = np.linalg.norm(before) * np.linalg.norm(now)
        if scale > 0 and np.sum(before * now) / scale > _SAME_SURFACE_CORRELATION:
            raise not_turned_over(earlier_side)


def not_turned_over(earlier_side: str) -> CannotInspect:
    return CannotInspect(
        "not_turned_over",
        f"This side looks like side {earlier_side} again",
        "Start again from the first side, and turn the part over when asked",
    )
