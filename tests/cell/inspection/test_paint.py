"""The paint's figures: on waves of known size, and on one rendered view of the demo's panel."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import ValidationError

from cell.configuration.faces import Face
from cell.configuration.recipe import Recipe
from cell.inspection.capture import CannotInspect
from cell.inspection.gauge.merged import MergedSurface
from cell.inspection.grid import grid_of
from cell.inspection.judgement import Verdict
from cell.inspection.paint.limits import with_paint
from cell.inspection.paint.peel import measure_peel
from cell.inspection.paint.reference import learned_colours
from cell.inspection.paint.summing import sum_paint
from cell.inspection.paint.tiles import PaintTiles
from cell.inspection.paint_figures import BANDS_MM, Paint
from cell.inspection.reference.learning import learn_reference
from cell.qualification.fingerprint import changes, fingerprint_of
from cell.simulation.captures import captures_of
from drivers.sim.parts import make_panel
from drivers.sim.studio import Studio
from drivers.sim.surface.finishes import PAINTS
from drivers.sim.surface.flaws import Dent, DullPatch, MissingPaint, Stain
from tests.cell.inspection.gauged import places_mm, view_of
from tests.cell.inspection.painted import inspector_of, judged, repainted, rippled
from tests.support.stored_parts import make_judgement

PEEL = [f"peel_{band}_mrad" for band in BANDS_MM]
LIMITS = {"most_peel_medium_mrad": 0.8, "least_gloss_percent": 90, "most_colour_difference": 1.5}


def box(left, bottom, right, top):
    return {"corners_mm": [(left, bottom), (right, bottom), (right, top), (left, top)]}


SHEET = Face(
    name="sheet",
    outline=box(0, 0, 120, 90),
    zones=[
        {"name": "left", "limits": {}, **box(0, 0, 40, 90)},
        {"name": "dot", "limits": {}, **box(100, 10, 110, 20)},
    ],
)


def paint_of_wave(wavelength_mm, mrad, angle_rad=0.5, left_of_mm=1000):
    """A sine of amplitude a has an RMS slope of π·a / wavelength, averaged over directions."""
    grid = grid_of(SHEET, 0.25)
    (x, y), along = places_mm(grid), (np.cos(angle_rad), np.sin(angle_rad))
    slope = 2e-3 * mrad * np.cos(2 * np.pi * (x * along[0] + y * along[1]) / wavelength_mm)
    surface = MergedSurface(grid)
    surface.add(view_of(grid, *(slope * each * (x < left_of_mm) for each in along)))
    peel = measure_peel(surface)
    tiles = PaintTiles(peel, np.ones_like(peel[0]), np.ones((*peel.shape[1:], 3), np.float32))
    return sum_paint({"sheet": tiles}, {"sheet": grid}, None)


@settings(max_examples=12, derandomize=True, deadline=None)
@given(st.integers(0, 2), st.floats(0, 1), st.floats(0.2, 3), st.floats(0, 3.2))
def test_a_wave_lands_in_its_band_at_its_size(band, where, mrad, angle_rad):
    shortest_mm, longest_mm = [(2.2, 2.4), (3.8, 8), (13, 22)][band]
    part = paint_of_wave(shortest_mm + where * (longest_mm - shortest_mm), mrad, angle_rad).part
    others = [part[name] for name in PEEL if name != PEEL[band]]
    # This view is sharper than a rendered one, which the shortest band is corrected for.
    assert part[PEEL[band]] == pytest.approx(mrad, rel=0.1 if band else 0.3)
    assert max(others) < 0.25 * mrad


def test_a_zone_has_its_own_peel_if_it_is_large_enough():
    paint = paint_of_wave(5, 1, left_of_mm=40)
    assert paint.zones["left"]["peel_medium_mrad"] == pytest.approx(1, rel=0.1)
    assert paint.faces["sheet"]["peel_medium_mrad"] < 0.1
    assert paint.part["peel_medium_mrad"] == pytest.approx((1 / 3) ** 0.5, rel=0.1)
    assert paint.zones["dot"] == {}


def with_face(recipe, **changed):
    fields = recipe.model_dump(mode="json")
    fields["sides"][0]["faces"][0] |= changed
    return Recipe.model_validate(fields)


@pytest.fixture(scope="module")
def recipe(panel_recipe):
    """The first view, and only what it shows."""
    rest = [(-150, -110), (150, -110), (150, 110), (-15, 110), (-15, 5), (-150, 5)]
    zones = [
        {"name": "rest", "excluded_because": "unseen", "corners_mm": rest},
        {"name": "badge", "limits": {"dent_depth_um": 25}, **box(-48, 60, -16, 100)},
    ]
    fields = with_face(panel_recipe, zones=zones, min_views=1).model_dump(mode="json")
    fields["sides"][0]["views"] = fields["sides"][0]["views"][:1]
    return Recipe.model_validate(fields)


def panel(colour, *flaws, seed=7, **paint):
    return repainted(make_panel(colour, *flaws, seed=seed), albedo=PAINTS[colour], **paint)


def shoot(recipe, part):
    return list(captures_of(Studio(1), part, recipe))


@pytest.fixture(scope="module")
def reference(recipe, calibration):
    parts = {
        str(seed): partial(iter, shoot(recipe, panel(colour, seed=seed)))
        for seed, colour in enumerate(["white", "red", "red"])
    }
    return learn_reference(recipe, calibration, parts, 0.25).arrays


@pytest.fixture(scope="module")
def judge(recipe, calibration, reference):
    limited = with_face(recipe, paint_limits=LIMITS)
    return lambda part: judged(limited, calibration, shoot(recipe, part), reference)


@pytest.fixture(scope="module")
def sound(judge):
    return judge(panel("red"))


def test_good_paint_reads_as_the_reference_and_flaws_do_not_move_it(judge, sound, reference):
    figures = sound.paint.part
    assert learned_colours(reference) == 2
    assert sound.verdict is Verdict.OK
    assert figures["gloss_percent"] == pytest.approx(100, abs=1)
    assert figures["peel_medium_percent"] == pytest.approx(100, abs=8)
    assert figures["colour_difference"] < 0.5
    flaws = [
        Dent.sized(200, 3, x_mm=-130, y_mm=25),
        MissingPaint(size_mm=12, x_mm=-100, y_mm=50),
        DullPatch(size_mm=12, gloss_lost=0.75, x_mm=-70, y_mm=90),
        Stain(size_mm=12, albedo=(0.1, 0.3, 0.1), x_mm=-35, y_mm=30),
    ]
    flawed = judge(panel("red", *flaws))
    assert len(flawed.defects) >= len(flaws)
    assert "paint" not in {each.model for each in flawed.defects}
    for name in (*PEEL[:2], "gloss_percent"):
        assert flawed.paint.part[name] == pytest.approx(figures[name], rel=0.03)
    assert flawed.paint.part["colour_difference"] < 0.5


def test_evenly_dull_tinted_and_rough_paint_breaks_each_limit(
    recipe, calibration, reference, sound
):
    captures = shoot(recipe, panel("white", peel_mrad=1.4, gloss=0.8, tint=(1, 1, 0.94)))
    unlimited = judged(recipe, calibration, captures, reference)
    figures = unlimited.paint.part
    assert unlimited.verdict is Verdict.OK
    assert unlimited.paint.reference_colour != sound.paint.reference_colour
    assert figures["gloss_percent"] == pytest.approx(80, abs=1.5)
    assert figures["peel_medium_percent"] == pytest.approx(187, abs=15)
    assert 2 < figures["colour_yellower"] <= figures["colour_difference"] < 3.5

    inspector = inspector_of(with_face(recipe, paint_limits=LIMITS), calibration, reference)
    for capture in captures:
        inspector.add(capture)
    limited = inspector.finish()
    assert limited.verdict is Verdict.NOK
    assert all(key in limited.reason for key in LIMITS)
    assert {(each.kind, each.zone) for each in limited.defects} == {
        (kind, zone) for kind in ("orange_peel", "gloss", "colour") for zone in (None, "badge")
    }
    assert inspector.suspicion().defects == limited.defects


def test_without_a_reference_only_peel_may_have_limits(recipe, calibration):
    with pytest.raises(CannotInspect, match=r"least_gloss_percent on face front.*cell learn"):
        inspector_of(with_face(recipe, paint_limits=LIMITS), calibration)
    inspector_of(with_face(recipe, paint_limits={"most_peel_long_mrad": 0.5}), calibration)


def simulated_mrad(part):
    """By band, from the spectrum of the simulator's own slopes."""
    y_mm, x_mm = np.mgrid[-110:110:0.2, -150:150:0.2].astype(np.float32)
    window = np.sqrt(np.outer(*map(np.hanning, x_mm.shape)))
    slopes = part.sides[0].finish.texture(x_mm, y_mm)[:2]
    power = sum(np.abs(np.fft.fft2(each * window)) ** 2 for each in slopes)
    power /= 2 * window.size * np.square(window).sum()
    per_mm = np.hypot(*np.ix_(*(np.fft.fftfreq(size, 0.2) for size in x_mm.shape)))
    bands = [(per_mm < 1 / low) & (per_mm >= 1 / high) for low, high in BANDS_MM.values()]
    return [1000 * float(power[band].sum()) ** 0.5 for band in bands]


