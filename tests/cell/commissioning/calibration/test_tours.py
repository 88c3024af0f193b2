"""Automatic calibration of the simulated cell, through its drivers."""

from dataclasses import replace
from datetime import UTC, datetime
from itertools import pairwise

import numpy as np
import pytest

from cell.commissioning.calibration.errors import CalibrationError
from cell.commissioning.calibration.fitting import pose_of
from cell.commissioning.calibration.layout import measure_layout
from cell.commissioning.calibration.lcd import measure_lcd
from cell.commissioning.calibration.quick_check import check_calibration
from cell.commissioning.calibration.revisions import with_measurement
from cell.commissioning.calibration.tour import plan_tour, varied_aims
from cell.configuration.recipe import Position
from cell.control.motion import AxisStates
from cell.reports.criteria import unmet
from drivers.arm.interface import ArmState
from drivers.sim import targets
from drivers.sim.cell import Exposure
from drivers.sim.devices import display
from drivers.sim.devices.axes import PARKED_JOINTS_DEG
from drivers.sim.optics.kinematics import base_from_flange, turn
from drivers.sim.optics.layout import OpticalLayout
from tests.cell.commissioning.calibration.simulated import (
    NOMINAL,
    RECIPE,
    TARGET,
    Site,
    board,
    disagreement_px,
    lcd_error_mm,
    settings_with,
)

TRUE = OpticalLayout().uncalibrated(0)
NOW = datetime(2027, 1, 1, tzinfo=UTC)
VIEW = RECIPE.sides[0].views[0]


def calibrate(site, nominal=NOMINAL, **options):
    found, report = site.run(nominal, lambda tour: measure_layout(tour, TARGET, 1), **options)
    return with_measurement(found, "cell", report.figures, NOW), report


def calibrate_lcd(site, calibration, height_mm=20, **options):
    return site.run(calibration, lambda tour: measure_lcd(tour, height_mm, 1), **options)


def check(site, calibration, **options):
    return site.run(calibration, lambda tour: check_calibration(tour, 1), **options)


@pytest.fixture(scope="module")
def toured():
    site = Site(TRUE, board(), faults=["table_not_homed"])
    return site, *calibrate(site)


@pytest.fixture
def calibrated(toured):
    return toured[1]


def test_views_of_a_face_agree_within_a_pixel_from_a_wrong_nominal_geometry(toured):
    _, calibration, report = toured
    assert report.passed
    assert disagreement_px(NOMINAL, TRUE) > 20
    assert disagreement_px(calibration, TRUE) < 1
    assert calibration.camera.serial == "SIM-CAMERA"
    assert calibration.target.print_scale == pytest.approx((1.001, 0.998), abs=2e-4)
    assert calibration.table.matrix()[:3, 2:] == pytest.approx(
        TRUE.base_from_table[:3, 2:], abs=0.1
    )


def test_the_tour_is_slow_stays_clear_of_the_table_and_ends_where_it_began(toured):
    site = toured[0]
    moves = [motion for motion in site.motions if motion.device == "arm"]
    assert max(move.speed_deg_s for move in moves) <= 60 / 4
    assert moves[-1].target_deg == PARKED_JOINTS_DEG
    assert not any(entry.moving for entry in site.sim.log if isinstance(entry, Exposure))
    assert "home" in site.instruction
    assert lowest_lcd_corner_mm([move.target_deg for move in moves]) >= 20 + 40


def lowest_lcd_corner_mm(poses_deg):
    corners = np.array([[0, 0, 0, 1], [476, 0, 0, 1], [0, 268, 0, 1], [476, 268, 0, 1]]).T
    return min(
        (base_from_flange(joints_deg) @ OpticalLayout().flange_from_lcd @ corners)[2].min()
        for start_deg, end_deg in pairwise([PARKED_JOINTS_DEG, *poses_deg])
        for joints_deg in np.linspace(start_deg, end_deg, 10)
    )


