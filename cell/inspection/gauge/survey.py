"""One face, gauged: every flaw that stands out, named by what was measured of it."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from cell.inspection.gauge.form import FormMap, integrate_form
from cell.inspection.gauge.merged import MergedSurface
from cell.inspection.gauge.patches import MOST_PATCHES, FinishGauge, FinishPatch
from cell.inspection.gauge.reading import GaugeReading, length_px
from cell.inspection.gauge.relief import ReliefGauge
from cell.inspection.gauge.specks import dots_of, sized_as_speck, without_dull_spots
from cell.inspection.gauge.steep import measure_foot
from cell.inspection.judgement import RELIEF_KINDS
from cell.inspection.pixels import Mask, Window, resample_mask, shared_window, trimmed

_BARE_COLOUR_PER_GLOSS = 0.1
"""Primer differs from paint. Relief that is too steep loses the fringes too, but not its colour."""
_LEAST_LOST_GLOSS = 0.15
_STEEP_FROM_UM = 2.5
"""What still shows of an inclusion's height, and more than noise makes of a speck of dust."""
_STEEP_TO_MM = 0.9
_LOSES_ITS_FOOT_TO_MM = 1.2
_THINS_FRINGES_FROM_UM = 8
_MOST_FORM_DOUBT = 0.4
"""Of the tolerance, however much the reference's parts differed."""


