"""Where the camera's rays meet a plane, and the relief on it."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import cv2
import numpy as np

from drivers.sim.arrays import Field, Transform, Window
from drivers.sim.optics.kinematics import inverse
from drivers.sim.optics.lens import SimulatedLens, coarse_rays, pixel_rays
from drivers.sim.surface.flaws import Flaw, Relief

Vector = tuple[Field, Field, Field]

_FARTHEST_MM = 3000.0
_FINE_MM = 2.0
"""Narrower relief needs several rays in each pixel."""
_MOST_STEPS = 12
_RAYS_PER_WIDTH = 10
_MOST_RAYS_PER_PX = 8


@dataclass(frozen=True)
class Hits:
    """Rays on the plane z = 0 of some frame, or on relief that stands on it."""

    x_mm: Field
    y_mm: Field
    depth_mm: Field
    """Of the plane, along the camera's axis."""
    to_camera: Vector
    z_mm: Field

    def within(self, window: Window) -> "Hits":
        x, y, z = (component[window] for component in self.to_camera)
        x_mm, y_mm, z_mm = self.x_mm[window], self.y_mm[window], self.z_mm[window]
        return Hits(x_mm, y_mm, self.depth_mm[window], (x, y, z), z_mm)

    def divided(self, count: int) -> "Hits":
        """So many rays along each side of each pixel."""
        x, y, z, x_mm, y_mm, z_mm, depth_mm = (
            divide(field, count)
            for field in (*self.to_camera, self.x_mm, self.y_mm, self.z_mm, self.depth_mm)
        )
        return Hits(x_mm, y_mm, depth_mm, (x, y, z), z_mm)

    def onto(self, reliefs: Sequence[Relief]) -> "Hits":
        """Where the same rays first meet this relief."""
        x, y, z = self.to_camera
        run_x, run_y = x / z, y / z

        def clearance_mm(rise_mm: Field | float) -> Field:
            x_mm, y_mm = self.x_mm + rise_mm * run_x, self.y_mm + rise_mm * run_y
            return np.asarray(rise_mm - sum(each.heights_mm(x_mm, y_mm) for each in reliefs))

        # Step down each ray until it is under the surface, and then close in by false position.
        top_mm = 1e-3 + sum(each.extreme_mm for each in reliefs)
        steepness = sum(each.extreme_mm / each.finest_mm for each in reliefs)
        steps = min(math.ceil(8 * steepness), _MOST_STEPS) or 1
        high, low = np.full_like(z, top_mm), np.full_like(z, -top_mm)
        over, under = clearance_mm(top_mm), clearance_mm(-top_mm)

        def narrow(rise_mm: Field | float) -> None:
            clearance, between = clearance_mm(rise_mm), (low < rise_mm) & (rise_mm < high)
            for end, value, wanted in ((high, over, clearance > 0), (low, under, clearance <= 0)):
                np.copyto(end, rise_mm, where=between & wanted)
                np.copyto(value, clearance, where=between & wanted)

        for level_mm in np.linspace(top_mm, -top_mm, steps + 1)[1:-1].tolist():
            narrow(level_mm)
        for _ in range(2):
            narrow(high - (high - low) * over / (over - under))
        rise_mm = high - (high - low) * over / (over - under)
        x_mm, y_mm = self.x_mm + rise_mm * run_x, self.y_mm + rise_mm * run_y
        return replace(self, x_mm=x_mm, y_mm=y_mm, z_mm=self.z_mm + rise_mm)

    def towards(self, point_mm: Field) -> tuple[Vector, Field]:
        """The unit vectors to a point, and the squares of their distances from it."""
        point_x, point_y, z = point_mm[:3].tolist()
        x, y = point_x - self.x_mm, point_y - self.y_mm
        square_mm2 = x * x + y * y + z * z
        distance_mm = np.sqrt(square_mm2)
        return (x / distance_mm, y / distance_mm, max(z, 0.0) / distance_mm), square_mm2


class Near(NamedTuple):
    """The pixels around a mark."""

    window: Window
    hits: Hits
    """In the mark's frame."""
    on: Field | float = 1.0
    """Zero where they show another piece of the part."""


@dataclass(frozen=True)
class Detail:
    """Many rays in each pixel, around relief that is too fine for one."""

    window: Window
    rays_per_px: int
    hits: Hits
    normals: Vector

    def average_into(self, pixels: Field, rays: Field) -> None:
        rows, columns = pixels[self.window].shape
        means = rays.reshape(rows, self.rays_per_px, columns, self.rays_per_px).mean(axis=(1, 3))
        # The outermost rays have no pixel beyond them to be interpolated towards.
        pixels[self.window][1:-1, 1:-1] = means[1:-1, 1:-1]


def rays_per_px(reliefs: Iterable[Relief], pixel_mm: float) -> int:
    wanted = _RAYS_PER_WIDTH * pixel_mm / min(each.finest_mm for each in reliefs)
    return min(math.ceil(wanted), _MOST_RAYS_PER_PX)


