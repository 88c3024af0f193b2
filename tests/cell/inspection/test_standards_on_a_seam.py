"""One rendered part, with flaws on and across a seam, against limits on either side of them."""

import math

import pytest

from cell.configuration.faces import Limits
from cell.inspection.face_reference import FaceReference
from cell.inspection.faces import FaceViews, judge_face, judge_part
from cell.inspection.gauge.bending import fit_bending
from cell.inspection.grid import grids_of
from cell.inspection.judgement import Verdict
from cell.inspection.preprocessing import Preprocessor
from drivers.sim.surface.flaws import Bump, Dent, Inclusion, MissingPaint
from tests.cell.commissioning.test_curved_parts import Arches, on_the_arch
from tests.cell.inspection.gauged import silent_networks
from tests.support.examples import CALIBRATION

pytestmark = pytest.mark.acceptance

# At x in mm, and a turn from the seam in degrees. The inclusions lie 14 mm apart in a row.
FLAWS = [
    (Dent.sized(60, 4), -10, 0),
    (Bump.sized(60, 4), 10, 0),
    (MissingPaint(size_mm=3), -30, 0),
    *((Inclusion.sized(35, 0.8), 28, turn_deg) for turn_deg in (-20, 0, 20)),
]
LENIENT = {"dent_depth_um": 100, "lack_of_paint_width_mm": 5, "inclusion_width_mm": 1.5}
SHALLOW = {"dent_depth_um": 45, "bump_height_um": 100}
TWO = {"inclusion_count": 2}
NAMED = {"dent_ignore_below_mm": "dent_depth_um", "inclusion_count_area_cm2": "inclusion_count"}


@pytest.fixture(scope="module")
def judge(tmp_path_factory):
    arches = Arches(tmp_path_factory.mktemp("arch"))
    part, reference = arches.part(8, "yellow"), arches.learned.arrays
    for flaw, x_mm, turn_deg in FLAWS:
        part = part.with_flaw(flaw, on_the_arch(x_mm, turn_deg))
    preprocessor = Preprocessor(arches.recipe, CALIBRATION, 0.25, reference)
    shown = [each for capture in arches.shoot(part) for each in preprocessor.add(capture)]

    def judge(limits):
        (side,) = arches.recipe.sides
        faces = [face.model_copy(update={"limits": Limits(**limits)}) for face in side.faces]
        side = side.model_copy(update={"faces": tuple(faces)})
        recipe = arches.recipe.model_copy(update={"sides": (side,)})
        views = {
            name: FaceViews(
                grid,
                "white",
                [seen for face, seen in shown if face.name == name],
                FaceReference.kept_in(reference, name),
            )
            for name, grid in grids_of(recipe, 0.25).items()
        }
        fit_bending(each.surface for each in views.values())
        results = {n: judge_face(n, v, silent_networks(v.shape), 0.9) for n, v in views.items()}
        return judge_part(results, recipe)

    return judge


@pytest.mark.parametrize(
    ("others", "key", "kept", "broken", "defects"),
    [
        ({"bump_height_um": 100}, "dent_depth_um", 80, 45, 1),
        ({}, "bump_height_um", 80, 45, 1),
        ({}, "dent_width_mm", 5.5, 3, 1),
        ({}, "lack_of_paint_length_mm", 4.5, 2, 1),
        ({}, "inclusion_width_mm", 1.5, 0.4, 3),
        (SHALLOW, "dent_ignore_below_mm", 6, 3, 1),
        ({}, "inclusion_count", 3, 2, 3),
        ({}, "dent_count", 1, 0, 1),
        # Discs 22.6 and 33.9 mm across.
        (TWO, "inclusion_count_area_cm2", 4, 9, 3),
        ({}, "inclusion_spacing_mm", 11, 16, 3),
    ],
)
def test_each_rule_on_either_side(judge, others, key, kept, broken, defects):
    passed, failed = (judge(LENIENT | others | {key: limit}) for limit in (kept, broken))
    assert (passed.verdict, failed.verdict) == (Verdict.OK, Verdict.NOK), passed.reason
    for _, *place in FLAWS:
        assert sum(math.dist(e.table_mm, on_the_arch(*place)) < 3 for e in passed.tolerated) == 1
    assert [each.rule for each in failed.defects] == [NAMED.get(key, key)] * defects
