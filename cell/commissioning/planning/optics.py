"""What the head can see of a plane: in the frame, in focus, fine enough, and mirroring the LCD."""

import math

import numpy as np
import shapely

from cell.configuration.calibration import Calibration
from cell.configuration.workspace import WorkspaceSettings
from cell.control.paths import PlanError
from cell.geometry.transforms import Array, inverse, transform_points, unit
from cell.inspection.pixels import lens_of

_FRAME_BORDER_PX = 8
_LCD_BORDER_MM = 8
"""The paint smears the LCD's edge, and its waviness shifts it."""
_BLUR_CIRCLE_PX = 2.0
_SLANT_DEG = 30
_DISTANCES = (1, 1.2)
"""Over the focused one. From further back a view is wider, but coarser."""
_FAR_MM = 5000


class Optics:
    def __init__(self, calibration: Calibration, workspace: WorkspaceSettings) -> None:
        camera, display = calibration.camera, calibration.display
        if camera.mount != "flange":
            raise PlanError("Planning needs the camera on the arm. Write a fixed camera's views")
        self.workspace, self.camera = workspace, camera
        self.focal_px = min(camera.fx_px, camera.fy_px)
        self.matrix = lens_of(camera).matrix
        self._lcd_corners_mm: Array | None = None
        self._frustum = self._frame_planes()
        spread = _BLUR_CIRCLE_PX * workspace.f_number / (workspace.lens_mm * self.focal_px)
        self._near_mm = 1 / (1 / workspace.focus_mm + spread)
        self._far_mm = 1 / max(1 / workspace.focus_mm - spread, 1 / _FAR_MM)

        if display and display.mount == "flange":
            size_mm = np.array([display.width_mm, display.height_mm])
            signs = np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]])
            corners_mm = size_mm / 2 + signs * (size_mm / 2 - _LCD_BORDER_MM)
            camera_from_lcd = inverse(camera.pose.matrix()) @ display.pose.matrix()
            self._lcd_corners_mm = transform_points(camera_from_lcd, corners_mm)
        self.spots_from_camera = [self._spot(each * workspace.focus_mm) for each in _DISTANCES]
        """The camera over a spot on a face, looking along the spot's y, from each distance."""
        self.spot_from_camera = self.spots_from_camera[0]

    @property
    def carries_lcd(self) -> bool:
        return self._lcd_corners_mm is not None

    def lcd_points_mm(self) -> Array:
        """Fifteen, spread evenly over the LCD, in the camera's frame; none without an LCD."""
        if self._lcd_corners_mm is None:
            return np.empty((0, 3))
        origin_mm, across_mm, _, down_mm = self._lcd_corners_mm
        shares = (np.indices((5, 3)).reshape(2, -1).T + 0.5) / (5, 3)
        return np.asarray(origin_mm + shares @ (np.array([across_mm, down_mm]) - origin_mm))

    @property
    def central_pixel_mm(self) -> float:
        return float(self.pixel_mm(self.spot_from_camera, np.zeros((1, 2)))[0])

    def pixel_mm(self, face_from_camera: Array, points_mm: Array) -> Array:
        """A pixel's longer side on the face."""
        depths_mm = transform_points(inverse(face_from_camera), points_mm)[:, 2]
        return np.asarray(depths_mm**2 / (self.focal_px * face_from_camera[2, 3]))

    def bounds(self, face_from_camera: Array, coarsest_pixel_mm: float, gloss: bool) -> Array:
        """For each pose, lines (a, b, c) such that ax + by + c ≥ 0 wherever the view is usable."""
        camera_from_plane = inverse(face_from_camera)[..., :3, [0, 1, 3]]
        depth, constant = camera_from_plane[..., 2:, :], np.array([0, 0, 1])
        height_mm = np.maximum(face_from_camera[..., 2:3, 3:], 0)
        far_mm = np.minimum(np.sqrt(coarsest_pixel_mm * self.focal_px * height_mm), self._far_mm)
        lines = [
            self._frustum @ camera_from_plane,
            depth - self._near_mm * constant,
            far_mm * constant - depth,
        ]
        if gloss and self.carries_lcd:
            lines.append(self.mirror_bounds(face_from_camera))
        return np.concatenate(lines, axis=-2)

    def mirror_bounds(self, face_from_camera: Array) -> Array:
        """The face mirrors the LCD where the camera's own mirror image would see it directly."""
        assert self._lcd_corners_mm is not None
        image_mm = face_from_camera[..., None, :3, 3] * (1, 1, -1)
        rays = transform_points(face_from_camera, self._lcd_corners_mm) - image_mm
        normals = np.cross(rays, np.roll(rays, 1, axis=-2))
        normals *= np.sign(np.sum(normals * rays.mean(axis=-2, keepdims=True), -1))[..., None]
        normals[..., 2] = -np.sum(normals * image_mm, axis=-1)
        return normals

    def in_frame(self, camera_mm: Array) -> Array:
        return np.asarray((camera_mm @ self._frustum.T >= 0).all(axis=-1))

    def _spot(self, distance_mm: float) -> Array:
        """Slanted so that the spot mirrors the middle of the LCD."""
        aim_mm, back = np.array([0, 0, distance_mm]), np.array([0.0, 0, -1])
        slant_rad = math.radians(_SLANT_DEG)
        normal = np.array([0, -math.sin(slant_rad), -math.cos(slant_rad)])
        if self._lcd_corners_mm is not None:
            normal = unit(back + unit(self._lcd_corners_mm.mean(axis=0) - aim_mm))
        ahead = unit(-back + (back @ normal) * normal)
        camera_from_spot = np.eye(4)
        camera_from_spot[:3] = np.column_stack([np.cross(ahead, normal), ahead, normal, aim_mm])
        return inverse(camera_from_spot)

    def _frame_planes(self) -> Array:
        in_frame, inset = lens_of(self.camera).in_frame, 1
        while not in_frame[inset:-inset, inset:-inset].all():
            inset += 1
        low = inset + _FRAME_BORDER_PX
        right, bottom = self.camera.width_px - low, self.camera.height_px - low
        sides = np.array([[1, 0, -low], [-1, 0, right], [0, 1, -low], [0, -1, bottom]])
        return np.asarray(sides @ self.matrix)


def area_within(lines: Array) -> shapely.Polygon:
    """The convex area on the positive side of every line."""
    corners = _FAR_MM * np.array([[-1.0, -1], [1, -1], [1, 1], [-1, 1]])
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
