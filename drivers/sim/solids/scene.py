"""One view of a solid part, traced once: flat faces in full detail, and a plain body."""

from collections.abc import Sequence
from functools import cached_property

import cv2
import numpy as np
from numpy.typing import NDArray

from drivers.display.patterns import BLACK
from drivers.sim.arrays import Field, Transform
from drivers.sim.optics.appearance import Appearance
from drivers.sim.optics.gloss import mirror_in, shine
from drivers.sim.optics.kinematics import inverse, turn
from drivers.sim.optics.lamps import Emitter, diffuse
from drivers.sim.optics.lcd import Glow, Mirror, Picture, mean_light
from drivers.sim.optics.lens import Blur, coarse_rays, pixel_rays
from drivers.sim.optics.rig import Rig
from drivers.sim.optics.scene import fixture_albedo
from drivers.sim.optics.sensor import mosaic
from drivers.sim.optics.sight import Hits, Sight
from drivers.sim.solids.parts import MeshPart, flaw_masks_at
from drivers.sim.solids.shape import Solid, solid_of
from drivers.sim.surface.finishes import PAINTS, STEEL

_SAME_DEPTH_MM = 1.0
_LIFT_MM = 0.3
"""Rays start this far above a face, so as not to meet it again."""
_MIRROR_STEP_PX = 2
_SKY_MM = [np.array([x, y, 1e4, 1]) for x, y in ((7e3, 0), (0, 7e3), (-7e3, 0), (0, -7e3))]
_SHADOW_DEPTH = 0.85


def _moved(transform: Transform, points_mm: Field) -> Field:
    return np.asarray(points_mm @ transform[:3, :3].T + transform[:3, 3], np.float32)


class _Plane:
    """A flat face or the table top, in the light that the solid lets past."""

    def __init__(self, solid: Solid, solid_from_plane: Transform, coarse: Hits) -> None:
        self._solid, self._solid_from_plane, self._coarse = solid, solid_from_plane, coarse
        self.from_solid = inverse(solid_from_plane)
        heights_mm = solid.corners_mm @ self.from_solid[2, :3] + self.from_solid[2, 3]
        self._overlooked = heights_mm.max() > _LIFT_MM

    def unshaded(self, sources_mm: Sequence[Field]) -> Field | float:
        if not self._overlooked:
            return 1.0
        starts_mm = self._above(self._coarse)
        blocked = [self._solid.blocks(starts_mm, each[:3] - starts_mm) for each in sources_mm]
        return 1 - _SHADOW_DEPTH * np.asarray(np.mean(blocked, axis=0), np.float32)

    def under(self, emitters: Sequence[Emitter]) -> Field:
        lights = (
            diffuse(self._coarse, (self.from_solid @ place, intensity)) * self.unshaded([place])
            for place, intensity in emitters
        )
        return np.asarray(sum(lights))

    def mirrors_freely(self, hits: Hits) -> Field | float:
        """Zero where the reflected ray meets the part again."""
        if not self._overlooked:
            return 1.0
        sparse = hits.within((slice(None, None, _MIRROR_STEP_PX),) * 2)
        onwards = np.dstack(sparse.to_camera) * (-1, -1, 1) @ self._solid_from_plane[:3, :3].T
        free = ~self._solid.blocks(self._above(sparse), onwards)
        return cv2.resize(free.astype(np.float32), hits.x_mm.shape[::-1])

    def _above(self, hits: Hits) -> Field:
        lifted = np.dstack([hits.x_mm, hits.y_mm, np.full_like(hits.x_mm, _LIFT_MM)])
        return _moved(self._solid_from_plane, lifted)


class _SeenFace:
    def __init__(
        self,
        layout: Rig,
        part: MeshPart,
        number: int,
        solid_from_camera: Transform,
        depth_mm: Field,
    ) -> None:
        solid, side = solid_of(part.mesh), part.sides[number]
        solid_from_face = solid.faces[number].solid_from_face
        self.finish = side.finish
        flaws = [flaw for flaw in part.flaws if flaw.side == number]
        self.sight = Sight(layout.lens, inverse(solid_from_face) @ solid_from_camera, flaws)
        self.plane = _Plane(solid, solid_from_face, self.sight.coarse)
        self.look = Appearance(self.sight, side.outline, side.finish, flaws)
        self.visible = (depth_mm > self.sight.pixels.depth_mm - _SAME_DEPTH_MM).astype(np.float32)


