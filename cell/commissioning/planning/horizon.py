"""Which cells of a face the rest of the part hides or shades, quickly enough for every candidate.

It goes by a table of directions. What a chosen view really shows is measured in `sight`.
"""

import math

import numpy as np

from cell.commissioning.planning.scene import PlanningScene
from cell.commissioning.planning.sight import LIFT_MM, MOST_SHADED
from cell.configuration.faces import Face
from cell.geometry.transforms import Array, transform_points

_AZIMUTHS = 48
_ZENITH_STEP_DEG = 2.5
_ZENITHS = 32
_RIM_MM = 1.5
"""What is hidden grows by about this much on its way into a recipe."""
_NODES_EACH_WAY = 12
_REACH_OVER_DISTANCE = 0.7
"""No frame reaches further from its aim."""


class Horizon:
    def __init__(self, stage: PlanningScene, face: Face, centres_mm: Array, size_mm: Array) -> None:
        self._centres_mm, self._is_gloss = centres_mm, face.finish == "gloss"
        self._lcd_mm = stage.optics.lcd_points_mm()
        pose, turns_rad = face.pose.matrix(), np.arange(_AZIMUTHS) * math.tau / _AZIMUTHS
        ahead = np.column_stack([np.cos(turns_rad), np.sin(turns_rad)])
        # Each ray leaves from its own side of the cell, which is the first to be hidden.
        starts_mm = centres_mm + (ahead * (size_mm / 2 + _RIM_MM))[:, None]
        starts_mm = transform_points(
            pose, np.dstack([starts_mm, np.full(starts_mm.shape[:2], LIFT_MM)])
        )
        self._first_blocked = np.full(starts_mm.shape[:2], _ZENITHS, np.uint8)
        """By azimuth and cell, in steps from the normal."""
        for step in range(_ZENITHS - 1, 0, -1):
            slope = math.tan(math.radians(step * _ZENITH_STEP_DEG))
            directions = np.column_stack([slope * ahead, np.ones(_AZIMUTHS)]) @ pose[:3, :3].T
            # A ray is mostly free if the next lower one is. A few are cast anyway, for overhangs.
            turns, cells = np.nonzero((self._first_blocked == step + 1) | (step % 8 == 0))
            blocked = stage.shape.blocks(starts_mm[turns, cells], directions[turns])
            self._first_blocked[turns[blocked], cells[blocked]] = step

    def free(self, aim_from_camera: Array, aims_mm: Array) -> Array:
        """By aim and cell, for cameras that stand alike towards their aims on the face."""
        camera_mm = aim_from_camera[:3, 3]
        pitch_mm = _REACH_OVER_DISTANCE * np.linalg.norm(camera_mm) / _NODES_EACH_WAY
        across = 2 * _NODES_EACH_WAY + 1
        nodes_mm = np.indices((across, across, 1)).reshape(3, -1).T - _NODES_EACH_WAY
        nodes_mm = nodes_mm * (pitch_mm, pitch_mm, 0)
        hidden = self._blocked(camera_mm - nodes_mm)
        if self._is_gloss:
            hidden |= self._blocked((camera_mm - nodes_mm) * (-1, -1, 1))
            shaded = np.zeros(hidden.shape, np.uint8)
            for lcd_mm in transform_points(aim_from_camera, self._lcd_mm):
                shaded += self._blocked(lcd_mm - nodes_mm)
            hidden |= shaded > int(MOST_SHADED * len(self._lcd_mm))
        steps = np.rint((self._centres_mm - aims_mm[:, None]) / pitch_mm).astype(np.intp)
        node = np.clip(steps + _NODES_EACH_WAY, 0, across - 1) @ (across, 1)
        return ~np.take_along_axis(hidden, node, axis=0)

    def _blocked(self, directions: Array) -> Array:
        """By direction and cell."""
        x, y, z = directions.T
        azimuth = np.rint(np.arctan2(y, x) * _AZIMUTHS / math.tau).astype(np.intp) % _AZIMUTHS
        steps = np.ceil(np.degrees(np.arctan2(np.hypot(x, y), z)) / _ZENITH_STEP_DEG)
        steps = np.minimum(steps, _ZENITHS - 1).astype(np.uint8)
        return np.asarray(steps[:, None] >= self._first_blocked[azimuth])