def test_the_tour_keeps_clear_of_a_declared_obstacle():
    def lowest_mm(obstacles):
        start = AxisStates(
            ArmState(PARKED_JOINTS_DEG, base_from_flange(PARKED_JOINTS_DEG), False), None
        )
        settings = settings_with(f"workspace.obstacles=[{obstacles}]")
        stations = plan_tour(start, varied_aims(4, 5, 15, True), NOMINAL, settings, 20, 260)
        return lowest_lcd_corner_mm([station.joints_deg for station in stations])

    slab = "{name: slab, position_mm: [850, 0, 140], size_mm: [700, 700, 40]}"
    assert lowest_mm("") < 160
    assert lowest_mm(slab) >= 160 + 40


def test_the_lcds_pose_gamma_and_latency_are_found(calibrated):
    calibration, report = calibrate_lcd(Site(TRUE, targets.mirror()), calibrated, height_mm=20.3)
    assert report.passed
    assert lcd_error_mm(NOMINAL, TRUE) > 5
    assert lcd_error_mm(calibration, TRUE) < 0.7
    assert calibration.display.gamma == pytest.approx(TRUE.lcd_gamma, abs=0.02)
    assert 0.05 <= calibration.display.latency_s <= 0.06


def test_an_lcd_slower_than_its_settling_time_is_refused_with_the_time_to_set(
    calibrated, monkeypatch
):
    monkeypatch.setattr(display, "_LATENCY_S", 0.115)
    with pytest.raises(CalibrationError, match=r"Set display\.settle_s to 0\.15"):
        calibrate_lcd(Site(TRUE, targets.mirror()), calibrated)


def test_a_frozen_lcd_is_refused_and_the_arm_returns(calibrated):
    site = Site(TRUE, targets.mirror(), faults=["frozen_lcd"])
    with pytest.raises(CalibrationError, match=r"too dark|does not see the LCD change"):
        calibrate_lcd(site, calibrated)
    assert site.sim.arm.true_joints_deg == PARKED_JOINTS_DEG


def test_the_check_passes_with_the_target_laid_elsewhere(calibrated):
    report = check(Site(TRUE, board(seed=5)), calibrated, lamps=["ring"])
    assert report.passed
    assert report.figures["worst_view_px"] < 0.3


def test_the_check_detects_a_camera_turned_by_a_tenth_of_a_degree(calibrated):
    knocked = replace(TRUE, flange_from_camera=TRUE.flange_from_camera @ turn("y", 0.1))
    [problem] = unmet(check(Site(knocked, board()), calibrated).criteria)
    assert "the camera, lens or table has moved" in problem


def test_taught_stations_are_retraced_on_the_way_back(calibrated):
    views = RECIPE.sides[0].views[1:4]
    taught = [Position(joints_deg=view.joints_deg, table_deg=view.table_deg) for view in views]
    site = Site(TRUE, board())
    assert check(site, calibrated, taught=taught).passed
    first, second, third = (view.joints_deg for view in views)
    visited = [motion.target_deg for motion in site.motions if motion.device == "arm"]
    assert visited == [first, second, third, second, first, PARKED_JOINTS_DEG]


def test_the_check_is_refused_from_stations_that_could_not_show_a_knock(calibrated):
    view, site = RECIPE.sides[0].views[1], Site(TRUE, board())
    taught = [Position(joints_deg=view.joints_deg, table_deg=angle) for angle in (0, 5, 10)]
    with pytest.raises(CalibrationError, match="45°"):
        check(site, calibrated, taught=taught)
    assert not site.motions


def test_a_missing_target_ends_the_tour_early():
    site = Site(TRUE, None)
    with pytest.raises(CalibrationError, match="does not see a ChArUco board"):
        calibrate(site)
    assert len([motion for motion in site.motions if motion.device == "arm"]) == 4
    assert site.sim.arm.true_joints_deg == PARKED_JOINTS_DEG


