"""Thousands of possible views of a face, and the cells of it that each covers, as bits."""

import math

import numpy as np
import shapely

from cell.commissioning.planning.frames import Array, carry, inverse, rigid
from cell.commissioning.planning.sight import LIFT_MM, face_from_cameras, is_overlooked
from cell.commissioning.planning.stage import Stage
from cell.configuration.faces import Face

BEARING_STEP_DEG = 15
_MOST_CELLS = 5000
_MOST_AIMS = 700
_FINEST_CELL_MM = 2.5
_FINEST_AIM_MM = 12
_AIM_BEYOND_MM = 50
"""Aiming past a face's edge can keep the head off the table."""
_AZIMUTHS = 24
_ZENITHS_DEG = np.arange(5, 61, 2.5)
_BATCH = 256


def packed(flags: Array) -> Array:
    padding = [(0, 0)] * (flags.ndim - 1) + [(0, -flags.shape[-1] % 64)]
    return np.ascontiguousarray(np.packbits(np.pad(flags, padding), axis=-1)).view(np.uint64)


def count(bits: Array) -> Array:
    return np.asarray(np.bitwise_count(bits).sum(axis=-1, dtype=np.int32))


class Cells:
    """The squares that a face's inspected area touches."""

    def __init__(self, stage: Stage, face: Face, pixel_mm: float) -> None:
        self._stage, self._face, self._pixel_mm = stage, face, pixel_mm
        area = face.inspected()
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
        self._horizon = self._find_horizon() if is_overlooked(stage, face) else None

    def covered_by(self, table_from_camera: Array) -> Array:
        """A cell counts if all of it is usable at every extreme of placement."""
        batches = (
            table_from_camera[n : n + _BATCH] for n in range(0, len(table_from_camera), _BATCH)
        )
        return np.vstack([self.all[None][:0], *(packed(self._covered(each)) for each in batches)])

    def _covered(self, table_from_camera: Array) -> Array:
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
        covered = within.reshape(len(poses), -1).compress(self._used.ravel(), axis=1)
        if self._horizon is not None:
            cameras_mm = carry(inverse(self._face.pose.matrix()), table_from_camera[:, :3, 3])
            views, cells = np.nonzero(covered & np.isfinite(self._horizon).any(axis=1))
            x, y = (cameras_mm[views, :2] - self.centres_mm[cells]).astype(np.float32).T
            azimuth = np.rint(np.arctan2(y, x) * (_AZIMUTHS / math.tau)).astype(int) % _AZIMUTHS
            covered[views, cells] = (
                np.hypot(x, y) < self._horizon[cells, azimuth] * cameras_mm[views, 2]
            )
        return np.asarray(covered)

    def _find_horizon(self) -> Array:
        """For each cell and azimuth, the tangent of the greatest slant that is left free."""
        pose = self._face.pose.matrix()
        azimuths_rad = np.arange(_AZIMUTHS) * math.tau / _AZIMUTHS
        slopes = np.tan(np.radians(_ZENITHS_DEG))
        ahead = np.column_stack([np.cos(azimuths_rad), np.sin(azimuths_rad)])
        horizon = np.full((len(self.centres_mm), _AZIMUTHS), np.inf)
        lifted_mm = np.column_stack([self.centres_mm, np.full(len(horizon), LIFT_MM)])
        for slope, steeper in zip(slopes[::-1], [*slopes[-2::-1], 0], strict=True):
            directions = np.column_stack([slope * ahead, np.ones(_AZIMUTHS)]) @ pose[:3, :3].T
            horizon[self._stage.shape.blocks(carry(pose, lifted_mm)[:, None], directions)] = steeper
        if self._face.finish == "gloss":
            horizon = np.minimum(horizon, np.roll(horizon, _AZIMUTHS // 2, axis=1))
        return horizon


class Candidates:
    """Every bearing at each of a lattice of aims, less those where the head would collide."""

    def __init__(self, stage: Stage, face: Face, pixel_mm: float) -> None:
        self.cells = Cells(stage, face, pixel_mm)
        around = face.inspected().envelope.buffer(_AIM_BEYOND_MM, join_style="mitre")
        left, bottom, right, top = around.bounds
        pitch_mm = max(math.sqrt(around.area / _MOST_AIMS), _FINEST_AIM_MM)
        bearings_deg, x_mm, y_mm = (
            each.ravel()
            for each in np.meshgrid(
                np.arange(0, 360, BEARING_STEP_DEG),
                _middles(left, right, pitch_mm),
                _middles(bottom, top, pitch_mm),
            )
        )
        poses = face.pose.matrix() @ rigid(bearings_deg, x_mm, y_mm) @ stage.optics.spot_from_camera
        clear = stage.clearance.head_is_clear(poses)
        self.table_from_camera, self.bearings_deg = poses[clear], bearings_deg[clear]
        self.covered = self.cells.covered_by(self.table_from_camera)
        self.keep(np.asarray(self.covered.any(axis=1)))

    def keep(self, wanted: Array) -> None:
        self.table_from_camera = self.table_from_camera[wanted]
        self.bearings_deg, self.covered = self.bearings_deg[wanted], self.covered[wanted]


def _middles(low_mm: float, high_mm: float, most_mm: float) -> Array:
    steps = math.ceil((high_mm - low_mm) / most_mm)
    return low_mm + (np.arange(steps) + 0.5) * (high_mm - low_mm) / steps
