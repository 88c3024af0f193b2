"""Views against the simulator: good ones register and measure truly, and bad ones are refused."""

from dataclasses import replace
from itertools import islice

import numpy as np
import pytest

from cell.configuration.lights import PhaseShiftLight, StripeLight
from cell.inspection.capture import CannotInspect
from cell.inspection.faces import FaceViews
from cell.inspection.gauge.survey import FaceGauge
from cell.inspection.grid import grid_of
from cell.inspection.pixels import project, resample, to_rgb
from cell.inspection.preprocessing import Preprocessor
from cell.simulation.captures import captures_of
from drivers.camera.interface import Frame, PixelFormat
from drivers.display.patterns import BLACK, WHITE, Sinusoid
from drivers.sim.faults import Fault
from drivers.sim.parts import make_part
from drivers.sim.studio import Studio
from drivers.sim.surface.flaws import Dent, MissingPaint
from tests.cell.inspection.uncovered import uncovered_area

SPOT = MissingPaint(size_mm=1.5, x_mm=-20, y_mm=20)
DENTS = [
    Dent(size_mm=size_mm, depth_um=depth_um, x_mm=x_mm, y_mm=70)
    for size_mm, depth_um, x_mm in [(3, 30, -95), (6, 150, -70), (12, 60, -35)]
]
STEEP = [
    Dent(size_mm=size_mm, depth_um=depth_um, x_mm=-120 + 12 * column, y_mm=-10 - 12 * row)
    for row, size_mm in enumerate([2, 2.4, 2.7, 3.5])
    for column, depth_um in enumerate([32, 45, 66, 90, 140, 200])
]
PANEL = replace(make_part("painted_panel", 2, colour="silver"), flaws=(SPOT, *DENTS, *STEEP))
STUDIO = Studio(4)


def with_light(recipe, light):
    return recipe.model_copy(update={"lights": (recipe.lights[0], light)})


def see(recipe, calibration, captures):
    preprocessor = Preprocessor(recipe, calibration, 0.25)
    return [each for capture in captures for _, each in preprocessor.add(capture)]


def on_grid(recipe, flaw):
    grid = grid_of(recipe.faces()[0], 0.25)
    return project(np.linalg.inv(grid.face_from_grid), np.array([flaw.x_mm, flaw.y_mm]))


def survey_of(recipe, views):
    surface = FaceViews(grid_of(recipe.faces()[0], 0.25), "white", views).surface
    return FaceGauge(surface, lambda reading: reading.at_most >= 25)


def relief_at(recipe, survey, dent):
    return survey.relief_at(on_grid(recipe, dent), 0.9 * dent.size_mm / 0.25)


@pytest.fixture(scope="module")
def survey(panel_recipe, views):
    return survey_of(panel_recipe, views)


@pytest.fixture(scope="module")
def captures(panel_recipe):
    return list(captures_of(STUDIO, PANEL, panel_recipe))


@pytest.fixture(scope="module")
def views(panel_recipe, calibration, captures):
    return see(panel_recipe, calibration, captures)


@pytest.fixture(scope="module")
def retake(panel_recipe):
    first = panel_recipe.sides[0].views[0]
    return STUDIO.trace(PANEL, 0, first.joints_deg, first.table_deg, take=1)


def test_every_view_puts_a_spot_within_a_pixel_of_its_true_place(panel_recipe, views):
    x, y = on_grid(panel_recipe, SPOT)
    grid_from_patch = np.array([[1, 0, x - 8], [0, 1, y - 8], [0, 0, 1]])
    errors_px = []
    for seen in views:
        view_from_patch = seen.view.view_from_grid @ grid_from_patch
        if resample(seen.view.valid, view_from_patch, (17, 17)).min() > 0.99:
            patch = resample(seen.view.images["white"][..., 1], view_from_patch, (17, 17))
            spot = patch < (np.median(patch) + patch.min()) / 2
            errors_px.append(np.linalg.norm(np.argwhere(spot).mean(axis=0) - 8))
    assert len(errors_px) >= 2
    assert max(errors_px) < 1


