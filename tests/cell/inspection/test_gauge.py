"""The gauge alone, on the demo's panel with its paint's own waves and a perfect view of it."""

import math
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import shapely
from hypothesis import given, settings
from hypothesis import strategies as st

from cell.configuration.faces import Face, Floors
from cell.inspection.faces import FaceViews
from cell.inspection.finish import FinishMap
from cell.inspection.grid import grid_of
from cell.inspection.judgement import Verdict
from drivers.sim.parts import make_part
from drivers.sim.surface.flaws import Bump, Crater, Dent, Run
from drivers.sim.surface.whole import Bow, Fold, Twist
from tests.cell.inspection.gauged import gauged, passed_by_the_networks, places_mm, view_of

LIMIT_UM = 25


@pytest.fixture(scope="module")
def judge(panel_recipe):
    demo = panel_recipe.faces()[0].model_copy(update={"min_views": 1})

    def judge(*flaws, paint=0, peel_mrad=None, **changes):
        grid = grid_of(Face.model_validate(dict(demo) | changes), 0.25)
        x_mm, y_mm = places_mm(grid)
        finish = make_part("painted_panel", paint).sides[0].finish
        finish = replace(finish, orange_peel_mrad=peel_mrad or finish.orange_peel_mrad)
        slopes = np.array(finish.texture(x_mm, y_mm)[:2])
        for flaw in flaws:
            slopes += flaw.slopes(x_mm, y_mm)
        return gauged(grid, *slopes)

    judge.inspected = demo.inspected()
    return judge


def least_um(width_mm):
    return max(LIMIT_UM, Floors().relief_um(width_mm))


@pytest.mark.parametrize("paint", range(4))
def test_good_paint_passes(judge, paint):
    assert judge(paint=paint).reason == "No flaw was found"


@pytest.mark.parametrize(
    ("thickness_mm", "crest_lost", "kinds"),
    [(1.2, 0.56, []), (0.6, 0.56, ["scratch"]), (1.2, 0.85, ["scratch", "gloss"])],
)
def test_the_soft_crest_of_a_smudge_is_no_scratch(panel_recipe, thickness_mm, crest_lost, kinds):
    grid = grid_of(panel_recipe.faces()[0], 0.25)
    x_mm, y_mm = places_mm(grid)
    crest = (np.abs(x_mm + 70.125) < thickness_mm / 2) & (np.abs(y_mm - 10) < 4)
    lost = np.where(crest, crest_lost, 0.25 * (np.hypot(x_mm + 70, y_mm - 10) < 8))
    flat = np.zeros(grid.shape, np.float32)
    view = replace(view_of(grid, flat, flat), finish=FinishMap(np.float32(lost), flat))
    judgement = passed_by_the_networks(FaceViews(grid, "white", [view] * grid.face.min_views))
    assert [defect.kind for defect in judgement.defects] == kinds


@pytest.mark.parametrize(("limit_um", "peel_mrad"), [(0, 1), (13, 1.5), (25, 3)])
def test_orange_peel_is_no_flaw_and_hides_none(judge, limit_um, peel_mrad):
    rules = {"limits": {"dent_depth_um": limit_um}, "peel_mrad": peel_mrad}
    assert judge(**rules).verdict is Verdict.OK
    assert judge(Dent.sized(1.5 * max(limit_um, 8), 1.5), **rules).verdict is Verdict.NOK


def test_the_demo_paints_floor_is_at_most_three_and_a_half_microns_a_millimetre():
    assert all(Floors().relief_um(width) <= 3.5 * width for width in (1.5, 7, 60))


@pytest.mark.parametrize(
    ("flaw", "kind"),
    [
        (Dent.sized(1000, 35, x_mm=20, y_mm=-20), "dent"),
        (Dent.sized(200, 24, x_mm=20, y_mm=-20), "dent"),
        (Dent.sized(100, 9, length_mm=20, profile="bowl", x_mm=20, angle_rad=1), "dent"),
        (Dent.sized(2000, 60, x_mm=-30, y_mm=-30), "dent"),
        (Dent.sized(400, 30, x_mm=-146, y_mm=-106), "dent"),
        (Bump.sized(60, 12, x_mm=20, y_mm=-20), "bump"),
        (Bump.sized(500, 30, x_mm=140, y_mm=0), "bump"),
        (Bump.sized(40, 1, x_mm=20, y_mm=-20), "inclusion"),
        (Crater.sized(60, 3, x_mm=20, y_mm=-20), "crater"),
    ],
)
def test_relief_is_named_placed_and_measured(judge, flaw, kind):
    (defect,) = judge(flaw).defects
    assert (defect.kind, defect.verdict, defect.model) == (kind, Verdict.NOK, "gauge")
    assert math.dist((defect.x, defect.y), (flaw.x_mm, flaw.y_mm)) < 0.1 * flaw.width_mm + 0.2
    assert defect.height_um == pytest.approx(flaw.height_um, rel=0.15)
    assert defect.size == pytest.approx(flaw.width_mm, rel=0.15)
    assert defect.depth_um == (-defect.height_um if flaw.height_um < 0 else None)
    assert ("deep" in defect.reason) == (flaw.height_um < 0)


def test_a_run_is_sized_by_its_length(judge):
    (run,) = judge(Run.sized(150, 3, length_mm=40, x_mm=20, angle_rad=2)).defects
    # Over the first quarter of its length, it is under a quarter of its height.
    assert (run.kind, run.size) == ("run", pytest.approx(30, rel=0.1))
    assert run.height_um == pytest.approx(150, rel=0.2)


def test_a_dent_around_a_hole_is_found_by_the_slopes_at_its_edge(judge):
    assert judge(Dent.sized(90, 20, x_mm=105, y_mm=62)).verdict is Verdict.NOK


