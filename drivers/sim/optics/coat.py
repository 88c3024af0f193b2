"""What the paint or metal is like under each pixel, with the marks and flaws that lie on it."""

import math
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from drivers.sim.arrays import Field, Window, ramp
from drivers.sim.optics.footprint import scratch_share, share_below
from drivers.sim.optics.sight import Hits, Near
from drivers.sim.surface.finishes import Glint, Smudge
from drivers.sim.surface.flaws import Albedo, DullPatch, Flaw, MissingPaint, Patch, Scratch, Stain

_DUST_ALBEDO = 0.45
_CRUSHED_PAINT_ALBEDO = 0.4
_GLINT_SPREAD_RAD = math.radians(11)


class MarkFrame(Protocol):
    """The frame in which a mark's x and y are given."""

    def near(self, x_mm: float, y_mm: float, reach_mm: float) -> Near | None: ...


@dataclass(frozen=True)
class Groove:
    """The pixels of a scratch in bare metal, which reflects by its own direction."""

    window: Window
    hits: Hits
    share: Field
    direction_rad: Field


class Coat:
    """Every field is weighted by the share of the pixel that the part fills."""

    def __init__(self, filled: Field, mottle: Field, lines: Field | float, painted: bool) -> None:
        self.filled, self._mottle, self._painted = filled, mottle, painted
        self.coloured = filled * (0.65 + 0.35 * lines + mottle * (0.003 if painted else 0.02))
        """Diffuse reflection, as a multiple of the finish's albedo."""
        self.grey = np.zeros_like(filled)
        """The albedo that colourless dust, primer and grease add."""
        self.gloss = filled * lines
        """Specular reflection, as a multiple of the finish's."""
        self.stray = np.zeros_like(filled)
        """Light from outside the cell that glints on the paint, whatever the LCD shows."""
        self.grooves: list[Groove] = []
        self.stains: list[tuple[Field, Albedo]] = []
        """The share of each pixel that has another colour, and that colour."""

    def add_flaw(self, flaw: Flaw, frame: MarkFrame) -> None:
        """Relief changes nothing here."""
        if not isinstance(flaw, Patch | Scratch):
            return
        if not (near := frame.near(flaw.x_mm, flaw.y_mm, flaw.reach_mm)):
            return
        window, hits, on = near
        match flaw:
            case MissingPaint():
                share = _patch_share(flaw, hits) * on
                self._cover(window, share, flaw.primer_albedo * (1 + 0.1 * self._mottle[window]))
                self.gloss[window] *= 1 - 0.95 * share
            case Stain():
                share, stained = _patch_share(flaw, hits) * on, np.zeros_like(self.filled)
                stained[window] = share * self.coloured[window]
                self.coloured[window] *= 1 - share
                self.stains.append((stained, flaw.albedo))
            case DullPatch():
                self.gloss[window] *= 1 - flaw.gloss_lost * _patch_share(flaw, hits) * on
            case Scratch() if self._painted:
                share, direction = scratch_share(flaw, hits.x_mm, hits.y_mm)
                x, y, z = hits.to_camera
                lean = (y * np.cos(direction) - x * np.sin(direction)) / z
                share *= on * (1 - 0.97 * np.exp(-((lean / flaw.hidden_below_slope) ** 2)))
                self._cover(window, 0.5 * share, _CRUSHED_PAINT_ALBEDO)
                self.gloss[window] *= 1 - share
            case Scratch():
                self._add_groove(near, *scratch_share(flaw, hits.x_mm, hits.y_mm))

    def add_glint(self, glint: Glint, frame: MarkFrame) -> None:
        mark = glint.mark
        if not (near := frame.near(mark.x_mm, mark.y_mm, mark.reach_mm)):
            return
        window, hits, on = near
        x, y, _ = hits.to_camera
        off_bearing = (np.arctan2(y, x) - glint.bearing_rad + math.pi) % math.tau - math.pi
        alignment = np.exp(-np.minimum((off_bearing / _GLINT_SPREAD_RAD) ** 4, 20))
        if alignment.max() < 0.01:
            return
        share, direction = scratch_share(mark, hits.x_mm, hits.y_mm)
        if self._painted:
            self.stray[window] += 0.04 * share * alignment * self.filled[window] * on
        else:
            self._add_groove(near, share * alignment, direction)

    def add_smudge(self, smudge: Smudge, frame: MarkFrame) -> None:
        if not (near := frame.near(smudge.x_mm, smudge.y_mm, 1.3 * max(smudge.radii_mm))):
            return
        window, hits, on = near
        x, y = hits.x_mm - smudge.x_mm, hits.y_mm - smudge.y_mm
        cos, sin = math.cos(smudge.angle_rad), math.sin(smudge.angle_rad)
        radius = np.hypot(
            (cos * x + sin * y) / smudge.radii_mm[0], (cos * y - sin * x) / smudge.radii_mm[1]
        )
        thickness = ramp(0.9 - radius, 0.6) * np.clip(1 + 0.35 * self._mottle[window], 0, 2)
        grease = smudge.gloss_lost * thickness * on
        self.gloss[window] *= 1 - grease
        self._cover(
            window, grease * (0.08 if self._painted else 0.7), 0.3 if self._painted else 0.2
        )

    def add_dust(self, columns: Field, rows: Field, diameters_mm: Field, pixel_mm: Field) -> None:
        """A speck is about a pixel or less, so the four nearest pixels share its area."""
        height, width = self.filled.shape
        seen = (columns >= 0) & (columns < width - 1) & (rows >= 0) & (rows < height - 1)
        for column, row, diameter_mm in zip(
            columns[seen], rows[seen], diameters_mm[seen], strict=True
        ):
            (left, right_share), (top, lower_share) = divmod(column, 1), divmod(row, 1)
            window = slice(int(top), int(top) + 2), slice(int(left), int(left) + 2)
            spread = np.outer((1 - lower_share, lower_share), (1 - right_share, right_share))
            share = np.minimum(spread * math.pi / 4 * (diameter_mm / pixel_mm[window]) ** 2, 1)
            self._cover(window, share, _DUST_ALBEDO)
            self.gloss[window] *= 1 - share

    def _add_groove(self, near: Near, share: Field, direction_rad: Field) -> None:
        window, hits, on = near
        self.gloss[window] *= 1 - share * on
        self.grooves.append(Groove(window, hits, share * on * self.filled[window], direction_rad))

    def _cover(self, window: Window, share: Field, albedo: Field | float) -> None:
        """Put something grey over a share of these pixels."""
        for coloured in (self.coloured, *(stained for stained, _ in self.stains)):
            coloured[window] *= 1 - share
        self.grey[window] += share * (albedo * self.filled[window] - self.grey[window])


def _patch_share(patch: Patch, hits: Hits) -> Field:
    return share_below(-patch.depth_inside_mm(hits.x_mm, hits.y_mm), 0)[0]