@pytest.mark.parametrize("dent", DENTS)
def test_dent_depth_is_measured(panel_recipe, survey, dent):
    assert -relief_at(panel_recipe, survey, dent).height_um == pytest.approx(
        dent.depth_um, rel=0.12
    )


@pytest.mark.parametrize("dent", STEEP)
def test_a_dent_that_outruns_the_fringes_is_never_called_shallow(panel_recipe, survey, dent):
    assert relief_at(panel_recipe, survey, dent).at_most >= 0.9 * dent.depth_um


@pytest.mark.parametrize(
    "change", [{"steps": 3}, {"steps": 6}, {"periods_x": (0.9, 3.5, 12), "periods_y": (2, 7)}]
)
def test_other_phase_sequences_measure_the_same_depth(panel_recipe, calibration, change):
    light = PhaseShiftLight(**panel_recipe.lights[1].model_dump() | change)
    recipe = with_light(panel_recipe, light)
    seen = see(recipe, calibration, islice(captures_of(STUDIO, PANEL, recipe), 2))
    reading = relief_at(recipe, survey_of(recipe, seen), DENTS[1])
    assert -reading.height_um == pytest.approx(DENTS[1].depth_um, rel=0.1)


@pytest.mark.parametrize("stripes", [20, 40])
def test_stripes_are_binarised_and_counted(panel_recipe, calibration, retake, stripes):
    light = StripeLight(name="stripes", kind="stripes", stripes=stripes, exposure_us=20000)
    recipe = with_light(panel_recipe, light)
    placement, first = islice(captures_of(STUDIO, PANEL, recipe), 2)
    (seen,) = see(recipe, calibration, [placement, first])
    binary = seen.view.images["stripes"][seen.view.valid]
    assert set(np.unique(binary)) == {0, 255}
    assert (binary > 0).mean() == pytest.approx(0.5, abs=0.05)
    for pattern in (WHITE, Sinusoid("x", 60 - stripes)):
        frames = {**first.frames, "stripes": retake.expose(pattern, set(), 20000)}
        with pytest.raises(CannotInspect, match=f"not {stripes} stripes"):
            see(recipe, calibration, [placement, replace(first, frames=frames)])


@pytest.mark.parametrize("number", range(9))
@pytest.mark.parametrize("shown", ["previous", "black"])
def test_any_wrongly_lit_shot_is_refused(
    panel_recipe, calibration, captures, retake, number, shown
):
    shots = panel_recipe.shots()
    pattern = shots[number - 1].pattern if shown == "previous" else BLACK
    frame = retake.expose(pattern, set(), shots[number].exposure_us)
    spoilt = replace(captures[1], frames={**captures[1].frames, shots[number].name: frame})
    with pytest.raises(CannotInspect) as refusal:
        see(panel_recipe, calibration, [captures[0], spoilt])
    assert refusal.value.code in {"wrong_light", "dark", "saturated"}


@pytest.mark.parametrize(
    ("fault", "code"),
    [
        (Fault.CAPPED_LENS, "dark"),
        (Fault.SUNLIGHT, "saturated"),
        (Fault.DEFOCUS, "blurred"),
        (Fault.KNOCKED_CAMERA, "view_misaligned"),
    ],
)
def test_a_fault_after_placement_is_named(panel_recipe, calibration, captures, fault, code):
    spoilt = islice(captures_of(STUDIO, PANEL, panel_recipe, {fault}), 1, 2)
    with pytest.raises(CannotInspect) as refusal:
        see(panel_recipe, calibration, [captures[0], *spoilt])
    assert refusal.value.code == code


@pytest.mark.parametrize("fault", [None, Fault.LENS_DIRT, Fault.DEAD_LCD_PATCH])
def test_only_a_blind_patch_leaves_the_face_uncovered(
    panel_recipe, calibration, captures, views, fault
):
    """In one view, which is too few to name its cause."""
    placement, _, *others = captures
    _, first = islice(captures_of(STUDIO, PANEL, panel_recipe, {fault}), 2)
    spoilt = see(panel_recipe, calibration, [placement, first, *others])
    grid = grid_of(panel_recipe.faces()[0], 0.25)
    assert (uncovered_area(grid, spoilt) & ~uncovered_area(grid, views)).any() == (
        fault is not None
    )


