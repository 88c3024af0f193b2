"""Which points a view inspects, wherever the part may lie.

A point must be in the frame, in focus and fine enough. If gloss, it must mirror the LCD, with
fringes that the pixels resolve. And the part must not be in the way.
"""

from functools import reduce
from itertools import product

import numpy as np

from cell.commissioning.planning.nodes import Points
from cell.commissioning.planning.scene import PlanningScene
from cell.configuration.lights import finest_period_mm
from cell.configuration.recipe import Recipe
from cell.geometry.transforms import Array, inverse, transform_points
from cell.geometry.view_map import MIN_PERIOD_PX, lcd_margin_mm

BEARINGS = 12
"""In half a turn, since a scratch hides alike from either end."""
_REACH_OVER_DISTANCE = 0.75
"""No frame reaches further from its aim."""
_LEAST_FACING = 0.72
"""The cosine between the normals of an aim and of any gloss point that its view inspects."""
_FORM_MM = 0.3
"""By which a good part's own shape may move what it mirrors, along its surface."""
_RIM_PX, _RIM_FROM_MM_PER_PX = 3, 4
"""Crowded fringes stall beside the LCD's edge, and inspection then drops this many more pixels."""
_LEAST_SWEEP = 0.25
"""Of the fastest, in any direction: a fillet's own is not known just beside it."""
_LIFT_MM = 0.3
_MOST_SHADED = 0.2
"""Of the LCD. Beside a wall the mirrored ray may pass, and yet too little white light arrive."""
_RESOLUTION_MM = 120
"""Standing back by 1% of this makes pixels about 1% coarser."""
_AT_ONCE = 40_000


