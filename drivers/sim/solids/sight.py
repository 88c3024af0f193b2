"""Where the camera's rays meet a part of any shape."""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product

import cv2
import numpy as np

from drivers.sim.arrays import Field, Transform, Window
from drivers.sim.optics.kinematics import inverse
from drivers.sim.optics.lens import COARSE_STEP_PX, SimulatedLens, coarse_rays, pixel_rays
from drivers.sim.optics.sight import Hits, Near, Vector, dot
from drivers.sim.solids.parts import MeshPart
from drivers.sim.solids.shape import body_of, solid_of, unit
from drivers.sim.solids.sites import Site

_CORNERS = np.array(list(product((-1, 1), repeat=3)))
_SUBPIXELS = (
    np.array([(n // 4 / 4 + n % 4 / 16, n % 4 / 4 + n // 4 / 16) for n in range(16)]) - 15 / 32
)
"""No two share a row or a column."""
_NEIGHBOURS = np.array(list(product((0, -1, 1), repeat=2)))
_FAR_BEHIND_MM = 40
_JUMP_MM, _JUMP_COSINE = 3.0, 0.94


def planes(vectors: Field) -> Vector:
    x, y, z = np.ascontiguousarray(np.moveaxis(vectors, -1, 0), np.float32)
    return x, y, z


@dataclass(frozen=True)
class SurfaceHits(Hits):
    """Rays on a curved surface. Directions are in each one's own frame, whose z is the normal."""

    points_mm: Field
    axes: tuple[Field, Field, Field]
    """Like the points, in the solid's frame."""

    @classmethod
    def of(
        cls, x_mm: Field, y_mm: Field, points_mm: Field, normals: Field, along: Field, eye_mm: Field
    ) -> "SurfaceHits":
        """Each frame's x is as near `along` as the surface allows."""
        along = unit(
            along.astype(np.float32) - (normals @ along)[..., None].astype(np.float32) * normals
        )
        level = np.zeros_like(x_mm)
        hits = cls(
            x_mm,
            y_mm,
            level,
            (level,) * 3,
            level,
            points_mm,
            (along, np.cross(normals, along), normals),
        )
        (x, y, z), square_mm2 = hits.towards(eye_mm)
        return replace(hits, depth_mm=np.sqrt(square_mm2), to_camera=(x, y, np.maximum(z, 0.02)))

    def within(self, window: Window) -> "SurfaceHits":
        a, b, c = (axis[window] for axis in self.axes)
        flat = vars(super().within(window))
        return SurfaceHits(**flat, points_mm=self.points_mm[window], axes=(a, b, c))

    def towards(self, point_mm: Field) -> tuple[Vector, Field]:
        offsets_mm = point_mm[:3].astype(np.float32) - self.points_mm
        square_mm2 = np.einsum("...c,...c->...", offsets_mm, offsets_mm)
        x, y, z = (
            np.einsum("...c,...c->...", offsets_mm, axis) / np.sqrt(square_mm2)
            for axis in self.axes
        )
        return (x, y, np.maximum(z, 0)), square_mm2


class SolidSight:
    """Positions are in the solid's frame."""

    def __init__(self, lens: SimulatedLens, part: MeshPart, from_camera: Transform) -> None:
        self.lens, self._part, self._from_camera = lens, part, from_camera
        self.solid, self.body = solid_of(part.mesh), body_of(part.mesh, part.form)
        self.eye_mm = from_camera[:3, 3].astype(np.float32)
        rays = self._directions(*pixel_rays(lens))
        self.met, self.depth_mm = (
            np.zeros(rays.shape[:2], bool),
            np.zeros(rays.shape[:2], np.float32),
        )
        self.normals = np.zeros_like(rays)
        if window := self._window(_CORNERS * (self.solid.bounds_mm[1] + part.form.depth_mm)):
            cast = self.body.cast(self.eye_mm, rays[window])
            self.met[window], self.depth_mm[window], self.normals[window] = cast
        self.to_camera = unit(-rays)
        self.cosine = dot(planes(self.to_camera), planes(self.normals))
        behind = self.cosine < 0
        self.normals[behind], self.cosine[behind] = -self.normals[behind], -self.cosine[behind]
        self.normals[~self.met] = self.to_camera[~self.met]
        self.depth_mm[~self.met] = lens.focus_mm
        self.points_mm = self.eye_mm + rays * self.depth_mm[..., None]

    def hits(self, points_mm: Field, depth_mm: Field) -> Hits:
        """As on a plane, but in the solid's frame."""
        x, y, z = planes(points_mm)
        return Hits(x, y, depth_mm, planes(unit(self.eye_mm - points_mm)), z)

    @cached_property
    def coarse(self) -> Hits:
        """Beside the part, the nearest of it stands in."""
        from scipy.ndimage import distance_transform_edt

        rays = self._directions(*coarse_rays(self.lens))
        step, last = COARSE_STEP_PX, np.subtract(self.met.shape, 1)
        pixels = (np.moveaxis(np.indices(rays.shape[:2]), 0, -1) - 1) * step + step // 2
        met = self.met[::2, ::2] if self.met[::2, ::2].any() else ~self.met[::2, ::2]
        nearest = distance_transform_edt(~met, return_distances=False, return_indices=True)
        at = tuple(2 * nearest[:, *np.moveaxis(pixels.clip(0, last) // 2, -1, 0)])
        depth_mm = self.depth_mm[at]
        # The dim light on what lies far behind an edge must not be blended into what is in front.
        halved = np.where(self.met[::2, ::2], self.depth_mm[::2, ::2], np.float32(1e5))
        in_front_mm = cv2.erode(halved, np.ones((step + 1,) * 2, np.uint8))[at[0] // 2, at[1] // 2]
        depth_mm = np.where(depth_mm > in_front_mm + _FAR_BEHIND_MM, in_front_mm, depth_mm)
        return self.hits(self.eye_mm + rays * depth_mm[..., None], depth_mm)

    def project(self, points_mm: Field) -> tuple[Field, Field]:
        camera_from_solid = inverse(self._from_camera)
        x, y, z = (points_mm @ camera_from_solid[:3, :3].T + camera_from_solid[:3, 3]).T
        z = np.maximum(z, 1e-6)
        return self.lens.pixel(np.clip(x / z, -1, 1), np.clip(y / z, -1, 1))

    def around(self, site: Site, x_mm: float, y_mm: float, reach_mm: float) -> Near | None:
        """The site stands for the place (x, y) of a mark's own frame."""
        centre_mm = self.solid.bent(self._part.form, np.array(site.point_mm))
        if not (window := self._window(centre_mm + _CORNERS * reach_mm)):
            return None
        points_mm, normals = self.points_mm[window], self.normals[window]
        x, y, on = site.flattened(self.solid.bent(self._part.form, points_mm, -1), normals)
        on &= self.met[window]
        if not on.any():
            return None
        hits = SurfaceHits.of(x + x_mm, y + y_mm, points_mm, normals, site.axes[0], self.eye_mm)
        # Beside another piece of the part, x and y jump.
        inner = cv2.erode(on.view(np.uint8), np.ones((3, 3), np.uint8))
        return Near(window, hits, inner.astype(np.float32))

    def smoothed(self, image: Field) -> Field:
        """Pixels on an outline or a sharp edge take each surface by its share of them."""
        edge, sources = self._edge_pixels
        image.flat[edge] = image.ravel()[sources].mean(axis=1)
        return image

    @cached_property
    def _edge_pixels(self) -> tuple[Field, Field]:
        """For each of many rays in them, the neighbour whose surface is most like its own."""
        depth_mm, normals = self.depth_mm + np.float32(1e4) * ~self.met, planes(self.normals)
        edge = np.zeros(self.met.shape, bool)
        for one, other in ((np.s_[1:], np.s_[:-1]), (np.s_[:, 1:], np.s_[:, :-1])):
            cosine = sum(each[one] * each[other] for each in normals)
            jumps = (np.abs(depth_mm[one] - depth_mm[other]) > _JUMP_MM) | (cosine < _JUMP_COSINE)
            edge[one] |= jumps
            edge[other] |= jumps
        pixels = np.argwhere(edge[1:-1, 1:-1]) + 1
        rows, columns = np.moveaxis(pixels[:, None] + _SUBPIXELS, -1, 0)
        met, away_mm, its = self.body.cast(
            self.eye_mm, self._directions(*self.lens.ray(columns, rows))
        )
        away_mm = np.where(met, away_mm, 1e4 + self.lens.focus_mm)
        near = (pixels[:, None] + _NEIGHBOURS) @ (len(self.met[0]), 1)
        unlike = np.abs(away_mm[..., None] - depth_mm.ravel()[near][:, None]) / (4 * _JUMP_MM)
        unlike += met[..., None] * (1 - np.abs(its @ self.normals.reshape(-1, 3)[near].mT))
        unlike[..., 0] -= 0.03
        return near[:, 0], np.take_along_axis(near, unlike.argmin(axis=2), axis=1)

    def _window(self, corners_mm: Field) -> Window | None:
        columns, rows = self.project(corners_mm)
        # Barrel distortion bulges a straight side beyond its ends.
        margin = 3 + int(0.03 * max(np.ptp(columns), np.ptp(rows)))
        top, left = (max(int(each.min()) - margin, 0) for each in (rows, columns))
        bottom = min(int(rows.max()) + margin + 1, self.lens.height_px)
        right = min(int(columns.max()) + margin + 1, self.lens.width_px)
        return (
            (slice(top, bottom), slice(left, right))
            if min(bottom - top, right - left) > 2
            else None
        )

    def _directions(self, x: Field, y: Field) -> Field:
        """Each is one millimetre long along the camera's axis."""
        turned = self._from_camera[:3, :3].T.astype(np.float32)
        return np.asarray(np.stack([x, y, np.ones_like(x)], axis=-1) @ turned)


@dataclass(frozen=True)
class SiteFrame:
    sight: SolidSight
    site: Site

    def near(self, x_mm: float, y_mm: float, reach_mm: float) -> Near | None:
        return self.sight.around(self.site, x_mm, y_mm, reach_mm)
