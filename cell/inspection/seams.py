"""Which of several overlapping faces answers for a flaw."""

from collections.abc import Sequence

import numpy as np

from cell.inspection.flaws import Flaw
from cell.inspection.grid import FaceGrid
from cell.inspection.limits import AssessedFlaw
from cell.inspection.pixels import around

_WIDE_MM, _SEAM_REACH_MM = 20, 4
_ABLE_MM = 30
"""A face that measures relief this wide is large enough to tell wider relief from form."""


def counts_on(grid: FaceGrid, flaw: Flaw) -> bool:
    """A zone's limits hold in the overlap too, where the neighbour does not know them."""
    return any(
        (area[flaw.window] & flaw.extent).any() for area in (grid.own, *grid.zone_masks.values())
    )


def answers_for(grid: FaceGrid, gauged: AssessedFlaw, others: Sequence[FaceGrid]) -> bool:
    """Wide relief reaches far, and is left to the face that holds its middle, if any does."""
    found, reading = gauged.finding, gauged.reading
    if found.kind == "form":
        return True
    if reading and found.kind in ("dent", "bump", "crater") and found.size > _WIDE_MM:
        cells = np.argwhere(grid.gauged[::2, ::2])[:, ::-1] * 2.0
        middle = cells[np.square(cells - reading.centre_px).sum(axis=1).argmin()]
        at_the_seam = grid.own[around(middle, _SEAM_REACH_MM / grid.mm_per_px, grid.shape)].any()
        able = (each for each in others if each.widest_relief_mm >= min(found.size, _ABLE_MM))
        if not at_the_seam and any(each.owns(grid.points_mm(middle[None]))[0] for each in able):
            return False
    return counts_on(grid, gauged.flaw)