class SolidScene:
    """Answers as a Scene does. Positions are in the solid's frame."""

    def __init__(
        self,
        layout: Rig,
        part: MeshPart,
        side: int,
        base_from_flange: Transform,
        table_deg: float,
    ) -> None:
        self._layout, self._part, self._side = layout, part, side
        lens, solid = layout.lens, solid_of(part.mesh)
        solid_from_table = inverse(part.table_from_solid(side))
        self._from_bench = solid_from_table @ turn("z", -table_deg)
        from_flange = self._from_bench @ inverse(layout.base_from_table) @ base_from_flange
        self._from_camera = from_flange @ layout.flange_from_camera
        self._from_lcd = from_flange @ layout.flange_from_lcd

        table_from_camera = inverse(solid_from_table) @ self._from_camera
        self.sight = Sight(lens, table_from_camera)
        self._table = _Plane(solid, solid_from_table, self.sight.coarse)
        rays = self._directions(pixel_rays(lens))
        triangle, depth_mm = solid.cast(self._from_camera[:3, 3], rays)
        self._met = met = triangle >= 0
        self._points_mm = (self._from_camera[:3, 3] + rays * (depth_mm * met)[..., None]).astype(
            np.float32
        )
        self._blur = Blur(lens, self._coarse_depth_mm(solid))

        face_number = np.where(met, solid.face_of_triangle[triangle], -1)
        self._faces = [
            _SeenFace(layout, part, number, self._from_camera, np.where(met, depth_mm, np.inf))
            for number in np.flatnonzero(np.bincount(face_number.ravel() + 1)[1:]).tolist()
        ]
        on_faces = sum(
            (face.look.filled * face.visible for face in self._faces), start=np.zeros_like(depth_mm)
        )
        self._on_body = met & (face_number < 0)
        body = self._on_body * np.maximum(1 - on_faces, 0)
        # Where two surfaces share a pixel, no background shows between them.
        within = cv2.erode(met.view(np.uint8), np.ones((3, 3), np.uint8)) > 0
        total = np.maximum(on_faces + body, np.where(within, np.float32(1e-3), np.float32(1)))
        for face in self._faces:
            face.visible /= total
        self._body_share = (body / total)[self._on_body]
        self._body_normals = solid.normals[triangle[self._on_body]]
        albedo = part.sides[0].finish.albedo if part.sides else PAINTS.get(part.colour, STEEL)
        self._colour = mosaic(lens, albedo)
        self._fixture = fixture_albedo(lens, table_from_camera, self._blur)
        self._fixture *= 1 - self._blur((on_faces + body) / total)

    def flaw_masks(self) -> dict[str, NDArray[np.bool_]]:
        """The pixels of the raw frame that show each kind of flaw, tolerable ones too."""
        in_place = solid_of(self._part.mesh).table_from_solid(self._side)
        pixel_mm = self._layout.lens.focus_mm / self._layout.lens.fx_px
        masks = flaw_masks_at(self._part, self._side, _moved(in_place, self._points_mm), pixel_mm)
        return {kind: mask & self._met for kind, mask in masks.items()}

    def under_daylight(self, radiance: Field) -> Field:
        sky = [self._from_bench @ place for place in _SKY_MM]
        upness = self._from_bench[:3, 2]
        lights = [
            face.plane.unshaded(sky) * np.full_like(face.sight.coarse.x_mm, open_sky)
            for face in self._faces
            for open_sky in [(1 + face.plane.from_solid[2, :3] @ upness) / 2]
        ]
        on_table = np.asarray(self._table.unshaded(sky) * np.ones_like(self.sight.coarse.x_mm))
        albedo = self._compose(lights, (1 + self._body_normals @ upness) / 2, on_table, [])
        stray = [face.look.stray * face.visible for face in self._faces]
        return np.asarray(albedo * radiance + (self._blur(np.asarray(sum(stray))) if stray else 0))

    def under_lcd(self, pattern: Picture) -> Field | float:
        if pattern == BLACK:
            return 0.0
        *lights, on_table = (glow.radiance(pattern) * share for glow, share in self._glows)
        on_body = self._lcd_on_body * mean_light(self._layout, pattern)
        images = [mirror.radiance(pattern) * reflectance for mirror, reflectance in self._mirrors]
        return self._compose(lights, on_body, on_table, images)

    def under_lamps(self, names: frozenset[str]) -> Field | float:
        emitters = [
            emitter
            for name in sorted(names)
            for emitter in self._layout.lamps[name].emitters(self._from_camera, self._from_bench)
        ]
        if not emitters:
            return 0.0
        shines = []
        for face in self._faces:
            its_emitters = [(face.plane.from_solid @ place, power) for place, power in emitters]
            lit = face.plane.unshaded([place for place, _ in emitters])
            share = lit if isinstance(lit, float) else self._layout.lens.enlarge(lit)
            shines.append(shine(face.sight, face.look, face.finish, its_emitters) * share)
        lights = [face.plane.under(emitters) for face in self._faces]
        on_body = np.asarray(sum(self._on_body_from(emitter) for emitter in emitters))
        return self._compose(lights, on_body, self._table.under(emitters), shines)

    def _compose(
        self, lights: Sequence[Field], on_body: Field, on_table: Field, glosses: Sequence[Field]
    ) -> Field:
        """From the light that falls on each face, the body and the table, and each face's gloss."""
        enlarge = self._layout.lens.enlarge
        coloured, grey = np.zeros((2, *self._met.shape), np.float32)
        coloured[self._on_body] = self._body_share * on_body
        stains = []
        for face, light in zip(self._faces, lights, strict=True):
            weight = face.visible * enlarge(light)
            coloured += face.look.coloured * weight
            grey += face.look.grey * weight
            stains += [(stained * weight, albedo) for stained, albedo in face.look.stains]
        for face, gloss in zip(self._faces, glosses, strict=False):
            grey += gloss * face.visible
        part = self._blur(coloured) * self._colour + self._blur(grey)
        for stained, albedo in stains:
            part += self._blur(stained) * mosaic(self._layout.lens, albedo)
        return np.asarray(part + self._fixture * enlarge(on_table))

    def _directions(self, rays: tuple[Field, Field]) -> Field:
        """Each is one millimetre long along the camera's axis."""
        turned = self._from_camera[:3, :3].T.astype(np.float32)
        return np.asarray(np.dstack([*rays, np.ones_like(rays[0])]) @ turned)

    def _coarse_depth_mm(self, solid: Solid) -> Field:
        """Beside the part it is the part's, whose edges are blurred by their own distance."""
        from scipy.ndimage import distance_transform_edt  # Slow, and flat parts need none of it.

        directions = self._directions(coarse_rays(self._layout.lens))
        triangle, depth_mm = solid.cast(self._from_camera[:3, 3], directions)
        if (triangle < 0).all():
            return self.sight.coarse.depth_mm
        nearest = distance_transform_edt(triangle < 0, return_distances=False, return_indices=True)
        return np.asarray(depth_mm[tuple(nearest)])

    def _on_body_from(self, emitter: Emitter, facing: Field | None = None) -> Field:
        """A piece of the LCD has a `facing`, and dims at a slant; a lamp shines all around."""
        towards = emitter[0][:3].astype(np.float32) - self._points_mm[self._on_body]
        distance_mm = np.sqrt(np.einsum("nc,nc->n", towards, towards))
        cosine = np.einsum("nc,nc->n", towards, self._body_normals) / distance_mm
        slant = 1 if facing is None else np.maximum(towards @ facing / distance_mm, 0) ** 2
        return np.asarray(emitter[1] * np.maximum(cosine, 0) * slant / distance_mm**2)

    @cached_property
    def _lcd_pieces(self) -> list[Field]:
        width_mm, height_mm = self._layout.lcd_size_mm
        return [
            self._from_lcd @ ((column + 0.5) / 5 * width_mm, (row + 0.5) / 3 * height_mm, 0, 1)
            for column in range(5)
            for row in range(3)
        ]

    @cached_property
    def _lcd_on_body(self) -> Field:
        intensity = float(np.prod(self._layout.lcd_size_mm)) / len(self._lcd_pieces) / np.pi
        facing = self._from_lcd[:3, 2]
        return np.asarray(
            sum(self._on_body_from((at, intensity), facing) for at in self._lcd_pieces)
        )

    @cached_property
    def _glows(self) -> list[tuple[Glow, Field | float]]:
        """Of each face, and last of the table."""
        planes = [*((face.plane, face.sight) for face in self._faces), (self._table, self.sight)]
        return [
            (
                Glow(self._layout, plane.from_solid @ self._from_lcd, sight.coarse),
                plane.unshaded(self._lcd_pieces),
            )
            for plane, sight in planes
        ]

    @cached_property
    def _mirrors(self) -> list[tuple[Mirror, Field]]:
        mirrors = []
        for face in self._faces:
            face_from_lcd = face.plane.from_solid @ self._from_lcd
            mirror, reflectance = mirror_in(
                face.sight, face.look, face.finish, self._layout, face_from_lcd
            )
            mirrors.append((mirror, reflectance * face.plane.mirrors_freely(face.sight.pixels)))
        return mirrors
