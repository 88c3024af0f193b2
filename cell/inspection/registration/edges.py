"""Finding a face's outline and holes in an image, to a fraction of a pixel."""

from dataclasses import dataclass, replace
from functools import lru_cache

import cv2
import numpy as np
import shapely
from numpy.typing import NDArray

from cell.configuration.faces import Face
from cell.configuration.recipe import Edges
from cell.geometry.transforms import in_plane_motion, transform_points
from cell.inspection.pixels import Floats, Mask, Matrix, project
from cell.inspection.registration.occlusion import on_plane
from cell.inspection.view_geometry import ViewGeometry

SPACING_MM = 1.5
_REACH_PX = 9
_STEP_PX = 0.5
_ON_EDGE_PX = 1.25
_MIN_STEP_LEVELS = 5
_MIN_PEAK_OVER_CLUTTER = 3
_MIN_PEAK_OVER_STEEPEST = 0.25
_MIN_AGREEING = 0.6
_MAX_SWELL_PX = 1
"""A lamp's half-shadow on a pale table makes a dark sheet look larger all round."""
_STEPS_PX = np.arange(-_REACH_PX, _REACH_PX + _STEP_PX, _STEP_PX)
_SLOPE_KERNEL = np.arange(-4, 5) * cv2.getGaussianKernel(9, 1).T / _STEP_PX


@dataclass(frozen=True)
class Contours:
    """Evenly spaced points along a face's outline (contour 0) and holes."""

    points_mm: Matrix
    normals: Matrix
    contour: NDArray[np.intp]
    centre_mm: Matrix


@lru_cache(maxsize=32)
def contours_of(face: Face) -> Contours:
    surface = face.surface()
    points, normals, numbers = [], [], []
    for number, ring in enumerate(shapely.get_rings(shapely.get_parts(surface))):
        along_mm = np.linspace(0, ring.length, max(12, int(ring.length / SPACING_MM)), False)
        here, before, after = (
            shapely.get_coordinates(ring.interpolate((along_mm + lead_mm) % ring.length))
            for lead_mm in (0, -0.5, 0.5)
        )
        tangent = (after - before) / np.linalg.norm(after - before, axis=1, keepdims=True)
        points.append(here)
        normals.append(tangent[:, ::-1] * (1, -1))
        numbers.append(np.full(len(here), number))
    centre_mm = shapely.get_coordinates(surface.centroid)[0]
    return Contours(np.vstack(points), np.vstack(normals), np.concatenate(numbers), centre_mm)


class SolidEdges:
    """Edges of a solid part, at any height over the plane in which it is being aligned."""

    def __init__(self, edges: Edges, table_from_plane: Matrix) -> None:
        plane_from_table = np.linalg.inv(table_from_plane)
        samples = [np.empty((3, 0, 3))]
        for edge in edges:
            corners_mm = transform_points(plane_from_table, np.array(edge))
            run_mm = np.r_[0, np.linalg.norm(np.diff(corners_mm, axis=0), axis=1).cumsum()]
            along_mm = np.arange(SPACING_MM / 2, run_mm[-1], SPACING_MM) + np.c_[[0, -0.5, 0.5]]
            samples.append(np.dstack([np.interp(along_mm, run_mm, axis) for axis in corners_mm.T]))
        self._samples_mm = np.concatenate(samples, axis=1)

    def seen_in(self, geometry: ViewGeometry) -> Contours:
        """Where they appear to lie on the plane, as one outline that turns about its origin."""
        here, before, after = (on_plane(each, geometry.camera_mm) for each in self._samples_mm)
        tangent = after - before
        tangent /= np.maximum(np.linalg.norm(tangent, axis=1, keepdims=True), 1e-9)
        return Contours(here, tangent[:, ::-1] * (1, -1), np.zeros(len(here), np.intp), np.zeros(2))


