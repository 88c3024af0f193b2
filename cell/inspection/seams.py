"""Which of several overlapping faces answers for a flaw."""

from cell.inspection.flaws import Flaw
from cell.inspection.grid import FaceGrid
from cell.inspection.limits import AssessedFlaw


def counts_on(grid: FaceGrid, flaw: Flaw) -> bool:
    """A zone's limits hold in the overlap too, where the neighbour does not know them."""
    return any(
        (area[flaw.window] & flaw.extent).any() for area in (grid.own, *grid.zone_masks.values())
    )


def answers_for(grid: FaceGrid, gauged: AssessedFlaw) -> bool:
    return gauged.finding.kind == "form" or counts_on(grid, gauged.flaw)
