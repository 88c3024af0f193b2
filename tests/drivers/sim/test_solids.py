"""Parts from a mesh."""

from dataclasses import replace

import numpy as np
import pytest
import trimesh

from drivers.display.patterns import WHITE, Sinusoid
from drivers.sim.optics.kinematics import base_from_flange
from drivers.sim.optics.rig import Rig
from drivers.sim.parts import Placement, make_part
from drivers.sim.solids.parts import MeshFile, flaw_masks_at, make_mesh_part
from drivers.sim.solids.shape import FormError, body_of
from drivers.sim.studio import Studio
from drivers.sim.surface.flaws import Dent, MissingPaint

OVER_THE_MIDDLE = (167.71, -70.3, 104.47, -124.17, -90, -12.29)
"""The camera looks north."""


@pytest.fixture(scope="module")
def walled(tmp_path_factory):
    """A plate whose top is 20 mm up, with a wall 30 mm high along y = 0."""
    plate = trimesh.creation.box(bounds=[(-60, -50, 0), (60, 50, 5)])
    wall = trimesh.creation.box(bounds=[(-20, -1, 5), (20, 1, 35)])
    file = tmp_path_factory.mktemp("solid") / "walled.stl"
    (plate + wall).export(file)
    return MeshFile(file, height_mm=15)


def marked(mesh, *places_mm):
    """With missing paint at these places on the plate's top."""
    part = plain(mesh, "white")
    for place in places_mm:
        part = part.with_flaw(MissingPaint(size_mm=4), (*place, 20))
    return part


def plain(mesh, colour="black", **changes):
    """As drawn, and exactly in place."""
    part = make_mesh_part(mesh, "painted_panel", 0, False, colour).placed(Placement())
    return replace(part, **{"flaws": (), "form": FormError(), "build_up_um": 0} | changes)


@pytest.fixture(scope="module")
def ball(tmp_path_factory):
    """Of radius 60 mm in coarse facets, with its top 20 mm up."""
    file = tmp_path_factory.mktemp("solid") / "ball.stl"
    trimesh.creation.icosphere(3, 60).export(file)
    return MeshFile(file, height_mm=-100)


def landing_mm(part):
    """Across the LCD, from the fringes' phase, and their amplitude."""
    view = Studio(0, Rig()).trace(part, 0, OVER_THE_MIDDLE, 0)
    steps = (view.scene.under_lcd(Sinusoid("x", 1, n * np.pi / 2)) for n in range(4))
    wave = sum(step * 1j**n for n, step in enumerate(steps))
    return np.angle(wave) % (2 * np.pi) / (2 * np.pi) * 476, np.abs(wave)


def pixel_of(x_mm, y_mm, z_mm=20):
    layout = Rig()
    base_from_camera = base_from_flange(OVER_THE_MIDDLE) @ layout.flange_from_camera
    x, y, z, _ = np.linalg.inv(base_from_camera) @ layout.base_from_table @ (x_mm, y_mm, z_mm, 1)
    column, row = layout.lens.pixel(x / z, y / z)
    return round(float(row)), round(float(column))


def test_a_flaw_shows_where_it_lies_unless_a_wall_hides_it(walled):
    part = marked(walled, (40, 8), (0, 8))
    view = Studio(0, Rig()).trace(part, 0, OVER_THE_MIDDLE, 0)
    mask = view.scene.flaw_masks()["lack_of_paint"]
    assert np.argwhere(mask).mean(axis=0) == pytest.approx(pixel_of(40, 8), abs=1)
    pixels = view.expose(WHITE, set(), 16000, noise=False).pixels
    assert pixels[mask].mean() < 0.6 * pixels[np.roll(mask, 30, axis=1)].mean()
    on_plate = flaw_masks_at(part, 0, np.array([[0, 8, 20], [0, 8, 15], [9, 8, 20]]), 0.25)
    assert on_plate["lack_of_paint"].tolist() == [True, False, False]


def test_a_wall_takes_the_fringes_from_the_face_before_it(walled):
    view = Studio(0, Rig()).trace(marked(walled), 0, OVER_THE_MIDDLE, 0)
    steps = [Sinusoid("x", 12, n * np.pi / 2) for n in range(4)]
    swing = np.ptp([view.expose(each, set(), 26000, noise=False).pixels for each in steps], axis=0)
    assert swing[pixel_of(0, -8)] < 0.25 * swing[pixel_of(40, -8)]


