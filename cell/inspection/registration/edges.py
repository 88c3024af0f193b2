"""Finding a part's edges in an image, to a fraction of a pixel."""

from dataclasses import dataclass, replace

import cv2
import numpy as np
from numpy.typing import NDArray

from cell.geometry.transforms import from_rotvec, translation, unit
from cell.geometry.view_map import Viewpoint
from cell.inspection.pixels import Floats, Mask, Matrix
from cell.inspection.registration.landmarks import Contours

_REACH_PX = 9
_STEP_PX = 0.5
_ON_EDGE_PX = 1.25
_ROUNDED_SLACK_PX = 1
"""A rounded outline seems to lie further in than a sharp one beside it."""
_FADES_OVER_PX, _MIN_RISE_OVER_FADING = 4.5, 0.3
_MIN_STEP_LEVELS = 5
_MIN_PEAK_OVER_CLUTTER = 3
_MIN_PEAK_OVER_STEEPEST = 0.25
_MIN_AGREEING = 0.6
_MAX_SWELL_PX = 1
"""A lamp's half-shadow on a pale table makes a dark sheet look larger all round."""
_RIGID_ENOUGH = 0.97
"""If fewer of its edges are found, the part's form is fitted too."""
_MOST_FORM_MM = 2.5
_LEVER_MM = 100
"""Puts the turn on the same scale as the shifts."""
_STEPS_PX = np.arange(-_REACH_PX, _REACH_PX + _STEP_PX, _STEP_PX)
_SLOPE_KERNEL = np.arange(-4, 5) * cv2.getGaussianKernel(9, 1).T / _STEP_PX


@dataclass(frozen=True)
class EdgeFit:
    motion: Matrix
    """Moves the part, in its own coordinates, on to the edges that were found."""
    in_view: Mask
    found: Mask
    """By contour point: an edge lies where the moved part has one."""
    blur_px: float | None
    """The Gaussian width of the edges found."""
    contours: Contours
    """Bent to the part's form, if that was fitted."""
    offsets_mm: Matrix
    across: Matrix
    """By contour point: how far the steepest step is, or NaN if that is not its edge; which way."""


@dataclass(frozen=True)
class _Profiles:
    in_view: Mask
    distinct: Mask
    in_place: Mask
    """A step lies where the edge is expected, though a scratch beside it may be steeper."""
    offset_px: Matrix
    mm_per_px: Matrix
    across: Matrix
    """The way in which a point must move for that: square to its edge and its line of sight."""
    blur_px: Matrix


def _cross_edges(
    image: Floats,
    in_frame: Mask,
    viewpoint: Viewpoint,
    contours: Contours,
    span_px: int,
    may_be_rounded: bool = False,
) -> _Profiles:
    """Sample the image across each expected edge, and find the steepest step."""
    points_mm = contours.points_mm
    across = unit(np.cross(points_mm - viewpoint.camera_mm, contours.tangents))
    centre, depth_mm = viewpoint.project(points_mm)
    along = unit(viewpoint.project(points_mm + 0.1 * contours.tangents)[0] - centre)
    direction = along[:, ::-1] * (1, -1)
    px_per_mm = np.vecdot(viewpoint.project(points_mm + 0.1 * across)[0] - centre, direction) / 0.1
    direction *= np.sign(px_per_mm)[:, None]
    mm_per_px = 1 / np.maximum(np.abs(px_per_mm), 1e-6)

    line = centre[:, None] + _STEPS_PX[:, None] * direction[:, None]
    in_view = _sample(in_frame.view(np.uint8), line[:, [0, -1]]).all(axis=1)
    in_view &= depth_mm > 0
    # Averaging along the edge lowers the noise without widening the edge.
    lines = [_sample(image, line + px * along[:, None]) for px in range(-span_px, span_px + 1)]
    changes = cv2.filter2D(np.mean(lines, axis=0), -1, _SLOPE_KERNEL, borderType=cv2.BORDER_REFLECT)
    changes = changes.reshape(len(centre), len(_STEPS_PX), -1)
    slope = np.sqrt(np.vecdot(changes, changes))
    # A Gaussian edge is 2.355 σ wide at half its steepness.
    steepest = np.maximum(slope[:, 1:-1].max(axis=1, keepdims=True), 1e-6)
    blur_px = np.clip(3 * slope / steepest - 1, 0, 1).sum(axis=1) * _STEP_PX / 2.355
    if may_be_rounded:
        slope = _without_fading(slope, changes.sum(axis=-1))

    each = np.arange(len(centre))
    peak = 1 + np.argmax(slope[:, 1:-1], axis=1)
    left, top, right = (slope[each, peak + side] for side in (-1, 0, 1))
    between = np.clip((left - right) / np.minimum(2 * (left + right - 2 * top), -1e-6), -0.5, 0.5)
    clutter = np.sort(slope, axis=1)[:, round(0.3 * len(_STEPS_PX))]
    least = np.maximum(
        _MIN_STEP_LEVELS
        / np.sqrt((2 * span_px + 1) / 3)
        / np.maximum(blur_px * np.sqrt(2 * np.pi), 1e-6),
        _MIN_PEAK_OVER_CLUTTER * clutter,
    )
    near = np.flatnonzero(np.abs(_STEPS_PX) < _ON_EDGE_PX + _ROUNDED_SLACK_PX * may_be_rounded)
    is_peak = (slope[:, near] >= slope[:, near - 1]) & (slope[:, near] >= slope[:, near + 1])
    near_top = (slope[:, near] * is_peak).max(axis=1)
    in_place = in_view & (near_top > np.maximum(least, _MIN_PEAK_OVER_STEEPEST * top))
    offset_px = _STEPS_PX[peak] + between * _STEP_PX
    return _Profiles(
        in_view, in_view & (top > least), in_place, offset_px, mm_per_px, across, blur_px
    )


