"""Appearance standards for what the gauge measures."""

import math
from functools import cache

import numpy as np
import pytest

from cell.configuration.faces import Face
from cell.inspection.faces import FaceViews, judge_face, judge_part
from cell.inspection.grid import grid_of
from cell.inspection.judgement import Verdict
from cell.inspection.preprocessing import Preprocessor
from cell.simulation.captures import captures_of
from drivers.sim.parts import make_panel
from drivers.sim.studio import Studio
from drivers.sim.surface.flaws import Bump, Crater, Dent, Inclusion
from models.evidence import FaceEvidence, ScoreMap, Thresholds
from tests.cell.inspection.gauged import passed_by_the_networks, places_mm, view_of
from tests.support.built_parts import box

OK, REVIEW, NOK = Verdict.OK, Verdict.REVIEW, Verdict.NOK
STANDARD = {
    "inclusion_width_mm": 0.5,
    "inclusion_count": 3,
    "inclusion_count_area_cm2": 100,
    "inclusion_spacing_mm": 50,
}


def judge(limits, *flaws, called=None, zones=()):
    """A network outlines the first flaw, if it is `called` anything."""
    grid = grid_of(
        Face(name="front", outline=box(-20, -15, 20, 15), limits=limits, zones=zones), 0.25
    )
    x_mm, y_mm = places_mm(grid)
    slopes = sum(np.array(flaw.slopes(x_mm, y_mm)) for flaw in flaws)
    logits = np.full(grid.shape, -10, np.float32)
    if called:
        logits[np.hypot(x_mm - flaws[0].x_mm, y_mm - flaws[0].y_mm) < flaws[0].width_mm / 2] = 10
    outlines = ScoreMap("mv_unet", logits, logits[None], 1, Thresholds(0, 1), 0)
    views = FaceViews(grid, "white", [view_of(grid, *slopes)])
    face = judge_face("front", views, FaceEvidence([called or "dent"], [outlines]), 0.9)
    return judge_part({"front": face})


@pytest.mark.parametrize(
    ("limits", "flaw", "verdict"),
    [
        ({"crater_depth_um": 50}, Crater.sized(30, 3), OK),
        ({"crater_depth_um": 50}, Crater.sized(70, 3), NOK),
        ({"bump_height_um": 50}, Bump.sized(30, 3), OK),
        ({"bump_height_um": 50}, Bump.sized(70, 3), NOK),
        ({"dent_width_mm": 4}, Dent.sized(60, 3), OK),
        ({"dent_width_mm": 4}, Dent.sized(60, 3.9), REVIEW),
        ({"dent_width_mm": 4}, Dent.sized(60, 5), NOK),
        ({"dent_width_mm": 4, "dent_depth_um": 40}, Dent.sized(60, 3), NOK),
        ({"dent_width_mm": 4, "dent_depth_um": 90}, Dent.sized(25, 5), NOK),
        ({"dent_width_mm": 4}, Dent.sized(60, 3, length_mm=12), NOK),
        ({"dent_depth_um": 25, "dent_ignore_below_mm": 3}, Dent.sized(40, 2), OK),
        ({"dent_depth_um": 25, "dent_ignore_below_mm": 3}, Dent.sized(40, 3), REVIEW),
        ({"dent_depth_um": 25, "dent_ignore_below_mm": 3}, Dent.sized(40, 4), NOK),
        ({"dent_depth_um": 25, "dent_ignore_below_mm": 3}, Dent.sized(40, 2, length_mm=5), NOK),
        ({"dent_depth_um": 25, "inclusion_width_mm": 1.4}, Inclusion.sized(40, 1), OK),
        ({"dent_depth_um": 25, "inclusion_count": 3}, Inclusion.sized(40, 1), NOK),
        ({"dent_depth_um": 60, "inclusion_width_mm": 1}, Inclusion.sized(20, 1.6), NOK),
        ({"inclusion_width_mm": 2}, Inclusion.sized(20, 1.5), OK),
    ],
)
def test_each_size_of_relief_on_either_side(limits, flaw, verdict):
    assert judge(limits, flaw).verdict is verdict


