"""Wide, deep and tiny relief, patches and whole-part flaws, each against plain ray casting."""

from dataclasses import replace

import numpy as np
import pytest

from drivers.display.patterns import WHITE, Sinusoid
from drivers.sim.optics.appearance import Appearance
from drivers.sim.optics.gloss import mirror_in
from drivers.sim.optics.kinematics import inverse
from drivers.sim.optics.lcd import Mirror
from drivers.sim.optics.rig import Rig
from drivers.sim.optics.sight import cast, upwards
from drivers.sim.parts import flaw_masks, make_panel
from drivers.sim.surface.flaws import Bump, Crater, Dent, DullPatch, Inclusion, Run, Stain
from drivers.sim.surface.whole import Bare, Bow, Crush, Fold, Twist
from tests.drivers.sim.shoots import around, clean_part, fringes, trace, white

HERE = {"x_mm": 72, "y_mm": 42}
CENTRE = np.s_[300:304, 404:408]
ON_PAINT = np.s_[300:400, 200:400]


@pytest.fixture(scope="module")
def flawless():
    return trace(clean_part(colour="red"))


def traced(*flaws):
    return trace(clean_part(*flaws, colour="red"))


@pytest.mark.parametrize("profile", ["bowl", "gaussian"])
@pytest.mark.parametrize(
    ("kind", "sign", "length_mm"),
    [(Dent, -1, None), (Bump, 1, 9), (Inclusion, 1, None), (Crater, -1, None), (Run, 1, 30)],
)
def test_relief_has_the_height_and_width_that_it_states(kind, sign, length_mm, profile):
    flaw = kind.sized(80, 4, length_mm, profile=profile, **HERE)
    x_mm, y_mm = flaw.drop_mm if kind is Run else (72, 42)
    across_mm = np.linspace(-20, 20, 8001)
    heights_um = 1000 * flaw.heights_mm(np.full_like(across_mm, x_mm), y_mm + across_mm)
    assert (flaw.height_um, flaw.width_mm) == pytest.approx((sign * 80, 4))
    assert (sign * heights_um).max() == pytest.approx(80)
    assert np.ptp(across_mm[sign * heights_um >= 40]) == pytest.approx(4, abs=0.011)
    assert (-sign * heights_um).max() == pytest.approx(10.8 * (kind is Crater), abs=0.05)
    rim = flaw.reach_mm * np.exp(1j * np.linspace(0, 6.3, 99))
    assert np.abs(flaw.heights_mm(72 + rim.real, 42 + rim.imag)).max() < 1e-5
    _, slopes = flaw.slopes(np.full_like(across_mm, x_mm), y_mm + across_mm)
    assert np.abs(np.cumsum(slopes) * 5 - heights_um).max() < 0.2


def test_a_run_is_a_ridge_that_ends_in_its_drop():
    run = Run.sized(100, 3, 40)
    heights_um = 1000 * run.heights_mm(np.array([-20, 0, 8, run.drop_mm[0], 24]), np.zeros(5))
    assert heights_um == pytest.approx([0, 55, 55, 100, 0], abs=0.5)


@pytest.mark.parametrize("arguments", [(-50, 3), (50, 0), (50, 3, 2)])
def test_relief_of_impossible_measures_is_refused(arguments):
    with pytest.raises(ValueError, match="a dent needs a positive depth"):
        Dent.sized(*arguments)


def test_a_panel_has_just_the_chosen_paint_and_flaws():
    flaws = (Bump.sized(20, 9), Inclusion.sized(40, 0.3, x_mm=20.1), Stain(size_mm=5, x_mm=-30))
    panel = make_panel("yellow", *flaws, seed=4, clean=True)
    assert (panel.colour, panel.flaws, panel.truth) == ("yellow", flaws, ["inclusion", "stain"])
    assert not panel.sides[0].finish.dust
    masks = flaw_masks(panel, 0, (-40, 40), (160, 160), 0.5)
    assert {kind for kind, mask in masks.items() if mask.any()} == {"bump", "inclusion", "stain"}
    with pytest.raises(ValueError, match=r"'mauve'.*white"):
        make_panel("mauve")


@pytest.mark.parametrize(
    "flaw",
    [Dent.sized(2000, 60, **HERE), Bump.sized(2000, 6, **HERE), Fold.by(-15, 60), Crush.by(12)],
    ids=lambda flaw: flaw.kind,
)
def test_each_ray_ends_on_the_surface_at_the_point_that_its_pixel_sees(flaw):
    scene = traced(flaw).scene
    hits = scene.sight.pixels
    on_part = (np.abs(hits.x_mm) < 150) & (np.abs(hits.y_mm) < 110)
    assert np.abs(hits.z_mm[on_part]).max() > 1.9
    assert np.abs(hits.z_mm - flaw.heights_mm(hits.x_mm, hits.y_mm))[on_part].max() < 0.02
    points = np.stack([hits.x_mm, hits.y_mm, hits.z_mm, np.ones_like(hits.z_mm)], axis=-1)
    x, y, z, _ = np.linalg.inv(scene.face_from_camera) @ points[on_part].T
    columns, rows = scene.sight.lens.pixel(x / z, y / z)
    assert np.abs(np.array([rows, columns]) - np.nonzero(on_part)).max() < 0.01