def test_flaws_are_planted_only_where_they_can_be_seen(walled):
    for mesh, lowest in ((walled, 0), (replace(walled, sides=2), -1)):
        parts = [make_mesh_part(mesh, "painted_panel", seed, True) for seed in range(12)]
        assert all(part.truth for part in parts)
        downmost = min(site.normal[2] for part in parts for site in part.sites)
        assert downmost == pytest.approx(lowest)
    assert parts[3] == make_mesh_part(mesh, "painted_panel", 3, True)


def test_a_faceted_ball_mirrors_the_lcd_as_a_true_sphere_does(ball):
    part, rig = plain(ball), Rig()
    sides = [replace(s, finish=replace(s.finish, albedo=(0, 0, 0), dust=())) for s in part.sides]
    measured_mm, _ = landing_mm(replace(part, sides=tuple(sides)))
    from_flange = np.linalg.inv(rig.base_from_table) @ base_from_flange(OVER_THE_MIDDLE)
    eye_mm = (from_flange @ rig.flange_from_camera)[:3, 3]
    lcd_from_table = np.linalg.inv(from_flange @ rig.flange_from_lcd)
    for x, y in ((-14, 0), (-6, 3), (0, 0), (5, -4), (12, 2)):
        normal = np.array([x, y, np.sqrt(3600 - x * x - y * y)]) / 60
        point_mm = 60 * normal - (0, 0, 40)
        ray = point_mm - eye_mm
        start = lcd_from_table @ (*point_mm, 1)
        heading = lcd_from_table @ (*(ray - 2 * (ray @ normal) * normal), 0)
        expected_mm = start[0] - heading[0] * start[2] / heading[2]
        assert measured_mm[pixel_of(*point_mm)] == pytest.approx(expected_mm, abs=4)


def test_a_dent_on_a_curve_turns_the_reflection_as_much_as_on_a_plane(ball, tmp_path):
    trimesh.creation.box((100, 100, 4)).export(tmp_path / "plate.stl")
    swings_mm = []
    for mesh in (ball, MeshFile(tmp_path / "plate.stl", height_mm=16)):
        dented = plain(mesh).with_flaw(Dent.sized(40, 4), (0, 0, 20))
        change_mm = landing_mm(dented)[0] - landing_mm(plain(mesh))[0]
        row, column = pixel_of(0, 0)
        swings_mm.append(np.ptp(change_mm[row, column - 15 : column + 15]))
    assert swings_mm[0] == pytest.approx(swings_mm[1], rel=0.1)
    assert swings_mm[0] > 5


def test_a_part_is_bowed_by_its_form_and_beaded_along_its_edges(walled, tmp_path):
    trimesh.creation.box((200, 100, 4)).export(tmp_path / "plate.stl")
    body = body_of(MeshFile(tmp_path / "plate.stl"), FormError(1.0, (1, 0, 0)))
    starts_mm = np.array([[x, 0, 10] for x in (-99.9, 0, 99.9)])
    ends, middle, _ = body.cast(starts_mm, np.array([0, 0, -1])).away
    assert middle - ends == pytest.approx(1, abs=0.03)
    beaded_mm = landing_mm(plain(walled, build_up_um=15))[0] - landing_mm(plain(walled))[0]
    assert abs(beaded_mm[pixel_of(56.8, -20)]) > 2
    assert abs(beaded_mm[pixel_of(45, -20)]) < 0.01


def test_relief_too_wide_for_every_face_is_narrowed_and_stays_a_defect(walled):
    sheets = (make_part("painted_panel", seed, True) for seed in range(500))
    sheet = next(each for each in sheets if each.flaws[-1].size_mm > 100)
    wide, planted = (
        sheet.flaws[-1],
        make_mesh_part(walled, "painted_panel", sheet.seed, True).flaws[-1],
    )
    assert (planted.kind, planted.depth_um) == (wide.kind, wide.depth_um)
    assert planted.size_mm < wide.size_mm
