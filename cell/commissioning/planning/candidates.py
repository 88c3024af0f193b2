"""Thousands of possible views of a face, and the cells of it that each covers, as bits."""

import math

import numpy as np
import shapely

from cell.commissioning.planning.horizon import Horizon
from cell.commissioning.planning.scene import PlanningScene
from cell.commissioning.planning.sight import face_from_cameras, is_overlooked
from cell.configuration.faces import Face
from cell.geometry.transforms import Array, planar

BEARING_STEP_DEG = 15
_MOST_CELLS = 5000
_MOST_AIMS = 700
_FINEST_CELL_MM = 2.5
_FINEST_AIM_MM = 12
_AIM_BEYOND_MM = 50
"""Aiming past a face's edge can keep the head off the table."""


def packed(flags: Array) -> Array:
    padding = [(0, 0)] * (flags.ndim - 1) + [(0, -flags.shape[-1] % 64)]
    return np.ascontiguousarray(np.packbits(np.pad(flags, padding), axis=-1)).view(np.uint64)


def count(bits: Array) -> Array:
    return np.asarray(np.bitwise_count(bits).sum(axis=-1, dtype=np.int32))


class Cells:
    """The squares that a face's inspected area touches."""

    def __init__(self, stage: PlanningScene, face: Face, pixel_mm: float) -> None:
        self._stage, self._face, self._pixel_mm = stage, face, pixel_mm
        area = face.inspected()
        self.envelope = area.envelope
        left, bottom, right, top = area.bounds
        pitch_mm = max(math.sqrt(area.envelope.area / _MOST_CELLS), _FINEST_CELL_MM)
        self._xs_mm, self._ys_mm = (
            _middles(*span, pitch_mm) for span in ((left, right), (bottom, top))
        )
        self._size_mm = np.array([right - left, top - bottom]) / (
            len(self._xs_mm),
            len(self._ys_mm),
        )
        x, y = np.meshgrid(self._xs_mm, self._ys_mm)
        half_x, half_y = self._size_mm / 2
        shapely.prepare(area)
        self._used = area.intersects(shapely.box(x - half_x, y - half_y, x + half_x, y + half_y))
        self.centres_mm = np.column_stack([x[self._used], y[self._used]])
        self.all = packed(np.ones(len(self.centres_mm), bool))
        self._horizon = (
            Horizon(stage, face, self.centres_mm, self._size_mm)
            if is_overlooked(stage, face)
            else None
        )

    def covered_by(self, aim_from_camera: Array, aims_mm: Array) -> tuple[Array, Array]:
        """The poses at these aims where the head has room, and the cells that each covers."""
        poses = self._face.pose.matrix() @ planar(0, *aims_mm.T) @ aim_from_camera
        covered = self._usable(poses)
        if self._horizon:
            covered &= self._horizon.free(aim_from_camera, aims_mm)
        kept = np.flatnonzero(covered.any(axis=1))
        kept = kept[self._stage.clearance.head_is_clear(poses[kept])]
        return poses[kept], packed(covered[kept])

    def _usable(self, table_from_camera: Array) -> Array:
        """A cell counts if all of it is usable at every extreme of placement."""
        poses = face_from_cameras(self._stage, self._face, table_from_camera)
        lines = self._stage.optics.bounds(poses, self._pixel_mm, self._face.finish == "gloss")
        lines = lines.reshape(len(poses), -1, 3)
        lines[..., 2] -= np.abs(lines[..., :2]) @ self._size_mm / 2
        a, b, c = lines.transpose(2, 0, 1)
        a = np.where(np.abs(a) < 1e-9, 1e-9, a)
        # Along each row of cells, every line sets either a first or a last x.
        slopes, offsets = (-b / a).astype(np.float32), (-c / a).astype(np.float32)
        crossings = slopes[..., None] * self._ys_mm.astype(np.float32) + offsets[..., None]
        first = crossings.max(axis=1, where=a[..., None] > 0, initial=-np.inf)
        last = crossings.min(axis=1, where=a[..., None] < 0, initial=np.inf)
        xs_mm = self._xs_mm.astype(np.float32)
        within = (first[..., None] <= xs_mm) & (xs_mm <= last[..., None])
        return np.asarray(within.reshape(len(poses), -1).compress(self._used.ravel(), axis=1))


class Candidates:
    """Every bearing at each of a lattice of aims, less those where the head would collide."""

    def __init__(self, cells: Cells, spot_from_camera: Array) -> None:
        self.cells = cells
        around = cells.envelope.buffer(_AIM_BEYOND_MM, join_style="mitre")
        left, bottom, right, top = around.bounds
        pitch_mm = max(math.sqrt(around.area / _MOST_AIMS), _FINEST_AIM_MM)
        lattice = np.meshgrid(_middles(left, right, pitch_mm), _middles(bottom, top, pitch_mm))
        aims_mm, bearings_deg = np.dstack(lattice).reshape(-1, 2), range(0, 360, BEARING_STEP_DEG)
        poses, covered = zip(
            *(cells.covered_by(planar(each) @ spot_from_camera, aims_mm) for each in bearings_deg),
            strict=True,
        )
        self.table_from_camera, self.covered = np.vstack(poses), np.vstack(covered)
        self.bearings_deg = np.repeat(bearings_deg, list(map(len, poses)))

    def keep(self, wanted: Array) -> None:
        self.table_from_camera = self.table_from_camera[wanted]
        self.bearings_deg, self.covered = self.bearings_deg[wanted], self.covered[wanted]


def _middles(low_mm: float, high_mm: float, most_mm: float) -> Array:
    steps = math.ceil((high_mm - low_mm) / most_mm)
    return low_mm + (np.arange(steps) + 0.5) * (high_mm - low_mm) / steps