class FaceGauge:
    def __init__(self, surface: MergedSurface, is_defect: Callable[[GaugeReading], bool]) -> None:
        self._grid = grid = surface.grid
        self._as_speck = partial(sized_as_speck, surface=surface)
        form = integrate_form(surface)
        self._finish = FinishGauge(surface)
        self._relief = None
        dull, stained = self._finish.dull(), self._finish.stained()
        self._dull = dull
        if any(seen.relief for seen in surface.views):
            least_um = min(each.least_relief_um() for each in grid.face.all_limits())
            faded = [each for each in dull if self.keeps_its_colour(each.window, each.outline)]
            self._relief = ReliefGauge(surface, form, faded, least_um)
            if any(each.standard("inclusion").is_counted for each in grid.face.all_limits()):
                dull = [each for patch in dull for each in self._with_inclusions_apart(patch)]
        # A thick line is held against the limits of both a scratch and a patch.
        patches = (each for each in dull if not each.is_thin_line or self._finish.is_cut_off(each))
        self.readings = list(filter(None, map(self._name_dull, patches)))
        self.readings += (self._as_scratch(each) for each in dull if each.is_line)
        self.readings += (self._sized(p, "gloss") for p in self._finish.glossier())
        self._steep = [each for each in self.readings if each.kind in RELIEF_KINDS]
        self.complete = max(len(dull), len(stained)) <= MOST_PATCHES
        """False if there were more flaws than may be measured."""
        if self._relief:
            found, all_measured = self._relief.find(lambda each: is_defect(self._as_speck(each)))
            self.readings += [each for each in found if not self._is_inverted(each)]
            self.complete &= all_measured
        self.readings = list(map(self._as_speck, self.readings))
        if any(each.standard("inclusion").sizes_to_resolve_mm() for each in grid.face.all_limits()):
            self.readings = without_dull_spots(self.readings, grid.mm_per_px)
        self.readings += map(self._name_stained, stained)
        if form and (reading := self._out_of_form(form, surface)):
            self.readings.append(reading)

    def relief_at(self, point_px: tuple[float, float], width_px: float) -> GaugeReading | None:
        """None where no light measures relief."""
        if self._relief is None:
            return None
        reading = self._relief.measure_at(point_px, width_px)
        steep = (each for each in self._steep if math.dist(each.centre_px, point_px) < width_px / 2)
        return self._as_speck(reading if math.isinf(reading.at_most) else next(steep, reading))

    def only_speck_in(self, window: Window) -> FinishPatch | None:
        """The dull speck there, if it is more than dust and the paint around it is sound."""
        there = [patch for patch in self._dull if shared_window(patch.window, window)]
        if len(there) != 1 or not (speck := there[0]).is_speck or speck.is_dust or speck.is_line:
            return None
        return speck if self._finish.lies_in_sound_paint(speck) else None

    def keeps_its_colour(self, window: Window, outline: Mask) -> bool:
        """Whether gloss is lost there though the colour is not, which bare primer cannot do."""
        lost = self._finish.gloss_lost(window, outline)
        changed = self._finish.colour_change(window, outline)
        return lost >= _LEAST_LOST_GLOSS and changed < _BARE_COLOUR_PER_GLOSS * lost

    def _with_inclusions_apart(self, patch: FinishPatch) -> list[FinishPatch]:
        """Two that are close would pass for a short scratch."""
        dots = dots_of(patch)
        named = ((dot, self._name_dull(dot)) for dot in dots)
        inclusions = [dot for dot, reading in named if reading and reading.kind == "inclusion"]
        return inclusions if dots and len(inclusions) == len(dots) else [patch, *inclusions]

    def _name_dull(self, patch: FinishPatch) -> GaugeReading | None:
        length = length_px(patch.outline)
        same_colour = self.keeps_its_colour(patch.window, patch.outline)
        stands_out = self._finish.stands_out(patch)
        if patch.is_dust and not stands_out:
            return None
        if self._relief and patch.is_speck:
            # Relief thins the fringes. If it is small enough, it shows little of its height.
            relief = self._relief.measure_speck(patch.centre_px)
            if math.isfinite(relief.at_most):
                if relief.value >= _THINS_FRINGES_FROM_UM and not stands_out:
                    return None  # It is measured like any other relief.
            elif relief.value >= _STEEP_FROM_UM and self._fits_in(relief, length):
                return relief
        if not same_colour:
            return self._sized(patch, "lack_of_paint") if stands_out else None
        if not (stands_out or patch.is_speck):
            return self._by_its_foot(patch, floors=2)  # Or else it is a smudge.
        # It is a defect either way, so the least slope will do to name a small one.
        small = patch.width_px * self._grid.mm_per_px < _LOSES_ITS_FOOT_TO_MM
        foot = self._by_its_foot(patch, floors=0.15 if small else 1)
        return foot or self._sized(patch, "gloss")

    def _by_its_foot(self, patch: FinishPatch, floors: float) -> GaugeReading | None:
        assert self._relief is not None
        pitch_mm = self._grid.mm_per_px
        least_um = floors * self._grid.face.floors.relief_um(patch.width_px * pitch_mm)
        return measure_foot(self._relief.curvature_per_mm, patch, pitch_mm, least_um)

    def _fits_in(self, relief: GaugeReading, length_px: float) -> bool:
        return relief.size_mm <= min(length_px * self._grid.mm_per_px, _STEEP_TO_MM)

    def _is_inverted(self, found: GaugeReading) -> bool:
        """Without its middle, only the foot of steep relief is left, which curves the other way."""
        return math.isinf(found.at_most) and any(
            math.dist(steep.centre_px, found.centre_px) < max(steep.outline.shape)
            and (steep.height_um or 0) * (found.height_um or 0) < 0
            and found.size_mm < 4 * steep.size_mm
            for steep in self._steep
        )

    def _as_scratch(self, patch: FinishPatch) -> GaugeReading:
        return self._sized(patch, "scratch")

    def _name_stained(self, patch: FinishPatch) -> GaugeReading:
        # Without fringes, nothing tells bare primer from a stain.
        keeps_gloss = self._relief and self._finish.gloss_lost(patch.window, patch.outline) < 0.3
        if patch.is_line and not keeps_gloss:
            return self._as_scratch(patch)
        return self._sized(patch, "colour" if keeps_gloss else "lack_of_paint")

    def _sized(self, patch: FinishPatch, kind: str) -> GaugeReading:
        grid, place = self._grid, (patch.window, patch.outline)
        size_mm, unit = patch.width_px * grid.pitch_mm_at(patch.centre_px), "mm wide"
        if kind == "scratch":
            size_mm, unit = grid.length_mm(*place), "mm long"
        at_most_mm = math.inf if grid.runs_off(*place) else size_mm
        return GaugeReading(kind, *place, patch.centre_px, size_mm, size_mm, at_most_mm, unit)

    def _out_of_form(self, form: FormMap, surface: MergedSurface) -> GaugeReading | None:
        heights_mm, span_mm, grid, step_px = (
            form.height_mm,
            form.span_mm,
            self._grid,
            surface.coarse_px,
        )
        most_mm = grid.face.floors.form_mm
        most_mm += min(surface.reference.form_doubt_mm, _MOST_FORM_DOUBT * most_mm)
        deepest_mm = max((abs(each.height_um or 0) / 1000 for each in self.readings), default=0)
        if span_mm <= max(most_mm, 1.3 * deepest_mm):
            return None
        row, column = np.unravel_index(np.nanargmax(np.abs(heights_mm)), heights_mm.shape)
        worst_mm = heights_mm[row, column]
        coarse_from_grid = np.diag([1 / step_px, 1 / step_px, 1])
        outline = resample_mask(heights_mm / worst_mm >= 0.5, coarse_from_grid, grid.shape)
        return GaugeReading(
            "form",
            *trimmed((slice(0, None), slice(0, None)), outline),
            (float(column * step_px), float(row * step_px)),
            max(grid.shape) * grid.mm_per_px,
            span_mm,
            span_mm,
            "mm out of flat",
            math.copysign(1000 * span_mm, worst_mm),
        )
