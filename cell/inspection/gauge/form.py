"""The whole face's shape, integrated twice from its curvature on coarse cells."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
from scipy import ndimage, sparse
from scipy.sparse.linalg import splu

from cell.inspection.gauge.merged import MergedSurface
from cell.inspection.pixels import Floats, Mask, Matrix

_UNMEASURED_WEIGHT = 1e-3
"""Slopes run smoothly through what was not measured, without pulling on what was."""
_MIN_MEASURED_SHARE = 0.3


@dataclass(frozen=True)
class FormMap:
    height_mm: Matrix
    """Above the face's best plane; NaN where it was not measured."""
    enclosed: Mask
    curvature_per_mm: Floats
    """Across holes and blind spots too, as the slopes around them require."""

    @property
    def span_mm(self) -> float:
        return float(np.nanmax(self.height_mm) - np.nanmin(self.height_mm))


def integrate_form(surface: MergedSurface) -> FormMap | None:
    """None where no light measures relief."""
    hessian_per_mm, step = surface.hessian_per_mm, surface.coarse_px
    inspected, pitch_mm = surface.grid.inspected[::step, ::step], step * surface.grid.mm_per_px
    false_per_mm = surface.false_curvature_per_mm
    share = hessian_per_mm[..., 3]
    measured = inspected & (share > _MIN_MEASURED_SHARE)
    if measured.sum() < 9:
        return None
    mean = hessian_per_mm[..., :3] / np.maximum(share, _MIN_MEASURED_SHARE)[..., None]
    xx, xy, yy = np.moveaxis((mean - false_per_mm) * measured[..., None], -1, 0)
    integrator = _integrator(measured.tobytes(), measured.shape)
    # Rows run towards −y.
    slope_x = integrator.integrate(xx * pitch_mm, -xy * pitch_mm)
    slope_y = integrator.integrate(xy * pitch_mm, -yy * pitch_mm)
    slope_x, slope_y = (slope - slope[measured].mean() for slope in (slope_x, slope_y))
    height_mm = integrator.integrate(slope_x * pitch_mm, -slope_y * pitch_mm)
    plane = np.stack([np.ones(measured.shape), *np.indices(measured.shape)], axis=-1)
    height_mm -= plane @ np.linalg.lstsq(plane[measured], height_mm[measured])[0]
    divergence = np.gradient(slope_x, axis=1) - np.gradient(slope_y, axis=0)
    return FormMap(
        np.where(measured, height_mm, np.nan),
        ndimage.binary_fill_holes(measured),
        np.asarray(divergence / pitch_mm + false_per_mm[0] + false_per_mm[2], np.float32),
    )


class _Integrator:
    """Least squares: the field whose steps between neighbouring cells best match given ones."""

    def __init__(self, measured: Mask) -> None:
        rows, columns = self._shape = measured.shape

        def steps(count: int) -> Any:
            return sparse.eye(count - 1, count, 1) - sparse.eye(count - 1, count)

        differences = sparse.vstack(
            [
                sparse.kron(sparse.eye(rows), steps(columns)),
                sparse.kron(steps(rows), sparse.eye(columns)),
            ]
        )
        linked = [measured[:, 1:] & measured[:, :-1], measured[1:] & measured[:-1]]
        weights = np.where(np.concatenate(linked, axis=None), 1, _UNMEASURED_WEIGHT)
        self._weighted = (differences.T @ sparse.diags(weights)).tocsr()
        anchored = self._weighted @ differences + 1e-10 * sparse.eye(measured.size)
        self._factors = splu(anchored.tocsc(), "MMD_AT_PLUS_A", options={"SymmetricMode": True})

    def integrate(self, per_column: Matrix, per_row: Matrix) -> Matrix:
        steps = [per_column[:, 1:] + per_column[:, :-1], per_row[1:] + per_row[:-1]]
        field = self._factors.solve(self._weighted @ np.concatenate(steps, axis=None) / 2)
        return np.asarray(field.reshape(self._shape), np.float64)


@lru_cache(maxsize=8)
def _integrator(measured: bytes, shape: tuple[int, ...]) -> _Integrator:
    """Every sound part of a recipe measures the same cells."""
    return _Integrator(np.frombuffer(measured, bool).reshape(shape))