@pytest.mark.parametrize(
    ("site", "cause"),
    [
        ({"joints_deg": (90, *PARKED_JOINTS_DEG[1:])}, "does not look at the table"),
        ({"overrides": ["arm.joint_limits_deg=[" + "[-360, 360], " * 5 + "[-14, -13]]"]}, "limits"),
        ({"overrides": ["arm=null"]}, "the cell has none"),
    ],
)
def test_nothing_moves_without_a_safe_plan(site, cause):
    site = Site(TRUE, board(), **site)
    with pytest.raises(CalibrationError, match=cause):
        calibrate(site)
    assert not site.motions


def fixed(calibration, joints_deg):
    """With the arm left out of the settings, the simulated head stands still."""
    flange = base_from_flange(joints_deg)
    heads = {name: getattr(calibration, name) for name in ("camera", "display")}
    return calibration.model_copy(
        update={
            name: part.model_copy(
                update={"mount": "base", "pose": pose_of(flange @ part.pose.matrix())}
            )
            for name, part in heads.items()
        }
    )


def test_a_fixed_camera_needs_its_lens_first():
    site = Site(TRUE, board(), ["arm=null"])
    with pytest.raises(CalibrationError, match="cell calibrate camera DIR"):
        calibrate(site, fixed(NOMINAL, PARKED_JOINTS_DEG))


@pytest.mark.acceptance
def test_a_fixed_camera_and_lcd_are_calibrated_by_the_table_alone(calibrated):
    rough = {"pose": NOMINAL.camera.pose}
    lens_only = NOMINAL.model_copy(update={"camera": calibrated.camera.model_copy(update=rough)})
    nominal = with_measurement(fixed(lens_only, VIEW.joints_deg), "camera", {}, NOW)
    setting = {"overrides": ["arm=null"], "joints_deg": VIEW.joints_deg}
    angles_deg = range(0, 360, 60)
    taught = [Position(table_deg=angle_deg) for angle_deg in angles_deg]
    calibration, report = calibrate(
        Site(TRUE, board(scale=(1, 1)), **setting), nominal, taught=taught
    )
    stations = [(VIEW.joints_deg, angle_deg) for angle_deg in angles_deg]
    assert report.passed
    assert disagreement_px(nominal, TRUE, stations) > 20
    assert disagreement_px(calibration, TRUE, stations) < 1

    found, report = calibrate_lcd(Site(TRUE, targets.mirror(), **setting), calibration)
    camera_from_lcd = np.linalg.inv(found.camera.pose.matrix()) @ found.display.pose.matrix()
    true = np.linalg.inv(TRUE.flange_from_camera) @ TRUE.flange_from_lcd
    assert report.passed
    assert camera_from_lcd == pytest.approx(true, abs=1)


@pytest.mark.acceptance
@pytest.mark.parametrize("seed", range(1, 6))
def test_any_uncalibrated_cell_is_calibrated(seed):
    rig = OpticalLayout().uncalibrated(seed)
    calibration, report = calibrate(Site(rig, board(seed)))
    calibration, lcd_report = calibrate_lcd(Site(rig, targets.mirror(seed)), calibration)
    before, after = disagreement_px(NOMINAL, rig), disagreement_px(calibration, rig)
    gamma_error = abs(calibration.display.gamma - rig.lcd_gamma)
    lcd_mm = lcd_error_mm(calibration, rig)
    print(f"FIGURES {before:.1f} px, then {after:.2f} px; LCD {lcd_mm:.2f} mm, {gamma_error:.3f}")
    assert report.passed
    assert lcd_report.passed
    assert after < 1
    assert lcd_mm < 1
    assert gamma_error < 0.03


@pytest.mark.acceptance
@pytest.mark.parametrize("axis", "xyz")
def test_the_check_detects_a_knock_about_any_axis(calibrated, axis):
    knocked = replace(TRUE, flange_from_camera=TRUE.flange_from_camera @ turn(axis, 0.3))
    report = check(Site(knocked, board()), calibrated)
    print(f"FIGURES 0.3° about {axis}: {report.figures['worst_view_px']:.2f} px")
    assert not report.passed