def upwards(slope_x: Field, slope_y: Field) -> Vector:
    """The normal of a surface that rises so, of no particular length."""
    return -slope_x, -slope_y, np.ones_like(slope_x)


def dot(one: Vector, other: Vector) -> Field:
    return np.asarray(one[0] * other[0] + one[1] * other[1] + one[2] * other[2])


def divide(field: Field, count: int) -> Field:
    return cv2.resize(field, None, fx=count, fy=count)


def is_fine(relief: Relief) -> bool:
    return relief.finest_mm < _FINE_MM and not relief.gentle


def cast(plane_from_camera: Transform, rays: tuple[Field, Field]) -> Hits:
    """Rays that miss the plane end far away on it."""
    x, y, z = (a * rays[0] + b * rays[1] + c for a, b, c in plane_from_camera[:3, :3].tolist())
    camera_x, camera_y, height_mm = plane_from_camera[:3, 3].tolist()
    fall = np.maximum(-z, 1e-3)
    depth_mm = np.minimum((height_mm if height_mm > 1 else _FARTHEST_MM) / fall, _FARTHEST_MM)
    per_length = 1 / np.sqrt(x * x + y * y + fall * fall)
    to_camera = (-x * per_length, -y * per_length, fall * per_length)
    x_mm, y_mm = camera_x + depth_mm * x, camera_y + depth_mm * y
    return Hits(x_mm, y_mm, depth_mm, to_camera, np.zeros(x_mm.shape, x_mm.dtype))


class Sight:
    """A camera's view of a plane. Its pixels' rays end on the broad relief among the flaws."""

    def __init__(
        self, lens: SimulatedLens, plane_from_camera: Transform, flaws: Iterable[Flaw] = ()
    ) -> None:
        self.lens = lens
        self.pixels = cast(plane_from_camera, pixel_rays(lens))
        self.coarse = cast(plane_from_camera, coarse_rays(lens))
        self._camera_from_plane = inverse(plane_from_camera)
        self._reliefs = [
            flaw
            for flaw in flaws
            if isinstance(flaw, Relief) and not (flaw.gentle or is_fine(flaw))
        ]
        self._follow_relief()

    def _follow_relief(self) -> None:
        windows = [self.window(each.x_mm, each.y_mm, each.reach_mm) for each in self._reliefs]
        seen = {each: window for each, window in zip(self._reliefs, windows, strict=True) if window}
        if not seen:
            return
        rows, columns = (
            slice(min(each.start for each in spans), max(each.stop for each in spans))
            for spans in zip(*seen.values(), strict=True)
        )
        met = self.pixels.within((rows, columns)).onto(list(seen))
        self.pixels.x_mm[rows, columns] = met.x_mm
        self.pixels.y_mm[rows, columns] = met.y_mm
        self.pixels.z_mm[rows, columns] = met.z_mm

    def _heights_mm(self, x_mm: Field, y_mm: Field) -> Field:
        return sum((each.heights_mm(x_mm, y_mm) for each in self._reliefs), np.zeros_like(x_mm))

    def project(self, x_mm: Field, y_mm: Field) -> tuple[Field, Field]:
        """The columns and rows of points on the surface; off the image for those out of sight."""
        return self._project(x_mm, y_mm, self._heights_mm(x_mm, y_mm))

    def _project(self, x_mm: Field, y_mm: Field, z_mm: Field) -> tuple[Field, Field]:
        x, y, z = (a * x_mm + b * y_mm + c * z_mm + d for a, b, c, d in self._camera_from_plane[:3])
        z = np.maximum(z, 1e-6)
        return self.lens.pixel(np.clip(x / z, -1, 1), np.clip(y / z, -1, 1))

    def near(self, x_mm: float, y_mm: float, reach_mm: float) -> Near | None:
        window = self.window(x_mm, y_mm, reach_mm)
        return Near(window, self.pixels.within(window)) if window else None

    def window(self, x_mm: float, y_mm: float, reach_mm: float) -> Window | None:
        """The pixels around a circle on the surface, or None if it is out of sight."""
        steps_mm = reach_mm * np.linspace(-1, 1, 7)
        heights_mm = self._heights_mm(*np.meshgrid(x_mm + steps_mm, y_mm + steps_mm))
        ends_mm, levels_mm = steps_mm[[0, -1]], (heights_mm.min(), heights_mm.max())
        columns, rows = self._project(*np.meshgrid(x_mm + ends_mm, y_mm + ends_mm, levels_mm))
        top, bottom = max(int(rows.min()) - 2, 0), min(int(rows.max()) + 4, self.lens.height_px)
        left = max(int(columns.min()) - 2, 0)
        right = min(int(columns.max()) + 4, self.lens.width_px)
        if bottom - top < 2 or right - left < 2:
            return None
        return slice(top, bottom), slice(left, right)
