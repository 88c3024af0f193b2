"""A wall 18 mm high, whose bead of paint is fuller or further in than the reference's."""

import numpy as np
import pytest

from cell.configuration.faces import Face
from cell.inspection.face_reference import FaceReference
from cell.inspection.faces import FaceViews
from cell.inspection.gauge.beads import mean_bead_per_mm
from cell.inspection.grid import FaceGrid
from cell.inspection.judgement import Verdict
from tests.cell.inspection.gauged import passed_by_the_networks, places_mm, view_of

LENGTH_MM, HEIGHT_MM = 120, 18
GRID = FaceGrid(
    Face.model_validate(
        {
            "name": "front",
            "outline": {"corners_mm": [(-60, -9), (60, -9), (60, 9), (-60, 9)]},
            "edge_margin_mm": 1,
            "limits": {"dent_depth_um": 25},
        }
    ),
    0.25,
)
X_MM, Y_MM = places_mm(GRID)
WITHIN_MM = np.minimum(LENGTH_MM / 2 - np.abs(X_MM), HEIGHT_MM / 2 - np.abs(Y_MM))


def mound_um(height_um, away_mm, sigma_mm):
    return height_um * np.exp(-0.5 * (away_mm / sigma_mm) ** 2)


def seen(heights_um):
    down, across = np.gradient(heights_um / 1000, GRID.mm_per_px)
    return view_of(GRID, across, -down)


USUAL_UM = mound_um(20, WITHIN_MM - 2.5, 1.1)
BEAD = mean_bead_per_mm(seen(USUAL_UM).relief.curvature_per_mm, GRID.inspected, GRID)


def judged(heights_um, bead=BEAD):
    reference = FaceReference(bead_per_mm=bead)
    return passed_by_the_networks(
        FaceViews(GRID, "white", [seen(heights_um - USUAL_UM)], reference)
    )


@pytest.mark.parametrize(("height_um", "at_mm"), [(10, 2.5), (30, 2.5), (14, 2.9), (26, 2.2)])
def test_another_bead_is_no_flaw(height_um, at_mm):
    judgement = judged(mound_um(height_um, WITHIN_MM - at_mm, 1.1))
    assert (judgement.verdict, judgement.tolerated) == (Verdict.OK, ())


def test_without_the_bead_a_thinner_one_reads_as_relief():
    judgement = judged(mound_um(10, WITHIN_MM - 2.5, 1.1), bead=None)
    assert judgement.defects or judgement.tolerated


@pytest.mark.parametrize("height_um", [-35, 35])
def test_a_small_flaw_on_the_bead_keeps_its_height(height_um):
    flaw_um = mound_um(height_um, np.hypot(X_MM - 10, Y_MM - 6), 1.5)
    (defect,) = judged(mound_um(15, WITHIN_MM - 2.5, 1.1) + flaw_um).defects
    assert defect.height_um == pytest.approx(height_um, rel=0.2)


def test_a_fat_edge_is_no_bead():
    assert judged(mound_um(60, WITHIN_MM - 2.5, 1.1)).verdict is Verdict.NOK


def test_a_wide_dent_is_found_on_so_narrow_a_wall():
    dent_um = mound_um(-200, np.hypot(X_MM + 15, Y_MM - 4), 10)
    assert judged(USUAL_UM + dent_um).verdict is Verdict.NOK