@dataclass(frozen=True)
class EdgeFit:
    motion: Matrix
    """Moves the face, in its own coordinates, on to the edges that were found."""
    in_view: Mask
    found: Mask
    """By contour point: an edge lies where the moved face has one."""
    blur_px: float | None
    """The Gaussian width of the edges found."""
    contours: Contours
    offsets_mm: Matrix
    """By contour point: on to the steepest step, or NaN if that is not its edge."""


@dataclass(frozen=True)
class _Profiles:
    in_view: Mask
    distinct: Mask
    in_place: Mask
    """A step lies where the edge is expected, though a scratch beside it may be steeper."""
    offset_px: Matrix
    mm_per_px: Matrix
    blur_px: Matrix


def _cross_edges(
    image: Floats, in_frame: Mask, geometry: ViewGeometry, contours: Contours
) -> _Profiles:
    """Sample the image across each expected edge, and find the steepest step."""
    homography = geometry.view_from_face
    centre = project(homography, contours.points_mm)
    across = project(homography, contours.points_mm + contours.normals) - centre
    along = project(homography, contours.points_mm + contours.normals[:, ::-1] * (1, -1)) - centre
    along /= np.linalg.norm(along, axis=1, keepdims=True)
    direction = along[:, ::-1] * (1, -1)
    mm_per_px = 1 / np.sum(across * direction, axis=1)

    line = centre[:, None] + _STEPS_PX[:, None] * direction[:, None]
    in_view = _sample(in_frame.view(np.uint8), line[:, [0, -1]]).all(axis=1)
    in_view &= contours.points_mm @ homography[2, :2] + homography[2, 2] > 0
    # Averaging along the edge lowers the noise without widening the edge.
    before, on, after = (_sample(image, line + px * along[:, None]) for px in (-1, 0, 1))
    changes = cv2.filter2D(
        before + on + after, -1, _SLOPE_KERNEL / 3, borderType=cv2.BORDER_REFLECT
    )
    changes = changes.reshape(len(centre), len(_STEPS_PX), -1)
    slope = np.sqrt(np.vecdot(changes, changes))

    each = np.arange(len(centre))
    peak = 1 + np.argmax(slope[:, 1:-1], axis=1)
    left, top, right = (slope[each, peak + side] for side in (-1, 0, 1))
    between = np.clip((left - right) / np.minimum(2 * (left + right - 2 * top), -1e-6), -0.5, 0.5)
    # A Gaussian edge is 2.355 σ wide at half its steepness.
    above_half = np.clip(3 * slope / np.maximum(top[:, None], 1e-6) - 1, 0, 1)
    blur_px = above_half.sum(axis=1) * _STEP_PX / 2.355
    clutter = np.sort(slope, axis=1)[:, round(0.3 * len(_STEPS_PX))]
    least = np.maximum(
        _MIN_STEP_LEVELS / np.maximum(blur_px * np.sqrt(2 * np.pi), 1e-6),
        _MIN_PEAK_OVER_CLUTTER * clutter,
    )
    near = np.flatnonzero(np.abs(_STEPS_PX) < _ON_EDGE_PX)
    is_peak = (slope[:, near] >= slope[:, near - 1]) & (slope[:, near] >= slope[:, near + 1])
    near_top = (slope[:, near] * is_peak).max(axis=1)
    in_place = in_view & (near_top > np.maximum(least, _MIN_PEAK_OVER_STEEPEST * top))
    offset_px = _STEPS_PX[peak] + between * _STEP_PX
    return _Profiles(in_view, in_view & (top > least), in_place, offset_px, mm_per_px, blur_px)


def _sample(image: NDArray[np.uint8 | np.float32], points: Matrix) -> Floats:
    where = points.astype(np.float32)
    return np.asarray(cv2.remap(image, where[..., 0], where[..., 1], cv2.INTER_LINEAR), np.float32)


