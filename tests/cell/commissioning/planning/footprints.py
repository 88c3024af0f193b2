"""What a view covers of a flat face, worked out with lines where the planner uses points."""

import numpy as np
import shapely

from cell.geometry.transforms import inverse, transform_points


def footprint(scene, face, table_from_camera, pixel_mm):
    """At every extreme of placement."""
    optics = scene.optics
    poses = inverse(scene.placements @ face.pose.matrix()) @ table_from_camera
    camera_from_plane = inverse(poses)[:, :3, [0, 1, 3]]
    depth, constant = camera_from_plane[:, 2:], np.array([0, 0, 1])
    height_mm = np.maximum(poses[:, 2:3, 3:], 0)
    far_mm = np.minimum(np.sqrt(pixel_mm * optics.focal_px * height_mm), optics.far_mm)
    lines = [optics.frustum @ camera_from_plane, depth - optics.near_mm * constant]
    lines.append(far_mm * constant - depth)
    if face.finish == "gloss":
        lines.append(_mirror_bounds(optics, poses))
    return _area_within(np.concatenate(lines, axis=1))


def _mirror_bounds(optics, face_from_camera):
    """The face mirrors the LCD where the camera's own mirror image would see it directly."""
    size_mm, signs = np.array(optics.lcd_size_mm), np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]])
    corners_mm = size_mm / 2 + signs * (size_mm / 2 - 8)
    image_mm = face_from_camera[:, None, :3, 3] * (1, 1, -1)
    rays = transform_points(face_from_camera @ optics.camera_from_lcd, corners_mm) - image_mm
    normals = np.cross(rays, np.roll(rays, 1, axis=-2))
    normals *= np.sign(np.sum(normals * rays.mean(axis=-2, keepdims=True), -1))[..., None]
    normals[..., 2] = -np.sum(normals * image_mm, axis=-1)
    return normals


def _area_within(lines):
    """The convex area on the positive side of every line."""
    corners = 5000 * np.array([[-1.0, -1], [1, -1], [1, 1], [-1, 1]])
    for line in lines.reshape(-1, 3):
        values = corners @ line[:2] + line[2]
        following = np.roll(np.arange(len(corners)), -1)
        kept = []
        for here, there in enumerate(following):
            if values[here] >= 0:
                kept.append(corners[here])
            if values[here] * values[there] < 0:
                share = values[here] / (values[here] - values[there])
                kept.append(corners[here] + share * (corners[there] - corners[here]))
        if len(kept) < 3:
            return shapely.Polygon()
        corners = np.array(kept)
    return shapely.MultiPoint(corners).convex_hull
