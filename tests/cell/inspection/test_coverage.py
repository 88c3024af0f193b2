import numpy as np
import pytest

from cell.configuration.faces import Face
from cell.inspection.grid import FaceGrid
from cell.inspection.views import RegisteredView
from models.sample import View
from tests.cell.inspection.uncovered import uncovered_area


@pytest.mark.parametrize(("depth_px", "uncovered_px"), [(0, 0), (1, 1), (30, 1)])
def test_only_a_pixel_on_the_very_border_may_go_unseen(depth_px, uncovered_px):
    grid = FaceGrid(Face(name="top", outline={"centre_mm": (0, 0), "diameter_mm": 30}), 0.25)
    valid = grid.shown.copy()
    valid[60, np.flatnonzero(grid.inspected[60])[0] + depth_px] = False
    seen = RegisteredView(View({}, valid, np.eye(3)), valid, None, None)
    assert uncovered_area(grid, [seen]).sum() == uncovered_px