@pytest.mark.parametrize(
    ("limits", "verdict"),
    [
        ({"dent_depth_um": 25}, Verdict.NOK),
        ({"dent_depth_um": 60}, Verdict.OK),
        ({"dent_depth_um": 25, "bump_height_um": 60}, Verdict.OK),
        ({"dent_depth_um": 60, "bump_height_um": 25}, Verdict.NOK),
        ({"dent_depth_um": 60, "bump_height_um": 0}, Verdict.NOK),
    ],
)
def test_a_bump_takes_the_dents_limit_until_it_has_its_own(judge, limits, verdict):
    assert judge(Bump.sized(40, 4), limits=limits).verdict is verdict


def test_a_tolerated_flaw_is_the_reason_for_an_ok(judge):
    judgement = judge(Dent.sized(17, 2))
    assert judgement.verdict is Verdict.OK
    assert judgement.reason.startswith("Within limits: dent on face front: 1")
    assert judgement.reason.endswith("µm deep against a limit of 25")


def test_wavier_paint_has_a_higher_floor(judge):
    dent = Dent.sized(150, 30)
    assert judge(dent).verdict is Verdict.NOK
    assert judge(dent, floors={"waviness_mrad": 3}).verdict is Verdict.OK


@pytest.mark.parametrize("shape", [Bow.by(1.7), Bow.by(-1.7), Twist.by(1.7), Bump.sized(800, 130)])
def test_form_is_tolerated_and_hides_no_dent(judge, shape):
    assert judge(shape).verdict is Verdict.OK
    (dent,) = judge(shape, Dent.sized(90, 20, x_mm=30, y_mm=-20)).defects
    assert dent.height_um == pytest.approx(-90, rel=0.2)


@pytest.mark.parametrize("shape", [Bow.by(3), Twist.by(-3)])
def test_form_has_a_limit_too(judge, shape):
    (defect,) = judge(shape).defects
    assert (defect.kind, abs(defect.height_um)) == ("form", pytest.approx(3000, rel=0.15))
    assert judge(shape, floors={"form_mm": 4}).verdict is Verdict.OK


def test_a_crease_is_no_form_however_slight_the_fold(judge):
    assert judge(Fold.by(1.8, x_mm=40)).verdict is Verdict.NOK


def test_a_step_is_as_high_as_its_ridge_and_its_trough_together(judge):
    step = SimpleNamespace(slopes=lambda x, y: (0.04 / 3 * (np.abs(x - 20) < 1.5), 0 * y))
    assert judge(step).verdict is not Verdict.OK


def test_the_foot_of_a_dent_in_a_lenient_zone_is_no_bump_beside_it(judge):
    zone = {"name": "rear", "centre_mm": (0, -20), "diameter_mm": 30}
    zones = [zone | {"limits": {"dent_depth_um": 500}}]
    assert judge(Dent.sized(300, 10, y_mm=-20), zones=zones).verdict is Verdict.OK
    beside = Bump.sized(50, 4, x_mm=22, y_mm=-20)
    (bump,) = judge(Dent.sized(300, 10, y_mm=-20), beside, zones=zones).defects
    assert bump.height_um == pytest.approx(50, rel=0.2)


@pytest.mark.parametrize("width_mm", [6, 8, 12])
def test_a_wide_dent_is_found_on_a_narrow_strip(judge, width_mm):
    corners_mm = [(-140, 0), (140, 0), (140, width_mm), (-140, width_mm)]
    strip = {"outline": {"corners_mm": corners_mm}, "holes": ()}
    assert judge(Dent.sized(900, 45, y_mm=width_mm / 2), **strip).verdict is Verdict.NOK


def test_flaws_past_the_measuring_limit_are_not_excused(judge):
    places = [(x_mm, y_mm) for x_mm in range(-90, 91, 20) for y_mm in range(-60, 21, 20)]
    judgement = judge(*(Dent.sized(17, 1.5, x_mm=x_mm, y_mm=y_mm) for x_mm, y_mm in places))
    assert judgement.verdict is not Verdict.OK


def grown(judge, random, steps):
    """A flaw just past its limit and floor, then ever deeper, then ever larger as a whole."""
    while not judge.inspected.contains(
        shapely.Point(place := (random.uniform(-150, 150), random.uniform(-110, 110)))
    ):
        pass
    shape, paint = random.choice([Dent, Bump]), random.randrange(1000)
    width_mm, oval = math.exp(random.uniform(0, math.log(40))), random.choice([1, 1, 1.5])
    height_um = 1.5 * least_um(width_mm)
    looks = {"x_mm": place[0], "y_mm": place[1], "angle_rad": random.uniform(0, 3)}
    looks["profile"] = random.choice(["gaussian", "bowl"])
    deeper = [(each, width_mm) for each in np.geomspace(height_um, 2000, steps)]
    widths_mm = np.geomspace(width_mm, 60, steps)[1:]
    for height, width in deeper + [(height_um * each / width_mm, each) for each in widths_mm]:
        flaw = shape.sized(float(height), float(width), length_mm=float(oval * width), **looks)
        assert judge(flaw, paint=paint).verdict is not Verdict.OK, flaw


@settings(max_examples=4, derandomize=True, deadline=None)
@given(st.randoms(use_true_random=True))
def test_deepening_or_enlarging_a_flaw_never_brings_back_ok(judge, random):
    grown(judge, random, steps=3)


@pytest.mark.acceptance
@settings(max_examples=100, derandomize=True, deadline=None)
@given(st.randoms(use_true_random=True))
def test_deepening_or_enlarging_a_hundred_flaws(judge, random):
    grown(judge, random, steps=5)
