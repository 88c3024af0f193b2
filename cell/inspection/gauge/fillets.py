"""Takes out what a fillet reads when it starts a little off its place, or is a little tighter.

That runs along the fillet for centimetres, and would add up to a wide dent or a run. A small flaw
does not, and is left.
"""

import cv2
import numpy as np

from cell.geometry.chart import TIGHTNESS_STEP, Chart
from cell.inspection.pixels import Floats, blur, dilate, shrink

_FILLET_PER_MM = 1 / 16
_ALONG_MM = 9
"""The σ over which a fillet's error is taken to be alike."""
_BESIDE_MM = 3
_RIDGE = 5e-5


def without_fillet_errors(curvature_per_mm: Floats, weight: Floats, chart: Chart) -> Floats:
    """Both images are on the chart, and zero where nothing was measured."""
    if chart.is_flat or chart.tightness.max() < _FILLET_PER_MM:
        return curvature_per_mm
    padding = [(0, -size % TIGHTNESS_STEP) for size in weight.shape]
    total, share = (
        shrink(np.pad(each, padding), TIGHTNESS_STEP) for each in (curvature_per_mm, weight)
    )
    tight = np.maximum(chart.tightness / _FILLET_PER_MM - 0.8, 0) / 0.8
    tight = np.minimum(tight, 1).astype(np.float32)
    start = np.hypot(*np.gradient(tight))
    shapes = np.array([tight, start, cv2.Laplacian(tight, cv2.CV_32F), blur(start, 1.5)])
    sigma = _ALONG_MM / (TIGHTNESS_STEP * chart.mm_per_px)
    normal = np.array([[blur(a * b * share, sigma) for a in shapes] for b in shapes])
    wanted = np.array([blur(each * total, sigma) for each in shapes])
    normal = np.moveaxis(normal, (0, 1), (2, 3)) + _RIDGE * np.eye(len(shapes))
    amounts = np.linalg.solve(normal, np.moveaxis(wanted, 0, 2)[..., None])[..., 0]
    fitted = np.einsum("rcn,nrc->rc", amounts, shapes).astype(np.float32)
    enlarged = cv2.resize(fitted, None, fx=TIGHTNESS_STEP, fy=TIGHTNESS_STEP)
    return np.asarray(curvature_per_mm - enlarged[*map(slice, weight.shape)] * weight, np.float32)


def beside_fillets(chart: Chart) -> Floats:
    """A coarse image of the chart: 1 on and beside its fillets, and 0 elsewhere."""
    if chart.is_flat:
        return np.zeros((1, 1), np.float32)
    reach = round(_BESIDE_MM / (TIGHTNESS_STEP * chart.mm_per_px))
    return dilate(chart.tightness > 0.8 * _FILLET_PER_MM, reach).astype(np.float32)