@pytest.mark.parametrize(("transmission", "covered"), [(0.2, False), (0.7, True)])
def test_thick_dirt_uncovers_its_place_in_a_view_of_a_matt_face(
    plate_recipe, calibration, transmission, covered
):
    placement, view = islice(captures_of(STUDIO, make_part("brushed_plate", 1), plate_recipe), 2)
    behind = view.frames["lamps"].pixels[270:340, 370:440]
    behind[:] = behind * transmission
    (seen,) = see(plate_recipe, calibration, [placement, view])
    assert (seen.usable == seen.frame.crop.on_face).all() == covered


def test_a_table_that_reports_a_turn_it_did_not_make(panel_recipe, calibration, captures):
    with pytest.raises(CannotInspect) as refusal:
        see(panel_recipe, calibration, [captures[0], replace(captures[1], table_deg=2)])
    assert refusal.value.code == "view_misaligned"


def test_a_failed_lamp_is_refused(plate_recipe, calibration):
    plate = make_part("brushed_plate", 0)
    placement, first = islice(captures_of(STUDIO, plate, plate_recipe), 2)
    view, (shot,) = plate_recipe.sides[0].views[0], plate_recipe.shots()
    trace = STUDIO.trace(plate, 0, view.joints_deg, view.table_deg)
    frames = {shot.name: trace.expose(BLACK, {"ring", "corner-1"}, shot.exposure_us)}
    with pytest.raises(CannotInspect) as refusal:
        see(plate_recipe, calibration, [placement, replace(first, frames=frames)])
    assert refusal.value.code in {"wrong_light", "dark"}


def test_missing_repeated_and_resized_frames(panel_recipe, calibration, captures):
    placement, first, second = captures[:3]
    white = first.frames["white"]
    cases = {
        "frame_missing": [replace(first, frames={"white": white})],
        "stale_frame": [first, replace(second, frames={**second.frames, "white": white})],
        "frame_size": [
            replace(
                first, frames={**first.frames, "white": replace(white, pixels=white.pixels[2:])}
            )
        ],
        "unexpected_view": [first, first],
    }
    for code, views in cases.items():
        with pytest.raises(CannotInspect) as refusal:
            see(panel_recipe, calibration, [placement, *views])
        assert refusal.value.code == code


def test_a_part_with_a_view_left_out_is_not_complete(panel_recipe, calibration, captures):
    preprocessor = Preprocessor(panel_recipe, calibration, 0.25)
    for capture in captures[:2]:
        preprocessor.add(capture)
    with pytest.raises(CannotInspect, match="view ne-north"):
        preprocessor.require_every_view()


@pytest.mark.parametrize(
    ("pixel_format", "red_site"),
    [("BayerRG8", (0, 0)), ("BayerGR8", (0, 1)), ("BayerGB8", (1, 0)), ("BayerBG8", (1, 1))],
)
def test_each_mosaic_keeps_red_red(pixel_format, red_site):
    pixels = np.zeros((8, 8), np.uint8)
    pixels[red_site[0] :: 2, red_site[1] :: 2] = 200
    assert to_rgb(Frame(pixels, PixelFormat(pixel_format), 1))[4, 4].tolist() == [200, 0, 0]


def test_the_rim_of_a_blind_patch_is_not_shown_to_the_models(panel_recipe, calibration):
    """There the light fades and the fringes bend, as they do in a dent."""
    captures = captures_of(STUDIO, replace(PANEL, flaws=()), panel_recipe, {Fault.DEAD_LCD_PATCH})
    (seen,) = see(panel_recipe, calibration, islice(captures, 2))
    assert seen.view.valid.mean() > 0.5
    assert (seen.view.valid & ~seen.usable).sum() < 10
