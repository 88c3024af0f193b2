"""Is the right part there, and exactly where? From one frame taken at the load pose."""

from dataclasses import dataclass

import cv2
import numpy as np

from cell.configuration.calibration import Calibration, lens_of
from cell.configuration.faces import Face
from cell.configuration.recipe import PlacementCheck, Recipe, RecipeSide
from cell.configuration.surface import mesh_of
from cell.geometry.transforms import from_rotvec, translation
from cell.geometry.view_map import ViewMap, Viewpoint
from cell.inspection.capture import CannotInspect, Capture
from cell.inspection.exposure import DARK_LEVEL, SATURATED_LEVEL
from cell.inspection.grid import FaceGrid, grid_in
from cell.inspection.pixels import (
    Floats,
    Mask,
    Matrix,
    blur,
    dilate,
    to_rgb,
)
from cell.inspection.registration.edges import EdgeFit, EdgeFitter
from cell.inspection.registration.landmarks import (
    SPACING_MM,
    Contours,
    contours_of,
    outline_of,
    stated,
)
from cell.inspection.view_geometry import viewpoint_of
from drivers.camera.interface import Frame

_SEARCH_MARGIN = 2.5
"""The search reaches past the allowed placement, to tell a shifted part from a missing one."""
MIN_OUTLINE_FOUND = 0.85
MIN_HOLE_FOUND = 0.5
_MAX_GAP_MM, _MAX_GAP_PX = 15, 28
_GLARE_SHARE = 0.08
"""Of the frame. A lamp's glint clips far less."""
_DEFOCUSED_PX = 3.4
"""What passes for edges on an empty table is up to 2.8 px wide."""
_TURN_MUST_GAIN = 0.01
"""A round part fits as well at every turn."""
_GLINT_RIM_PX, _GLINT_STRENGTH = 8, 2.0
_SOLID_SPAN_PX = 4
"""Under a part on a stand the table is dim, so that black paint hardly stands out from it."""
_LOG_LEVELS, _LOG_FOOT = 30, 20
_TEXTURE_MM_PER_PX = 0.5
_SAME_SURFACE_CORRELATION = 0.3


@dataclass(frozen=True)
class MeasuredPlacement:
    table_from_part: Matrix
    texture: Floats
    """The first face's fine detail, by which the same surface is known again."""
    blur_px: float | None


def locate_part(
    calibration: Calibration, capture: Capture, recipe: Recipe, side: RecipeSide
) -> MeasuredPlacement:
    """By its mesh's outline or, for a sheet, by its first face's outline and holes."""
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
    face, rules = side.faces[0], recipe.placement
    is_sheet = not (recipe.mesh or side.edges)

    def contours_from(viewpoint: Viewpoint) -> Contours:
        if recipe.mesh:
            return outline_of(mesh_of(recipe, side), viewpoint, rules.table_radius_mm)
        return stated(side.edges) if side.edges else contours_of(face)

    # A solid part slides on the table, however its faces slant.
    axes = face.pose.matrix()[:3, :3] if is_sheet else np.eye(3)
    nominal = viewpoint_of(calibration, capture, np.eye(4))
    motion = _search(image, nominal, contours_from(nominal), axes, rules)
    roughly = nominal.moved(motion)
    # A rounded outline darkens gradually, and is steepest at its very end only in this form.
    shown = image if is_sheet else _LOG_LEVELS * np.log1p(image / np.float32(_LOG_FOOT))
    span_px = 1 if is_sheet else _SOLID_SPAN_PX
    fitter = EdgeFitter(shown, lens.in_frame, roughly, axes, span_px, may_be_rounded=not is_sheet)
    fit = fitter.fit(contours_from(roughly), is_sheet, start_is_measured=False)
    try:
        _require_this_part(fit, roughly, face if is_sheet else None)
    except CannotInspect as error:
        if error.code != "part_out_of_view":
            # A rounded outline reads as wide as a blurred one.
            _require_clear_frame(frame, fit.blur_px if is_sheet else None)
        raise
    motion = motion @ fit.motion
    _require_in_place(motion, fit.contours.centre_mm, axes, rules)
    grid = grid_in(recipe, face, _TEXTURE_MM_PER_PX)
    texture = _texture(image, lens.in_frame, nominal.moved(motion), grid)
    return MeasuredPlacement(motion, texture, fit.blur_px)