def _best_motion(profiles: _Profiles, contours: Contours) -> Matrix:
    """The rigid motion that explains the offsets; one that no edge constrains stays zero."""
    use = profiles.distinct
    normals, arms_mm = contours.normals[use], contours.points_mm[use] - contours.centre_mm
    lever_mm = 100  # Puts the turn on the same scale as the shifts.
    turning = (arms_mm[:, 0] * normals[:, 1] - arms_mm[:, 1] * normals[:, 0]) / lever_mm
    effect = np.column_stack([normals, turning])
    offsets_mm, pixel_mm = (profiles.offset_px * profiles.mm_per_px)[use], profiles.mm_per_px[use]
    solution: Matrix = np.zeros(3)
    for tolerance_px in (_REACH_PX, 4, 2, 1, 0.5):
        weight = 1 / (1 + ((offsets_mm - effect @ solution) / (tolerance_px * pixel_mm)) ** 2) ** 2
        weighted = effect.T * weight
        solution = np.linalg.solve(weighted @ effect + 0.3 * np.eye(3), weighted @ offsets_mm)
    return in_plane_motion(solution[:2], solution[2] / lever_mm, contours.centre_mm)


def _swell_mm(profiles: _Profiles) -> float:
    """The offset along their normals that all of a face's edges share, which no motion explains."""
    offsets_mm = (profiles.offset_px * profiles.mm_per_px)[profiles.distinct]
    return float(np.median(offsets_mm)) if len(offsets_mm) else 0


def fit_edges(
    image: Floats,
    in_frame: Mask,
    geometry: ViewGeometry,
    face: Face,
    solid: SolidEdges | None = None,
    start_is_measured: bool = True,
) -> EdgeFit:
    """Align a face that is already within a few pixels of its image.

    A measured start is kept unless most edges agree on a better one, since a few faint ones may
    have been mistaken for shadows.
    """
    contours = solid.seen_in(geometry) if solid else contours_of(face)
    if not len(contours.points_mm):
        return EdgeFit(np.eye(4), np.zeros(0, bool), np.zeros(0, bool), None, contours, np.zeros(0))
    profiles = _cross_edges(image, in_frame, geometry, contours)
    fit = start = _fit(np.eye(4), profiles, contours)
    # Edges off the plane seem to shift on it as the part moves, which takes more steps to settle.
    for _ in range(4 if solid else 2):
        motion = fit.motion @ _best_motion(profiles, contours)
        contours = solid.seen_in(geometry.moved(motion)) if solid else contours
        profiles = _cross_edges(image, in_frame, geometry.moved(motion), contours)
        fit = _fit(motion, profiles, contours)
    if solid is None and not start_is_measured:
        # Only the placement frame shows opposite edges, which tell a swell from a shift.
        most_mm = _MAX_SWELL_PX * np.median(np.abs(profiles.mm_per_px))
        swell_mm = np.clip(_swell_mm(profiles), -most_mm, most_mm)
        contours = replace(contours, points_mm=contours.points_mm + swell_mm * contours.normals)
        profiles = replace(profiles, offset_px=profiles.offset_px - swell_mm / profiles.mm_per_px)
        motion = fit.motion @ _best_motion(profiles, contours)
        profiles = _cross_edges(image, in_frame, geometry.moved(motion), contours)
        fit = _fit(motion, profiles, contours)
    agreeing = np.isfinite(fit.offsets_mm)
    slipped = agreeing.sum() < _MIN_AGREEING * max(fit.in_view.sum(), start.in_view.sum())
    return replace(start, blur_px=fit.blur_px) if slipped and start_is_measured else fit


def _fit(motion: Matrix, profiles: _Profiles, contours: Contours) -> EdgeFit:
    blurs_px = profiles.blur_px[profiles.distinct]
    blur_px = float(np.median(blurs_px)) if len(blurs_px) >= 10 else None
    agreeing = profiles.distinct & (np.abs(profiles.offset_px) < _ON_EDGE_PX)
    offsets_mm = np.where(agreeing, profiles.offset_px * profiles.mm_per_px, np.nan)
    return EdgeFit(motion, profiles.in_view, profiles.in_place, blur_px, contours, offsets_mm)
