"""What a flat sheet is like under each pixel, before any light falls on it."""

import math
from collections.abc import Sequence

import numpy as np

from drivers.sim.arrays import ramp
from drivers.sim.optics.coat import Coat
from drivers.sim.optics.sight import Detail, Sight, divide, is_fine, rays_per_px, upwards
from drivers.sim.surface.designs import PartOutline
from drivers.sim.surface.finishes import SurfaceFinish
from drivers.sim.surface.flaws import Flaw, Relief


class Appearance(Coat):
    def __init__(
        self, sight: Sight, outline: PartOutline, finish: SurfaceFinish, flaws: Sequence[Flaw]
    ) -> None:
        self._sight = sight
        hits = sight.pixels
        pixel_mm = hits.depth_mm * (1.1 / sight.lens.fx_px)
        filled = ramp(outline.depth_inside_mm(hits.x_mm, hits.y_mm), pixel_mm)
        self.slope_x, self.slope_y, mottle = finish.texture(hits.x_mm, hits.y_mm)
        lines = finish.brush_lines(hits.x_mm, hits.y_mm)
        super().__init__(filled, mottle, lines, finish.brushing_rad is None)
        self.coloured *= finish.ink(hits.x_mm, hits.y_mm)
        for smudge in finish.smudges:
            self.add_smudge(smudge, sight)
        for glint in finish.glints:
            self.add_glint(glint, sight)
        for flaw in flaws:
            self.add_flaw(flaw, sight)
        reliefs = [flaw for flaw in flaws if isinstance(flaw, Relief)]
        for relief in reliefs:
            if not is_fine(relief) and (
                near := sight.near(relief.x_mm, relief.y_mm, relief.reach_mm)
            ):
                slope_x, slope_y = relief.slopes(near.hits.x_mm, near.hits.y_mm)
                self.slope_x[near.window] += slope_x
                self.slope_y[near.window] += slope_y
        x_mm, y_mm, diameters_mm = np.array(finish.dust).reshape(-1, 3).T
        self.add_dust(*sight.project(x_mm, y_mm), diameters_mm, pixel_mm)
        self.details = self._details(list(filter(is_fine, reliefs)))

    def _details(self, reliefs: Sequence[Relief]) -> list[Detail]:
        details = []
        for relief in reliefs:
            # Seen at a slant, relief also shows beside its own footprint.
            reach_mm = relief.reach_mm + 1.5 * relief.extreme_mm
            if not (window := self._sight.window(relief.x_mm, relief.y_mm, reach_mm)):
                continue
            near = [
                other
                for other in reliefs
                if math.dist((other.x_mm, other.y_mm), (relief.x_mm, relief.y_mm))
                < other.reach_mm + 2 * reach_mm + 2
            ]
            hits = self._sight.pixels.within(window)
            pixel_mm = float(hits.depth_mm.mean()) / self._sight.lens.fx_px
            count = rays_per_px(near, pixel_mm)
            hits = hits.divided(count).onto(near)
            slopes = np.array(
                [divide(each[window], count) for each in (self.slope_x, self.slope_y)]
            )
            for other in near:
                slopes += other.slopes(hits.x_mm, hits.y_mm)
            details.append(Detail(window, count, hits, upwards(slopes[0], slopes[1])))
        return details