def _without_fading(slope: Matrix, brightening: Matrix) -> Matrix:
    """Where rounded paint fades to below the table's grey, it ends where the picture brightens.

    The fading may be the steeper of the two, some pixels further in. A sharp edge with a shadow
    beside it darkens at once, and is left as it is.
    """
    is_inside = np.arange(slope.shape[1]) < brightening.cumsum(axis=1).argmin(axis=1)[:, None]
    inner, outer = slope * is_inside, slope * ~is_inside
    steepest = inner.max(axis=1, keepdims=True)
    fades = (2 * inner > steepest).sum(axis=1, keepdims=True) * _STEP_PX >= _FADES_OVER_PX
    rise = (outer * (brightening > 0)).max(axis=1, keepdims=True)
    background = np.median(slope[:, _STEPS_PX > _REACH_PX / 2], axis=1, keepdims=True)
    is_fading = is_inside & fades & (rise > _MIN_RISE_OVER_FADING * steepest)
    return np.where(is_fading, np.minimum(slope, background), slope)


def offsets_to_edges_mm(
    image: Floats, in_frame: Mask, viewpoint: Viewpoint, contours: Contours
) -> Matrix:
    """For each point, the shift on to the steepest step beside it, or NaN if there is none."""
    profiles = _cross_edges(image, in_frame, viewpoint, contours, 1)
    is_near = profiles.distinct & (np.abs(profiles.offset_px) < _REACH_PX / 2)
    offsets_mm = np.where(is_near, profiles.offset_px * profiles.mm_per_px, np.nan)
    return np.asarray(offsets_mm[:, None] * profiles.across)


def _sample(image: NDArray[np.uint8 | np.float32], points: Matrix) -> Floats:
    where = points.astype(np.float32)
    return np.asarray(cv2.remap(image, where[..., 0], where[..., 1], cv2.INTER_LINEAR), np.float32)


def _solve(profiles: _Profiles, effects: Matrix, stiffness: Matrix) -> Matrix:
    """Points × unknowns. One that no edge constrains stays zero."""
    use = profiles.distinct
    effect, pixel_mm = effects[use], profiles.mm_per_px[use]
    offsets_mm, solution = profiles.offset_px[use] * pixel_mm, np.zeros_like(stiffness)
    for tolerance_px in (_REACH_PX, 4, 2, 1, 0.5):
        weight = 1 / (1 + ((offsets_mm - effect @ solution) / (tolerance_px * pixel_mm)) ** 2) ** 2
        weighted = effect.T * weight
        solution = np.linalg.solve(weighted @ effect + np.diag(stiffness), weighted @ offsets_mm)
    return solution


