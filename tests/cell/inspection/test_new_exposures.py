"""The real gauge, with a reference that was learned under other exposures."""

from functools import partial

import pytest

from cell.configuration.exposures import with_exposures
from cell.inspection.reference.learning import learn_reference
from cell.simulation.captures import captures_of
from drivers.sim.parts import make_panel
from drivers.sim.studio import Studio
from drivers.sim.surface.flaws import Bump, Dent, Stain
from tests.cell.inspection.painted import judged, repainted

pytestmark = pytest.mark.acceptance

MOULDED = Bump.sized(80, 4, x_mm=-100, y_mm=30)
PRINTED = Stain(size_mm=5, albedo=(0.1, 0.3, 0.1), x_mm=-70, y_mm=80)
DENT = Dent.sized(40, 3, x_mm=-35, y_mm=65)


def shoot(recipe, seed, *flaws, gloss=1):
    part = repainted(make_panel("red", MOULDED, PRINTED, *flaws, seed=seed), gloss=gloss)
    return list(captures_of(Studio(seed), part, recipe))


def test_the_reference_serves_shorter_and_longer_exposures(panel_recipe, calibration):
    (side,) = panel_recipe.sides
    corner = tuple(view for view in side.views if view.name.startswith("nw"))
    recipe = panel_recipe.model_copy(update={"sides": (side.model_copy(update={"views": corner}),)})
    good = {str(seed): partial(iter, shoot(recipe, seed)) for seed in range(3)}
    reference = learn_reference(recipe, calibration, good, 0.25).arrays

    shorter = with_exposures(recipe, {"white": 9000, "fringes": 13000})
    dented = judged(shorter, calibration, shoot(shorter, 7, DENT), reference)
    (dent,) = dented.defects
    assert (dent.kind, dent.height_um) == ("dent", pytest.approx(-40, rel=0.1))
    assert dented.paint.part["gloss_percent"] == pytest.approx(100, abs=3)
    assert dented.paint.part["colour_difference"] < 1.5

    # More light must not pass for the gloss that is missing.
    longer = with_exposures(recipe, {"white": 22000, "fringes": 36000})
    dull = judged(longer, calibration, shoot(longer, 7, gloss=0.4), reference)
    assert [each.kind for each in dull.defects] == ["gloss"]
    assert dull.paint.part["gloss_percent"] == pytest.approx(40, abs=3)
