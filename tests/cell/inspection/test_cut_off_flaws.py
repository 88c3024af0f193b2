"""Of a flaw on the border of what is inspected, only a piece shows."""

from dataclasses import replace

import numpy as np
import pytest

from cell.configuration.faces import Face
from cell.inspection.faces import FaceViews
from cell.inspection.finish import FinishMap
from cell.inspection.grid import grid_of
from cell.inspection.judgement import Verdict
from tests.cell.inspection.gauged import passed_by_the_networks, places_mm, view_of
from tests.support.built_parts import box

GRID = grid_of(
    Face(name="front", outline=box(-20, -15, 20, 15), limits={"scratch_length_mm": 5}), 0.25
)
X_MM, Y_MM = places_mm(GRID)
BORDER_MM = X_MM[GRID.inspected].max()


def verdict_with(dull):
    level = np.zeros(GRID.shape, np.float32)
    seen = replace(view_of(GRID, level, level), finish=FinishMap(np.float32(0.85) * dull, level))
    return passed_by_the_networks(FaceViews(GRID, "white", [seen])).verdict


@pytest.mark.parametrize("beyond_mm", [0.9, 1.1, 1.3, 1.5])
def test_the_edge_of_a_dull_spot_is_no_short_scratch(beyond_mm):
    assert verdict_with(np.hypot(X_MM - BORDER_MM - beyond_mm, Y_MM) < 1.9) is not Verdict.OK


def test_a_short_scratch_clear_of_the_border_keeps_its_limit():
    assert verdict_with((np.abs(X_MM - 10) < 0.25) & (np.abs(Y_MM) < 1.25)) is Verdict.OK
