from types import SimpleNamespace
from typing import get_args

import pytest

from cell.control.state_machine import State
from cell.simulation.demo.loader import Loader
from cell.web.messages import Plant
from drivers.sim.cell import SimulatedCell


@pytest.mark.parametrize("wish", get_args(Plant))
def test_the_next_part_has_the_chosen_defect_and_no_other(wish):
    cell = SimulatedCell(1, "painted_panel", render=False)
    loader = Loader(cell, 1, scans=False)
    machine = SimpleNamespace(state=State.IDLE, parked=True)
    status = SimpleNamespace(machine=machine, state_changes=0, wanted_part=None)
    loader.plant(wish, status)
    loader.serve(status)
    assert loader.truth == ([] if wish in ("good", "borderline_dent") else [wish])
    if wish == "borderline_dent":
        [dent] = cell.part.flaws
        assert dent.depth_um == 24 > 3 * dent.width_mm
