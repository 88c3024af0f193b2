"""The curvature that a part's bow and twist give its curved faces.

On a flat face that is one constant. On a curve it is not: a bow of half a millimetre tightens a
fillet by several hundredths, which is as much as a wide dent does. The part's displacement is taken
to be a cubic in space. It is fitted to all of a side's curved faces at once, and within bounds,
since a small face alone could bend a wide dent away.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import product

import cv2
import numpy as np

from cell.geometry.chart import CURVATURE_ACROSS_MM, Chart
from cell.inspection.gauge.merged import BENDING_STEP, MergedSurface
from cell.inspection.gauge.scales import ScaleResponse, rim_taper
from cell.inspection.pixels import Floats, Matrix, blur, shrink

_POWERS = np.array([each for each in product(range(4), repeat=3) if 0 < sum(each) <= 3])
_USUAL_MM = 2
"""What each term may move the part's ends by."""
_NOISE_PER_MM, _NOISE_MM2 = 3e-4, 225
"""What is left on a good part, and the area over which that is alike."""
_SMOOTHING_MM = 3
_FLAW_FROM_PER_MM = (3e-3, 1.5e-3, 8e-4, 8e-4)
"""For each round: what departs further from the fit has little say in it."""
_MOST_STRAIN, _MOST_BOW_PER_MM = 0.12, 1.5e-3
"""More than this is left in, and is judged."""
_LEFT_SHARE = 0.12
"""Of the bending. A bent part also lies askew in each view, which the fit does not know."""


@dataclass(frozen=True)
class _Modes:
    """For each block of a chart's cells."""

    per_mm: Floats
    """What each term of the displacement usually adds to the curvature."""
    most_per_mm: Floats
    trust: Floats
    """Leaning away from the chart's plane magnifies errors."""

    def bent(self, amounts: Matrix) -> Floats:
        per_mm = self.per_mm @ amounts.astype(np.float32)
        return np.asarray(per_mm.clip(-self.most_per_mm, self.most_per_mm))


def fit_bending(surfaces: Iterable[MergedSurface]) -> None:
    """Gives the curved ones among one side's faces their `bending_per_mm`."""
    curved = [each for each in surfaces if each.grid.face.curved]
    if not curved:
        return
    blocks = [_blocks(each) for each in curved]
    faces = list(zip(_modes_of(tuple(each.grid for each in curved)), blocks, strict=True))
    step_mm = BENDING_STEP * curved[0].grid.mm_per_px

    def fitted(says: Iterable[Matrix | float]) -> list[Floats]:
        """On every block: orange peel cancels between neighbours, but not in a sample of them."""
        terms = faces[0][0].per_mm.shape[-1]
        normal, wanted = (
            np.eye(terms) * _NOISE_MM2 * (_NOISE_PER_MM / step_mm) ** 2,
            np.zeros(terms),
        )
        for (modes, (total, share)), say in zip(faces, says, strict=True):
            rows = modes.per_mm.reshape(-1, terms).astype(float)
            weighted = rows.T * (modes.trust * say).ravel()
            normal += (weighted * share.ravel()) @ rows
            wanted += weighted @ total.ravel()
        amounts = np.linalg.solve(normal, wanted)
        return [modes.bent(amounts) for modes, _ in faces]

    bent, sigma = fitted([1] * len(faces)), _SMOOTHING_MM / step_mm
    for flaw_per_mm in _FLAW_FROM_PER_MM:
        misfits = [
            blur(total - its * share, sigma) / np.maximum(blur(share, sigma), 1e-3)
            for (total, share), its in zip(blocks, bent, strict=True)
        ]
        bent = fitted(1 / (1 + (misfit / flaw_per_mm) ** 2) ** 2 for misfit in misfits)
    for surface, its in zip(curved, bent, strict=True):
        surface.bending_per_mm = its


def floors_when_bent(surface: MergedSurface, scales: Sequence[ScaleResponse]) -> Sequence[Floats]:
    """The reference's floors, which a part that is bent further than its parts were would pass."""
    if surface.bending_per_mm is None or not surface.reference.floors_um:
        return surface.reference.floors_um
    floors_um = []
    for floor_um, scale in zip(surface.reference.floors_um, scales, strict=True):
        size = floor_um.shape[::-1]
        bent = cv2.resize(np.abs(surface.bending_per_mm), size, interpolation=cv2.INTER_AREA)
        floors_um.append(
            np.hypot(floor_um, np.float32(_LEFT_SHARE * scale.um_per_curvature) * bent)
        )
    return floors_um


def _blocks(surface: MergedSurface) -> tuple[Floats, Floats]:
    """The curvature times the share measured, and that share."""
    grid, (curvature, weight) = surface.grid, surface.curvature_per_mm.mean()
    weight = rim_taper(weight * grid.gauged, grid.mm_per_px)
    padding = [(0, -size % BENDING_STEP) for size in grid.shape]
    total, share = (shrink(np.pad(x, padding), BENDING_STEP) for x in (curvature * weight, weight))
    return total, share


@lru_cache(maxsize=4)
def _modes_of(charts: tuple[Chart, ...]) -> list[_Modes]:
    on_part = [each.points_mm(np.argwhere(each.surface)[::97, ::-1]) for each in charts]
    low_mm, high_mm = (bound(np.concatenate(on_part), axis=0) for bound in (np.min, np.max))
    half_mm = max(float((high_mm - low_mm).max()) / 2, 1)
    return [_modes(each, (low_mm + high_mm) / 2, half_mm) for each in charts]


def _modes(chart: Chart, middle_mm: Matrix, half_mm: float) -> _Modes:
    down, across = (np.arange(0, size, BENDING_STEP) for size in chart.shape)
    cells = np.stack(np.meshgrid(across, down), axis=-1) + (BENDING_STEP - 1) / 2
    steps = np.eye(2) * CURVATURE_ACROSS_MM / 2 / chart.mm_per_px
    tangents, turning = (
        np.stack([of(cells + step) - of(cells - step) for step in steps], -1) / CURVATURE_ACROSS_MM
        for of in (chart.points_mm, chart.normals)
    )
    normals, places = chart.normals(cells), (chart.points_mm(cells) - middle_mm) / half_mm
    # The gauge sums second derivatives along the chart's two axes, and so do these tensors.
    spans, curving = tangents @ tangents.mT, -turning @ tangents.mT
    whole_per_mm = np.trace(curving, axis1=2, axis2=3)
    strained = whole_per_mm[..., None, None] * normals[..., None] * normals[..., None, :]
    strained -= curving + curving.mT
    raised = [[places[..., axis] ** power for power in range(4)] for axis in range(3)]

    def derivative(powers: Matrix, *axes: int) -> Matrix:
        left, factor = powers.tolist(), 1.0
        for axis in axes:
            factor, left[axis] = factor * left[axis] / half_mm, max(left[axis] - 1, 0)
        return np.asarray(factor * raised[0][left[0]] * raised[1][left[1]] * raised[2][left[2]])

    terms = [
        sum(strained[..., a] * derivative(powers, a)[..., None] for a in range(3))
        + normals
        * sum((spans[..., a, b] * derivative(powers, a, b))[..., None] for a, b in np.ndindex(3, 3))
        for powers in _POWERS
    ]
    return _Modes(
        _USUAL_MM * np.concatenate(terms, axis=-1, dtype=np.float32),
        (_MOST_STRAIN * np.abs(whole_per_mm) + _MOST_BOW_PER_MM).astype(np.float32),
        (chart.area_scale(cells) ** -4).astype(np.float32),
    )
