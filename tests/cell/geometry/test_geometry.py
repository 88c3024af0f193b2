"""The shared maths, against SciPy's, OpenCV's and the simulator's."""

import cv2
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from cell.geometry.camera import Lens
from cell.geometry.transforms import from_euler, from_rotvec, planar, separation
from drivers.axis.profile import synchronised_profiles, synchronised_time_s, travel_time_s
from drivers.sim.devices.axes import Travel

LENS = Lens((808, 608), np.array([1000, 990, 400, 310, -0.2, 0.1, 0.002, -0.001, 0.03]))


def test_euler_angles_turn_about_the_fixed_axes_in_order():
    wanted = Rotation.from_euler("xyz", (10, -70, 130), degrees=True).as_matrix()
    assert from_euler((10, -70, 130))[:3, :3] == pytest.approx(wanted)
    assert separation(planar(10, 1, 1), planar(40, 4, 5)) == pytest.approx((5, 30))


def test_the_lens_projects_as_opencv_does_and_its_rays_lead_back():
    points_mm = np.random.default_rng(0).uniform((-80, -60, 220), (80, 60, 300), (50, 3))
    pixels, still = LENS.project(points_mm), np.zeros(3)
    wanted, _ = cv2.projectPoints(points_mm, still, still, LENS.matrix, LENS.values[4:])
    assert pixels == pytest.approx(wanted[:, 0])
    assert LENS.rays(pixels) * points_mm[:, 2:] == pytest.approx(points_mm, abs=0.01)
    assert LENS.camera_from_points(points_mm, pixels) == pytest.approx(from_rotvec(still), abs=1e-4)


@pytest.mark.parametrize("distance_deg", [0.5, 20, 170])
def test_a_move_takes_as_long_as_the_simulators(distance_deg):
    simulated = Travel.between((0,), (distance_deg,), 60, 150)
    assert travel_time_s(distance_deg, 60, 150) == pytest.approx(simulated.duration_s)


@pytest.mark.parametrize(("arm_deg", "table_deg"), [(5, 9), (80, 30), (20, 170)])
def test_paced_axes_arrive_together_at_the_planned_time(arm_deg, table_deg):
    axes = [(arm_deg, 60, 150), (table_deg, 120, 90)]
    for (distance_deg, *_), profile in zip(axes, synchronised_profiles(axes), strict=True):
        assert travel_time_s(distance_deg, *profile) == pytest.approx(synchronised_time_s(axes))
