"""Exactly what one view shows of a face, however an accepted part lies."""

import cv2
import numpy as np
import shapely

from cell.commissioning.planning.optics import area_within
from cell.commissioning.planning.scene import PlanningScene
from cell.commissioning.planning.surfaces import FLAT_MM
from cell.configuration.faces import Face
from cell.geometry.transforms import Array, inverse, transform_points

LIFT_MM = 2 * FLAT_MM
"""Rays start this far above a face, so as not to meet it."""
MOST_SHADED = 0.15
"""Of the LCD, as a point of a gloss face sees it."""
_PITCH_MM = 0.75
_SPARE_MM = 1.2
"""More than an outline grows by in a recipe."""
_SIGHT_MM = 400
"""No frame reaches further from the point under the camera, in usable pixels."""


def face_from_cameras(stage: PlanningScene, face: Face, table_from_camera: Array) -> Array:
    """With a new axis, before the matrices, for the extremes of placement."""
    return inverse(stage.placements @ face.pose.matrix()) @ table_from_camera[..., None, :, :]


def is_overlooked(stage: PlanningScene, face: Face) -> bool:
    """Whether any of the part stands above the face's plane."""
    heights_mm = transform_points(inverse(face.pose.matrix()), stage.shape.vertices_mm)[:, 2]
    return bool(heights_mm.max() > LIFT_MM)


def footprint(
    stage: PlanningScene, face: Face, table_from_camera: Array, pixel_mm: float
) -> shapely.Polygon:
    poses = face_from_cameras(stage, face, table_from_camera)
    return area_within(stage.optics.bounds(poses, pixel_mm, face.finish == "gloss"))


def unlit_area(stage: PlanningScene, face: Face, table_from_camera: Array) -> shapely.Geometry:
    """Where a gloss face may mirror the LCD's edge, which the models would take for a flaw."""
    if face.finish != "gloss" or not stage.optics.carries_lcd:
        return shapely.Polygon()
    lit = area_within(stage.optics.mirror_bounds(face_from_cameras(stage, face, table_from_camera)))
    return face.surface().envelope - lit.buffer(_SPARE_MM, join_style="mitre")


def hidden_area(stage: PlanningScene, face: Face, table_from_camera: Array) -> shapely.Geometry:
    """Where the part hides the face from the camera or, if it is gloss, from the LCD."""
    if not is_overlooked(stage, face):
        return shapely.Polygon()
    cameras_mm = face_from_cameras(stage, face, table_from_camera)[:, :3, 3]
    reach = shapely.Point(cameras_mm.mean(axis=0)[:2]).buffer(2 * _SIGHT_MM)
    left, bottom, right, top = face.surface().intersection(reach).buffer(2).bounds
    x, y = np.meshgrid(np.arange(left, right, _PITCH_MM), np.arange(bottom, top, _PITCH_MM))
    on_face = shapely.contains_xy(face.surface(), x, y)
    points_mm = np.column_stack([x[on_face], y[on_face], np.full(on_face.sum(), LIFT_MM)])
    pose = face.pose.matrix()
    starts_mm, hidden = transform_points(pose, points_mm), np.zeros(x.shape, np.uint8)
    for camera_mm in cameras_mm:
        for mirror in [(1, 1, 1), (-1, -1, 1)][: 1 + (face.finish == "gloss")]:
            directions = (camera_mm - points_mm) * mirror @ pose[:3, :3].T
            hidden[on_face] |= stage.shape.blocks(starts_mm, directions)
    if face.finish == "gloss" and stage.optics.carries_lcd:
        # Beside a wall the mirrored ray may pass, and yet too little white light arrive.
        lcd_mm = transform_points(table_from_camera, stage.optics.lcd_points_mm())
        shaded = stage.shape.blocks(starts_mm, lcd_mm[:, None] - starts_mm).mean(axis=0)
        hidden[on_face] |= shaded > MOST_SHADED
    # The shadow's true edge lies anywhere up to the next ray.
    hidden = np.asarray(cv2.dilate(hidden, np.ones((3, 3), np.uint8)), np.uint8)
    steps = np.diff(hidden.astype(np.int8), axis=1, prepend=0, append=0)
    (rows, starts), (_, ends) = np.nonzero(steps > 0), np.nonzero(steps < 0)
    runs = shapely.union_all(shapely.box(starts, rows, ends, rows + 1))
    origin_mm = np.array([left, bottom]) - _PITCH_MM / 2
    return shapely.transform(runs, lambda cells: origin_mm + cells * _PITCH_MM)