def test_a_bump_bends_the_fringes_the_other_way_from_a_dent(flawless):
    dent, bump = (kind.sized(50, 12, **HERE) for kind in (Dent, Bump))
    window, plain = flawless.scene.sight.window(72, 42, 15), fringes(flawless)
    inwards, outwards = (np.angle(fringes(traced(f))[window] / plain[window]) for f in (dent, bump))
    steepest = 0.05 / (12 / 2.3548) * np.exp(-0.5)
    expected_rad = 2 * np.pi * 12 / 476 * 170 * 2 * steepest * np.cos(np.radians(30))
    assert np.percentile(outwards, 99) == pytest.approx(expected_rad, rel=0.1)
    assert np.corrcoef(inwards.ravel(), outwards.ravel())[0, 1] < -0.95


def test_steep_walls_throw_the_reflection_off_the_lcd():
    dent = Dent.sized(2000, 5, **HERE)
    view = traced(dent)
    hits = view.scene.sight.pixels
    _, slopes = dent.slopes(hits.x_mm, hits.y_mm)
    amplitude = np.abs(fringes(view))
    assert amplitude[np.abs(slopes) > 0.45].max() < 1.5
    assert amplitude[ON_PAINT][:, :100].min() > 15


@pytest.mark.parametrize(
    "flaw",
    [
        Inclusion.sized(100, 0.3, **HERE),
        Inclusion.sized(30, 1, **HERE),
        Crater.sized(40, 0.8, **HERE),
    ],
    ids=["steep", "low", "crater"],
)
def test_relief_of_about_a_pixel_mirrors_what_900_rays_in_each_pixel_do(flaw):
    scene = traced(flaw).scene
    window = scene.sight.window(72, 42, flaw.size_mm / 2)
    rows, columns = (np.arange(30 * each.start, 30 * each.stop) / 30 - 29 / 60 for each in window)
    hits = cast(scene.face_from_camera, scene.sight.lens.ray(*np.meshgrid(columns, rows)))
    side = clean_part(colour="red").sides[0]
    hits, finish = hits.onto([flaw]), side.finish
    slopes = np.add(flaw.slopes(hits.x_mm, hits.y_mm), finish.texture(hits.x_mm, hits.y_mm)[:2])
    rig = Rig()
    face_from_lcd = scene.face_from_camera @ inverse(rig.flange_from_camera) @ rig.flange_from_lcd
    rays = Mirror(rig, face_from_lcd, hits, upwards(*slopes), finish.mirror_blur_mm)
    look = Appearance(scene.sight, side.outline, finish, [flaw])
    pixels, _ = mirror_in(scene.sight, look, finish, rig, face_from_lcd)
    for pattern in (WHITE, Sinusoid("x", 12), Sinusoid("y", 7, 1.0)):
        expected = rays.radiance(pattern).reshape(len(rows) // 30, 30, -1, 30).mean(axis=(1, 3))
        assert np.abs(pixels.radiance(pattern)[window] - expected).max() < 0.04


def test_a_low_inclusion_shows_in_the_fringes_and_not_in_white(flawless):
    inclusion = Inclusion.sized(30, 0.4, **HERE)
    view = traced(inclusion)
    window = around(view, inclusion)
    assert (np.abs(fringes(view))[window] / np.abs(fringes(flawless))[window]).min() < 0.6
    assert np.abs(white(view) - white(flawless)).max() <= 2


def test_a_stain_keeps_its_gloss_and_a_dull_patch_its_colour(flawless):
    def daylit(view):
        return view.scene.under_daylight(np.float32(1))[CENTRE]

    def gloss(view):
        return (np.abs(fringes(view))[CENTRE] / np.abs(fringes(flawless))[CENTRE]).mean()

    stained = traced(Stain(size_mm=6, albedo=(0.1, 0.4, 0.2), **HERE))
    assert daylit(stained)[:2, :2].ravel() == pytest.approx([0.1, 0.4, 0.4, 0.2], rel=0.15)
    assert gloss(stained) == pytest.approx(1, abs=0.06)
    dull = traced(DullPatch(size_mm=6, gloss_lost=0.7, **HERE))
    assert daylit(dull) == pytest.approx(daylit(flawless))
    assert gloss(dull) == pytest.approx(0.3, abs=0.06)


@pytest.mark.parametrize("kind", [Bow, Twist, Fold, Crush])
def test_a_panel_is_out_of_form_by_the_stated_height(kind):
    x_mm, y_mm = np.meshgrid(np.linspace(-150, 150, 301), np.linspace(-110, 110, 221))
    form = kind.by(-3)
    assert np.ptp(form.heights_mm(x_mm, y_mm)) == pytest.approx(3, rel=0.02)
    assert form.height_um == -3000
    assert form.out_of_limit
    assert not replace(form, depth_um=1500).out_of_limit


def test_a_bare_panel_is_grey_and_shows_no_fringes():
    view = traced(Bare())
    assert np.percentile(np.abs(fringes(view)), 99.9) < 4
    assert np.ptp(white(view)[CENTRE]) < 6