@pytest.mark.acceptance
@pytest.mark.parametrize(
    ("peel_mrad", "wavelength_mm"),
    [(0.4, None), (1.6, None), *((0.7, mm) for mm in (2, 5, 17, 60))],
)
def test_a_whole_panel_reads_its_true_slopes(panel_recipe, calibration, peel_mrad, wavelength_mm):
    part = panel("black", seed=3, peel_mrad=peel_mrad)
    if wavelength_mm:
        part = rippled(part, wavelength_mm, amplitude_um=0.5 * wavelength_mm / np.pi)
    figures = judged(panel_recipe, calibration, shoot(panel_recipe, part)).paint.part
    print(peel_mrad, wavelength_mm, figures, np.round(simulated_mrad(part), 3))
    assert set(figures) == {*PEEL, "gloss_level"}
    assert [figures[name] for name in PEEL] == pytest.approx(simulated_mrad(part), rel=0.1)


@pytest.mark.parametrize(
    ("own", "face", "zone", "verdict", "words"),
    [
        (None, 90, 90, "OK", "as judged"),
        (None, 89.9, 90, "NOK", "paint of face front: 89.9% is under least_gloss_percent 90"),
        (None, 95, 80, "NOK", "paint of zone badge: 80.0%"),
        ({"least_gloss_percent": 70}, 95, 80, "OK", "as judged"),
        ({"most_gloss_percent": 110}, 95, 111, "NOK", "111.0% is over most_gloss_percent 110"),
        (None, 95, None, "OK", "as judged"),
        ({"least_gloss_percent": 70}, 95, None, "REVIEW", "zone badge: too little"),
        (None, None, None, "REVIEW", "face front: too little"),
    ],
)
def test_a_limit_holds_on_each_face_and_zone(recipe, own, face, zone, verdict, words):
    rest, badge = recipe.model_dump(mode="json")["sides"][0]["faces"][0]["zones"]
    zones = [rest, badge | {"paint_limits": own}]
    limited = with_face(recipe, paint_limits={"least_gloss_percent": 90}, zones=zones)
    on_face, in_zone = ({"gloss_percent": each} if each else {} for each in (face, zone))
    paint = Paint(on_face, {"front": on_face}, {"badge": in_zone}) if face else None
    judgement = with_paint(make_judgement("OK"), paint, limited)
    assert (judgement.verdict, words in judgement.reason) == (verdict, True)


def test_good_paint_excuses_no_defect_and_bad_paint_hides_none(recipe):
    limited = with_face(recipe, paint_limits={"least_gloss_percent": 90})
    dented = replace(make_judgement("NOK", ["dent"]), reason="a dent")
    assert with_paint(dented, Paint({"gloss_percent": 99}), limited).verdict is Verdict.NOK
    both = with_paint(dented, Paint({"gloss_percent": 50}), limited)
    assert [each.kind for each in both.defects] == ["dent", "gloss"]
    assert both.reason.startswith("a dent. Also paint of the part: 50.0%")


def test_paint_limits_count_as_limits_and_leave_other_recipes_alone(panel_recipe, plate_recipe):
    assert "paint_limits" not in panel_recipe.model_dump_json()
    limited = with_face(panel_recipe, paint_limits=LIMITS)
    assert changes(*(fingerprint_of(each, None, "") for each in (panel_recipe, limited))) == [
        "limits"
    ]
    with pytest.raises(ValidationError, match=r"least_gloss_percent .* needs a phase_shift"):
        with_face(plate_recipe, paint_limits=LIMITS)
    with pytest.raises(ValidationError, match="at least one limit"):
        with_face(panel_recipe, paint_limits={})
