from dataclasses import replace

import numpy as np
import pytest

from drivers.display.patterns import BLACK, WHITE, Sinusoid, pixel_values
from drivers.sim.faults import Fault
from drivers.sim.optics.blemishes import Smear
from drivers.sim.optics.lcd import FramebufferLine
from drivers.sim.optics.rig import Rig
from drivers.sim.parts import make_part
from drivers.sim.studio import Studio
from drivers.sim.surface.finishes import PAINTS, Glint
from drivers.sim.surface.flaws import Dent, MissingPaint, Scratch
from tests.drivers.sim.shoots import (
    NORTH_EAST,
    NORTH_EAST_TURNED,
    around,
    clean_part,
    expose,
    fringes,
    trace,
    white,
)
from tests.support.examples import PANEL, PLATE

ON_PAINT = np.s_[300:400, 200:400]


@pytest.fixture(scope="module")
def flawless():
    return trace(clean_part())


def test_the_same_seeds_give_the_same_frame_in_any_order():
    part, studio = make_part("painted_panel", 3), Studio(4)

    def frame(studio, **options):
        return white(studio.trace(part, 0, NORTH_EAST.joints_deg, 0, **options), noise=True)

    first = frame(studio)
    assert (frame(studio, take=1) != first).mean() > 0.5
    assert (frame(Studio(5)) != first).mean() > 0.5
    assert (frame(studio) == first).all()


@pytest.mark.parametrize("colour", PAINTS)
def test_every_paint_is_well_exposed_and_stands_out_from_the_fixture(colour):
    part = clean_part(colour=colour)
    view = trace(part)
    assert expose(view, PANEL.shots()[:3], noise=True).max() < 250
    assert np.abs(fringes(view))[ON_PAINT].min() > 15

    [frame] = expose(trace(part, PANEL.load_pose), PANEL.placement.light.shots())
    paint, mat = (frame[row : row + 20, 400:420].reshape(10, 2, 10, 2) for row in (300, 560))
    assert np.abs(paint.mean((0, 2)) - mat.mean((0, 2))).max() > 25


def test_red_is_the_top_left_pixel_of_the_mosaic():
    cell = white(trace(clean_part(colour="red")))[300:302, 300:302]
    assert cell[0, 0] > 3 * max(cell[0, 1], cell[1, 0], cell[1, 1])


def test_the_sensor_is_linear_and_its_noise_grows_as_shot_noise_does(flawless):
    def frames(exposure_us):
        pair = [flawless.expose(WHITE, set(), exposure_us).pixels[ON_PAINT] for _ in range(2)]
        return np.mean(pair), np.std(np.subtract(*pair, dtype=float))

    (dim, dim_noise), (bright, bright_noise) = frames(25_000), frames(100_000)
    assert bright / dim == pytest.approx(4, rel=0.01)
    assert bright_noise / dim_noise == pytest.approx(2, rel=0.15)


