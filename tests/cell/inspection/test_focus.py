"""A side whose views show no edge at all."""

import pytest

from cell.inspection.capture import CannotInspect
from cell.inspection.preprocessing import Preprocessor
from cell.simulation.captures import captures_of
from drivers.sim.faults import Fault
from drivers.sim.parts import make_part
from drivers.sim.studio import Studio


@pytest.mark.parametrize("faults", [set(), {Fault.DEFOCUS}])
def test_the_placement_frame_then_vouches_for_the_focus(plate_recipe, calibration, faults):
    side = plate_recipe.sides[0]
    side = side.model_copy(update={"views": (side.views[0].model_copy(update={"edges": ()}),)})
    recipe = plate_recipe.model_copy(update={"sides": (side,)})
    preprocessor = Preprocessor(recipe, calibration, 0.25)
    captures = captures_of(Studio(0), make_part("brushed_plate", 0), recipe, faults)
    _, ((_, seen),) = map(preprocessor.add, captures)
    assert seen.blur_px is None
    if faults:
        with pytest.raises(CannotInspect, match="No view of side front shows an edge"):
            preprocessor.require_every_view()
    else:
        preprocessor.require_every_view()