@pytest.mark.parametrize(("count", "verdict"), [(2, OK), (1, NOK)])
def test_low_inclusions_are_counted_once_each_though_close_and_seen_by_a_network(count, verdict):
    limits = {"dent_depth_um": 200, "inclusion_count": count}
    flaws = [Inclusion.sized(12, 0.9, x_mm=x_mm) for x_mm in (0, 1.7)]
    judgement = judge(limits, *flaws, called="inclusion")
    assert judgement.verdict is verdict
    assert [each.kind for each in judgement.defects + judgement.tolerated] == ["inclusion"] * 2


def test_an_inclusion_on_a_tolerated_bump_is_counted():
    limits = {"dent_depth_um": 100, "inclusion_count": 0}
    judgement = judge(limits, Bump.sized(50, 6), Inclusion.sized(20, 0.9, x_mm=1.5))
    assert [(each.kind, each.rule) for each in judgement.defects] == [
        ("inclusion", "inclusion_count")
    ]


def test_a_small_dent_in_a_wide_one_is_another():
    flaws = Dent.sized(70, 12), Dent.sized(30, 2, x_mm=4)
    assert [judge({"dent_depth_um": 150, "dent_count": n}, *flaws).verdict for n in (1, 2)] == [
        NOK,
        OK,
    ]


def test_an_inclusion_that_only_a_network_finds_is_not_left_out_of_the_count():
    trace = Dent.sized(1, 1)
    assert judge({"dent_depth_um": 25}, trace, called="inclusion").verdict is OK
    limits = {"dent_depth_um": 25, "inclusion_count": 0}
    assert judge(limits, trace, called="inclusion").verdict is REVIEW


def test_a_dent_past_its_depth_is_not_taken_for_a_trace_of_a_tolerated_bump():
    limits = {"bump_height_um": 300, "bump_count": 1, "dent_depth_um": 20}
    judgement = judge(limits, Bump.sized(200, 6), Dent.sized(28, 4, x_mm=9))
    assert [each.kind for each in judgement.defects] == ["dent"]


def test_the_traces_around_a_tolerated_dent_are_not_counted():
    limits = {"dent_depth_um": 100, "dent_count": 1, "crater_count": 0}
    assert judge(limits, Dent.sized(60, 3, profile="bowl")).verdict is OK


@pytest.mark.parametrize(
    ("limits", "verdict"),
    [
        ({"blister_height_um": 60, "bump_height_um": 60}, OK),
        ({"blister_height_um": 25, "bump_height_um": 60}, NOK),
        ({"blister_height_um": 60, "bump_height_um": 25}, NOK),
        ({"blister_ignore_below_mm": 10, "bump_height_um": 25}, NOK),
    ],
)
def test_a_trained_kind_has_a_height_but_excuses_nothing_that_is_measured(limits, verdict):
    assert judge(limits, Bump.sized(40, 3), called="blister").verdict is verdict


@pytest.fixture(scope="module")
def rendered(panel_recipe, calibration):
    @cache
    def views_of(colour, flaws, seed):
        panel = make_panel(colour, *flaws, seed=seed)
        preprocessor = Preprocessor(panel_recipe, calibration, 0.25)
        captures = captures_of(Studio(panel.seed), panel, panel_recipe)
        return [each for capture in captures for _, each in preprocessor.add(capture)]

    def rendered(limits, flaws, colour="red", seed=0):
        face = Face.model_validate(dict(panel_recipe.faces()[0]) | {"limits": limits})
        views = views_of(colour, tuple(flaws), seed)
        return passed_by_the_networks(FaceViews(grid_of(face, 0.25), "white", views))

    return rendered


def inclusions(*places_mm, width_mm=0.33, height_um=22):
    return [Inclusion.sized(height_um, width_mm, x_mm=x - 40, y_mm=y - 50) for x, y in places_mm]


