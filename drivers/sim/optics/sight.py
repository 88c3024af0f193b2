"""Where the camera's rays meet a plane."""

from dataclasses import dataclass

import numpy as np

from drivers.sim.arrays import Field, Transform, Window
from drivers.sim.optics.kinematics import inverse
from drivers.sim.optics.lens import Lens, coarse_rays, pixel_rays

Vector = tuple[Field, Field, Field]

_FARTHEST_MM = 3000.0


@dataclass(frozen=True)
class Hits:
    """Rays on the plane z = 0 of some frame."""

    x_mm: Field
    y_mm: Field
    depth_mm: Field
    """Along the camera's axis."""
    to_camera: Vector

    def within(self, window: Window) -> "Hits":
        x, y, z = (component[window] for component in self.to_camera)
        return Hits(self.x_mm[window], self.y_mm[window], self.depth_mm[window], (x, y, z))

    def towards(self, point_mm: Field) -> tuple[Vector, Field]:
        """The unit vectors to a point, and the squares of their distances from it."""
        point_x, point_y, z = point_mm[:3].tolist()
        x, y = point_x - self.x_mm, point_y - self.y_mm
        square_mm2 = x * x + y * y + z * z
        distance_mm = np.sqrt(square_mm2)
        return (x / distance_mm, y / distance_mm, max(z, 0.0) / distance_mm), square_mm2


def cast(plane_from_camera: Transform, rays: tuple[Field, Field]) -> Hits:
    """Rays that miss the plane end far away on it."""
    x, y, z = (a * rays[0] + b * rays[1] + c for a, b, c in plane_from_camera[:3, :3].tolist())
    camera_x, camera_y, height_mm = plane_from_camera[:3, 3].tolist()
    fall = np.maximum(-z, 1e-3)
    depth_mm = np.minimum((height_mm if height_mm > 1 else _FARTHEST_MM) / fall, _FARTHEST_MM)
    per_length = 1 / np.sqrt(x * x + y * y + fall * fall)
    to_camera = (-x * per_length, -y * per_length, fall * per_length)
    return Hits(camera_x + depth_mm * x, camera_y + depth_mm * y, depth_mm, to_camera)


class Sight:
    """A camera's view of a plane."""

    def __init__(self, lens: Lens, plane_from_camera: Transform) -> None:
        self.lens = lens
        self.pixels = cast(plane_from_camera, pixel_rays(lens))
        self.coarse = cast(plane_from_camera, coarse_rays(lens))
        self._camera_from_plane = inverse(plane_from_camera)

    def project(self, x_mm: Field, y_mm: Field) -> tuple[Field, Field]:
        """The columns and rows of points on the plane; off the image for those out of sight."""
        x, y, z = (a * x_mm + b * y_mm + d for a, b, _, d in self._camera_from_plane[:3])
        z = np.maximum(z, 1e-6)
        return self.lens.pixel(np.clip(x / z, -1, 1), np.clip(y / z, -1, 1))

    def window(self, x_mm: float, y_mm: float, reach_mm: float) -> Window | None:
        """The pixels around a circle on the plane, or None if it is out of sight."""
        columns, rows = self.project(
            x_mm + reach_mm * np.array([-1, 1, 1, -1]), y_mm + reach_mm * np.array([-1, -1, 1, 1])
        )
        top, bottom = max(int(rows.min()) - 2, 0), min(int(rows.max()) + 4, self.lens.height_px)
        left = max(int(columns.min()) - 2, 0)
        right = min(int(columns.max()) + 4, self.lens.width_px)
        if bottom - top < 2 or right - left < 2:
            return None
        return slice(top, bottom), slice(left, right)
