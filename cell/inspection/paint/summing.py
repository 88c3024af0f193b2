"""From tiles to the figures of a part, its faces and its zones, which no small flaw moves."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, fields

import numpy as np

from cell.inspection.grid import FaceGrid
from cell.inspection.judgement import Finding
from cell.inspection.paint.reference import PaintReference, lab
from cell.inspection.paint.tiles import PaintTiles, layout_of, tile_centres
from cell.inspection.paint_figures import BANDS_MM, COLOUR_AXES, FIGURES, Figures, Paint
from cell.inspection.pixels import Floats, Mask, quantile

_LEAST_MM2 = 300
_LEAST_WAVES_SQUARED = 3
"""Times the square of a band's longest wave. On less, chance would set the figure."""
_FLAW_OVER_PEEL, _PEEL_QUANTILE = 4, 0.9
"""Random waves hardly pass this; at most a tenth of an area can be left out for it."""
_TRIMMED = 0.15
"""Of the tiles, at either end: smudges, dust and patches."""
_RELIEF_REACH = 1.5
"""In widths at half height."""


@dataclass(frozen=True)
class _Area:
    """Its tiles, along the first axis. What the reference lacks is NaN."""

    area_mm2: Floats
    peel_mrad2: Floats
    clear: Mask
    """For each band: of any relief that was found."""
    gloss: Floats
    usual_peel_mrad2: Floats
    usual_gloss: Floats
    colour_change: Floats

    def within(self, mask: Mask) -> "_Area":
        return _Area(*(getattr(self, each.name)[mask] for each in fields(self)))


def sum_paint(
    tiles: Mapping[str, PaintTiles],
    grids: Mapping[str, FaceGrid],
    reference: PaintReference | None,
    findings: Iterable[Finding] = (),
) -> Paint | None:
    """None if nothing could be measured."""
    if not tiles:
        return None
    if reference and not reference.faces:
        reference = None
    colour = reference.nearest_colour(tiles) if reference else 0
    reliefs = [each for each in findings if each.height_um is not None and each.kind != "form"]
    whole, faces, zones = [], {}, defaultdict(list)
    for name, its in tiles.items():
        area, layout = (
            _area_of(its, grids[name], reference, colour, reliefs),
            layout_of(grids[name]),
        )
        own = layout.area_mm2 > 0
        whole.append(area.within(own))
        faces[name] = _figures([area.within(own & layout.outside_zones)])
        for zone, mask in layout.zones.items():
            zones[zone].append(area.within(own & mask))
    if not (part := _figures(whole)):
        return None
    by_zone = {zone: _figures(areas) for zone, areas in zones.items()}
    return Paint(part, faces, by_zone, reference.swatch(colour) if reference else None)


def _area_of(
    tiles: PaintTiles,
    grid: FaceGrid,
    reference: PaintReference | None,
    colour: int,
    reliefs: Sequence[Finding],
) -> _Area:
    peel = tiles.peel_mrad2
    usual_peel, usual_gloss, change = (
        np.full_like(each, np.nan) for each in (peel, tiles.gloss, tiles.rgb)
    )
    if reference and (usual := reference.faces.get(grid.face.name)):
        peel, usual_peel, usual_gloss = peel - usual.added_mrad2, usual.peel_mrad2, usual.gloss
        change = lab(tiles.rgb, reference.white) - lab(usual.rgb[colour], reference.white)
    places_mm, beyond_mm = grid.face_mm(tile_centres(grid)), np.full(tiles.gloss.shape, np.inf)
    for each in (each for each in reliefs if each.face == grid.face.name):
        away_mm = np.linalg.norm(places_mm - (each.x, each.y), axis=-1)
        beyond_mm = np.minimum(beyond_mm, away_mm - _RELIEF_REACH * each.size)
    # A band's filter spreads a flaw over its longest wave.
    clear = beyond_mm[..., None] > [high_mm for _, high_mm in BANDS_MM.values()]
    peel, usual_peel = (np.moveaxis(each, 0, -1) for each in (peel, usual_peel))
    area_mm2 = layout_of(grid).area_mm2
    return _Area(area_mm2, peel, clear, tiles.gloss, usual_peel, usual_gloss, change)


def _figures(areas: Sequence[_Area]) -> Figures:
    area = _Area(*(np.concatenate([getattr(a, f.name) for a in areas]) for f in fields(_Area)))
    change = [_trimmed_mean(each, area.area_mm2) for each in area.colour_change.T]
    found = {
        **dict(_peel_figures(area)),
        "gloss_level": _trimmed_mean(area.gloss, area.area_mm2),
        "gloss_percent": _trimmed_mean(100 * area.gloss / area.usual_gloss, area.area_mm2),
        "colour_difference": math.hypot(*change),
        **dict(zip(COLOUR_AXES, change, strict=True)),
    }
    # Limits hold the figure as it is shown. Adding zero turns −0.0 into 0.0.
    return {
        name: round(found[name], figure.decimals) + 0.0
        for name, figure in FIGURES.items()
        if math.isfinite(found.get(name, math.nan))
    }


def _peel_figures(area: _Area) -> Iterator[tuple[str, float]]:
    for number, (band, (_, high_mm)) in enumerate(BANDS_MM.items()):
        squares, usual = area.peel_mrad2[:, number], area.usual_peel_mrad2[:, number]
        least_mm2 = max(_LEAST_MM2, _LEAST_WAVES_SQUARED * high_mm**2)
        measured = ~np.isnan(squares)
        clear = measured & area.clear[:, number]
        # Relief that is found all over is the peel itself.
        if area.area_mm2[clear].sum() >= max(least_mm2, area.area_mm2[measured].sum() / 4):
            measured = clear
        if area.area_mm2[measured].sum() < least_mm2:
            continue
        yield f"peel_{band}_mrad", (mrad := _rms(squares[measured], area.area_mm2[measured]))
        if (both := measured & (usual > 0)).any():
            yield f"peel_{band}_percent", 100 * mrad / _rms(usual[both], area.area_mm2[both])


def _rms(squares: Floats, area_mm2: Floats) -> float:
    usual = quantile(squares, _PEEL_QUANTILE)
    sound = squares <= max(usual, _FLAW_OVER_PEEL * usual)
    return math.sqrt(max(float(np.average(squares[sound], weights=area_mm2[sound])), 0))


def _trimmed_mean(values: Floats, area_mm2: Floats) -> float:
    known = np.isfinite(values)
    if area_mm2[known].sum() < _LEAST_MM2:
        return math.nan
    low, high = (quantile(values[known], share) for share in (_TRIMMED, 1 - _TRIMMED))
    middle = (values >= np.float32(low)) & (values <= np.float32(high))
    return float(np.average(values[middle], weights=area_mm2[middle]))