def _search(
    image: Floats, nominal: Viewpoint, contours: Contours, axes: Matrix, rules: PlacementCheck
) -> Matrix:
    """The motion, to within a few pixels, that puts the most contour on strong gradients."""
    points_mm, centre_mm = (
        contours.points_mm[:: max(1, len(contours.points_mm) // 200)],
        contours.centre_mm,
    )
    if not len(points_mm):
        return np.eye(4)
    step_mm = 4 * _pixel_mm(nominal, contours)
    smooth = blur(np.sqrt(image), 2)
    across, down = (cv2.Sobel(smooth, cv2.CV_32F, *order) for order in ((1, 0), (0, 1)))
    squared = cv2.transform(across * across + down * down, np.ones((1, 3)))
    # The second root keeps one bright edge from outweighing a whole faint outline.
    strength = cv2.sqrt(cv2.sqrt(squared))
    # On black paint, the rim of the lamp's glint is still much stronger than any outline.
    glint = dilate(image.min(axis=2) >= SATURATED_LEVEL, _GLINT_RIM_PX)
    strength[glint] = np.minimum(strength[glint], _GLINT_STRENGTH)

    def span(limit: float, step: float) -> Matrix:
        count = min(int(np.ceil(limit * _SEARCH_MARGIN / step)), 25)
        return np.linspace(-limit, limit, 2 * count + 1) * _SEARCH_MARGIN

    shifts_mm = np.stack(np.meshgrid(*[span(rules.max_shift_mm, step_mm)] * 2), -1).reshape(-1, 2)
    shifts_mm = shifts_mm @ axes[:, :2].T
    reach_mm = np.linalg.norm(np.cross(points_mm - centre_mm, axes[:, 2]), axis=1).max()
    best: Matrix = np.eye(4)
    best_score = -1.0
    for turn_rad in sorted(span(np.radians(rules.max_turn_deg), step_mm / reach_mm), key=abs):
        turn = translation(centre_mm) @ from_rotvec(turn_rad * axes[:, 2]) @ translation(-centre_mm)
        moved_mm = points_mm @ turn[:3, :3].T + turn[:3, 3] + shifts_mm[:, None]
        where = nominal.project(moved_mm)[0].astype(np.float32)
        scores = cv2.remap(strength, where[..., 0], where[..., 1], cv2.INTER_LINEAR).mean(axis=1)
        if scores.max() > best_score * (1 + _TURN_MUST_GAIN):
            best_score, best = float(scores.max()), translation(shifts_mm[np.argmax(scores)]) @ turn
    return best


def _pixel_mm(viewpoint: Viewpoint, contours: Contours) -> float:
    return float(viewpoint.project(contours.centre_mm)[1] / viewpoint.camera_matrix[0, 0])


def _require_this_part(fit: EdgeFit, viewpoint: Viewpoint, sheet: Face | None) -> None:
    contours, whose = fit.contours, f"face {sheet.name}'s" if sheet else "its mesh's"
    outline = (contours.contour == 0) & fit.in_view
    if outline.sum() <= 0.5 * np.sum(contours.contour == 0):
        raise CannotInspect(
            "part_out_of_view",
            f"Less than half of {whose} outline is in view from the load pose",
            "Teach a load pose from which the camera sees the whole part",
        )
    if fit.found[outline].mean() < 0.3:
        raise CannotInspect(
            "part_missing",
            "No part of this type is in the fixture",
            "Load the right part against its stops, then start again",
        )
    gap_mm = max(_MAX_GAP_MM, _MAX_GAP_PX * _pixel_mm(viewpoint, contours))
    for number in np.unique(contours.contour[fit.in_view]):
        seen = (contours.contour == number) & fit.in_view
        points_mm, found = contours.points_mm[seen], fit.found[seen]
        if found.all():
            continue
        middle_mm, is_gap = _widest_gap(points_mm, found, gap_mm)
        if found.mean() < MIN_HOLE_FOUND if number else is_gap or found.mean() < MIN_OUTLINE_FOUND:
            middle_mm = points_mm.mean(axis=0) if number else middle_mm
            if sheet:
                middle_mm = (np.linalg.inv(sheet.pose.matrix()) @ (*middle_mm, 1))[:2]
            raise CannotInspect(
                "wrong_part",
                f"The part lacks {whose} {'hole' if number else 'outline'}"
                f" near ({', '.join(f'{mm:.0f}' for mm in middle_mm)}) mm",
                "Check the part's type and which way it lies; if they are right, the camera may"
                " have been knocked",
            )


def _require_clear_frame(frame: Frame, blur_px: float | None) -> None:
    """Glare or blur hides the right part's outline too, and is then the cause to name."""
    if (clipped := np.mean(frame.pixels[::3, ::3] >= SATURATED_LEVEL)) > _GLARE_SHARE:
        raise CannotInspect(
            "saturated",
            f"The part cannot be made out, since {clipped:.0%} of the placement frame is saturated",
            "Shade the cell from sunlight, or shorten placement.light.exposure_us",
        )
    if blur_px is not None and blur_px > _DEFOCUSED_PX:
        raise CannotInspect(
            "blurred",
            f"The part cannot be made out, since its edges are {blur_px:.1f} px wide",
            "Clean and focus the lens; if it is sharp, check the part's type",
        )


def _widest_gap(points_mm: Matrix, found: Mask, gap_mm: float) -> tuple[Matrix, bool]:
    """The missing point that is furthest from any found one, and whether the gap is that wide."""
    from scipy.spatial import KDTree

    missing_mm = points_mm[~found]
    away_mm = KDTree(points_mm[found]).query(missing_mm)[0]
    around = KDTree(missing_mm).query_ball_point(
        missing_mm, gap_mm / 2 + SPACING_MM, return_length=True
    )
    away_mm[around < gap_mm / SPACING_MM] = 0
    return missing_mm[away_mm.argmax()], bool(away_mm.max() > gap_mm / 2)


def _require_in_place(
    motion: Matrix, centre_mm: Matrix, axes: Matrix, rules: PlacementCheck
) -> None:
    shift_mm = np.abs(((motion @ (*centre_mm, 1))[:3] - centre_mm) @ axes).max()
    turn_deg = np.degrees(np.linalg.norm(cv2.Rodrigues(motion[:3, :3])[0]))
    if shift_mm > rules.max_shift_mm or turn_deg > rules.max_turn_deg:
        raise CannotInspect(
            "part_misplaced",
            f"The part lies {shift_mm:.1f} mm and {turn_deg:.1f}° out of place; the recipe allows"
            f" {rules.max_shift_mm:g} mm and {rules.max_turn_deg:g}°",
            "Seat the part against its stops; if it is seated, the camera may have been knocked",
        )


def _texture(image: Floats, in_frame: Mask, viewpoint: Viewpoint, grid: FaceGrid) -> Floats:
    grid_map, whole = ViewMap(grid, viewpoint).grid_map, (np.eye(3), grid.shape)
    flat = grid_map.sample(cv2.transform(image, np.full((1, 3), 1 / 3)), *whole)
    # Edges and the lamp's glint look alike on both sides of a part, so they are left well out.
    seen = grid.inspected & grid_map.sample_mask(in_frame, *whole) & (flat < SATURATED_LEVEL)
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