def test_a_dent_bends_the_fringes_by_its_slope_and_barely_shows_in_white(flawless):
    dent = Dent(size_mm=10, depth_um=50, x_mm=72, y_mm=42)
    dented = trace(clean_part(dent))
    shift_rad = np.angle(fringes(dented)[around(dented, dent)])
    shift_rad = np.angle(np.exp(1j * shift_rad) / fringes(flawless)[around(dented, dent)])
    steepest = 6 * 0.05 / 5 * 16 / 25 / np.sqrt(5)
    expected_rad = 2 * np.pi * 12 / 476 * 170 * 2 * steepest * np.cos(np.radians(30))
    assert shift_rad.max() == pytest.approx(expected_rad, rel=0.08)
    # A bowl throws the light inwards: to the right from its left wall.
    assert shift_rad[:, : shift_rad.shape[1] // 2].sum() > 0
    assert np.abs(white(dented) - white(flawless)).max() <= 1


def test_missing_paint_changes_colour_and_gloss():
    patch = MissingPaint(size_mm=4, x_mm=72, y_mm=42)
    view = trace(clean_part(patch, colour="blue"))
    centre = np.s_[300:304, 404:408]
    assert np.abs(fringes(view))[centre].max() < 3
    assert np.ptp(white(view)[centre]) < 5 < 40 < np.ptp(white(view)[ON_PAINT][:2, :2])


def amplitude_lost(flaw, position, **options):
    """Summed over the flaw, in grey levels."""
    views = [trace(clean_part(*flaws, **options), position) for flaws in ((), (flaw,))]
    before, after = (np.abs(fringes(view))[around(view, flaw)] for view in views)
    return before - after


def test_a_scratch_hides_from_a_camera_that_looks_along_it():
    scratch = Scratch(size_mm=15, width_mm=0.2, angle_rad=np.pi / 2, x_mm=72, y_mm=42)
    assert amplitude_lost(scratch, NORTH_EAST).max() < 1.5
    assert amplitude_lost(scratch, NORTH_EAST_TURNED).max() > 5


def test_the_faintest_defective_scratch_in_its_worst_place_stands_above_the_noise():
    scratch = Scratch(
        size_mm=6.25, width_mm=0.05, hidden_below_slope=0.32, angle_rad=-0.87, x_mm=30, y_mm=45
    )
    view = trace(clean_part(colour="white"))
    noise = np.std(np.abs(fringes(view, noise=True)[ON_PAINT]) - np.abs(fringes(view)[ON_PAINT]))
    lost = max(
        amplitude_lost(scratch, position, colour="white").sum()
        for position in (NORTH_EAST, NORTH_EAST_TURNED)
    )
    # Summed over a strip two pixels wide, and over both directions of fringes.
    assert 2 * lost / (noise * np.sqrt(2 * 2 * 25)) > 5


def test_a_glint_shows_in_one_view_and_leaves_the_fringes_amplitude_alone(flawless):
    mark = Scratch(size_mm=15, width_mm=0.3, angle_rad=0.8, x_mm=72, y_mm=42)
    part = clean_part(glints=(Glint(mark, bearing_rad=-np.pi / 2),))
    view = trace(part)
    assert (white(view) - white(flawless)).max() > 8
    assert np.abs(fringes(view) - fringes(flawless)).max() < 1.5
    turned = [white(trace(each, NORTH_EAST_TURNED)) for each in (part, clean_part())]
    assert (turned[0] == turned[1]).all()


@pytest.mark.parametrize("angle_deg", [0, 30, 60, 110])
def test_a_scratch_in_metal_shines_in_two_views_and_vanishes_from_some_bearing(angle_deg):
    scratch = Scratch(size_mm=10, width_mm=0.2, angle_rad=np.radians(angle_deg))

    def gain(position):
        parts = (clean_part(*flaws, part_type="brushed_plate") for flaws in ((), (scratch,)))
        before, after = (expose(trace(part, position), PLATE.shots()) for part in parts)
        return (after - before).max()

    views = PLATE.sides[0].views
    gains = sorted(map(gain, views))
    assert gains[-2] > 20
    assert gain(views[0].model_copy(update={"table_deg": 137 - angle_deg})) < gains[-1] / 10


def test_a_framebuffer_of_any_size_lights_the_part_as_its_pattern_does(flawless):
    pattern = Sinusoid("y", 7, 1.0)
    picture = FramebufferLine("y", pixel_values(pattern, 1, 720, 2.2).tobytes())
    shown, expected = (flawless.expose(p, set(), 26000, False).pixels for p in (picture, pattern))
    assert np.abs(shown.astype(int) - expected).max() <= 1


@pytest.mark.parametrize(
    ("fault", "shows"),
    [
        (Fault.CAPPED_LENS, lambda frame, _: frame.max() == 0),
        (Fault.SUNLIGHT, lambda frame, _: (frame == 255).mean() > 0.02),
        (Fault.LENS_DIRT, lambda frame, good: 0.01 < (frame < good / 2).mean() < 0.1),
        (Fault.DEAD_LCD_PATCH, lambda frame, good: 0.03 < (frame < good / 2).mean() < 0.1),
        (Fault.THIN_LENS_DIRT, lambda frame, good: 0.01 < (frame < 0.7 * good).mean() < 0.1),
        (Fault.DIM_LCD_PATCH, lambda frame, good: 0.03 < (frame < 0.85 * good).mean() < 0.1),
        (Fault.DEAD_LCD_LINES, lambda frame, good: 0.001 < (frame < 0.9 * good).mean() < 0.02),
        (Fault.DEFOCUS, lambda frame, good: steepest(frame) < steepest(good) / 2),
        (Fault.KNOCKED_CAMERA, lambda frame, good: (np.abs(frame - good) > 8).mean() > 0.02),
    ],
)
def test_optical_faults_show_in_the_frame(flawless, fault, shows):
    good = white(flawless)
    assert not shows(good, good)
    assert shows(white(trace(clean_part(), faults={fault})), good)


def test_a_smear_blurs_a_speck_behind_it_and_no_other_and_spares_the_noise():
    part = clean_part(*(MissingPaint(size_mm=1, x_mm=x_mm, y_mm=40) for x_mm in (40, 90)))
    sharp = trace(part)
    behind, beside = (sharp.scene.sight.window(flaw.x_mm, 40, 2) for flaw in part.flaws)
    smear = Smear(behind[1].start, behind[0].start, radius_px=50, blur_px=4)
    position = NORTH_EAST.joints_deg, NORTH_EAST.table_deg
    smeared = Studio(0, Rig().blemished(smear)).trace(part, 0, *position)
    clear = Studio(0, Rig()).trace(part, 0, *position)
    assert steepest(white(smeared)[behind]) < steepest(white(clear)[behind]) / 3
    assert (white(smeared)[beside] == white(clear)[beside]).all()
    noisy = smeared.expose(WHITE, set(), 16000).pixels - white(smeared)
    assert noisy[behind].std() > 0.5


def test_a_moved_lcd_changes_the_fringes_period(flawless):
    def rate(view):
        along_row = fringes(view)[ON_PAINT][::2, ::2]
        return abs(np.angle(along_row[:, 1:] * along_row[:, :-1].conj()).mean())

    assert rate(trace(clean_part(), faults={Fault.MOVED_LCD})) < 0.95 * rate(flawless)


def steepest(frame):
    return np.abs(np.diff(frame[::2, ::2], axis=0)).max()


@pytest.mark.parametrize("seed", range(6))
def test_any_pose_renders_even_one_that_looks_away(seed):
    joints_deg = tuple(np.random.default_rng(seed).uniform(-180, 180, 6))
    position = PANEL.load_pose.model_copy(update={"joints_deg": joints_deg})
    view = trace(make_part("painted_panel", seed, True), position)
    for pattern, lamps in ((WHITE, set()), (BLACK, {"ring", "corner-1"})):
        assert view.expose(pattern, lamps, 16000).pixels.shape == (608, 808)


def test_dust_and_smudges_dull_the_fringes_of_a_good_part():
    finish = make_part("painted_panel", 2).sides[0].finish
    smudge = replace(finish.smudges[0], x_mm=40, y_mm=60, gloss_lost=0.25)
    marked = trace(clean_part(dust=((80, 20, 0.3),), smudges=(smudge,)))
    ratio = (np.abs(fringes(marked)) + 1) / (np.abs(fringes(trace(clean_part()))) + 1)
    for place in ((80, 20, 1), (40, 60, 3)):
        assert ratio[marked.scene.sight.window(*place)].min() < 0.85
