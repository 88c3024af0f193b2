"""What a face is like under each pixel, before any light falls on it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from drivers.sim.arrays import Field, Window, ramp
from drivers.sim.optics.footprint import scratch_share, share_below
from drivers.sim.optics.sight import Hits, Sight, divide, is_fine
from drivers.sim.surface.designs import PartOutline
from drivers.sim.surface.finishes import Glint, Smudge, SurfaceFinish
from drivers.sim.surface.flaws import (
    Albedo,
    DullPatch,
    Flaw,
    MissingPaint,
    Patch,
    Relief,
    Scratch,
    Stain,
)

_DUST_ALBEDO = 0.45
_CRUSHED_PAINT_ALBEDO = 0.4
_GLINT_SPREAD_RAD = math.radians(11)
_RAYS_PER_WIDTH = 10
_MOST_RAYS_PER_PX = 8


@dataclass(frozen=True)
class Groove:
    """The pixels of a scratch in bare metal, which reflects by its own direction."""

    window: Window
    share: Field
    direction_rad: Field


@dataclass(frozen=True)
class Detail:
    """Many rays in each pixel, around relief that is too fine for one."""

    window: Window
    rays_per_px: int
    hits: Hits
    slopes: tuple[Field, Field]

    def average_into(self, pixels: Field, rays: Field) -> None:
        rows, columns = pixels[self.window].shape
        means = rays.reshape(rows, self.rays_per_px, columns, self.rays_per_px).mean(axis=(1, 3))
        # The outermost rays have no pixel beyond them to be interpolated towards.
        pixels[self.window][1:-1, 1:-1] = means[1:-1, 1:-1]


class Appearance:
    """Every field is weighted by the share of the pixel that the part fills."""

    def __init__(
        self, sight: Sight, outline: PartOutline, finish: SurfaceFinish, flaws: Sequence[Flaw]
    ) -> None:
        self._sight = sight
        self._painted = finish.brushing_rad is None
        hits = sight.pixels
        pixel_mm = hits.depth_mm * (1.1 / sight.lens.fx_px)
        self.filled = ramp(outline.depth_inside_mm(hits.x_mm, hits.y_mm), pixel_mm)
        self.slope_x, self.slope_y, self._mottle = finish.texture(hits.x_mm, hits.y_mm)
        lines = finish.brush_lines(hits.x_mm, hits.y_mm)

        mottle = self._mottle * (0.003 if self._painted else 0.02)
        self.coloured = self.filled * (0.65 + 0.35 * lines + mottle)
        """Diffuse reflection, as a multiple of the finish's albedo."""
        self.coloured *= finish.ink(hits.x_mm, hits.y_mm)
        self.grey = np.zeros_like(self.filled)
        """The albedo that colourless dust, primer and grease add."""
        self.gloss = self.filled * lines
        """Specular reflection, as a multiple of the finish's."""
        self.stray = np.zeros_like(self.filled)
        """Light from outside the cell that glints on the paint, whatever the LCD shows."""
        self.grooves: list[Groove] = []
        self.stains: list[tuple[Field, Albedo]] = []
        """The share of each pixel that has another colour, and that colour."""

        for smudge in finish.smudges:
            self._add_smudge(smudge)
        for glint in finish.glints:
            self._add_glint(glint)
        for flaw in flaws:
            if window := sight.window(flaw.x_mm, flaw.y_mm, flaw.reach_mm):
                self._add_flaw(flaw, window, hits.within(window))
        self._add_dust(np.array(finish.dust).reshape(-1, 3), pixel_mm)
        self.details = self._details([f for f in flaws if isinstance(f, Relief) and is_fine(f)])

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
            wanted = _RAYS_PER_WIDTH * pixel_mm / min(other.finest_mm for other in near)
            count = min(math.ceil(wanted), _MOST_RAYS_PER_PX)
            hits = hits.divided(count).onto(near)
            slopes = np.array(
                [divide(each[window], count) for each in (self.slope_x, self.slope_y)]
            )
            for other in near:
                slopes += other.slopes(hits.x_mm, hits.y_mm)
            details.append(Detail(window, count, hits, (slopes[0], slopes[1])))
        return details

    def _add_flaw(self, flaw: Flaw, window: Window, hits: Hits) -> None:
        match flaw:
            case Relief() if not is_fine(flaw):
                slope_x, slope_y = flaw.slopes(hits.x_mm, hits.y_mm)
                self.slope_x[window] += slope_x
                self.slope_y[window] += slope_y
            case MissingPaint():
                share = _patch_share(flaw, hits)
                self._cover(window, share, flaw.primer_albedo * (1 + 0.1 * self._mottle[window]))
                self.gloss[window] *= 1 - 0.95 * share
            case Stain():
                share, stained = _patch_share(flaw, hits), np.zeros_like(self.filled)
                stained[window] = share * self.coloured[window]
                self.coloured[window] *= 1 - share
                self.stains.append((stained, flaw.albedo))
            case DullPatch():
                self.gloss[window] *= 1 - flaw.gloss_lost * _patch_share(flaw, hits)
            case Scratch() if self._painted:
                share, direction = scratch_share(flaw, hits.x_mm, hits.y_mm)
                x, y, z = hits.to_camera
                lean = (y * np.cos(direction) - x * np.sin(direction)) / z
                share *= 1 - 0.97 * np.exp(-((lean / flaw.hidden_below_slope) ** 2))
                self._cover(window, 0.5 * share, _CRUSHED_PAINT_ALBEDO)
                self.gloss[window] *= 1 - share
            case Scratch():
                self._add_groove(window, *scratch_share(flaw, hits.x_mm, hits.y_mm))

    def _add_groove(self, window: Window, share: Field, direction_rad: Field) -> None:
        self.gloss[window] *= 1 - share
        self.grooves.append(Groove(window, share * self.filled[window], direction_rad))

    def _add_glint(self, glint: Glint) -> None:
        mark = glint.mark
        if not (window := self._sight.window(mark.x_mm, mark.y_mm, mark.reach_mm)):
            return
        hits = self._sight.pixels.within(window)
        x, y, _ = hits.to_camera
        off_bearing = (np.arctan2(y, x) - glint.bearing_rad + math.pi) % math.tau - math.pi
        alignment = np.exp(-np.minimum((off_bearing / _GLINT_SPREAD_RAD) ** 4, 20))
        if alignment.max() < 0.01:
            return
        share, direction = scratch_share(mark, hits.x_mm, hits.y_mm)
        if self._painted:
            self.stray[window] += 0.04 * share * alignment * self.filled[window]
        else:
            self._add_groove(window, share * alignment, direction)

    def _add_smudge(self, smudge: Smudge) -> None:
        if not (window := self._sight.window(smudge.x_mm, smudge.y_mm, 1.3 * max(smudge.radii_mm))):
            return
        hits = self._sight.pixels.within(window)
        x, y = hits.x_mm - smudge.x_mm, hits.y_mm - smudge.y_mm
        cos, sin = math.cos(smudge.angle_rad), math.sin(smudge.angle_rad)
        radius = np.hypot(
            (cos * x + sin * y) / smudge.radii_mm[0], (cos * y - sin * x) / smudge.radii_mm[1]
        )
        thickness = ramp(0.9 - radius, 0.6) * np.clip(1 + 0.35 * self._mottle[window], 0, 2)
        grease = smudge.gloss_lost * thickness
        self.gloss[window] *= 1 - grease
        self._cover(
            window, grease * (0.08 if self._painted else 0.7), 0.3 if self._painted else 0.2
        )

    def _add_dust(self, specks: Field, pixel_mm: Field) -> None:
        """A speck is about a pixel or less, so the four nearest pixels share its area."""
        height, width = self.filled.shape
        columns, rows = self._sight.project(specks[:, 0], specks[:, 1])
        seen = (columns >= 0) & (columns < width - 1) & (rows >= 0) & (rows < height - 1)
        for column, row, diameter_mm in zip(
            columns[seen], rows[seen], specks[seen, 2], strict=True
        ):
            (left, right_share), (top, lower_share) = divmod(column, 1), divmod(row, 1)
            window = slice(int(top), int(top) + 2), slice(int(left), int(left) + 2)
            spread = np.outer((1 - lower_share, lower_share), (1 - right_share, right_share))
            share = np.minimum(spread * math.pi / 4 * (diameter_mm / pixel_mm[window]) ** 2, 1)
            self._cover(window, share, _DUST_ALBEDO)
            self.gloss[window] *= 1 - share

    def _cover(self, window: Window, share: Field, albedo: Field | float) -> None:
        """Put something grey over a share of these pixels."""
        for coloured in (self.coloured, *(stained for stained, _ in self.stains)):
            coloured[window] *= 1 - share
        self.grey[window] += share * (albedo * self.filled[window] - self.grey[window])


def _patch_share(patch: Patch, hits: Hits) -> Field:
    return share_below(-patch.depth_inside_mm(hits.x_mm, hits.y_mm), 0)[0]
