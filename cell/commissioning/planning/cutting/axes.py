"""The few directions along which a smooth patch is charted, chosen from its normals alone."""

import math
from collections.abc import Iterator

import numpy as np

from cell.geometry.transforms import Array, unit

_AIM_DEG = 33.0
_TOLERATED_DEG = 36.5
"""No further chart is made for what leans less. A box's corner is 35.3° from its edges."""
_PEAKS = ((25.0, 45.0, 0.8), (8.0, 32.0, 0.5))
"""An area stands out if, of all within the second angle, this share is within the first."""
_LEAST_PEAK_MM2 = 10.0
_BINS = 20
_SNAP_DEG = 1.0
_MOST_AXES = 24
_STARTS, _STEPS = 4, 40


def choose_axes(normals: Array, areas_mm2: Array) -> Iterator[tuple[Array, bool]]:
    """Each with whether it is that of a flat or gently crowned area, which should stay whole."""
    keys = np.rint((normals + 1) * _BINS).astype(int) @ (1, 3 * _BINS, 9 * _BINS**2)
    bins = np.unique(keys, return_inverse=True)[1]
    normals = unit(np.column_stack([np.bincount(bins, each * areas_mm2) for each in normals.T]))
    areas_mm2 = np.bincount(bins, areas_mm2)
    for _ in range(_MOST_AXES):
        if (axis := _peak(normals, areas_mm2)) is None:
            break
        yield _snapped(axis), True
        left = normals @ axis < _cos(_TOLERATED_DEG)
        normals, areas_mm2 = normals[left], areas_mm2[left]
    if len(normals):
        for axis in _fewest_covering(normals, areas_mm2):
            yield _snapped(axis), False


def _cos(angle_deg: float) -> float:
    return math.cos(math.radians(angle_deg))


def _peak(normals: Array, areas_mm2: Array) -> Array | None:
    if areas_mm2.sum() < _LEAST_PEAK_MM2:
        return None
    fullest = normals[np.argsort(-areas_mm2)[:200]]
    for inner_deg, outer_deg, share in _PEAKS:
        axes = fullest
        for _ in range(4):
            axes = unit(((axes @ normals.T > _cos(inner_deg)) * areas_mm2) @ normals)
        inner_mm2, outer_mm2 = (
            (axes @ normals.T > _cos(deg)) @ areas_mm2 for deg in (inner_deg, outer_deg)
        )
        inner_mm2 *= inner_mm2 >= share * outer_mm2
        if inner_mm2.max() >= max(_LEAST_PEAK_MM2, 0.02 * areas_mm2.sum()):
            return np.asarray(axes[inner_mm2.argmax()])
    return None


def _fewest_covering(normals: Array, areas_mm2: Array) -> Array:
    """Lloyd's algorithm, with weights that grow where normals still lean too far."""
    random = np.random.default_rng(0)
    for count in range(1, _MOST_AXES + 1):
        best, least_mm2 = normals[:1], math.inf
        for start in (areas_mm2.argmax(), *random.integers(len(normals), size=_STARTS - 1)):
            axes = normals[[start]]
            while len(axes) < count:
                axes = np.vstack([axes, normals[(normals @ axes.T).max(axis=1).argmin()]])
            weights = np.sqrt(areas_mm2)
            for step in range(_STEPS):
                cosines = normals @ axes.T
                beyond = cosines.max(axis=1) < _cos(_AIM_DEG)
                if step > _STEPS // 3:
                    if (left_mm2 := areas_mm2[beyond].sum()) < least_mm2:
                        best, least_mm2 = axes, left_mm2
                    if not beyond.any():
                        return axes
                    weights = weights * np.where(beyond, 1.4, 1)
                nearest = cosines.argmax(axis=1) == np.arange(count)[:, None]
                axes = unit((nearest * weights) @ normals + 1e-9 * axes)
        if (normals @ best.T).max(axis=1).min() > _cos(_TOLERATED_DEG - 1.5):
            break
    return best


def _snapped(axis: Array) -> Array:
    """Sampling leaves it a little off the table's axes and planes."""
    return unit(np.where(abs(axis) < math.sin(math.radians(_SNAP_DEG)), 0, axis))
