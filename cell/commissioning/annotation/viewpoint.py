"""Where the camera was for one view, and which points of the part its raw pixels show."""

import numpy as np

from cell.configuration.calibration import CameraCalibration
from cell.geometry.mesh import Mesh
from cell.geometry.transforms import Array, inverse, transform_points, unit
from cell.inspection.pixels import lens_of

_SAME_SURFACE_MM = 0.5
_GRAZING = 0.05
"""The cosine of 87°, beyond which the least error of pose hides a surface or shows it."""


class Viewpoint:
    """Points are in the table's frame, with the part exactly in place. Pixels are (x, y)."""

    def __init__(self, camera: CameraCalibration, camera_from_part: Array, part: Mesh) -> None:
        self._lens = lens_of(camera)
        self._camera_from_part, self._part = camera_from_part, part
        self._part_from_camera = inverse(camera_from_part)
        self.position_mm: Array = self._part_from_camera[:3, 3]
        self.shape = (camera.height_px, camera.width_px)
        self._rays = self._lens.pixel_rays
        self._widest = float((self._rays[[0, -1]][..., :2] ** 2).sum(axis=-1).max())

    def surface_at(self, pixels: Array) -> tuple[Array, Array]:
        """The points that whole pixels show, NaN off the part, and their normals this way."""
        directions = self._rays[pixels[:, 1], pixels[:, 0]] @ self._part_from_camera[:3, :3].T
        triangle, distance = self._part.cast(self.position_mm, directions)
        reach = np.where(triangle >= 0, distance, np.nan)[:, None]
        normals = self._part.normals[triangle]
        facing = -np.sign((normals * directions).sum(axis=1, keepdims=True))
        return self.position_mm + directions * reach, normals * facing

    def pixels_of(self, points_mm: Array, normals: Array) -> Array:
        """NaN for a point that is out of the frame, turned away or hidden."""
        pixels = self._project(points_mm)
        towards = points_mm - self.position_mm
        inside = ((pixels > -0.5) & (pixels < np.array(self.shape[::-1]) - 0.5)).all(axis=1)
        seen = inside & (np.vecdot(unit(towards), normals) < -_GRAZING)
        if seen.any():
            triangle, share = self._part.cast(self.position_mm, towards[seen])
            short_mm = (1 - np.minimum(share, 1)) * np.linalg.norm(towards[seen], axis=1)
            seen[seen] = (triangle < 0) | (short_mm < _SAME_SURFACE_MM)
        return np.where(seen[:, None], pixels, np.nan)

    def _project(self, points_mm: Array) -> Array:
        local_mm = transform_points(self._camera_from_part, points_mm)
        x, y, z = local_mm.T
        # Beyond the frame, the lens's polynomial may fold back into it.
        local_mm[~((z > 1) & (x * x + y * y <= 1.05 * self._widest * z * z))] = np.nan
        return self._lens.project(local_mm)
