"""One hollow or hump, fitted to a patch of curvature. Lengths are in the patch's pixels."""

import math
from dataclasses import dataclass

import cv2
import numpy as np
from scipy import ndimage
from scipy.optimize import least_squares

from cell.inspection.pixels import Floats, Matrix

HALF_HEIGHT_SIGMAS = 2 * math.sqrt(2 * math.log(2))
REACH_SIGMAS = 5
"""The radius of a patch that holds a mound and some of its surroundings."""
_FOOT_SIGMAS = 2.7
"""Heights are above a ring of this radius."""
_MAX_BLUR_CORRECTION = 2.0
_WIDEST_OVER_EXPECTED = 2.5
_OVAL_COST = 0.05
_OFF_FACE_COST = 3
_SMOOTHING = 0.35
"""Of the mound's width. It keeps orange peel, and the fine shape of the mound, out of the fit."""


@dataclass(frozen=True)
class CurvaturePatch:
    planes: Matrix
    """Of ∂xx + ∂yy and perhaps of ∂xx − ∂yy and 2·∂xy, in µm per pixel squared.

    Away from edges the first says all. Beside one, only the others tell a mound from a wider one
    that lies farther out.
    """
    weight: Floats
    """For each plane."""
    blur_px2: float
    """The variance by which the optics and the sampling have spread it."""


@dataclass(frozen=True)
class GaussianFit:
    """A Gaussian, as it would be without blur."""

    centre_px: Matrix
    covariance_px2: Matrix
    height_um: float
    """Negative for a hollow."""
    excess_um: float
    """How much higher its middle is than the Gaussian's, since real flaws have other shapes."""
    rim_um: float
    """How far a ring around it stands out the other way."""
    height_past_rim_um: float


def curvature_of(offsets_px: Matrix, covariance_px2: Matrix, planes: int) -> Matrix:
    """Of a Gaussian of unit height, as in a patch. The offsets' first axis is (x, y)."""
    (a, b), (_, c) = np.linalg.inv(covariance_px2).tolist()
    x, y = offsets_px
    u, v = a * x + b * y, b * x + c * y
    xx, yy = u * u - a, v * v - c
    shapes = [xx + yy] if planes == 1 else [xx + yy, xx - yy, 2 * (u * v - b)]
    return np.asarray(np.exp(-(u * x + v * y) / 2) * np.array(shapes))


def _covariance(log_sigma: float, stretch: float, shear: float) -> Matrix:
    oval = math.hypot(stretch, shear) + 1e-9
    unit = np.array([[stretch, shear], [shear, -stretch]]) / oval
    shape = math.cosh(oval) * np.eye(2) + math.sinh(oval) * unit
    return np.asarray(math.exp(2 * log_sigma) * shape)