@pytest.mark.acceptance
@pytest.mark.parametrize(
    ("flaws", "rules"),
    [
        (inclusions((0, 0), (60, 0), (0, 60)), []),
        (inclusions((0, 0), (60, 0), (0, 60), (130, 0)), []),
        (inclusions((0, 0), (60, 0), (0, 60), (60, 60)), ["inclusion_count"] * 4),
        (inclusions((0, 0), (45, 0)), ["inclusion_spacing_mm"] * 2),
        (inclusions((0, 0), (1.6, 1.2)), ["inclusion_spacing_mm"] * 2),
        (inclusions((0, 0), width_mm=0.85, height_um=35), ["inclusion_width_mm"]),
    ],
    ids=["three", "a fourth far off", "four", "near", "2 mm apart", "wide"],
)
def test_four_keys_state_a_standard_for_rendered_inclusions(rendered, flaws, rules):
    judgement = rendered(STANDARD, flaws)
    assert judgement.verdict is (NOK if rules else OK)
    assert [each.rule for each in judgement.defects] == rules
    assert len(judgement.defects + judgement.tolerated) == len(flaws)


@pytest.mark.acceptance
def test_steep_relief_passes_by_its_width_only_if_it_is_a_speck(rendered):
    crater = Crater.sized(400, 4, x_mm=20, y_mm=-20)
    speck = Inclusion.sized(60, 0.5, x_mm=-20, y_mm=-20)
    widths = {f"{kind}_width_mm": 3.8 for kind in ("dent", "crater", "bump", "inclusion")}
    for limits, held in ((widths, [crater]), ({"dent_depth_um": 1000}, [speck, crater])):
        defects = rendered(limits, [crater, speck]).defects
        assert {round(each.x, -1) for each in defects} == {each.x_mm for each in held}


@pytest.mark.acceptance
def test_small_inclusions_are_listed_once_and_never_much_narrower_than_they_are(rendered):
    ratios, total = [], 0
    for seed, colour in enumerate(["yellow", "black", "silver", "blue"], 31):
        rng = np.random.default_rng(seed)
        flaws = [
            Inclusion.sized(
                *np.exp(rng.uniform(np.log([15, 0.3]), np.log([100, 1]))).tolist(),
                x_mm=30 * column - 90 + rng.random(),
                y_mm=25 * row - 65 + rng.random(),
            )
            for column, row in np.ndindex(6, 4)
        ]
        judgement = rendered({"inclusion_width_mm": 2, "inclusion_count": 40}, flaws, colour, seed)
        listed = [e for e in judgement.defects + judgement.tolerated if e.kind == "inclusion"]
        for flaw in flaws:
            its = [e for e in listed if math.dist((e.x, e.y), (flaw.x_mm, flaw.y_mm)) < 3]
            ratios += [each.size / flaw.width_mm for each in its if len(its) == 1]
        total += len(flaws)
    print(f"{len(ratios)} of {total}", np.quantile(ratios, [0, 0.1, 0.5, 0.9, 1]).round(2))
    assert len(ratios) >= 0.9 * total
    assert min(ratios) > 1 / 1.25
    assert np.quantile(ratios, 0.9) < 1.3


def test_a_trace_of_relief_does_not_excuse_an_outline_that_is_too_wide():
    limits, trace = {"dent_depth_um": 20, "inclusion_width_mm": 0.5}, Dent.sized(3, 4)
    assert judge(limits, trace).verdict is OK
    assert judge(limits, trace, called="inclusion").verdict is NOK


@pytest.mark.parametrize("apart_mm", [6, 7, 8])
def test_a_tolerated_dent_hides_none_in_a_zone_that_tolerates_none(apart_mm):
    zone = {"name": "strict", **box(0, -15, 20, 15), "limits": {}}
    dents = Dent.sized(150, 4, x_mm=3 - apart_mm), Dent.sized(19, 3, x_mm=3)
    assert judge({"dent_depth_um": 200}, dents[0], zones=[zone]).verdict is OK
    assert judge({"dent_depth_um": 200}, *dents, zones=[zone]).verdict is NOK
