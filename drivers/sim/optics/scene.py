"""One view, traced once: the radiance that reaches each pixel under any light."""

from collections.abc import Sequence
from functools import cache, cached_property

import cv2
import numpy as np

from drivers.display.patterns import BLACK
from drivers.sim.arrays import Field, Transform, look_up, ramp, seeded, smooth_noise
from drivers.sim.optics.appearance import Appearance
from drivers.sim.optics.gloss import mirror_in, shine
from drivers.sim.optics.kinematics import inverse, shift, turn
from drivers.sim.optics.lamps import Emitter, diffuse
from drivers.sim.optics.lcd import Glow, Mirror, Picture
from drivers.sim.optics.lens import Blur, SimulatedLens, coarse_rays, pixel_rays
from drivers.sim.optics.rig import Rig
from drivers.sim.optics.sensor import mosaic
from drivers.sim.optics.sight import Sight, cast
from drivers.sim.parts import Part, Placement
from drivers.sim.surface.designs import FACE_HEIGHT_MM

_MAT_ALBEDO = (0.05, 0.17, 0.09)
_MAT_RADIUS_MM = 260.0
_BENCH_ALBEDO = 0.1


def fixture_albedo(lens: SimulatedLens, table_from_camera: Transform, blur: Blur) -> Field:
    """The green mat on the turntable and the bench around it: what shows where no part is."""
    hits = cast(table_from_camera, pixel_rays(lens))
    weave = 1 + look_up(_weave(), hits.x_mm * 2, hits.y_mm * 2, cv2.BORDER_REFLECT)
    mat = weave * ramp(_MAT_RADIUS_MM - np.sqrt(hits.x_mm**2 + hits.y_mm**2), 1)
    return np.asarray(blur(mat) * mosaic(lens, _MAT_ALBEDO) + blur(weave - mat) * _BENCH_ALBEDO)


@cache
def _weave() -> Field:
    rng = seeded("mat")
    return 0.05 * smooth_noise(rng, (512, 512), 1, 1) + 0.03 * smooth_noise(rng, (512, 512), 9, 9)


class Scene:
    """Radiances are Bayer mosaics, in units of the white LCD's."""

    def __init__(
        self,
        layout: Rig,
        part: Part | None,
        side: int,
        base_from_flange: Transform,
        table_deg: float,
    ) -> None:
        self._layout = layout
        self._side = part.sides[side] if part else None
        placement = self._side.placement if self._side else Placement()
        table_from_face = shift(placement.x_mm, placement.y_mm, FACE_HEIGHT_MM) @ turn(
            "z", placement.turn_deg
        )
        self._face_from_bench = inverse(turn("z", table_deg) @ table_from_face)
        face_from_flange = (
            self._face_from_bench @ inverse(layout.base_from_table) @ base_from_flange
        )
        self.face_from_camera = face_from_flange @ layout.flange_from_camera
        self._face_from_lcd = face_from_flange @ layout.flange_from_lcd

        flaws = [flaw for flaw in part.flaws if flaw.side == side] if part else []
        self.sight = Sight(layout.lens, self.face_from_camera, flaws)
        self._below = cast(
            shift(0, 0, FACE_HEIGHT_MM) @ self.face_from_camera, coarse_rays(layout.lens)
        )
        self._blur = Blur(layout.lens, self.sight.coarse.depth_mm)
        self._fixture = fixture_albedo(
            layout.lens, table_from_face @ self.face_from_camera, self._blur
        )
        self._face: Field = np.zeros_like(self._fixture)
        self._look = None
        if self._side:
            look = self._look = Appearance(self.sight, self._side.outline, self._side.finish, flaws)
            colour = mosaic(layout.lens, self._side.finish.albedo)
            self._face = self._blur(look.coloured) * colour + self._blur(look.grey)
            for stained, albedo in look.stains:
                self._face += self._blur(stained) * mosaic(layout.lens, albedo)
            self._fixture *= 1 - self._blur(look.filled)

    def under_daylight(self, radiance: Field) -> Field:
        """Lit from all around by a sky of this radiance."""
        overhead = np.array([0, 0, 1e4])
        albedo = self._face + self._fixture * self._layout.lens.enlarge(
            self._unshaded(overhead, 60)
        )
        if not self._look:
            return np.asarray(albedo * radiance)
        return np.asarray(albedo * radiance + self._blur(self._look.stray))

    def under_lcd(self, pattern: Picture) -> Field | float:
        if pattern == BLACK:
            return 0.0
        (glow,) = self._glow.radiance(pattern)
        radiance = self._diffuse(glow, glow * self._unshaded_from_lcd)
        if self._mirror:
            mirror, reflectance = self._mirror
            radiance += self._blur(mirror.radiance(pattern) * reflectance)
        return radiance

    def under_lamps(self, names: frozenset[str]) -> Field | float:
        emitters = [emitter for name in sorted(names) for emitter in self._emitters(name)]
        if not emitters:
            return 0.0
        on_face = sum(diffuse(self.sight.coarse, emitter) for emitter in emitters)
        on_fixture = sum(
            diffuse(self._below, (shift(0, 0, FACE_HEIGHT_MM) @ position, intensity))
            * self._unshaded(position, 14)
            for position, intensity in emitters
        )
        return self._diffuse(np.asarray(on_face), np.asarray(on_fixture)) + self._shine(emitters)

    def _diffuse(self, on_face: Field, on_fixture: Field) -> Field:
        enlarge = self._layout.lens.enlarge
        return np.asarray(self._face * enlarge(on_face) + self._fixture * enlarge(on_fixture))

    def _shine(self, emitters: Sequence[Emitter]) -> Field | float:
        if not (self._look and self._side):
            return 0.0
        return self._blur(shine(self.sight, self._look, self._side.finish, emitters))

    def _emitters(self, name: str) -> list[Emitter]:
        return self._layout.lamps[name].emitters(self.face_from_camera, self._face_from_bench)

    def _unshaded(self, source_mm: Field, penumbra_mm: float) -> Field:
        """The share of a source's light that gets past the part to the fixture."""
        below = self._below
        if not self._side:
            return np.ones_like(below.x_mm)
        source_x, source_y, height_mm = source_mm[:3].tolist()
        rise = FACE_HEIGHT_MM / (FACE_HEIGHT_MM + max(height_mm, 1))
        x_mm = below.x_mm + rise * (source_x - below.x_mm)
        y_mm = below.y_mm + rise * (source_y - below.y_mm)
        return 1 - 0.85 * ramp(self._side.outline.depth_inside_mm(x_mm, y_mm), penumbra_mm)

    @cached_property
    def _unshaded_from_lcd(self) -> Field:
        width_mm, height_mm = self._layout.lcd_size_mm
        return self._unshaded(self._face_from_lcd @ (width_mm / 2, height_mm / 2, 0, 1), 40)

    @cached_property
    def _glow(self) -> Glow:
        return Glow(self._layout, self._face_from_lcd, self.sight.coarse)

    @cached_property
    def _mirror(self) -> tuple[Mirror, Field] | None:
        if not (self._look and self._side):
            return None
        return mirror_in(
            self.sight, self._look, self._side.finish, self._layout, self._face_from_lcd
        )
