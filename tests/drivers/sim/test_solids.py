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
from drivers.sim.solids.shape import solid_of
from drivers.sim.studio import Studio
from drivers.sim.surface.flaws import MissingPaint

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
    part = make_mesh_part(mesh, "painted_panel", 0, False, "white").placed(Placement())
    solid = solid_of(mesh)
    top = next(n for n, face in enumerate(solid.faces) if face.solid_from_face[2, 2] > 0.9)
    from_table = np.linalg.inv(solid.table_from_solid(0) @ solid.faces[top].solid_from_face)
    local = [from_table @ (*place, 20, 1) for place in places_mm]
    flaws = [MissingPaint(size_mm=4, side=top, x_mm=x, y_mm=y) for x, y, _, _ in local]
    return replace(part, flaws=tuple(flaws))


def pixel_of(x_mm, y_mm):
    layout = Rig()
    base_from_camera = base_from_flange(OVER_THE_MIDDLE) @ layout.flange_from_camera
    x, y, z, _ = np.linalg.inv(base_from_camera) @ layout.base_from_table @ (x_mm, y_mm, 20, 1)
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
    normals = [face.solid_from_face[2, 2] for face in solid_of(walled).faces]
    for mesh, lowest in ((walled, 0), (replace(walled, sides=2), -1)):
        parts = [make_mesh_part(mesh, "painted_panel", seed, True) for seed in range(12)]
        assert all(part.truth for part in parts)
        downmost = min(normals[flaw.side] for part in parts for flaw in part.flaws)
        assert downmost == pytest.approx(lowest)
    assert parts[3] == make_mesh_part(mesh, "painted_panel", 3, True)


def test_relief_too_wide_for_every_face_is_narrowed_and_stays_a_defect(walled):
    sheets = (make_part("painted_panel", seed, True) for seed in range(500))
    sheet = next(each for each in sheets if each.flaws[-1].size_mm > 100)
    wide, planted = (
        sheet.flaws[-1],
        make_mesh_part(walled, "painted_panel", sheet.seed, True).flaws[-1],
    )
    assert (planted.kind, planted.depth_um) == (wide.kind, wide.depth_um)
    assert planted.size_mm < wide.size_mm
