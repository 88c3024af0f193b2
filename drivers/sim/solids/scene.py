"""One view of a part of any shape, traced once: the radiance at each pixel under any light."""

from collections.abc import Sequence
from functools import cached_property

import cv2
import numpy as np
from numpy.typing import NDArray

from drivers.display.patterns import BLACK
from drivers.sim.arrays import Field, Transform
from drivers.sim.optics.gloss import reflectance, with_grooves
from drivers.sim.optics.kinematics import inverse, turn
from drivers.sim.optics.lamps import diffuse, glossy
from drivers.sim.optics.lcd import Glow, Mirror, Picture
from drivers.sim.optics.lens import Blur, coarse_rays
from drivers.sim.optics.rig import Rig
from drivers.sim.optics.scene import fixture_albedo
from drivers.sim.optics.sensor import mosaic
from drivers.sim.optics.sight import cast
from drivers.sim.solids.appearance import SolidAppearance
from drivers.sim.solids.parts import MeshPart, flaw_masks_at
from drivers.sim.solids.sight import SolidSight, SurfaceHits, planes

_LIFT_MM = 0.3
"""Rays start this far above the surface, so as not to meet it again."""
_MIRROR_STEP_PX, _SHADOW_STEP_PX = 2, 4
_SKY_MM = [np.array([x, y, 1e4, 1]) for x, y in ((7e3, 0), (0, 7e3), (-7e3, 0), (0, -7e3))]
_SHADOW_DEPTH = 0.85
_BRUSHED_ALONG = np.array([0.8, 0.48, 0.36])
"""No common face is square to it."""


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
        self._finish, lens = part.sides[0].finish, layout.lens
        self._table_from_solid = part.table_from_solid(side)
        from_table = inverse(self._table_from_solid)
        self._from_bench = from_table @ turn("z", -table_deg)
        from_flange = self._from_bench @ inverse(layout.base_from_table) @ base_from_flange
        self._from_camera = from_flange @ layout.flange_from_camera
        self._from_lcd = from_flange @ layout.flange_from_lcd

        self.sight = sight = SolidSight(lens, part, self._from_camera)
        self._look = look = SolidAppearance(sight, part)
        self._normals = planes(sight.normals)
        self._blur = Blur(lens, sight.coarse.depth_mm)
        table_from_camera = self._table_from_solid @ self._from_camera
        self._table = cast(table_from_camera, coarse_rays(lens))
        lifted = np.dstack([self._table.x_mm, self._table.y_mm, self._table.z_mm + _LIFT_MM])
        self._table_mm = lifted @ from_table[:3, :3].T + from_table[:3, 3]
        self._fixture = fixture_albedo(lens, table_from_camera, self._blur)
        self._fixture *= 1 - self._imaged(look.filled.copy())
        self._albedos = [
            (share, mosaic(lens, albedo))
            for share, albedo in ((look.coloured, self._finish.albedo), *look.stains)
        ]

    def flaw_masks(self) -> dict[str, NDArray[np.bool_]]:
        """The pixels of the raw frame that show each kind of flaw, tolerable ones too."""
        sight, lens = self.sight, self._layout.lens
        in_place = sight.solid.table_from_solid(self._side)
        drawn_mm = sight.solid.bent(self._part.form, sight.points_mm, -1)
        table_mm = drawn_mm @ in_place[:3, :3].T + in_place[:3, 3]
        masks = flaw_masks_at(self._part, self._side, table_mm, lens.focus_mm / lens.fx_px)
        return {kind: mask & sight.met for kind, mask in masks.items()}

    def under_daylight(self, radiance: Field) -> Field:
        sky = [self._from_bench @ place for place in _SKY_MM]
        open_sky = (1 + self.sight.normals @ self._from_bench[:3, 2].astype(np.float32)) / 2
        albedo = self._compose(open_sky * self._unshaded(sky), self._table_unshaded(sky), 0)
        return np.asarray(albedo * radiance + self._blur(self._look.stray))

    def under_lcd(self, pattern: Picture) -> Field | float:
        if pattern == BLACK:
            return 0.0
        (on_part, lit), (on_table, table_lit) = self._glows
        ways = zip(on_part.radiance(pattern), self._normals, strict=True)
        light = sum(self._layout.lens.enlarge(way) * normal for way, normal in ways)
        mirror, reflected = self._mirror
        gloss = mirror.radiance(pattern) * reflected
        return self._compose(
            np.maximum(light, 0) * lit, on_table.radiance(pattern)[0] * table_lit, gloss
        )

    def under_lamps(self, names: frozenset[str]) -> Field | float:
        if not names:
            return 0.0
        sight, finish, met = self.sight, self._finish, self.sight.met
        level = sight.depth_mm[met]
        hits = SurfaceHits.of(
            level, level, sight.points_mm[met], sight.normals[met], _BRUSHED_ALONG, sight.eye_mm
        )
        light, gloss = (np.zeros(met.shape, np.float32) for _ in range(2))
        on_table = np.zeros_like(self._table.x_mm)
        for name in sorted(names):
            emitters = self._layout.lamps[name].emitters(self._from_camera, self._from_bench)
            lit, sheen = self._unshaded([place for place, _ in emitters]), np.zeros_like(gloss)
            light[met] += lit[met] * sum(diffuse(hits, each) for each in emitters)
            sheen[met] = sum(
                glossy(hits, each, finish.lobe, finish.brushing_rad or 0.0) for each in emitters
            )
            gloss += lit * with_grooves(self._look.gloss * sheen, self._look, emitters)
            for place, intensity in emitters:
                falling = diffuse(self._table, (self._table_from_solid @ place, intensity))
                on_table += falling * self._table_unshaded([place])
        return self._compose(light, on_table, gloss)

    def _compose(self, light: Field, on_table: Field, gloss: Field | float) -> Field:
        """From the light that falls on the part and on the table, and the part's gloss."""
        radiance = self._imaged(self._look.grey * light + gloss)
        for share, albedo in self._albedos:
            radiance += self._imaged(share * light) * albedo
        return np.asarray(
            radiance + self._fixture * self._layout.lens.enlarge(on_table), np.float32
        )

    def _imaged(self, image: Field) -> Field:
        return self._blur(self.sight.smoothed(image.astype(np.float32, copy=False)))

    def _unshaded(self, sources_mm: Sequence[Field]) -> Field:
        """For each pixel. A source behind its surface casts no shadow."""
        sparse = (slice(_SHADOW_STEP_PX // 2, None, _SHADOW_STEP_PX),) * 2
        met = self.sight.met
        shaded = np.zeros(met[sparse].shape, np.float32)
        shaded[met[sparse]] = self._shaded(sources_mm, sparse, met[sparse])
        soft = cv2.resize(cv2.GaussianBlur(shaded, (0, 0), 1), met.shape[::-1])
        # A shadow inside a shell must not spread over its rim on to the outside.
        fringe = met & (soft > 0.01) & (soft < 0.9)
        exact = self._shaded(sources_mm, (slice(None),) * 2, fringe)
        soft[fringe] *= np.minimum(exact * len(sources_mm), 1)
        return np.asarray(1 - _SHADOW_DEPTH * soft)

    def _shaded(
        self, sources_mm: Sequence[Field], pixels: tuple[slice, ...], where: NDArray[np.bool_]
    ) -> Field:
        """The share of the sources that the part hides."""
        normals = self.sight.normals[pixels][where]
        starts_mm = self.sight.points_mm[pixels][where] + _LIFT_MM * normals
        shaded = np.zeros(len(normals), np.float32)
        for source_mm in sources_mm:
            towards = source_mm[:3] - starts_mm
            blocked = np.vecdot(towards, normals) > 0
            blocked[blocked] = self.sight.body.blocks(starts_mm[blocked], towards[blocked])
            shaded += blocked / np.float32(len(sources_mm))
        return shaded

    def _table_unshaded(self, sources_mm: Sequence[Field]) -> Field:
        starts_mm = self._table_mm
        blocked = [self.sight.body.blocks(starts_mm, each[:3] - starts_mm) for each in sources_mm]
        return 1 - _SHADOW_DEPTH * np.asarray(np.mean(blocked, axis=0), np.float32)

    @cached_property
    def _glows(self) -> list[tuple[Glow, Field]]:
        """Of the part and of the table, each with the share that no shadow takes."""
        width_mm, height_mm = self._layout.lcd_size_mm
        pieces = [
            self._from_lcd @ ((column + 0.5) / 4 * width_mm, (row + 0.5) / 2 * height_mm, 0, 1)
            for column in range(4)
            for row in range(2)
        ]
        on_part = Glow(self._layout, self._from_lcd, self.sight.coarse, level=False)
        on_table = Glow(self._layout, self._table_from_solid @ self._from_lcd, self._table)
        return [(on_part, self._unshaded(pieces)), (on_table, self._table_unshaded(pieces))]

    @cached_property
    def _mirror(self) -> tuple[Mirror, Field]:
        sight, look, finish = self.sight, self._look, self._finish
        hits, normals = sight.hits(sight.points_mm, sight.depth_mm), planes(look.normals)
        mirror = Mirror(
            self._layout, self._from_lcd, hits, normals, finish.mirror_blur_mm, look.details
        )
        sparse = (slice(None, None, _MIRROR_STEP_PX),) * 2
        asked = sight.met[sparse].copy()
        for landing_mm, size_mm in zip(mirror.landing_mm, self._layout.lcd_size_mm, strict=True):
            asked &= np.abs(landing_mm[sparse] - size_mm / 2) < size_mm
        starts_mm = sight.points_mm[sparse][asked] + _LIFT_MM * sight.normals[sparse][asked]
        free = np.ones(asked.shape, np.float32)
        onwards = np.column_stack([each[sparse][asked] for each in mirror.heading])
        free[asked] = ~sight.body.blocks(starts_mm, onwards)
        freely = cv2.resize(free, sight.met.shape[::-1])
        return mirror, look.gloss * reflectance(sight.cosine, finish) * freely
