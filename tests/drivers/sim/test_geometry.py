"""The simulator's geometry, against libraries that share no code with it."""

import itertools

import cv2
import numpy as np
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st

from drivers.sim.devices.axes import PARKED_JOINTS_DEG
from drivers.sim.optics.kinematics import base_from_flange, shift, turn
from drivers.sim.optics.rig import Rig
from drivers.sim.optics.sight import Sight
from drivers.sim.parts import Placement
from tests.drivers.sim.shoots import NORTH_EAST, RECIPES, clean_part, fringes, trace
from tests.support.examples import CALIBRATION, PANEL

PLACEMENTS = [Placement(*signs) for signs in itertools.product((-2, 2), repeat=3)]


def face_from_flange(position, placement, base_from_table):
    table_from_face = shift(placement.x_mm, placement.y_mm, 0) @ PANEL.faces()[0].pose.matrix()
    table_from_face = table_from_face @ turn("z", placement.turn_deg)
    base_from_face = base_from_table @ turn("z", position.table_deg) @ table_from_face
    return np.linalg.inv(base_from_face) @ base_from_flange(position.joints_deg)


def opencv_pixels(points_mm, position, placement):
    camera = CALIBRATION.camera
    flange = face_from_flange(position, placement, CALIBRATION.table.matrix())
    pose = np.linalg.inv(flange @ camera.pose.matrix())
    matrix = np.array([[camera.fx_px, 0, camera.cx_px], [0, camera.fy_px, camera.cy_px], [0, 0, 1]])
    points = np.column_stack([points_mm, np.zeros(len(points_mm))])
    rotation = cv2.Rodrigues(pose[:3, :3])[0]
    pixels, _ = cv2.projectPoints(points, rotation, pose[:3, 3], matrix, camera.distortion)
    return pixels[:, 0]


@given(st.tuples(*[st.floats(-360, 360)] * 6))
def test_forward_kinematics_agree_with_ur_analytic_ik(joints_deg):
    peer = pytest.importorskip("ur_analytic_ik", reason="it has no wheel for Python 3.12")
    expected = np.array(peer.ur10e.forward_kinematics(*np.radians(joints_deg)))
    expected[:3, 3] *= 1000
    np.testing.assert_allclose(base_from_flange(joints_deg), expected, atol=1e-6)


@pytest.mark.parametrize("position", [PANEL.load_pose, *PANEL.sides[0].views[::3]])
def test_rays_land_where_opencv_projects_them_by_the_calibration_file(position):
    placement = Placement(1.5, -2, 1.7)
    hits = trace(clean_part().placed(placement), position).scene.sight.pixels
    rows, columns = np.mgrid[0:608:101j, 0:808:101j].reshape(2, -1).clip(0, [[607], [807]])
    rows, columns = rows.astype(int), columns.astype(int)
    points_mm = np.column_stack([hits.x_mm[rows, columns], hits.y_mm[rows, columns]])
    pixels = opencv_pixels(points_mm, position, placement)
    np.testing.assert_allclose(pixels, np.column_stack([columns, rows]), atol=0.01)


@pytest.mark.parametrize("axis", ["x", "y"])
def test_the_fringes_phase_is_that_of_a_mirror_image_of_the_lcd(axis):
    view = trace(clean_part())
    hits, display = view.scene.sight.pixels, CALIBRATION.display
    window = view.scene.sight.window(50, 40, 30)
    flange = face_from_flange(NORTH_EAST, Placement(), CALIBRATION.table.matrix())
    lcd_from_face = np.linalg.inv(flange @ display.pose.matrix())
    mirrored_eye = lcd_from_face @ (
        (flange @ CALIBRATION.camera.pose.matrix())[:, 3] * [1, 1, -1, 1]
    )
    x, y = hits.x_mm[window], hits.y_mm[window]
    points = np.stack([x, y, 0 * x, 1 + 0 * x], axis=-1) @ lcd_from_face.T
    rays = points - mirrored_eye
    landing_mm = points - rays * (points[..., 2:3] / rays[..., 2:3])
    fraction = landing_mm[..., "xy".index(axis)] / (
        display.width_mm if axis == "x" else display.height_mm
    )
    expected = np.exp(2j * np.pi * PANEL.lights[1].periods(axis)[0] * fraction)
    error_rad = np.angle(fringes(view, axis)[window] / expected)
    # What remains is the sheet's waviness and the orange peel.
    assert 0.02 < np.sqrt(np.mean(error_rad**2)) < 0.15


@pytest.mark.parametrize("part_type", RECIPES)
def test_the_recipe_sees_every_point_often_enough_however_the_part_lies(part_type):
    recipe = RECIPES[part_type]
    assert recipe.load_pose.joints_deg == PARKED_JOINTS_DEG
    for side, placement in itertools.product(recipe.sides, PLACEMENTS):
        face = side.faces[0]
        grid = np.mgrid[-150:150:10.0, -110:110:10.0].reshape(2, -1).T
        rim = shapely.get_coordinates(face.surface().segmentize(10))
        points_mm = np.vstack([rim, grid[shapely.contains_xy(face.surface(), *grid.T)]])
        seen = [
            (np.abs(opencv_pixels(points_mm, position, placement) - (404, 304)) < (384, 284)).all(1)
            for position in (recipe.load_pose, *side.views)
        ]
        assert seen[0].all()
        assert np.sum(seen[1:], axis=0).min() >= face.min_views


def test_calibration_error_is_a_few_tenths_of_a_millimetre_on_the_part():
    def hits_mm(layout):
        flange = face_from_flange(NORTH_EAST, Placement(), layout.base_from_table)
        hits = Sight(layout.lens, flange @ layout.flange_from_camera).coarse
        return hits.x_mm + 1j * hits.y_mm

    errors_mm = [np.abs(hits_mm(Rig().as_built(seed)) - hits_mm(Rig())).mean() for seed in range(8)]
    assert 0.1 < np.mean(errors_mm) < 0.3
    assert max(errors_mm) < 0.5