class EdgeFitter:
    """Aligns a part that is already within a few pixels of its image."""

    def __init__(
        self,
        image: Floats,
        in_frame: Mask,
        viewpoint: Viewpoint,
        axes: Matrix,
        span_px: int = 1,
        may_be_rounded: bool = False,
    ) -> None:
        """It may shift along the first two columns of `axes`, and turn about the third.

        Each edge is averaged for `span_px` to either side, along itself. Contours that
        `may_be_rounded` are a solid's outline against the background.
        """
        self._span_px, self._may_be_rounded = span_px, may_be_rounded
        self._image, self._in_frame, self._viewpoint, self._axes = image, in_frame, viewpoint, axes

    def fit(self, contours: Contours, is_sheet: bool, start_is_measured: bool = True) -> EdgeFit:
        """A measured start is kept unless most edges agree on a better one.

        A few faint ones may have been mistaken for shadows.
        """
        if not len(contours.points_mm):
            none = np.zeros(0, bool)
            return EdgeFit(np.eye(4), none, none, None, contours, np.zeros(0), np.zeros((0, 3)))
        fit, profiles = start, _ = self._at(np.eye(4), contours)
        for _ in range(2):
            # Paint rounds a solid's edges, so that its faces look smaller all round.
            shrinks = profiles.across[..., None] if start_is_measured and not is_sheet else None
            fit, profiles = self._step(fit, profiles, shrinks)
        if not start_is_measured:
            # Only the placement frame shows opposite edges, which tell a swell from a shift.
            most_mm = _MAX_SWELL_PX * np.median(profiles.mm_per_px)
            offsets_mm = (profiles.offset_px * profiles.mm_per_px)[profiles.distinct]
            swell_mm = np.clip(np.median(offsets_mm) if len(offsets_mm) else 0, -most_mm, most_mm)
            swollen = replace(contours, points_mm=contours.points_mm + swell_mm * profiles.across)
            profiles = replace(
                profiles, offset_px=profiles.offset_px - swell_mm / profiles.mm_per_px
            )
            fit, profiles = self._step(replace(fit, contours=swollen), profiles)
        # A view of a solid shows so little of it that a shift stands for any bend.
        may_bend = is_sheet or not start_is_measured
        if may_bend and fit.found.sum() < _RIGID_ENOUGH * fit.in_view.sum():
            bent, rigid = fit, fit.contours
            modes = _form_modes(rigid, self._viewpoint, self._axes[:, 2] if is_sheet else None)
            for _ in range(2):
                bent, profiles = self._step(bent, profiles, modes)
            bend_mm = np.linalg.norm(bent.contours.points_mm - rigid.points_mm, axis=1)
            if bent.found.sum() > fit.found.sum() and bend_mm[bent.in_view].max() < _MOST_FORM_MM:
                fit = bent
        agreeing = np.isfinite(fit.offsets_mm)
        slipped = agreeing.sum() < _MIN_AGREEING * max(fit.in_view.sum(), start.in_view.sum())
        return replace(start, blur_px=fit.blur_px) if slipped and start_is_measured else fit

    def _step(
        self, fit: EdgeFit, profiles: _Profiles, modes: Matrix | None = None
    ) -> tuple[EdgeFit, _Profiles]:
        """`modes` are points × 3 × unknowns, each of about a millimetre."""
        contours, axes = fit.contours, self._axes
        modes = np.zeros((*contours.points_mm.shape, 0)) if modes is None else modes
        turning = np.cross(axes[:, 2], contours.points_mm - contours.centre_mm) / _LEVER_MM
        effects = np.column_stack(
            [
                profiles.across @ axes[:, :2],
                np.vecdot(profiles.across, turning),
                np.einsum("nc,nck->nk", profiles.across, modes),
            ]
        )
        solution = _solve(profiles, effects, np.r_[[0.3] * 3, [1.0] * modes.shape[2]])
        turn = from_rotvec(axes[:, 2] * solution[2] / _LEVER_MM, axes[:, :2] @ solution[:2])
        motion = translation(contours.centre_mm) @ turn @ translation(-contours.centre_mm)
        bent = replace(contours, points_mm=contours.points_mm + modes @ solution[3:])
        return self._at(fit.motion @ motion, bent)

    def _at(self, motion: Matrix, contours: Contours) -> tuple[EdgeFit, _Profiles]:
        profiles = _cross_edges(
            self._image,
            self._in_frame,
            self._viewpoint.moved(motion),
            contours,
            self._span_px,
            self._may_be_rounded,
        )
        blurs_px = profiles.blur_px[profiles.distinct]
        blur_px = float(np.median(blurs_px)) if len(blurs_px) >= 10 else None
        agreeing = profiles.distinct & (np.abs(profiles.offset_px) < _ON_EDGE_PX)
        offsets_mm = np.where(agreeing, profiles.offset_px * profiles.mm_per_px, np.nan)
        shown = profiles.in_view, profiles.in_place
        return EdgeFit(motion, *shown, blur_px, contours, offsets_mm, profiles.across), profiles


def _form_modes(contours: Contours, viewpoint: Viewpoint, sheet_normal: Matrix | None) -> Matrix:
    """Bows and twists. A sheet's near edges may also show the foot of its wall, not the top."""
    points_mm = contours.points_mm
    arms_mm = points_mm - (points_mm.min(axis=0) + points_mm.max(axis=0)) / 2
    ways = np.eye(3) if sheet_normal is None else [sheet_normal]
    modes = []
    for way in ways:
        u, v = (arms_mm @ np.linalg.svd([way])[2][1:].T).T / max(np.abs(arms_mm).max(), 1)
        modes += [np.outer(each, way) for each in (u * u, u * v, v * v)]
    if sheet_normal is None:
        modes.append(np.tile([0, 0, 1], (len(points_mm), 1)))
    else:
        outwards = np.cross(contours.tangents, sheet_normal)
        shows_wall = np.vecdot(outwards, viewpoint.camera_mm - points_mm) > 0
        modes += [np.outer(each, sheet_normal) for each in (shows_wall, np.ones(len(points_mm)))]
    return np.stack(modes, axis=-1)