class HeadSight:
    def __init__(self, scene: PlanningScene, like: Recipe) -> None:
        self.scene, self._optics = scene, scene.optics
        self.period_mm = min(finest_period_mm(like.lights, self._optics.lcd_size_mm), 1e6)
        """The finest on the LCD."""

    def near(self, table_from_camera: Array, points: Points) -> Array:
        """The numbers of all points that any of these similar views might inspect."""
        spot = self._optics.spot_from_camera
        middle_mm = transform_points(
            table_from_camera, np.array([[0, 0, 1.1 * self._optics.workspace.focus_mm]])
        )[:, 0]
        normals = table_from_camera[:, :3, :3] @ spot[2, :3]
        aim_mm, normal = middle_mm.mean(axis=0), normals.mean(axis=0)
        reach_mm = _REACH_OVER_DISTANCE * self._optics.workspace.focus_mm * self._widening
        reach_mm += np.linalg.norm(middle_mm - aim_mm, axis=1).max()
        offsets_mm = points.points_mm - aim_mm.astype(np.float32)
        close = np.einsum("nc,nc->n", offsets_mm, offsets_mm) < reach_mm**2
        facing = points.normals @ normal.astype(np.float32)
        return np.flatnonzero(close & (facing > np.where(points.is_gloss, _LEAST_FACING, 0)))

    @property
    def _widening(self) -> float:
        """Of this lens's frame over that of one whose focal length is 1.24 widths."""
        camera = self._optics.camera
        return max(1.24 * max(camera.width_px, camera.height_px) / self._optics.focal_px, 0.5)

    def leeway_mm(self, table_from_camera: Array, coarsening: float, points: Points) -> Array:
        """By view and point: about how far the view may shift and still do. Negative if it won't.

        The fringes are so many times coarser than the recipe's. Nothing is hidden yet.
        """
        step = max(_AT_ONCE // max(len(points) * len(self.scene.placements), 1), 1)
        poses = inverse(table_from_camera)[:, None] @ self.scene.placements
        return np.concatenate(
            [
                self._optics_at(poses[first : first + step], coarsening, points)[0].min(axis=1)
                for first in range(0, len(poses), step)
            ]
        )

    def pixel_mm(self, table_from_camera: Array, coarsening: float, points: Points) -> Array:
        """For one view: a pixel's longer side at each point, or infinite where it won't do."""
        poses = inverse(table_from_camera) @ self.scene.placements
        (leeway_mm,), (pixel_mm,) = self._optics_at(poses[None], coarsening, points)
        return np.where(leeway_mm.min(axis=0) > 0, pixel_mm.max(axis=0), np.inf)

    def _optics_at(
        self, camera_from_part: Array, coarsening: float, points: Points
    ) -> tuple[Array, Array]:
        """The leeway and the pixel's size, by view, placement and point."""
        optics, spare_mm = self._optics, points.spare_mm.astype(np.float32)
        turns = np.moveaxis(camera_from_part[..., :3, :3], 2, 0).astype(np.float32)
        shifts_mm = np.moveaxis(camera_from_part[..., :3, 3:], 2, 0).astype(np.float32)
        at_mm, normals = turns @ points.points_mm.T + shifts_mm, turns @ points.normals.T
        depth_mm, square_mm2 = at_mm[2], np.einsum("c...,c...->...", at_mm, at_mm)
        height_mm = np.maximum(-np.einsum("c...,c...->...", at_mm, normals), 1e-3)
        across_mm = depth_mm / np.float32(optics.focal_px)
        pixel_mm = across_mm * np.maximum(depth_mm / height_mm, 1)
        leeways_mm = [
            np.tensordot(optics.frustum.astype(np.float32), at_mm, 1).min(axis=0) - spare_mm,
            _RESOLUTION_MM * (1 - pixel_mm / points.coarsest_pixel_mm.astype(np.float32)),
            depth_mm - optics.near_mm,
            optics.far_mm - depth_mm,
        ]
        if optics.camera_from_lcd is not None and points.is_gloss.any():
            lcd_from_camera = inverse(optics.camera_from_lcd).astype(np.float32)
            start_mm = np.tensordot(lcd_from_camera[:3, :3], at_mm, 1)
            start_mm += lcd_from_camera[:3, 3, None, None, None]
            heading = np.tensordot(lcd_from_camera[:3, :3], at_mm + 2 * height_mm * normals, 1)
            onwards = -start_mm[2] / np.maximum(heading[2], 1e-3)
            turning = 2 * np.sqrt(square_mm2) * onwards * points.curvature_per_mm
            lcd_mm_per_px = across_mm * (1 + onwards) + turning * pixel_mm
            # Slightly moving the part hardly changes these, so one placement stands for all.
            first = np.s_[..., :1, :]
            bends = turns[:, :, :1] @ points.bends_per_mm.transpose(1, 2, 0)[:, None, None]
            sweeps = onwards[first] * _sweeps(lcd_from_camera, at_mm[first], normals[first], bends)
            sweeps = np.maximum(sweeps, _LEAST_SWEEP * turning[first])
            rim_px = _RIM_PX * np.clip(lcd_mm_per_px[first] / _RIM_FROM_MM_PER_PX - 1, 0, 1)
            margins_mm = lcd_margin_mm(
                (across_mm * (1 + onwards))[first] + sweeps * pixel_mm[first]
            )
            margins_mm += sweeps * (rim_px * pixel_mm[first] + _FORM_MM + spare_mm)
            margins_mm += (1 + onwards[first]) * spare_mm
            coarsest_mm = float(coarsening * self.period_mm / MIN_PERIOD_PX)
            mirroring_mm = [-start_mm[2], _RESOLUTION_MM * (1 - lcd_mm_per_px / coarsest_mm)]
            for axis, size_mm in enumerate(optics.lcd_size_mm):
                off_centre_mm = np.abs(start_mm[axis] + onwards * heading[axis] - size_mm / 2)
                # A reflection moves about twice as far as the head.
                mirroring_mm.append((size_mm / 2 - margins_mm[axis] - off_centre_mm) / 2)
            leeways_mm.append(np.where(points.is_gloss, reduce(np.minimum, mirroring_mm), np.inf))
        return reduce(np.minimum, leeways_mm), pixel_mm

    def hidden(self, table_from_camera: Array, points: Points) -> Array:
        """For pairs of a pose and a point, or one pose and all points. The part is in place."""
        mesh, poses = self.scene.mesh, np.broadcast_to(table_from_camera, (len(points), 4, 4))
        starts_mm = points.points_mm + _LIFT_MM * points.normals
        towards = poses[:, :3, 3] - starts_mm
        hidden = mesh.blocks(starts_mm, towards)
        gloss = np.flatnonzero(~hidden & points.is_gloss)
        if self._optics.camera_from_lcd is not None and gloss.size:
            starts_mm, towards, normals = starts_mm[gloss], towards[gloss], points.normals[gloss]
            mirrored = 2 * np.vecdot(towards, normals)[:, None] * normals - towards
            lcd_mm = transform_points(poses[gloss], self._optics.lcd_points_mm(3, 2))
            shaded = mesh.blocks(starts_mm[:, None], lcd_mm - starts_mm[:, None]).mean(axis=1)
            hidden[gloss] = mesh.blocks(starts_mm, mirrored) | (shaded > _MOST_SHADED)
        return hidden


def _sweeps(lcd_from_camera: Array, at_mm: Array, normals: Array, bends: Array) -> Array:
    """Across and down the LCD: how fast a curve swings the mirrored ray, for each mm along it.

    The ray is as long as the camera is distant. Vectors are in the camera's frame, down the first
    axis, which is the second for the two `bends`.
    """
    height_mm = -(at_mm * normals).sum(axis=0)
    heading = np.tensordot(lcd_from_camera[:3, :3], at_mm + 2 * height_mm * normals, 1)
    slants, squares = heading[:2] / np.maximum(heading[2], 1), np.float32(0)
    for bend in bends:
        swung = 2 * (height_mm * bend - (at_mm * bend).sum(axis=0) * normals)
        swung = np.tensordot(lcd_from_camera[:3, :3], swung, 1)
        squares += np.square(swung[:2] - slants * swung[2])
    return np.asarray(np.sqrt(squares))


def bearings(table_from_camera: Array, points: Points) -> Array:
    """By view and point: which way the camera looks over the surface, numbered from 0."""
    along, across = (table_from_camera[:, :3, 2] @ each.T for each in points.tangents)
    return np.asarray(
        np.floor(np.arctan2(across, along) * (BEARINGS / np.pi)).astype(int) % BEARINGS
    )


def _directions_table() -> Array:
    """By directions wanted, and by bearings seen as a set of bits: how many of them are apart."""
    table = np.zeros((MOST_DIRECTIONS + 1, 2**BEARINGS), np.int8)
    bits = (np.arange(2**BEARINGS)[:, None] >> np.arange(2 * BEARINGS) % BEARINGS) & 1 > 0
    for (wanted, apart), first in product(enumerate(_STEPS_APART, 1), range(BEARINGS)):
        count, last = bits[:, first].astype(np.int8), np.where(bits[:, first], first, 99)
        for bearing in range(first + apart, first + BEARINGS - apart + 1):
            joins = bits[:, bearing] & (bearing - last >= apart)
            count, last = count + joins, np.where(joins, bearing, last)
        table[wanted] = np.maximum(table[wanted], np.minimum(count, wanted))
    return table


_STEPS_APART = (1, 5, 3, 2, 2, 1)
"""For one direction, for two, and so on. Five steps are at least 60°, however they were rounded."""
MOST_DIRECTIONS = len(_STEPS_APART)
DIRECTIONS_SEEN = _directions_table()