def fit_mound(
    patch: CurvaturePatch, near_px: Matrix, sigma_px: float, on_a_bow: bool
) -> GaussianFit:
    """Starts from a round one, seen `sigma_px` wide. `on_a_bow` frees the curvature around it."""
    weight = patch.weight.astype(float)
    pixels = np.indices(weight.shape[1:], float)[::-1]
    blur = patch.blur_px2 * np.eye(2)
    kernel = cv2.getGaussianKernel(2 * round(2 * _SMOOTHING * sigma_px) + 1, _SMOOTHING * sigma_px)

    def smoothed(planes: Matrix) -> Matrix:
        filtered = (
            cv2.sepFilter2D(plane, -1, kernel, kernel, borderType=cv2.BORDER_CONSTANT).ravel()
            for plane in planes * weight
        )
        return np.array(list(filtered))

    level = smoothed(np.ones_like(weight))
    level *= on_a_bow / (np.linalg.norm(level, axis=1, keepdims=True) + 1e-12)

    def levelled(planes: Matrix) -> Matrix:
        rows = smoothed(planes)
        return np.asarray(rows - level * (level * rows).sum(axis=1, keepdims=True)).ravel()

    observed = levelled(patch.planes)
    scale = float(np.linalg.norm(observed)) + 1e-12

    def shape_of(unknowns: Matrix) -> tuple[Matrix, float, Matrix]:
        offsets = pixels - unknowns[:2, None, None]
        unit = curvature_of(offsets, _covariance(*unknowns[2:]) + blur, len(weight))
        fitted = levelled(unit)
        seen_um = float(fitted @ observed / (fitted @ fitted + 1e-30))
        return unit, seen_um, observed - seen_um * fitted

    unmeasured = weight[0] < weight[0].max() / 2
    beyond_px = cv2.distanceTransform(unmeasured.view(np.uint8), cv2.DIST_L2, 3)

    def misfit(unknowns: Matrix) -> Matrix:
        x, y, log_sigma, stretch, shear = unknowns.tolist()
        oval = math.hypot(stretch, shear)
        too_wide = max(log_sigma - oval / 2 - math.log(_WIDEST_OVER_EXPECTED * sigma_px), 0)
        off_face = ndimage.map_coordinates(beyond_px, [[y], [x]], order=1, mode="nearest")[0]
        off_face += math.dist((x, y), np.clip((x, y), 0, np.array(weight.shape[:0:-1]) - 1))
        # Where the data leave a choice, a round mound on the face is the likelier.
        unlikely = _OVAL_COST * oval**2 + _OFF_FACE_COST * (off_face / sigma_px) ** 2
        return np.append(shape_of(unknowns)[2] * (math.sqrt(1 + unlikely) / scale), 3 * too_wide)

    narrowest = math.log(max(math.sqrt(patch.blur_px2 / (_MAX_BLUR_CORRECTION - 1)), sigma_px / 4))
    first = max(math.log(max(sigma_px**2 - patch.blur_px2, 1e-3)) / 2, narrowest + 0.05)
    found = least_squares(
        misfit,
        [*near_px, first, 0.01, 0.01],
        bounds=(
            [*(near_px - 1.5 * sigma_px), narrowest, -3, -3],
            [*(near_px + 1.5 * sigma_px), first + 2.5, 3, 3],
        ),
        x_scale=[sigma_px, sigma_px, 1, 1, 1],
        ftol=1e-3,
        xtol=1e-3,
        max_nfev=25,
    ).x
    unit, seen_um, _ = shape_of(found)
    covariance = _covariance(*found[2:])
    # Blur flattens a narrow mound but keeps its volume, so the lost height can be restored.
    restored = math.sqrt(np.linalg.det(covariance + blur) / np.linalg.det(covariance))
    restored = min(restored, _MAX_BLUR_CORRECTION)

    left = patch.planes[0] - seen_um * unit[0]
    left = (left - on_a_bow * np.average(left, weights=weight[0] + 1e-12)) * weight[0]
    narrow_px, long_px = np.sqrt(np.linalg.eigvalsh(covariance + blur))
    typical_px = math.sqrt(narrow_px * min(long_px, 2 * narrow_px))
    radius_px = np.sqrt(((pixels - found[:2, None, None]) ** 2).sum(axis=0) + 0.16)
    excess_um = _height_above_ring(left, radius_px, 0, _FOOT_SIGMAS * typical_px)
    excess_um -= seen_um * math.exp(-(_FOOT_SIGMAS**2) / 2)
    whole, far_px = left + seen_um * unit[0], 4.5 * typical_px
    middle_um, *rings_um = (
        _height_above_ring(whole, radius_px, sigmas * typical_px, far_px)
        for sigmas in (0, 2, 2.4, 2.8)
    )
    rim_um = max(-math.copysign(1, seen_um) * ring_um for ring_um in rings_um)
    return GaussianFit(
        found[:2],
        covariance,
        seen_um * restored,
        excess_um * restored,
        rim_um,
        middle_um * restored,
    )


def _height_above_ring(
    curvature: Matrix, radius_px: Matrix, inner_px: float, outer_px: float
) -> float:
    """The mean height on one circle above that on a wider one, by Green's identity."""
    kernel = np.log(outer_px / np.clip(radius_px, inner_px, outer_px))
    return float(-(curvature * kernel).sum() / math.tau)
